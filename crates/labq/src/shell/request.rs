//! The request for a shell, as it is passed to another machine.

use labq_core::gpu::GpuNeed;
use labq_core::host::HostSettings;
use labq_core::job::{Job, Program};
use labq_core::slurm::options::SbatchOptions;
use serde::{Deserialize, Serialize};

use super::job_shell::JobShell;

/// What a shell is to hold and to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShellRequest {
    pub person: String,
    pub need: GpuNeed,
    pub settings: HostSettings,
    pub command: Vec<String>,
    /// The options of `salloc`, on a cluster.
    pub allocation: Option<SbatchOptions>,
    #[serde(default)]
    pub entry: Option<JobShell>,
    /// Whether this process is on a compute node, and has its GPUs from Slurm.
    #[serde(default)]
    pub is_allocated: bool,
}

impl ShellRequest {
    /// Returns a job with the same need of GPUs.
    pub fn as_job(&self) -> Job {
        Job { gpu: self.need.clone(), ..Job::new("the shell", Program::Arguments(Vec::new())) }
    }
}
