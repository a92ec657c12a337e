//! Slurm's rules: what to ask a cluster for, and what to do about what it says.
//!
//! A Slurm job is a *worker* that claims runs. The workers that serve the same runs are a *crew*,
//! and one `sbatch` of an array of them is a *hire*.

pub mod exit;
pub mod listing;
mod offer;
pub mod options;
mod plan;
mod rules;
pub mod scaling;
pub mod script;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::units::Seconds;
pub use offer::AvailableGpus;
pub use plan::{ClusterPlanner, RunsToPlace};
pub use rules::{ClusterConfig, ClusterInfo, GpuKind};

/// How a submission runs on a cluster. It is fixed at submission.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterPlan {
    /// One for each job, in their order.
    #[serde(rename = "shapes")]
    pub worker_specs: Vec<WorkerSpec>,
    #[serde(rename = "crews")]
    pub groups: Vec<WorkerGroup>,
    /// Over all of the user's jobs, each array element counted.
    pub max_jobs: Option<u32>,
    pub max_array: u32,
    pub poll: Seconds,
    pub submit_pause: Seconds,
    /// What becomes of files that stay in the work folder, if they are not kept.
    pub purge: Option<String>,
    /// A copy of labq that the nodes can read, and that no upgrade touches.
    pub binary: PathBuf,
    /// Its jobs reach no internet.
    #[serde(default)]
    pub is_offline: bool,
}

/// One worker of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerSpec {
    pub options: options::SbatchOptions,
    /// How many runs go side by side, and how many such rounds there is time for.
    #[serde(rename = "width")]
    pub runs_in_parallel: u32,
    #[serde(rename = "rounds")]
    pub runs_in_series: u32,
    /// For each run.
    pub cpus: u32,
    pub gpus: u32,
    /// For the whole worker. Where nodes come whole, its runs may need fewer.
    pub held_gpus: u32,
    /// How long its runs may go, which is a little under its time limit.
    #[serde(rename = "piece")]
    pub segment: Option<Seconds>,
    /// How many workers in a row one run needs, and how many more follow in case it takes them.
    #[serde(rename = "pieces")]
    pub segments: u32,
    #[serde(rename = "spares")]
    pub extra_jobs: u32,
}

impl WorkerSpec {
    /// Above one, each group of runs has its own workers, which follow each other.
    pub fn depth(&self) -> u32 {
        self.segments.saturating_add(self.extra_jobs).max(1)
    }

    pub fn workers_for(&self, runs: u32) -> u32 {
        runs.div_ceil(self.runs_in_parallel)
            .div_ceil(self.runs_in_series)
            .saturating_mul(self.depth())
    }

    pub fn runs_for(&self, workers: u32) -> u32 {
        workers
            .div_ceil(self.depth())
            .saturating_mul(self.runs_in_series)
            .saturating_mul(self.runs_in_parallel)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerGroup {
    /// As `squeue` shows it.
    pub name: String,
    /// The position of its job, and of that job's shape.
    pub job: usize,
    pub runs: Range<u32>,
    /// How many it is to have in all. Where runs are short, more than they need: the spare ones
    /// speed things up on an idle cluster.
    pub workers: u32,
    /// How many of them the cap on jobs leaves room for at a time.
    pub share: u32,
    /// How many may run at once. With one, its workers follow each other.
    pub at_once: Option<u32>,
    /// The crew whose workers must end first, so that no more runs go at once than were asked for.
    pub follows: Option<usize>,
}

/// One start of one worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// As in `1234_5`.
    pub id: String,
    /// A job keeps its id when it is requeued.
    pub restarts: u32,
    pub node: String,
}

/// Why some of a submission's runs are still queued.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delay {
    pub runs: Range<u32>,
    pub reason: String,
    /// Slurm's estimate, in the cluster's time zone.
    pub start: Option<String>,
    /// The array that waits and Slurm's own word for why, where it has been submitted.
    #[serde(default)]
    pub pending: Option<(String, String)>,
}

impl std::fmt::Display for Delay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)?;
        self.start
            .iter()
            .try_for_each(|at| write!(f, ", expected to start {}", at.replace('T', " ")))
    }
}
