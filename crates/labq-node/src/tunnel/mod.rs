//! A tunnel carries TCP connections to ports on a host's or a compute node's loopback.
//!
//! All connections share the standard input and output of one `labq tunnel`, the *far end*. So they
//! take one SSH channel and one Slurm job step, and the far end listens on no port.

mod connections;
mod far_end;
mod message;
mod watched_attempt;

use serde::{Deserialize, Serialize};

pub use connections::Connections;
pub use far_end::serve;
pub use message::Message;
pub use watched_attempt::{AttemptState, WatchedAttempt};

/// What the far end of a tunnel is asked to do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TunnelRequest {
    /// The Slurm job in which the far end is to run, if it is started on a login node.
    pub slurm_job: Option<SlurmJob>,
    /// The cluster of that job, unless it is that of the login node.
    #[serde(default)]
    pub cluster: Option<String>,
    /// The attempt that the tunnel ends with.
    pub attempt: Option<WatchedAttempt>,
}

/// A running Slurm job of the user's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SlurmJob {
    /// The job with this id, on this one of its nodes.
    Id { id: String, node: String },
    /// The only job with this name.
    Name(String),
}

/// Returns a name that two processes share only if they have one loopback, or `None` on a system
/// that does not tell.
pub fn loopback_identity() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/net").ok()?;
    Some(format!("{} {}", boot.trim(), namespace.display()))
}
