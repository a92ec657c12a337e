//! Assigning runs to hosts that share no drive, and moving them to hosts that have fallen idle.
//!
//! A run is assigned only while no host has it. To move a run, the client asks its host to hand it
//! back, and assigns it again once that host's journal says so. So no two hosts ever hold one run.

mod eviction;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::after::{AwaitedRuns, Dependency, awaited_runs};
use crate::budget::FreeResources;
use crate::job::Job;
use crate::remote::HostSetup;
use crate::run::{EventKind, LedgerRef, RunProgress, State};
use crate::submission::{Submission, SubmittedJob};

/// The most placement turns of one run, of which each move takes two. The limit keeps hosts that
/// misjudge their free resources from passing a run around for ever.
const MAX_TURNS: u32 = 24;

/// A host that can be reached now, with its free resources and its load.
#[derive(Debug, Clone)]
pub struct HostLoad<'a> {
    pub host_setup: &'a HostSetup,
    pub free: &'a FreeResources,
    /// Whether the host starts nothing until somebody steps in, as with a full disk or a broken
    /// driver.
    pub is_halted: bool,
    /// The number of runs that are running on the host, over all submissions.
    pub running: u32,
    pub queued: u32,
}

impl HostLoad<'_> {
    fn suits(&self, job: &Job) -> bool {
        !self.is_halted && self.host_setup.capacity.fits(job)
    }

    fn takes_gpus(&self, job: &Job) -> bool {
        job.gpu.count_on(&self.host_setup.capacity.gpus) > 0
    }

    /// Returns how many runs of the job fit at once into `free`, or else into the whole host.
    fn runs_at_once(&self, job: &Job, slots: Option<u32>, free: Option<&FreeResources>) -> u32 {
        self.host_setup.capacity.runs_at_once(job, free).min(slots.unwrap_or(u32::MAX))
    }

    /// Returns the host's relative share of the job's runs. Resources that are in use may come
    /// free, so they count too, at a quarter.
    fn weight(&self, job: &Job, slots: Option<u32>) -> u64 {
        let now = self.runs_at_once(job, slots, Some(self.free));
        let ever = self.runs_at_once(job, slots, None);
        (3 * u64::from(now) + u64::from(ever)).max(1)
    }

    fn is_idle_for(&self, job: &Job, slots: Option<u32>) -> bool {
        let has_gpus = !self.takes_gpus(job) || self.runs_at_once(job, slots, Some(self.free)) > 0;
        self.suits(job)
            && self.queued == 0
            && self.running < self.runs_at_once(job, slots, None)
            && has_gpus
    }
}

/// The client's decisions about which host has which runs.
#[derive(Debug, Default, PartialEq)]
pub struct Assignment {
    /// The events to record, each with the index of its run.
    pub changes: Vec<(u32, EventKind)>,
    /// The runs that each host should be asked to hand back, for the sake of idle hosts.
    pub revocations: BTreeMap<String, Vec<u32>>,
    /// The runs that each host should hand back because they ought not to start there.
    pub evictions: BTreeMap<String, Vec<u32>>,
}

impl Assignment {
    /// Places each resumed run on the host whose own disk has its checkpoint. This is for hosts
    /// that otherwise claim their runs from a shared drive.
    pub fn pin_resumed(submission: &Submission, progress: &[RunProgress]) -> Self {
        let mut assignment = Self::default();
        for SubmittedJob { job, resumed, .. } in &submission.jobs {
            for (&run, host) in resumed {
                let setup = host.as_ref().and_then(|host| submission.host_setup(host));
                if setup.is_some_and(|setup| setup.capacity.fits(job))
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

    /// Places all unplaced live runs on one host. This is for a cluster, which orders the runs
    /// itself.
    pub fn all_to(host: &str, progress: &[RunProgress]) -> Self {
        let unplaced = (0..).zip(progress).filter(|(_, p)| p.state.is_live() && p.host.is_none());
        let place = |(run, _)| (run, EventKind::Placed { turn: 1, host: Some(host.to_owned()) });
        Self { changes: unplaced.map(place).collect(), ..Self::default() }
    }
}

/// Whether a run can be assigned, given the state of the runs that it comes after.
#[derive(Clone)]
enum Readiness {
    Ready,
    /// All unfinished prerequisites are on this host, which can go on by itself.
    OnlyOn(String),
    NotYet,
    /// The named job or run, which it comes after, has failed.
    Blocked(String),
}

impl Readiness {
    /// Returns the readiness of a run that needs both.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Blocked(by), _) | (_, Self::Blocked(by)) => Self::Blocked(by),
            (Self::Ready, same) | (same, Self::Ready) => same,
            (Self::OnlyOn(one), Self::OnlyOn(other)) if one == other => Self::OnlyOn(one),
            _ => Self::NotYet,
        }
    }
}

/// Assigns a submission's unplaced runs to hosts, and picks the runs to move to idle hosts.
///
/// `earlier` gives the progress of the runs of other submissions. `is_awaited` says whether one of
/// those runs comes after a job, whose runs must then stay where they are.
pub fn assign<'a>(
    submission: &Submission,
    progress: &[RunProgress],
    earlier: impl Fn(LedgerRef) -> Option<&'a RunProgress>,
    hosts: &[HostLoad<'_>],
    is_awaited: impl Fn(&Job) -> bool,
    now: Timestamp,
) -> Assignment {
    let mut assigner = Assigner {
        submission,
        hosts,
        progress: progress.to_vec(),
        earlier: &|run| earlier(run).cloned(),
        is_awaited: &is_awaited,
        now,
        assignment: Assignment::default(),
    };
    let mut ready = Vec::new();
    for submitted in &submission.jobs {
        if let Some(exit) = assigner.too_many_failures(submitted) {
            for run in assigner.unplaced(submitted) {
                assigner.change(run, EventKind::Dropped { exit: exit.clone() });
            }
        }
        let of_job = awaited_runs(submission, submitted)
            .into_iter()
            .fold(Readiness::Ready, |all, awaited| {
                all.and(assigner.readiness(&submitted.job, &awaited, awaited.job))
            });
        assigner.place(submitted, &of_job);
        if matches!(of_job, Readiness::Ready) {
            ready.push(submitted);
        }
    }
    // Recalls come last, since a later job that was just assigned to a host relies on that host
    // keeping the earlier job's runs.
    for submitted in ready {
        assigner.evict(submitted);
        assigner.recall(submitted);
    }
    assigner.assignment
}

struct Assigner<'a> {
    submission: &'a Submission,
    hosts: &'a [HostLoad<'a>],
    /// The runs' progress with the changes so far applied, since a later job depends on them.
    progress: Vec<RunProgress>,
    earlier: &'a dyn Fn(LedgerRef) -> Option<RunProgress>,
    is_awaited: &'a dyn Fn(&Job) -> bool,
    now: Timestamp,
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
        self.progress[run as usize].apply_kind(&change, self.now);
        self.assignment.changes.push((run, change));
    }

    /// Returns what some earlier runs mean for a run of `job`. `name` is theirs in a message.
    fn readiness(&self, job: &Job, awaited: &AwaitedRuns<'_>, name: &str) -> Readiness {
        let of = |index: u32| {
            let progress = match awaited.submission {
                None => self.progress.get(index as usize).cloned(),
                Some(submission) => (self.earlier)(LedgerRef { submission, index }),
            };
            let Some(progress) = progress else { return Readiness::Blocked(name.to_owned()) };
            match Dependency::on(&progress, job.allow_partial) {
                Dependency::Failed => Readiness::Blocked(name.to_owned()),
                Dependency::Met if progress.unfetched().is_empty() => Readiness::Ready,
                // Only its own host has its result, or will have.
                _ => progress.host.map_or(Readiness::NotYet, Readiness::OnlyOn),
            }
        };
        awaited.runs.clone().map(of).fold(Readiness::Ready, Readiness::and)
    }

    /// Returns what a run's parent means for it.
    fn parent_readiness(&self, submitted: &SubmittedJob, run: u32) -> Readiness {
        submitted.awaited_parents.get(&run).map_or(Readiness::Ready, |parent| {
            self.readiness(&submitted.job, &parent.as_awaited(), &parent.id.to_string())
        })
    }

    /// Assigns each unplaced run of a job to the host where it would wait least, or blocks it.
    fn place(&mut self, submitted: &SubmittedJob, of_job: &Readiness) {
        let (job, slots) = (&submitted.job, self.submission.slots);
        let unplaced = self.unplaced(submitted);
        if unplaced.is_empty() {
            return;
        }
        // Each entry has a host's name, its number of runs, and its weight.
        let mut loads: Vec<(&str, u64, u64)> = Vec::new();
        for host in self.hosts.iter().filter(|host| host.suits(job)) {
            let name = host.host_setup.name();
            let own = self
                .progress
                .iter()
                .filter(|p| p.state.is_live() && p.host.as_deref() == Some(name));
            let load = (own.count() as u64).max(u64::from(host.running) + u64::from(host.queued));
            loads.push((name, load, host.weight(job, slots)));
        }
        let mut rooms = self.rooms(submitted);
        for run in unplaced {
            let only = match of_job.clone().and(self.parent_readiness(submitted, run)) {
                Readiness::Ready => None,
                Readiness::OnlyOn(host) => Some(host),
                Readiness::NotYet => continue,
                Readiness::Blocked(by) => {
                    self.change(run, EventKind::Blocked { by });
                    continue;
                }
            };
            // A resumed run's checkpoint is on one host's own disk.
            let pinned = submitted.resumed.get(&run).and_then(Option::as_deref);
            let pinned = pinned.filter(|pinned| loads.iter().any(|(host, ..)| host == pinned));
            let only = only.as_deref().or(pinned);
            let is_open = |host: &str| only.is_none_or(|it| it == host) && self.fits(run, host);
            let eligible = loads.iter_mut().filter(|(host, ..)| is_open(host));
            let dislike = |host: &str| {
                (rooms.get(host) == Some(&0), self.has_failed_on(submitted, run, host))
            };
            // This compares `(load + 1) / weight` without dividing.
            let least = eligible.min_by(|a, b| {
                (dislike(a.0), (a.1 + 1) * b.2).cmp(&(dislike(b.0), (b.1 + 1) * a.2))
            });
            let Some((host, load, _)) = least else { continue };
            *load += 1;
            rooms.entry((*host).to_owned()).and_modify(|room| *room = room.saturating_sub(1));
            self.change(run, self.progress[run as usize].placed_on(Some((*host).to_owned())));
        }
    }

    /// Asks the host with the longest queue to hand back the idle hosts' share of that queue.
    fn recall(&mut self, submitted: &SubmittedJob) {
        let (job, slots) = (self.submission.latest_job(&submitted.job), self.submission.slots);
        let rooms = self.rooms(submitted);
        let is_just_assigned =
            self.assignment.changes.iter().any(|(run, _)| submitted.runs.contains(run));
        let room = |host: &HostLoad<'_>| rooms.get(host.host_setup.name()).copied().unwrap_or(0);
        let idle = || self.hosts.iter().filter(|it| it.is_idle_for(job, slots) && room(it) > 0);
        let idle_weight: u64 = idle().map(|host| host.weight(job, slots)).sum();
        let idle_room = idle().map(room).fold(0, usize::saturating_add);
        if idle_weight == 0 || is_just_assigned {
            return;
        }
        let movable = |host: &HostLoad<'_>| -> Vec<u32> {
            let waiting = self.runs(submitted).filter(|(run, p)| {
                p.is_movable()
                    && p.turn < MAX_TURNS
                    && !submitted.resumed.contains_key(run)
                    && matches!(self.parent_readiness(submitted, *run), Readiness::Ready)
            });
            let here = waiting.filter(|(_, p)| p.host.as_deref() == Some(host.host_setup.name()));
            here.map(|(run, _)| run).collect()
        };
        let donors =
            self.hosts.iter().filter(|host| !self.is_awaited_on(job, host.host_setup.name()));
        let Some((donor, mut runs)) =
            donors.map(|host| (host, movable(host))).max_by_key(|(_, runs)| runs.len())
        else {
            return;
        };
        let own_weight = if donor.suits(job) { donor.weight(job, slots) } else { 0 };
        let kept = runs.len() as u64 * own_weight / (own_weight + idle_weight);
        let kept = (kept as usize).max(runs.len().saturating_sub(idle_room));
        let handed_back = self.with_descendants(runs.split_off(kept));
        if !handed_back.is_empty() {
            self.assignment
                .revocations
                .entry(donor.host_setup.name().to_owned())
                .or_default()
                .extend(handed_back);
        }
    }

    /// Adds the descendants that wait for these runs on their host, and so must move with them.
    /// Children come first, so that a host never keeps one without its parent.
    fn with_descendants(&self, runs: Vec<u32>) -> Vec<u32> {
        let mut family = BTreeSet::from_iter(runs);
        for (&child, parent) in self.submission.jobs.iter().flat_map(|it| &it.awaited_parents) {
            if parent.submission.is_none() && family.contains(&parent.index) {
                family.insert(child);
            }
        }
        let mut runs = Vec::from_iter(family);
        // The sort is stable, so each job's runs keep their order.
        runs.sort_by_key(|&run| {
            Reverse(self.submission.submitted_job_of(run).map(|it| it.runs.start))
        });
        runs
    }

    /// Returns whether a host relies on keeping this job's runs, since it may have runs that come
    /// after all of them, or after all of their descendants.
    fn is_awaited_on(&self, job: &Job, host: &str) -> bool {
        let relies = |other: &SubmittedJob| {
            let is_here = || self.runs(other).any(|(_, p)| p.is_on(host));
            (other.job.after.contains(&job.name) && is_here())
                || (other.job.from.as_ref() == Some(&job.name)
                    && self.is_awaited_on(&other.job, host))
        };
        let mut later =
            self.submission.jobs.iter().skip_while(|it| it.job.name != job.name).skip(1);
        (self.is_awaited)(job) || later.any(relies)
    }
}

#[cfg(test)]
mod tests;
