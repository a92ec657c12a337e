//! Slurm's rules: what to ask a cluster for, and what to do about what it says.
//!
//! A Slurm job is a *worker* that claims runs. The workers that serve the same runs are a *worker
//! group*, and one `sbatch` submits some of them as a *job array*.

pub mod exit;
mod families;
mod groups;
pub mod limits;
pub mod listing;
mod offer;
pub mod options;
mod plan;
pub mod priority;
mod resources;
mod rules;
pub mod scaling;
pub mod slots;
#[cfg(test)]
mod tests;
mod trial;

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::job::Shortages;
use crate::units::Seconds;
pub use offer::AvailableGpus;
pub use plan::{ClusterPlanner, RunsToPlace};
pub use rules::{ClusterConfig, ClusterInfo, GpuKind};
pub use trial::{Cutback, TrialResults};

/// How a submission runs on a cluster. It is fixed at submission.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterPlan {
    /// The spec of each job's workers, in the order of the jobs.
    #[serde(rename = "shapes")]
    pub worker_specs: Vec<WorkerSpec>,
    #[serde(rename = "crews")]
    pub groups: Vec<WorkerGroup>,
    /// The workers for runs that have run out of memory or time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<TierPlan>,
    /// The limit on all of the user's Slurm jobs, where each array element counts as one.
    pub max_jobs: Option<u32>,
    pub max_array: u32,
    pub poll: Seconds,
    pub submit_pause: Seconds,
    /// What becomes of files that stay in the work folder, if they are not kept.
    pub purge: Option<String>,
    /// A copy of labq that the nodes can read, and that no upgrade touches.
    pub binary: PathBuf,
    /// Whether the cluster's jobs cannot reach the internet.
    #[serde(default)]
    pub is_offline: bool,
    /// Which of the site's clusters the jobs go to, unless it is that of the login node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Whether its workers can read steps that are folded into one file. Others would take those
    /// runs for queued.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_folded: bool,
}

/// The workers for those runs of a job that have had certain shortages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TierPlan {
    pub shortages: Shortages,
    pub spec: WorkerSpec,
    /// Each `follows` counts from the first of these groups.
    pub groups: Vec<WorkerGroup>,
}

impl ClusterPlan {
    /// Turns the plan for one job into the workers of a revision. That job is at `position` in its
    /// submission, and the plan's first run has the index `first` there.
    pub fn into_tiers(mut self, position: usize, first: u32) -> Vec<TierPlan> {
        if let Some(spec) = self.worker_specs.pop() {
            let shortages = Shortages::default();
            self.tiers.insert(0, TierPlan { shortages, spec, groups: self.groups });
        }
        for group in self.tiers.iter_mut().flat_map(|tier| &mut tier.groups) {
            (group.job, group.runs) = (position, group.runs.start + first..group.runs.end + first);
        }
        self.tiers
    }
}

/// The resources that one worker of a job asks for, and how its runs use them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerSpec {
    pub options: options::SbatchOptions,
    /// How many runs go side by side.
    #[serde(rename = "width")]
    pub runs_in_parallel: u32,
    /// How many rounds of parallel runs there is time for.
    #[serde(rename = "rounds")]
    pub runs_in_series: u32,
    /// The cores of each run.
    pub cpus: u32,
    /// The GPUs of each run.
    pub gpus: u32,
    /// How many runs share each GPU, if they do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_per_gpu: Option<u32>,
    /// The GPUs of the whole worker. Where Slurm gives out whole nodes, its runs may need fewer.
    pub held_gpus: u32,
    /// How long the worker's runs may go, which is a little under its time limit.
    #[serde(rename = "piece")]
    pub segment: Option<Seconds>,
    /// How many workers in a row one run needs.
    #[serde(rename = "pieces")]
    pub segments: u32,
    /// How many more workers follow those, in case the run needs them.
    #[serde(rename = "spares")]
    pub extra_jobs: u32,
    /// The cap of the workers' QOS or account, which holds beside the plan's `max_jobs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_cap: Option<limits::JobCap>,
    /// How many of the job's runs may go at once, in all tiers together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,
}

impl WorkerSpec {
    /// Returns how many workers follow each other for one run. If that is above one, each set of
    /// parallel runs has its own workers.
    pub fn chain_length(&self) -> u32 {
        self.segments.saturating_add(self.extra_jobs).max(1)
    }

    /// Returns how many workers this many runs need.
    pub fn workers_for(&self, runs: u32) -> u32 {
        runs.div_ceil(self.runs_in_parallel)
            .div_ceil(self.runs_in_series)
            .saturating_mul(self.chain_length())
    }

    /// Returns how many runs this many workers can do.
    pub fn runs_for(&self, workers: u32) -> u32 {
        workers
            .div_ceil(self.chain_length())
            .saturating_mul(self.runs_in_series)
            .saturating_mul(self.runs_in_parallel)
    }
}

/// The workers that serve one range of a job's runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerGroup {
    /// The Slurm job name, as `squeue` shows it.
    pub name: String,
    /// The position of the group's job in the submission, and so of that job's [`WorkerSpec`].
    pub job: usize,
    pub runs: Range<u32>,
    /// How many workers the group is to have in all. Where runs are short, that is more than they
    /// need: the spare workers speed things up on an idle cluster.
    pub workers: u32,
    /// How many of the workers the cap on jobs leaves room for at a time.
    pub share: u32,
    /// How many workers may run at once. With one, the workers follow each other.
    pub at_once: Option<u32>,
    /// The group whose workers must end first, so that no more runs go at once than were asked for.
    pub follows: Option<usize>,
}

/// One start of one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// The Slurm job id, as in `1234_5`.
    pub id: String,
    /// How often the job has been requeued. A job keeps its id when that happens.
    pub restarts: u32,
    pub node: String,
}

/// Why some of a submission's runs are still queued.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    pub runs: Range<u32>,
    pub reason: String,
    /// Slurm's estimate of the start time, in the cluster's time zone.
    pub start: Option<String>,
    /// The id of the pending job array and Slurm's own reason, if an array has been submitted.
    #[serde(default)]
    pub pending: Option<(String, String)>,
    /// Whether Slurm's reason is one that no waiting ends.
    #[serde(default)]
    pub is_hopeless: bool,
}

impl std::fmt::Display for Delay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)?;
        if let Some(start) = &self.start {
            write!(f, ", expected to start {}", start.replace('T', " "))?;
        }
        Ok(())
    }
}
