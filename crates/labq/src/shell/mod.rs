//! Opens an interactive shell that holds GPUs, here or on a target.

mod here;
mod job_shell;
mod request;

use std::io::IsTerminal;

use labq_advice::sites;
use labq_core::config::RemoteTarget;
use labq_core::gpu::GpuNeed;
use labq_core::host::Host;
use labq_core::job::{Job, Resources};
use labq_core::slurm::ClusterPlanner;
use labq_node::host_info::HostInfo;
use labq_node::tunnel::{SlurmJob, TunnelRequest};
use labq_ssh::Ssh;
use labq_store::files;

use crate::failure::{Outcome, Result, refuse};
use crate::project::Project;
use crate::workspace::Workspace;
use crate::{forward, hex_json, ui};
use job_shell::JobShell;

pub use here::open_here;
pub use request::ShellRequest;

/// Opens a shell on a target, or else on this machine, with the environment of the named job.
/// `resources` count only on a cluster. `ports` are forwarded from the shell's machine to this one.
pub fn open(
    project: &Project,
    target: Option<RemoteTarget>,
    job_name: Option<&str>,
    resources: Resources,
    ports: &[u16],
    mut request: ShellRequest,
) -> Result<Outcome> {
    let workspace = Workspace::open(&project.root, &project.settings)?;
    let ssh = &workspace.ssh;
    let _in_use = workspace.lock_against_gc()?;
    let Some(target) = target else {
        request.entry = JobShell::prepare(project, &workspace, job_name, None)?;
        return open_unforwarded(request, ports);
    };

    let host = match target.login_node() {
        Some((login, config)) => {
            let site = sites::profile(config)?;
            let info = ssh.query_cluster_limits(login, &site)?;
            let mut planner = ClusterPlanner::new(&target.name, &site.config, &info);
            let job = Job { resources, ..request.as_job() };
            request.allocation = Some(planner.interactive_options(&job)?);
            login
        }
        None => choose_host(ssh, &target, &request.need)?,
    };
    request.settings = host.settings.clone();
    request.entry = JobShell::prepare(project, &workspace, job_name, Some((&target, host)))?;
    if host.is_local() && (ports.is_empty() || request.allocation.is_none()) {
        return open_unforwarded(request, ports);
    }
    let mut slurm_job = None;
    if let Some(options) = &mut request.allocation
        && !ports.is_empty()
    {
        // The tunnel finds the Slurm job by its name, since only `salloc` learns its id.
        let name = format!("interactive-{}", files::unique_token());
        options.set("job-name", &name);
        slurm_job = Some(SlurmJob::Name(name));
    }
    let arguments = ["shell", "--wish", &hex_json::encode(&request)?];
    let mut shell = ssh.command(host, std::io::stdin().is_terminal(), &arguments)?;
    if ports.is_empty() {
        return Ok(shell.status()?.into());
    }
    let cluster = request.allocation.as_ref().and_then(|options| options.value("clusters"));
    let tunnel = TunnelRequest { slurm_job, cluster: cluster.map(str::to_owned), attempt: None };
    forward::forward_during(shell, ssh, host, &tunnel, ports)
}

/// Opens a shell on this machine, whose ports can be reached as they are.
fn open_unforwarded(request: ShellRequest, ports: &[u16]) -> Result<Outcome> {
    if !ports.is_empty() {
        ui::say("This shell is on this machine, so its ports need no forwarding.");
    }
    open_here(request)
}

/// Returns the host with the most free GPUs that fit, less those that others wait for.
fn choose_host<'a>(ssh: &Ssh, target: &'a RemoteTarget, need: &GpuNeed) -> Result<&'a Host> {
    let hosts: Vec<_> = target.hosts.iter().map(|host| (host, target.drive.as_ref())).collect();
    let wanted = need.count.unwrap_or(0) as usize;
    let score = |info: &HostInfo| {
        let fitting = || info.gpus.iter().filter(|usage| need.accepts(&usage.state.gpu));
        let free = fitting().filter(|usage| usage.is_free()).count() as i64;
        (fitting().count() >= wanted).then_some(free - info.waiting.len() as i64)
    };
    let mut best: Option<(i64, &Host)> = None;
    let mut causes = String::new();
    for (host, info) in target.hosts.iter().zip(ssh.query_host_info(&hosts)) {
        match info.as_ref().map(score) {
            Ok(Some(score)) if best.is_none_or(|(most, _)| score > most) => {
                best = Some((score, host))
            }
            Ok(_) => {}
            Err(error) => causes += &format!("\n  {}: {}", host.name(), error.in_one_line()),
        }
    }
    if let Some((_, host)) = best {
        return Ok(host);
    }
    let message =
        format!("no host of {} has {}{causes}", target.name, need.describe(wanted as u32));
    refuse(message, "`labq hosts` shows what there is; --gpus 0 asks for none")
}
