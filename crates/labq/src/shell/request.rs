//! The request for a shell, as it is passed to another machine.

use labq_core::gpu::GpuNeed;
use labq_core::host::HostSettings;
use labq_core::job::{Job, Program};
use labq_core::slurm::options::SbatchOptions;
use serde::{Deserialize, Serialize};

use super::job_shell::JobShell;
use crate::failure::{Result, refuse};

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
    /// Reads what [`Self::to_hex`] has written.
    pub fn from_hex(hex: &str) -> Result<Self> {
        let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
        let json: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(byte).collect();
        match json.and_then(|json| serde_json::from_slice(&json).ok()) {
            Some(request) => Ok(request),
            None => refuse("the labq on this host does not understand the request", "upgrade it"),
        }
    }

    /// Returns a job with the same need of GPUs.
    pub fn as_job(&self) -> Job {
        Job { gpu: self.need.clone(), ..Job::new("the shell", Program::Arguments(Vec::new())) }
    }

    /// Encodes the request as JSON in hex, which no login shell needs quoted.
    pub fn to_hex(&self) -> Result<String> {
        let json = serde_json::to_vec(self).map_err(std::io::Error::from)?;
        Ok(json.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}
