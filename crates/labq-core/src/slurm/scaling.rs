//! Whether a crew needs more workers, has spare ones, or has lost them all.

use std::collections::BTreeMap;
use std::ops::Range;

use super::listing::{JobListing, ListedJob};
use super::{ClusterPlan, Delay, WorkerGroup, WorkerSpec};
use crate::after::{Dependency, awaited_runs};
use crate::run::{RunProgress, State};
use crate::submission::Submission;
use crate::text::count;

/// One `sbatch` that Slurm took for a crew.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobArray {
    pub number: u32,
    pub group: usize,
    pub workers: u32,
    pub id: String,
    /// One of its workers got as far as looking for a run.
    pub has_begun: bool,
    /// labq itself cancelled what was left of it.
    pub is_cancelled_by_labq: bool,
    /// The ids of its workers that are about to exit, or have.
    pub leavers: Vec<String>,
}

/// Where the runs that a crew comes after leave it.
#[derive(Debug, Clone, PartialEq)]
pub enum Upstream {
    Done,
    /// With the arrays that will see to them.
    Submitted(Vec<String>),
    NotSubmitted,
    Failed(String),
}

impl Upstream {
    /// For the job at a position in a submission. `crews_of` gives all the crews of a submission,
    /// if it has reached the cluster.
    pub fn of<'a>(
        submission: &Submission,
        number: u32,
        position: usize,
        groups_of: impl Fn(u32) -> Option<Vec<GroupState<'a>>>,
    ) -> Self {
        let waiting = &submission.jobs[position];
        let (mut known, mut busy) = (BTreeMap::new(), BTreeMap::new());
        let mut is_unsubmitted = false;
        for awaited in awaited_runs(submission, waiting) {
            let holder = awaited.submission.unwrap_or(number);
            let groups = known.entry(holder).or_insert_with(|| groups_of(holder));
            is_unsubmitted |= groups.is_none();
            for (group, state) in groups.iter().flatten().enumerate() {
                for progress in state.progress_among(&awaited.runs) {
                    match Dependency::on(progress, waiting.job.allow_partial) {
                        Dependency::Failed => return Self::Failed(awaited.job.to_owned()),
                        Dependency::Pending => drop(busy.insert((holder, group), *state)),
                        Dependency::Met => {}
                    }
                }
            }
        }
        let arrays: Vec<Vec<String>> = busy.values().map(GroupState::live_array_ids).collect();
        match (is_unsubmitted || arrays.iter().any(Vec::is_empty), arrays.is_empty()) {
            (true, _) => Self::NotSubmitted,
            (false, true) => Self::Done,
            (false, false) => Self::Submitted(arrays.concat()),
        }
    }

    /// Also waits for the crew that is ahead in line, however its runs end.
    pub fn behind(self, ahead: Option<&GroupState<'_>>) -> Self {
        match (self, ahead.filter(|ahead| ahead.has_live_runs()).map(GroupState::live_array_ids)) {
            (Self::Done | Self::Submitted(_), Some(theirs)) if theirs.is_empty() => {
                Self::NotSubmitted
            }
            (Self::Done, Some(theirs)) => Self::Submitted(theirs),
            (Self::Submitted(arrays), Some(theirs)) => Self::Submitted([arrays, theirs].concat()),
            (same, _) => same,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ScaleAction {
    Submit {
        workers: u32,
        after: Vec<String>,
    },
    /// Cancel the waiting workers of these hires.
    CancelPending(Vec<JobArray>),
    /// Somebody cancelled this array, and with it the queued runs.
    Cancelled(String),
    /// The workers of this array ended before labq started. More would fare no better.
    FailedToStart(String),
}

#[derive(Debug, Clone, Copy)]
pub struct GroupState<'a> {
    pub cluster: &'a ClusterPlan,
    pub group: &'a WorkerGroup,
    pub spec: &'a WorkerSpec,
    /// Of the crew's own runs.
    pub progress: &'a [RunProgress],
    /// The crew's own, oldest first.
    pub arrays: &'a [JobArray],
    pub listing: &'a JobListing,
}

impl<'a> GroupState<'a> {
    fn runs(&self, is_counted: impl Fn(State) -> bool) -> u32 {
        self.progress.iter().filter(|progress| is_counted(progress.state)).count() as u32
    }

    /// Of those of these runs that are the crew's.
    fn progress_among(&self, runs: &Range<u32>) -> &'a [RunProgress] {
        let own = &self.group.runs;
        let offset = |run: u32| run.min(own.end).saturating_sub(own.start) as usize;
        self.progress.get(offset(runs.start)..offset(runs.end)).unwrap_or_default()
    }

    pub fn has_live_runs(&self) -> bool {
        self.runs(State::is_live) > 0
    }

    fn listed(&self, hire: &'a JobArray) -> impl Iterator<Item = &'a ListedJob> + use<'a> {
        self.listing.of_array(&hire.id)
    }

    /// Those that may yet take a run.
    fn workers_of(&self, hire: &'a JobArray) -> impl Iterator<Item = &'a ListedJob> + use<'a> {
        let is_able =
            |job: &&ListedJob| job.is_live() && !job.is_ending() && !hire.leavers.contains(&job.id);
        self.listed(hire).filter(is_able)
    }

    fn workers(&self) -> impl Iterator<Item = &'a ListedJob> {
        self.arrays.iter().flat_map(|hire| self.workers_of(hire))
    }

    /// The ids of the arrays that have workers.
    pub fn live_array_ids(&self) -> Vec<String> {
        let staffed = self.arrays.iter().filter(|hire| self.workers_of(hire).next().is_some());
        staffed.map(|hire| hire.id.clone()).collect()
    }

    pub fn decide(&self, upstream: &Upstream) -> Option<ScaleAction> {
        let (live, queued) = (self.runs(State::is_live), self.runs(|s| s == State::Queued));
        // Workers that follow each other wait their turn. Others would start only to exit.
        if live == 0 || (queued == 0 && self.spec.depth() == 1) {
            let is_spare = |hire: &&'a JobArray| self.workers_of(hire).any(ListedJob::is_waiting);
            let spare: Vec<JobArray> = self.arrays.iter().filter(is_spare).cloned().collect();
            return (!spare.is_empty()).then_some(ScaleAction::CancelPending(spare));
        }
        let have = self.workers().count() as u32;
        if have == 0 && queued == 0 {
            return None;
        }
        if let Some(last) = self.arrays.last().filter(|_| have == 0) {
            // Only when it has ended does Slurm say why.
            if self.listed(last).any(|job| job.is_ending() && !last.leavers.contains(&job.id)) {
                return None;
            } else if self.was_cancelled(last) {
                return Some(ScaleAction::Cancelled(last.id.clone()));
            } else if !last.has_begun && !last.is_cancelled_by_labq {
                return Some(ScaleAction::FailedToStart(last.id.clone()));
            }
        }
        let mut after = match upstream {
            Upstream::Done => Vec::new(),
            Upstream::Submitted(arrays) => arrays.clone(),
            Upstream::NotSubmitted | Upstream::Failed(_) => return None,
        };
        // A throttle holds only within its array.
        after.extend(self.group.at_once.map(|_| self.live_array_ids()).unwrap_or_default());
        let workers = self.shortfall(have, live);
        (workers > 0).then_some(ScaleAction::Submit { workers, after })
    }

    /// By somebody else: the worker that a queued run last had, or the end of the array.
    fn was_cancelled(&self, hire: &'a JobArray) -> bool {
        let end = format!("{}_{}", hire.id, hire.workers.saturating_sub(1));
        let queued = || self.progress.iter().filter(|progress| progress.state == State::Queued);
        self.listed(hire)
            .filter(|job| job.state == "CANCELLED" && !hire.leavers.contains(&job.id))
            .any(|job| {
                let is_end = job.id == end || job.id == hire.id || job.id.contains('[');
                (is_end && !hire.is_cancelled_by_labq)
                    || queued().flat_map(|p| &p.allocation).any(|last| last.id == job.id)
            })
    }

    fn shortfall(&self, have: u32, live: u32) -> u32 {
        let (Self { cluster, group, spec: shape, .. }, needed) =
            (self, self.spec.workers_for(live));
        let hired = self.arrays.iter().map(|hire| hire.workers).fold(0, u32::saturating_add);
        let wanted = match (hired, have) {
            (0, _) => group.workers,
            (_, 0) => needed.max(live.div_ceil(shape.runs_in_parallel).min(group.workers)),
            _ => group.workers.saturating_sub(hired).min(needed.saturating_sub(have)),
        };
        let own = self.arrays.iter().flat_map(|hire| self.listed(hire)).filter(|job| job.is_live());
        let others = self.listing.live() - own.count() as u32;
        let room = cluster.max_jobs.map_or(u32::MAX, |most| most.saturating_sub(others + have));
        let allowed = wanted.min(group.share.saturating_sub(have)).min(room).min(cluster.max_array);
        // One call for each worker that ends would be impolite.
        let is_worth_a_call = allowed >= wanted.min(group.share / 4).min(cluster.max_array);
        if have == 0 || is_worth_a_call { allowed } else { 0 }
    }

    /// Why its queued runs wait.
    pub fn delays(&self, upstream: &Upstream) -> Vec<Delay> {
        let runs = self.group.runs.clone();
        let queued = runs.clone().zip(self.progress).filter(|(_, p)| p.state == State::Queued);
        let queued: Vec<u32> = queued.map(|(run, _)| run).collect();
        let have = self.workers().count() as u32;
        let running = self.runs(|state| state == State::Running);
        let covered = self.spec.runs_for(have).saturating_sub(running) as usize;
        let hired = self.arrays.iter().map(|hire| hire.workers).fold(0, u32::saturating_add);
        let is_short = hired < self.group.workers && self.cluster.max_jobs.is_some();
        let beyond = queued.get(covered).copied().filter(|_| is_short || have == 0);

        let is_held_by_labq = |job: &ListedJob| job.reason == "JobArrayTaskLimit";
        let next = self.workers().filter(|job| job.is_waiting());
        let next =
            next.min_by_key(|job| (is_held_by_labq(job), job.start.is_none(), job.start.clone()));
        let mut delays = Vec::new();
        if let Some(next) = next.filter(|_| !queued.is_empty() && covered > 0) {
            let reason = match (upstream, next.reason.as_str()) {
                (Upstream::Submitted(_), "Dependency") => {
                    "Dependency (on the jobs that it comes after)"
                }
                (_, "None" | "") => "just submitted",
                (_, reason) => reason,
            };
            delays.push(Delay {
                runs: runs.start..beyond.unwrap_or(runs.end),
                reason: format!("Slurm job {} waits: {reason}", next.array()),
                start: next.start.clone(),
                pending: Some((next.array().to_owned(), next.reason.clone())),
            });
        }
        let reason = match self.cluster.max_jobs.filter(|_| is_short) {
            Some(most) => format!("not yet submitted: the cluster takes {}", count(most, "job")),
            None => "not yet submitted".to_owned(),
        };
        delays.extend(beyond.map(|first| Delay {
            runs: first..runs.end,
            reason,
            start: None,
            pending: None,
        }));
        delays
    }
}
