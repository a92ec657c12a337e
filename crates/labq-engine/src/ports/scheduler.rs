//! The port for a cluster's scheduler.

use std::path::Path;

use jiff::Timestamp;
use labq_core::job::Job;
use labq_core::slurm::listing::JobListing;
use labq_core::slurm::{Allocation, WorkerGroup, WorkerSpec};
use labq_store::Result;

use crate::submitter::Variables;

/// A batch scheduler such as Slurm. One for another system translates its job states into those
/// that [`JobListing`] knows.
pub trait Scheduler {
    /// The batch script of a job's workers. It must run `labq work` with the store and the
    /// submission's number, followed by the script's own arguments.
    fn script(&self, job: &Job, spec: &WorkerSpec, paths: ScriptPaths<'_>) -> String;

    /// Submits a job array, and returns its id.
    fn submit(&self, request: &ArrayRequest<'_>) -> Result<String, SubmitError>;

    /// All of the user's jobs that the scheduler remembers, each element of an array by itself.
    fn list_jobs(&self) -> Result<JobListing>;

    /// What accounting knows of some arrays. That may be nothing, or out of date.
    fn accounting(&self, arrays: &[&str]) -> JobListing;

    /// Cancels the elements of these arrays that have not started. A failure is not reported.
    fn cancel_pending(&self, arrays: &[String]);

    /// Cancels these jobs. A failure is not reported.
    fn cancel(&self, jobs: &[String]);

    /// Keeps the waiting workers of these arrays off these nodes, and off no others. A failure is
    /// not reported.
    fn exclude_nodes(&self, arrays: &[String], nodes: &[String]);

    /// Puts the user's waiting arrays in the order of the priorities in their comments. A failure is
    /// not reported.
    fn order_by_priority(&self);

    /// Whether a job that is being ended has reached its time limit. It must answer in seconds.
    fn has_hit_limit(&self, job: &str) -> bool;

    /// The job in which this process is a worker.
    fn own_job(&self) -> Option<&WorkerJob>;

    /// The variables that submitted jobs inherit.
    fn variables(&self) -> &Variables;
}

/// Where a submission lies on the cluster.
#[derive(Debug, Clone, Copy)]
pub struct ScriptPaths<'a> {
    pub binary: &'a Path,
    pub store: &'a Path,
    pub number: u32,
    /// The folder for the scheduler's logs, which exists before anything is submitted.
    pub logs: &'a Path,
}

/// A job array of workers that is to be submitted.
#[derive(Debug, Clone, Copy)]
pub struct ArrayRequest<'a> {
    pub script: &'a Path,
    /// What the script is called with.
    pub arguments: &'a [String],
    pub group: &'a WorkerGroup,
    pub spec: &'a WorkerSpec,
    pub workers: u32,
    /// The arrays that must end first, however they end.
    pub after: &'a [String],
    /// The array's comment, by which it is found if the scheduler's answer is lost.
    pub comment: &'a str,
    /// The nodes on which its workers must not start.
    pub excluded: &'a [String],
}

/// Why the scheduler gave no job id, each with its own words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubmitError {
    TooManyJobs(String),
    /// The job may exist all the same.
    NoAnswer(String),
    Refused(String),
}

/// The element of a job array that a worker runs in.
#[derive(Debug, Clone)]
pub struct WorkerJob {
    pub allocation: Allocation,
    pub index: u32,
    pub array_size: u32,
    /// When the scheduler will end it, if it says so.
    pub ends: Option<Timestamp>,
}
