//! A scheduler's jobs and partitions. The states of jobs have Slurm's names.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::limits::{PartitionRules, Route};
use super::{Allocation, GpuKind};
use crate::units::Seconds;

/// The states of a job that has ended. Any other state, known or not, counts as live.
const FINAL_STATES: [&str; 10] = [
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "REVOKED",
];
const WAITING_STATES: [&str; 5] =
    ["PENDING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"];

/// Parts of the reasons for which a job waits until somebody changes it, or the site's rules.
const HOPELESS_REASONS: [&str; 11] = [
    "PartitionTimeLimit",
    "PartitionConfig",
    "MaxMemPerLimit",
    "BadConstraints",
    "PerJob",
    "PerNode",
    "QOSMin",
    "InvalidQOS",
    "InvalidAccount",
    "NotAllowed",
    "not permitted to use this partition",
];

/// One job, or one element of an array.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedJob {
    pub id: String,
    pub state: String,
    pub reason: String,
    pub start: Option<String>,
    #[serde(default)]
    pub route: Route,
    pub comment: String,
}

impl ListedJob {
    pub fn array(&self) -> &str {
        array_of(&self.id)
    }

    pub fn is_live(&self) -> bool {
        !FINAL_STATES.contains(&self.state.as_str())
    }

    pub fn is_waiting(&self) -> bool {
        WAITING_STATES.contains(&self.state.as_str())
    }

    /// Whether Slurm's reason says that the job can never start. With several partitions, that
    /// reason may be true of only one.
    pub fn is_hopeless(&self) -> bool {
        HOPELESS_REASONS.iter().any(|part| self.reason.contains(part))
            && !self.route.partition.contains(',')
    }

    /// Whether the job's processes are being ended, so that it will start nothing more.
    pub fn is_ending(&self) -> bool {
        self.state == "COMPLETING"
    }
}

/// Returns the id of the array that a job is an element of.
pub fn array_of(id: &str) -> &str {
    id.split('_').next().unwrap_or(id)
}

/// All of the user's jobs that the controller remembers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobListing(pub Vec<ListedJob>);

/// What has become of the worker that claimed a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JobState {
    Running,
    Ending,
    Requeued,
    /// The job has ended in this state, which is `None` if Slurm has forgotten it.
    Ended(Option<String>),
}

impl JobListing {
    /// Adds the ended jobs that the controller has forgotten. Accounting may lag, so the jobs that
    /// it calls live are left out.
    pub fn explain_by(&mut self, accounting: Self) {
        let known: BTreeSet<String> = self.0.iter().map(|job| job.id.clone()).collect();
        let ended = accounting.0.into_iter().filter(|job| !job.is_live());
        self.0.extend(ended.filter(|job| !known.contains(&job.id)));
    }

    pub fn of_array<'a>(&'a self, array: &'a str) -> impl Iterator<Item = &'a ListedJob> {
        self.0.iter().filter(move |job| job.array() == array)
    }

    /// Counts the live jobs.
    pub fn live(&self) -> u32 {
        self.0.iter().filter(|job| job.is_live()).count() as u32
    }

    /// Returns what has become of a worker. That is only right if its claim was read before this
    /// listing was taken.
    pub fn state_of(&self, holder: &Allocation) -> JobState {
        match self.0.iter().find(|job| job.id == holder.id) {
            None => JobState::Ended(None),
            Some(job) if !job.is_live() => JobState::Ended(Some(job.state.clone())),
            Some(job) if job.is_waiting() => JobState::Requeued,
            Some(job) if job.is_ending() => JobState::Ending,
            Some(_) => JobState::Running,
        }
    }
}

/// A user with running jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionUser {
    pub user: String,
    pub jobs: u32,
    pub cores: u32,
}

/// One partition of a cluster, with its nodes and GPUs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    pub is_default: bool,
    pub max_time: Option<Seconds>,
    pub nodes: u32,
    pub idle_nodes: u32,
    pub down_nodes: u32,
    /// The kinds of GPU, each with what its smallest node has.
    pub kinds: Vec<GpuKind>,
    pub gpus: u32,
    /// The number of free GPUs, which is unknown unless the GPUs in use were asked for.
    pub free_gpus: Option<u32>,
    /// The most GPUs, of whatever kinds, that one of its nodes has.
    #[serde(default)]
    pub gpus_per_node: u32,
    /// Whether a plain `sinfo` leaves it out.
    #[serde(default)]
    pub is_hidden: bool,
    #[serde(default)]
    pub rules: PartitionRules,
}
