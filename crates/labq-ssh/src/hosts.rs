//! Handles what users ask of hosts apart from runs: host information, a login and a shell.

use std::process::Command;
use std::time::Duration;

use labq_core::UserError;
use labq_core::config::SiteProfile;
use labq_core::host::Host;
use labq_core::slurm::ClusterInfo;
use labq_engine::link::Link;
use labq_engine::wire::Outgoing;
use labq_node::host_info::HostInfo;
use labq_node::relay::requests::{EndCanary, HostInfoRequest, StartCanary};
use labq_store::{Error, Result};

use super::openssh::{AuthMode, ConnectError, Master};
use super::session::Session;
use super::{Ssh, cluster};

/// How long a probe waits. logind ends a session's processes within a moment of its connection.
const LOGOUT_WAIT: Duration = Duration::from_secs(3);

/// Whether a process that leaves its session, as the agent does, outlives its connection.
#[derive(Debug, Clone)]
pub enum LogoutProbe {
    Survives,
    Dies,
    /// The probe failed, for this reason.
    Untested(String),
}

/// What [`login`] had to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginOutcome {
    /// The host is this machine.
    NotNeeded,
    AlreadyConnected,
    Connected,
}

fn unavailable(error: ConnectError) -> Error {
    Error::Unavailable(error.user_error)
}

/// Signs in on the terminal, unless there is a connection.
pub fn login(host: &Host, site: &SiteProfile) -> Result<LoginOutcome> {
    if host.is_local() {
        return Ok(LoginOutcome::NotNeeded);
    }
    if let Some(master) = Master::existing(&host.address) {
        match Session::open(&host.address, host.settings.binary.as_deref(), AuthMode::Quiet) {
            Ok(_) => return Ok(LoginOutcome::AlreadyConnected),
            Err(error) if error.needs_user && Master::existing(&host.address).is_some() => {
                return Err(unavailable(error));
            }
            // The connection is dead, as it is after the laptop has slept.
            Err(_) => master.close(),
        }
    }
    let explain = |error: ConnectError| {
        Error::Unavailable(
            labq_advice::login::explain(&error.output, site).unwrap_or(error.user_error),
        )
    };
    let master = Master::connect(&host.address, AuthMode::Login).map_err(explain)?;
    Ok(if master.is_reused { LoginOutcome::AlreadyConnected } else { LoginOutcome::Connected })
}

impl Ssh {
    /// Asks each host for its information. Each host is paired with its target's drive.
    pub fn query_host_info(&self, hosts: &[(&Host, Option<&String>)]) -> Vec<Result<HostInfo>> {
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

    /// Asks a login node about its cluster. The job limit is the lower of Slurm's and the site's.
    pub fn query_cluster_info(&self, login: &Host, site: &SiteProfile) -> Result<ClusterInfo> {
        let mut info: ClusterInfo =
            self.links.lock().to(login).ask(&cluster::cluster_info_request(login, site, true))?;
        info.max_jobs = info.max_jobs_of(&site.config);
        Ok(info)
    }

    /// Asks a login node for all that a request to its cluster is planned with.
    pub fn query_cluster_limits(&self, login: &Host, site: &SiteProfile) -> Result<ClusterInfo> {
        self.links.lock().to(login).ask(&cluster::cluster_info_request(login, site, false))
    }

    /// Finds out for each host whether a process there outlives a logout.
    pub fn probe_logout(&self, hosts: &[&Host]) -> Vec<LogoutProbe> {
        self.links.lock().on_each(
            hosts,
            |host| host,
            |link, _| match probe_logout_on(link) {
                Ok(probe) => probe,
                Err(error) => LogoutProbe::Untested(error.to_string()),
            },
        )
    }

    /// Returns a command that runs labq on a host with these arguments, which must need no quoting.
    pub fn command(&self, host: &Host, has_terminal: bool, arguments: &[&str]) -> Result<Command> {
        if host.is_local() {
            let mut labq = Command::new(std::env::current_exe()?);
            labq.args(arguments);
            return Ok(labq);
        }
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
        let master = Master::connect(&host.address, AuthMode::Quiet).map_err(unavailable)?;
        let quoted = format!("'{binary}'");
        Ok(master.command(has_terminal, &[&[quoted.as_str()], arguments].concat()))
    }
}

/// Starts a process over a second connection, closes that, and looks for the process through the
/// first.
fn probe_logout_on(link: &mut Link) -> Result<LogoutProbe> {
    let master = Master::connect_unshared(&link.host.address).map_err(unavailable)?;
    let request = Outgoing::new(&StartCanary)?;
    let start = || {
        let mut session = Session::through(&master, link.host.settings.binary.as_deref())?;
        session.call(&request, &[], &|_| ())
    };
    let reply = start();
    master.close();
    let (canary, _) = reply.map_err(unavailable)?.read::<StartCanary>()?;
    link.channel.close();
    std::thread::sleep(LOGOUT_WAIT);
    let was_alive: bool = link.ask(&EndCanary(canary))?;
    Ok(if was_alive { LogoutProbe::Survives } else { LogoutProbe::Dies })
}
