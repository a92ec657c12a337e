//! The cores and GPUs of one attempt.

use std::os::fd::OwnedFd;

use labq_core::gpu::Gpu;
use labq_core::job::Job;
use labq_engine::attempt::Attempt;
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
    /// Returns the name of the machine that they are on.
    pub fn host<'a>(&'a self, attempt: &Attempt<'a>) -> &'a str {
        let owner = &attempt.host_submission.submission.owner;
        self.slurm_share.as_ref().map_or(&owner.host, |share| &share.node)
    }

    /// Gives a run all the cores that Slurm has granted it, if its job takes whole nodes with
    /// `--exclusive` and names no `cpus`. Only the node knows how many those are.
    pub fn with_exclusive_cores(mut self, job: &Job) -> Self {
        let is_exclusive = job.sbatch.arguments().iter().any(|option| option == "--exclusive");
        let is_alone = self.cores.is_empty() && job.pack.is_none_or(|runs| runs == 1);
        if let Some(share) = &mut self.slurm_share
            && is_exclusive
            && is_alone
            && job.resources.cpus.is_none()
        {
            let granted = std::env::var("SLURM_CPUS_ON_NODE").ok().and_then(|it| it.parse().ok());
            share.cpus = granted.unwrap_or(share.cpus);
        }
        self
    }

    /// Returns how many CPUs the attempt may use.
    pub fn cpus(&self) -> u32 {
        self.slurm_share.as_ref().map_or(self.cores.len() as u32, |share| share.cpus)
    }
}
