//! Dealing runs to hosts that share no drive, and moving them to hosts that have fallen idle.
//!
//! A run is dealt only while no host has it. To move one, its host is asked to give it up, and it
//! is dealt again once that host's journal says so. So no two hosts ever hold one run.

use std::collections::{BTreeMap, BTreeSet};

use crate::after::{Dependency, awaited_runs};
use crate::budget::FreeResources;
use crate::job::Job;
use crate::remote::HostSetup;
use crate::run::{EventKind, LedgerRef, RunProgress, State};
use crate::submission::{Submission, SubmittedJob};

/// Two turns for each move. Hosts that misjudge their room must not pass a run around for ever.
const MAX_TURNS: u32 = 24;

/// A host that can be reached now.
#[derive(Debug, Clone)]
pub struct HostLoad<'a> {
    pub host_setup: &'a HostSetup,
    pub room: &'a FreeResources,
    /// It starts nothing until somebody steps in, as with a full disk or a broken driver.
    pub is_halted: bool,
    /// Its runs, of any submission.
    pub running: u32,
    pub queued: u32,
}

impl HostLoad<'_> {
    fn suits(&self, job: &Job) -> bool {
        !self.is_halted && self.host_setup.capacity.fits(job)
    }

    fn takes_gpus(&self, job: &Job) -> bool {
        job.gpu.among(&self.host_setup.capacity.gpus) > 0
    }

    fn width(&self, job: &Job, slots: Option<u32>, room: Option<&FreeResources>) -> u32 {
        self.host_setup.capacity.width(job, room).min(slots.unwrap_or(u32::MAX))
    }

    /// What is in use may come free, so it counts too, at a quarter.
    fn weight(&self, job: &Job, slots: Option<u32>) -> u64 {
        let (now, ever) = (self.width(job, slots, Some(self.room)), self.width(job, slots, None));
        (3 * u64::from(now) + u64::from(ever)).max(1)
    }

    fn is_idle_for(&self, job: &Job, slots: Option<u32>) -> bool {
        let has_gpus = !self.takes_gpus(job) || self.width(job, slots, Some(self.room)) > 0;
        self.suits(job)
            && self.queued == 0
            && self.running < self.width(job, slots, None)
            && has_gpus
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Assignment {
    /// By the index of the run.
    pub changes: Vec<(u32, EventKind)>,
    /// The runs that each host should be asked to give up.
    pub recalls: BTreeMap<String, Vec<u32>>,
}

impl Assignment {
    /// For hosts that claim runs from a drive: what a run resumes from is on one host's own disk.
    pub fn pin_resumed(submission: &Submission, progress: &[RunProgress]) -> Self {
        let mut assignment = Self::default();
        for SubmittedJob { job, resumed, .. } in &submission.jobs {
            for (&run, host) in resumed {
                let keeper = host.as_ref().and_then(|host| submission.host_setup(host));
                if keeper.is_some_and(|keeper| keeper.capacity.fits(job))
                    && progress
                        .get(run as usize)
                        .is_some_and(|p| p.is_movable() && p.host.is_none())
                {
                    assignment
                        .changes
                        .push((run, EventKind::Placed { turn: 1, host: host.clone() }));
                }
            }
        }
        assignment
    }

    /// For a cluster, which sees to the order itself.
    pub fn all_to(host: &str, progress: &[RunProgress]) -> Self {
        let unplaced = (0..).zip(progress).filter(|(_, p)| p.state.is_live() && p.host.is_none());
        let place = |(run, _)| (run, EventKind::Placed { turn: 1, host: Some(host.to_owned()) });
        Self { changes: unplaced.map(place).collect(), recalls: BTreeMap::new() }
    }
}

/// Where the runs that a job comes after leave it.
enum Readiness {
    Ready,
    /// All that is unfinished is on one host, which can go on by itself.
    OnlyOn(String),
    NotYet,
    Blocked(String),
}

/// `earlier` gives the progress of the runs of other submissions, and `is_awaited` says whether
/// one of those comes after a job, whose runs must then stay where they are.
pub fn assign<'a>(
    submission: &Submission,
    progress: &[RunProgress],
    earlier: impl Fn(LedgerRef) -> Option<&'a RunProgress>,
    seats: &[HostLoad<'_>],
    is_awaited: impl Fn(&Job) -> bool,
) -> Assignment {
    let mut assigner = Assigner {
        submission,
        seats,
        progress: progress.to_vec(),
        assignment: Assignment::default(),
    };
    let mut ready = Vec::new();
    for submitted in &submission.jobs {
        match assigner.readiness(submitted, &earlier) {
            Readiness::Ready => {
                assigner.place(submitted, None);
                ready.push(submitted);
            }
            Readiness::OnlyOn(host) => assigner.place(submitted, Some(&host)),
            Readiness::NotYet => {}
            Readiness::Blocked(by) => {
                for run in assigner.unplaced(submitted) {
                    assigner.change(run, EventKind::Blocked { by: by.clone() });
                }
            }
        }
    }
    // Last, since a later job that was just dealt to a host counts on that host's keeping its runs.
    for submitted in ready.into_iter().filter(|submitted| !is_awaited(&submitted.job)) {
        assigner.recall(submitted);
    }
    assigner.assignment
}

struct Assigner<'a> {
    submission: &'a Submission,
    seats: &'a [HostLoad<'a>],
    /// With this deal's changes, since a later job depends on them.
    progress: Vec<RunProgress>,
    assignment: Assignment,
}

impl Assigner<'_> {
    fn runs(&self, submitted: &SubmittedJob) -> impl Iterator<Item = (u32, &RunProgress)> {
        submitted.runs.clone().filter_map(|run| Some((run, self.progress.get(run as usize)?)))
    }

    fn unplaced(&self, submitted: &SubmittedJob) -> Vec<u32> {
        let unplaced =
            self.runs(submitted).filter(|(_, p)| p.state == State::Queued && p.host.is_none());
        unplaced.map(|(run, _)| run).collect()
    }

    fn change(&mut self, run: u32, change: EventKind) {
        self.progress[run as usize].change(&change, jiff::Timestamp::UNIX_EPOCH);
        self.assignment.changes.push((run, change));
    }

    fn readiness<'p>(
        &self,
        submitted: &SubmittedJob,
        earlier: &impl Fn(LedgerRef) -> Option<&'p RunProgress>,
    ) -> Readiness {
        // The hosts of the runs that are unfinished, or whose results are not here yet.
        let mut hosts = BTreeSet::new();
        for awaited in awaited_runs(self.submission, submitted) {
            for index in awaited.runs {
                let progress = match awaited.submission {
                    None => self.progress.get(index as usize),
                    Some(submission) => earlier(LedgerRef { submission, index }),
                };
                let Some(progress) = progress else {
                    return Readiness::Blocked(awaited.job.to_owned());
                };
                match Dependency::on(progress, submitted.job.allow_partial) {
                    Dependency::Failed => return Readiness::Blocked(awaited.job.to_owned()),
                    Dependency::Met if progress.unfetched().is_empty() => {}
                    Dependency::Met | Dependency::Pending => {
                        hosts.insert(progress.host.clone());
                    }
                }
            }
        }
        match (hosts.pop_first(), hosts.is_empty()) {
            (None, _) => Readiness::Ready,
            (Some(Some(host)), true) => Readiness::OnlyOn(host),
            _ => Readiness::NotYet,
        }
    }

    /// Each run goes where it would have the least to wait for.
    fn place(&mut self, submitted: &SubmittedJob, only: Option<&str>) {
        let (job, slots) = (&submitted.job, self.submission.slots);
        let unplaced = self.unplaced(submitted);
        if unplaced.is_empty() {
            return;
        }
        let is_open = |seat: &&HostLoad<'_>| {
            seat.suits(job) && only.is_none_or(|name| name == seat.host_setup.name())
        };
        let mut loads: Vec<(&str, u64, u64)> = Vec::new();
        for seat in self.seats.iter().filter(is_open) {
            let name = seat.host_setup.name();
            let own = self
                .progress
                .iter()
                .filter(|p| p.state.is_live() && p.host.as_deref() == Some(name));
            let load = (own.count() as u64).max(u64::from(seat.running) + u64::from(seat.queued));
            loads.push((name, load, seat.weight(job, slots)));
        }
        for run in unplaced {
            // What it resumes from is on one host's own disk.
            let keeper = submitted.resumed.get(&run).and_then(Option::as_deref);
            let keeper = keeper.filter(|keeper| loads.iter().any(|(host, ..)| host == keeper));
            let open = loads.iter_mut().filter(|(host, ..)| keeper.is_none_or(|k| k == *host));
            let least = open.min_by(|a, b| ((a.1 + 1) * b.2).cmp(&((b.1 + 1) * a.2)));
            let Some((host, load, _)) = least else { return };
            *load += 1;
            let turn = self.progress[run as usize].turn + 1;
            self.change(run, EventKind::Placed { turn, host: Some((*host).to_owned()) });
        }
    }

    /// Asks the host with the longest queue for the idle hosts' share of it.
    fn recall(&mut self, submitted: &SubmittedJob) {
        let (job, slots) = (&submitted.job, self.submission.slots);
        let is_just_assigned =
            self.assignment.changes.iter().any(|(run, _)| submitted.runs.contains(run));
        let idle = self.seats.iter().filter(|seat| seat.is_idle_for(job, slots));
        let idle_weight: u64 = idle.map(|seat| seat.weight(job, slots)).sum();
        if idle_weight == 0 || is_just_assigned {
            return;
        }
        let movable = |seat: &HostLoad<'_>| -> Vec<u32> {
            let waiting = self.runs(submitted).filter(|(run, p)| {
                p.is_movable() && p.turn < MAX_TURNS && !submitted.resumed.contains_key(run)
            });
            let here = waiting.filter(|(_, p)| p.host.as_deref() == Some(seat.host_setup.name()));
            here.map(|(run, _)| run).collect()
        };
        let donors =
            self.seats.iter().filter(|seat| !self.is_awaited_on(job, seat.host_setup.name()));
        let Some((donor, mut runs)) =
            donors.map(|seat| (seat, movable(seat))).max_by_key(|(_, runs)| runs.len())
        else {
            return;
        };
        let own_weight = if donor.suits(job) { donor.weight(job, slots) } else { 0 };
        let kept = runs.len() as u64 * own_weight / (own_weight + idle_weight);
        let given = runs.split_off(kept as usize);
        if !given.is_empty() {
            self.assignment
                .recalls
                .entry(donor.host_setup.name().to_owned())
                .or_default()
                .extend(given);
        }
    }

    /// A host that has been dealt what comes after a job counts on keeping that job's runs.
    fn is_awaited_on(&self, job: &Job, host: &str) -> bool {
        let mut later =
            self.submission.jobs.iter().filter(|other| other.job.after.contains(&job.name));
        later.any(|other| self.runs(other).any(|(_, p)| p.host.as_deref() == Some(host)))
    }
}

#[cfg(test)]
mod tests;
