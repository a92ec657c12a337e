//! What users ask of hosts apart from runs: a look, a login, a shell.

use labq_engine::wire::Outgoing;
use std::process::Command;
use std::time::Duration;

use labq_core::UserError;
use labq_core::config::SiteProfile;
use labq_core::host::Host;
use labq_core::slurm::ClusterInfo;
use labq_node::host_info::HostInfo;
use labq_node::relay::requests::{EndCanary, HostInfoRequest, StartCanary};
use labq_store::{Error, Result};

use super::Ssh;
use super::openssh::{AuthMode, ConnectError, Master};
use super::session::Session;
use labq_engine::link::Link;

/// logind ends a session's processes within a moment of its connection.
const SURVIVAL_TIME: Duration = Duration::from_secs(3);

/// Whether a process that leaves its session, as the agent does, outlives its connection.
#[derive(Debug, Clone)]
pub enum LogoutProbe {
    Survives,
    Dies,
    /// With the reason.
    Untested(String),
}

fn unavailable(trouble: ConnectError) -> Error {
    Error::Unavailable(trouble.refusal)
}

/// Signs in on the terminal, unless there is a connection. True if there was.
pub fn login(host: &Host, site: &SiteProfile) -> Result<bool> {
    if host.is_local() {
        return Ok(true);
    }
    if let Some(master) = Master::existing(&host.address) {
        match Session::open(&host.address, host.settings.binary.as_deref(), AuthMode::Quiet) {
            Ok(_) => return Ok(true),
            Err(trouble) if trouble.needs_user && Master::existing(&host.address).is_some() => {
                return Err(unavailable(trouble));
            }
            // As after the laptop has slept.
            Err(_) => master.close(),
        }
    }
    let explain = |trouble: ConnectError| {
        Error::Unavailable(
            labq_advice::login::explain(&trouble.said, site).unwrap_or(trouble.refusal),
        )
    };
    Ok(Master::connect(&host.address, AuthMode::Login).map_err(explain)?.is_reused)
}

impl Ssh {
    /// Each host comes with its target's drive.
    pub fn look(&self, hosts: &[(&Host, Option<&String>)]) -> Vec<Result<HostInfo>> {
        self.links.lock().on_each(
            hosts,
            |(host, _)| host,
            |link, (host, drive)| {
                link.ask(&HostInfoRequest {
                    settings: host.settings.clone(),
                    drive: drive.cloned(),
                })
            },
        )
    }

    pub fn look_at_cluster(&self, login: &Host, site: &SiteProfile) -> Result<ClusterInfo> {
        let mut facts: ClusterInfo =
            self.links.lock().to(login).ask(&super::cluster::inquiry(site, true))?;
        facts.max_jobs = [facts.max_jobs, site.config.max_jobs].into_iter().flatten().min();
        Ok(facts)
    }

    pub fn test_survival(&self, hosts: &[&Host]) -> Vec<LogoutProbe> {
        self.links.lock().on_each(
            hosts,
            |host| host,
            |link, _| match survives(link) {
                Ok(true) => LogoutProbe::Survives,
                Ok(false) => LogoutProbe::Dies,
                Err(error) => LogoutProbe::Untested(error.to_string()),
            },
        )
    }

    /// An `ssh` that runs labq on a host with these arguments, which must need no quoting.
    pub fn command(&self, host: &Host, has_terminal: bool, arguments: &[&str]) -> Result<Command> {
        let mut links = self.links.lock();
        let binary = links.to(host).channel.binary()?;
        if binary.contains(['\'', '!', '\\']) {
            return Err(UserError::new(
                format!("{binary} cannot be quoted for every shell"),
                "set LABQ_HOME there to a plainer path",
            )
            .into());
        }
        for link in links.all() {
            link.channel.close();
        }
        let (master, quoted) = (
            Master::connect(&host.address, AuthMode::Quiet).map_err(unavailable)?,
            format!("'{binary}'"),
        );
        Ok(master.command(has_terminal, &[&[quoted.as_str()], arguments].concat()))
    }
}

/// Starts a process over a second connection, closes that, and looks through the first.
fn survives(link: &mut Link) -> Result<bool> {
    let master = Master::connect_apart(&link.host.address).map_err(unavailable)?;
    let request = Outgoing::new(&StartCanary)?;
    let start = || {
        let mut session = Session::through(&master, link.host.settings.binary.as_deref())?;
        session.call(&request, &[], &|_| ())
    };
    let reply = start();
    master.close();
    let (canary, _) = reply.map_err(unavailable)?.read::<StartCanary>()?;
    link.channel.close();
    std::thread::sleep(SURVIVAL_TIME);
    link.ask(&EndCanary(canary))
}
