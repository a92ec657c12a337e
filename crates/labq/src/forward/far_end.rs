//! Starts the far end of a tunnel: on a host, and from a login node inside a Slurm job.

use std::os::unix::process::CommandExt;
use std::process::Command;

use labq_core::host::{Host, HostSettings};
use labq_node::relay;
use labq_node::tunnel::{self, SlurmJob, TunnelRequest};
use labq_ssh::Ssh;

use crate::failure::{Outcome, Result, refuse};
use crate::hex_json;

/// Returns the command that starts the far end, over the shared connection to `host`.
pub fn command(ssh: &Ssh, host: &Host, request: &TunnelRequest) -> Result<Command> {
    Ok(ssh.command(host, false, &["tunnel", &hex_json::encode(request)?])?)
}

/// Serves a tunnel here, or replaces this process by an `srun` that serves it in the Slurm job.
pub fn serve_far_end(mut request: TunnelRequest) -> Result<Outcome> {
    let Some(job) = request.slurm_job.take() else {
        tunnel::serve(request.attempt.as_ref())?;
        return Ok(Outcome::Success);
    };
    let slurm = relay::slurm(&HostSettings::default())?.on_cluster(request.cluster.as_deref());
    let (number, node) = match &job {
        SlurmJob::Id { id, node } => (slurm.running_job_with_id(id)?, Some(node.as_str())),
        SlurmJob::Name(name) => (slurm.running_job_named(name)?, None),
    };
    let Some(number) = number else {
        return refuse("its Slurm job is not running", "try again when it is");
    };
    let mut srun = slurm.step_beside(&number, node, "labq-forward");
    let error =
        srun.arg(std::env::current_exe()?).args(["tunnel", &hex_json::encode(&request)?]).exec();
    refuse(format!("cannot start srun: {error}"), "check that this is a login node")
}
