//! labq on a compute machine: the operating system behind the engine's ports, the main loops of
//! the agent, the worker, the supervisor and the relay, and all that a run needs in order to start.

mod activation;
pub mod agent;
pub mod allocation;
pub mod cache_search;
mod channel;
mod command_paths;
#[cfg(test)]
mod compatibility;
pub mod data;
pub mod disk_usage;
pub mod environment;
pub mod gpu;
mod hidden_cores;
pub mod home;
pub mod host_info;
pub mod job_env;
mod leftovers;
mod library_caches;
pub mod log_lines;
pub mod log_pipe;
pub mod logging;
pub mod machine;
pub mod notifier;
mod open_folder;
pub mod os;
mod port;
pub mod private_copy;
pub mod private_env;
mod private_folders;
mod processes;
pub mod provision;
pub mod python;
pub mod python_source;
pub mod relay;
mod scratch;
mod signals;
mod slurm;
pub mod subprocess;
pub mod supervisor;
mod suspension;
pub mod sys;
pub mod tunnel;
mod work_files;
pub mod worker;

pub use labq_engine::VERSION;

/// Writes a line to the log of the agent or of the Slurm job.
fn log(message: impl std::fmt::Display) {
    log::warn!("{message}");
}
