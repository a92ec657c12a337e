//! The cores and GPUs of one attempt.

use std::os::fd::OwnedFd;

use labq_core::gpu::Gpu;
use labq_engine::messages::SlurmShare;

/// What an attempt is given to run on.
#[derive(Debug)]
pub struct RunResources {
    pub cores: Vec<u32>,
    pub gpus: Vec<Gpu>,
    pub slurm_share: Option<SlurmShare>,
    /// The leases of its GPUs. It is empty if this process inherited them at its start.
    pub leases: Vec<OwnedFd>,
}

impl RunResources {
    /// Returns how many CPUs the attempt may use.
    pub fn cpus(&self) -> u32 {
        self.slurm_share.as_ref().map_or(self.cores.len() as u32, |share| share.cpus)
    }
}
