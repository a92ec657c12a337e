//! Whether a worker group needs more workers, has spare ones, or has lost them all.

use std::collections::BTreeMap;
use std::ops::Range;

use super::limits::Route;
use super::listing::{JobListing, ListedJob};
use super::slots::ArrayOrder;
use super::{ClusterPlan, Delay, WorkerGroup, WorkerSpec};
use crate::after::{Dependency, awaited_runs};
use crate::job::Job;
use crate::revision::{Amendments, Tier};
use crate::run::{EventKind, Exit, ExitKind, RunProgress, State};
use crate::submission::Submission;
use crate::text::count;

/// How many job arrays in a row may end without any worker looking for a run. One alone says little,
/// since its node may have failed, or its worker may have been killed.
pub const MOST_FALSE_STARTS: usize = 3;

/// A job array that Slurm accepted for a worker group, from one `sbatch`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobArray {
    pub number: u32,
    pub group: usize,
    pub workers: u32,
    pub id: String,
    /// Whether one of its workers got as far as looking for a run.
    pub has_begun: bool,
    /// Whether labq itself cancelled what was left of the array.
    pub is_cancelled_by_labq: bool,
    /// The ids of its workers that are about to exit, or have.
    pub exiting_workers: Vec<String>,
}

/// The state of the runs that a worker group comes after.
#[derive(Debug, Clone, PartialEq)]
pub enum Upstream {
    Done,
    /// Some are unfinished, and the job arrays with these ids will run them.
    Submitted(Vec<String>),
    NotSubmitted,
    /// One of them is not known to have succeeded, so the group's runs end with this event.
    Failed(EventKind),
}

/// Why a run counts as lost on a cluster that no longer knows how it ended.
pub const RECORDS_PURGED: &str = "its records on the cluster were deleted, as by a purge";

/// Returns how a run ends that cannot start, because of an `earlier` run that goes by this `name`.
fn ending_behind(name: String, earlier: &RunProgress) -> EventKind {
    if earlier.exit.as_ref().and_then(|exit| exit.cause.as_deref()) != Some(RECORDS_PURGED) {
        return EventKind::Blocked { by: name };
    }
    let cause = format!("the cluster's records of {name} were deleted, as by a purge");
    EventKind::Dropped { exit: Exit::because(ExitKind::Lost, cause) }
}

impl Upstream {
    /// Returns the upstream state of a worker group of a submission, and those of its runs whose
    /// parents have failed, each with its ending. These hold up none of the others. `groups_of`
    /// gives all the worker groups of a submission, if it has reached the cluster.
    pub fn of<'a>(
        submission: &Submission,
        number: u32,
        own: &WorkerGroup,
        groups_of: impl Fn(u32) -> Option<Vec<GroupState<'a>>>,
    ) -> (Self, Vec<(u32, EventKind)>) {
        let waiting = &submission.jobs[own.job];
        let mut doomed = Vec::new();
        let mut known = BTreeMap::new();
        let mut busy = BTreeMap::new();
        let mut is_unsubmitted = false;
        let of_job = awaited_runs(submission, waiting).into_iter().map(|awaited| (awaited, None));
        let parents = own.runs.clone().filter_map(|run| {
            let parent = waiting.awaited_parents.get(&run)?;
            Some((parent.as_awaited(), Some((run, &parent.id))))
        });
        for (awaited, child) in of_job.chain(parents) {
            let awaited_submission = awaited.submission.unwrap_or(number);
            let groups =
                known.entry(awaited_submission).or_insert_with(|| groups_of(awaited_submission));
            is_unsubmitted |= groups.is_none();
            for (group, state) in groups.iter().flatten().enumerate() {
                for (_, progress) in state.members(&awaited.runs) {
                    match Dependency::on(progress, waiting.job.allow_partial) {
                        Dependency::Failed => {
                            let Some((run, parent)) = child else {
                                let ending = ending_behind(awaited.job.to_owned(), progress);
                                return (Self::Failed(ending), Vec::new());
                            };
                            doomed.push((run, ending_behind(parent.to_string(), progress)));
                        }
                        Dependency::Pending => {
                            busy.insert((awaited_submission, group), *state);
                        }
                        Dependency::Met => {}
                    }
                }
            }
        }
        let arrays: Vec<Vec<String>> = busy.values().map(GroupState::live_array_ids).collect();
        let upstream = if is_unsubmitted || arrays.iter().any(Vec::is_empty) {
            Self::NotSubmitted
        } else if arrays.is_empty() {
            Self::Done
        } else {
            Self::Submitted(arrays.concat())
        };
        (upstream, doomed)
    }

    /// Also waits for a worker group that is ahead in line, however its runs end.
    pub fn behind(self, ahead: &GroupState<'_>) -> Self {
        match (self, ahead.has_live_runs().then(|| ahead.live_array_ids())) {
            (Self::Done | Self::Submitted(_), Some(arrays_ahead)) if arrays_ahead.is_empty() => {
                Self::NotSubmitted
            }
            (Self::Done, Some(arrays_ahead)) => Self::Submitted(arrays_ahead),
            (Self::Submitted(arrays), Some(arrays_ahead)) => {
                Self::Submitted([arrays, arrays_ahead].concat())
            }
            (same, _) => same,
        }
    }
}

/// What must be done about a worker group.
#[derive(Debug, Clone, PartialEq)]
pub enum ScaleAction {
    Submit(ArrayOrder),
    /// Cancel the pending workers of these job arrays.
    CancelPending(Vec<JobArray>),
    /// Somebody cancelled this array, and with it the queued runs.
    Cancelled(String),
    /// The workers of this array ended before labq started, like those of the arrays before it.
    /// More would fare no better.
    FailedToStart(String),
}

/// A worker group, with the current state of its runs and of its job arrays.
#[derive(Debug, Clone, Copy)]
pub struct GroupState<'a> {
    pub cluster: &'a ClusterPlan,
    pub group: &'a WorkerGroup,
    pub spec: &'a WorkerSpec,
    /// The group serves those of its runs that are at this tier.
    pub tier: Tier,
    /// Its job as that was submitted.
    pub job: &'a Job,
    pub amendments: &'a Amendments,
    /// The progress of all runs in the group's range.
    pub progress: &'a [RunProgress],
    /// The group's own job arrays, oldest first.
    pub arrays: &'a [JobArray],
    pub listing: &'a JobListing,
}

impl<'a> GroupState<'a> {
    fn count_runs(&self, is_counted: impl Fn(State) -> bool) -> u32 {
        self.members(&self.group.runs).filter(|(_, it)| is_counted(it.state)).count() as u32
    }

    fn queued(&self) -> impl Iterator<Item = (u32, &'a RunProgress)> {
        self.members(&self.group.runs).filter(|(_, progress)| progress.state == State::Queued)
    }

    /// Returns those of `runs` that the group serves, each with its progress.
    fn members(&self, runs: &Range<u32>) -> impl Iterator<Item = (u32, &'a RunProgress)> + use<'a> {
        let Self { group, progress, job, amendments, tier, .. } = *self;
        let both = runs.start.max(group.runs.start)..runs.end.min(group.runs.end);
        both.filter_map(move |run| Some((run, progress.get((run - group.runs.start) as usize)?)))
            .filter(move |(run, progress)| amendments.tier_of(job, *run, progress) == tier)
    }

    pub fn has_live_runs(&self) -> bool {
        self.count_runs(State::is_live) > 0
    }

    fn listed(&self, array: &'a JobArray) -> impl Iterator<Item = &'a ListedJob> + use<'a> {
        self.listing.of_array(&array.id)
    }

    /// Returns the array's workers that may yet take a run.
    fn workers_of(&self, array: &'a JobArray) -> impl Iterator<Item = &'a ListedJob> + use<'a> {
        let may_take_run = |job: &&ListedJob| {
            job.is_live() && !job.is_ending() && !array.exiting_workers.contains(&job.id)
        };
        self.listed(array).filter(may_take_run)
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = &'a ListedJob> {
        self.arrays.iter().flat_map(|array| self.workers_of(array))
    }

    /// Returns the ids of the arrays that still have workers.
    pub fn live_array_ids(&self) -> Vec<String> {
        let live = self.arrays.iter().filter(|array| self.workers_of(array).next().is_some());
        live.map(|array| array.id.clone()).collect()
    }

    /// Decides what must be done about the group now, if anything.
    pub fn decide(&self, upstream: &Upstream) -> Option<ScaleAction> {
        let live = self.count_runs(State::is_live);
        let queued = self.count_runs(|state| state == State::Queued);
        // Workers that follow each other wait their turn. Other pending workers would start only to
        // exit.
        if live == 0 || (queued == 0 && self.spec.chain_length() == 1) {
            return self.cancel_pending();
        }
        let worker_count = self.workers().count() as u32;
        if worker_count == 0 && queued == 0 {
            return None;
        }
        if worker_count == 0
            && let Some(last) = self.arrays.last()
        {
            // Slurm says why a job ended only once it has ended.
            if self
                .listed(last)
                .any(|job| job.is_ending() && !last.exiting_workers.contains(&job.id))
            {
                return None;
            } else if self.was_cancelled(last) {
                return Some(ScaleAction::Cancelled(last.id.clone()));
            } else if self.false_starts().count() >= MOST_FALSE_STARTS {
                return Some(ScaleAction::FailedToStart(last.id.clone()));
            }
        }
        let mut after = match upstream {
            Upstream::Done => Vec::new(),
            Upstream::Submitted(arrays) => arrays.clone(),
            Upstream::NotSubmitted | Upstream::Failed(_) => return None,
        };
        // A throttle holds only within its array.
        if self.group.at_once.is_some() {
            after.extend(self.live_array_ids());
        }
        let workers = self.workers_to_submit(worker_count, live);
        let order = ArrayOrder { workers, at_once: self.group.at_once, after };
        (workers > 0).then_some(ScaleAction::Submit(order))
    }

    /// Returns the action that cancels the group's pending workers, if it has any.
    pub fn cancel_pending(&self) -> Option<ScaleAction> {
        let is_spare = |array: &&'a JobArray| self.workers_of(array).any(ListedJob::is_waiting);
        let spare: Vec<JobArray> = self.arrays.iter().filter(is_spare).cloned().collect();
        (!spare.is_empty()).then_some(ScaleAction::CancelPending(spare))
    }

    /// Returns the arrays that have ended by themselves since a worker last began, newest first.
    fn false_starts(&self) -> impl Iterator<Item = &'a JobArray> {
        let unbegun = self.arrays.iter().rev().take_while(|array| !array.has_begun);
        unbegun.filter(|it| !it.is_cancelled_by_labq && self.workers_of(it).next().is_none())
    }

    /// Returns whether somebody else cancelled the end of the array, or the worker that a queued
    /// run last had.
    fn was_cancelled(&self, array: &'a JobArray) -> bool {
        let end = format!("{}_{}", array.id, array.workers.saturating_sub(1));
        let queued = || self.queued().map(|(_, progress)| progress);
        self.listed(array)
            .filter(|job| job.state == "CANCELLED" && !array.exiting_workers.contains(&job.id))
            .any(|job| {
                let is_end = job.id == end || job.id == array.id || job.id.contains('[');
                (is_end && !array.is_cancelled_by_labq)
                    || queued().flat_map(|p| &p.allocation).any(|last| last.id == job.id)
            })
    }

    /// Returns how many more workers to submit now, within the cluster's limits.
    fn workers_to_submit(&self, worker_count: u32, live: u32) -> u32 {
        let Self { cluster, group, spec, .. } = self;
        let needed = spec.workers_for(live);
        let submitted = self.arrays.iter().map(|array| array.workers).fold(0, u32::saturating_add);
        let wanted = match (submitted, worker_count) {
            (0, _) if self.tier == Tier::default() => group.workers,
            (_, 0) => needed.max(live.div_ceil(spec.runs_in_parallel).min(group.workers)),
            _ => group.workers.saturating_sub(submitted).min(needed.saturating_sub(worker_count)),
        };
        let room = self.room(worker_count);
        let allowed =
            wanted.min(group.share.saturating_sub(worker_count)).min(room).min(cluster.max_array);
        // Calling `sbatch` for each worker that ends would burden the scheduler.
        let is_worth_a_call = allowed >= wanted.min(group.share / 4).min(cluster.max_array);
        if worker_count == 0 || is_worth_a_call { allowed } else { 0 }
    }

    /// Returns how many more workers fit under the caps on jobs.
    fn room(&self, worker_count: u32) -> u32 {
        let room_under = |jobs: u32, route: &Route| {
            let is_own = |job: &ListedJob| self.arrays.iter().any(|array| array.id == job.array());
            let counts =
                |job: &&ListedJob| job.is_live() && route.includes(&job.route) && !is_own(job);
            jobs.saturating_sub(self.listing.0.iter().filter(counts).count() as u32 + worker_count)
        };
        let overall = self.cluster.max_jobs.map(|jobs| room_under(jobs, &Route::default()));
        // labq has only worked this cap out, so Slurm is asked before it holds a whole submission up.
        let is_first = self.arrays.is_empty() && self.group.runs.start == 0;
        let own_cap = self.spec.job_cap.as_ref();
        let own = own_cap.map(|cap| room_under(cap.jobs, &cap.route).max(is_first.into()));
        overall.into_iter().chain(own).min().unwrap_or(u32::MAX)
    }

    /// Explains why the group's queued runs wait.
    pub fn delays(&self, upstream: &Upstream) -> Vec<Delay> {
        let runs = self.group.runs.clone();
        let queued: Vec<u32> = self.queued().map(|(run, _)| run).collect();
        let worker_count = self.workers().count() as u32;
        let running = self.count_runs(|state| state == State::Running);
        let covered = self.spec.runs_for(worker_count).saturating_sub(running) as usize;
        let submitted = self.arrays.iter().map(|array| array.workers).fold(0, u32::saturating_add);
        let own_cap = self.spec.job_cap.as_ref().map(|cap| cap.jobs);
        let max_jobs = own_cap.into_iter().chain(self.cluster.max_jobs).min();
        let is_capped = submitted < self.group.workers && max_jobs.is_some();
        let first_unsubmitted =
            if is_capped || worker_count == 0 { queued.get(covered).copied() } else { None };

        let is_held_by_labq = |job: &ListedJob| job.reason == "JobArrayTaskLimit";
        let next = self.workers().filter(|job| job.is_waiting());
        let next =
            next.min_by_key(|job| (is_held_by_labq(job), job.start.is_none(), job.start.clone()));
        let mut delays = Vec::new();
        if !queued.is_empty()
            && covered > 0
            && let Some(next) = next
        {
            let reason = match (upstream, next.reason.as_str()) {
                (Upstream::Submitted(_), "Dependency") => {
                    "Dependency (on the jobs that it comes after)"
                }
                (_, "Dependency") if self.spec.slots.is_some() => {
                    "Dependency (on its job's other runs, so that not too many go at once)"
                }
                (_, "None" | "") => "just submitted",
                (_, reason) => reason,
            };
            let is_hopeless = next.is_hopeless() && self.workers().all(ListedJob::is_waiting);
            let verb = if is_hopeless { "can never start" } else { "waits" };
            let mut reason = format!("Slurm job {} {verb}: {reason}", next.array());
            if let Some(JobArray { id, .. }) = self.false_starts().next() {
                reason += &format!("; it replaces {id}, which ended before labq started");
            }
            delays.push(Delay {
                is_hopeless,
                runs: runs.start..first_unsubmitted.unwrap_or(runs.end),
                reason,
                start: next.start.clone(),
                pending: Some((next.array().to_owned(), next.reason.clone())),
            });
        }
        if let Some(first) = first_unsubmitted {
            let reason = match max_jobs {
                Some(max_jobs) if is_capped => {
                    format!("not yet submitted: the cluster takes {}", count(max_jobs, "job"))
                }
                _ if *upstream == Upstream::NotSubmitted => {
                    "not yet submitted, since the runs that it comes after are not".to_owned()
                }
                _ => "not yet submitted: labq tries whenever it looks, so keep `labq wait` going"
                    .to_owned(),
            };
            delays.push(Delay {
                runs: first..runs.end,
                reason,
                start: None,
                pending: None,
                is_hopeless: false,
            });
        }
        delays
    }
}
