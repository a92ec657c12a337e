//! All that happens on a compute machine: the agent, which keeps the queue, or a Slurm job's
//! worker, and the supervisors, which run what those hand out.

mod activation;
pub mod agent;
mod channel;
pub mod client;
pub mod cluster;
mod command_paths;
#[cfg(test)]
mod compatibility;
pub mod data;
pub mod disk_usage;
mod encrypted;
pub mod environment;
pub mod gpu;
mod hidden_cores;
pub mod home;
pub mod job_env;
mod leftovers;
pub mod log_lines;
pub mod log_pipe;
pub mod machine;
pub mod notifier;
mod port;
pub mod private_copy;
pub mod private_env;
mod processes;
pub mod protocol;
pub mod provision;
pub mod python;
pub mod relay;
mod signals;
pub mod spool;
pub mod subprocess;
pub mod supervisor;
pub mod sys;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Writes a line to the agent's log. A full disk must not stop whoever reports it.
fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    let line = format!("{:.0} [{}] {message}\n", jiff::Timestamp::now(), std::process::id());
    let _ = std::io::stderr().write_all(line.as_bytes());
}
