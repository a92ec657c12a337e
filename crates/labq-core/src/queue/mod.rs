//! One machine's queue: which run starts next, and what follows when one ends.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use jiff::Timestamp;

use crate::after::Dependency;
use crate::budget::{Capacity, Reservation, ResourceRequest};
use crate::job::Resources;
use crate::remote::Role;
use crate::run::{Event, EventKind, Exit, Placement, ProcessId, RunProgress, State};
use crate::submission::Submission;

/// Names a submission within a queue, which holds those of many ledgers.
pub type SubmissionKey = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunKey {
    pub submission: SubmissionKey,
    pub run: u32,
}

/// What the caller must do, in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Record(SubmissionKey, Event),
    /// End the processes of a running attempt.
    Stop(RunKey),
}

/// A run that can start now.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub item: RunKey,
    pub attempt: u32,
    pub cores: Vec<u32>,
}

/// A run of an earlier submission that a job comes after.
#[derive(Debug, Clone)]
pub struct Prerequisite {
    /// The job that waits, and the one it waits for.
    pub waiting: String,
    pub awaited: String,
    /// `None` where that run has already ended without a result.
    pub item: Option<RunKey>,
}

#[derive(Debug, Default)]
pub struct Queue {
    batches: BTreeMap<SubmissionKey, QueuedSubmission>,
    /// With the turn in which each was granted.
    holds: HashMap<RunKey, (u64, Reservation)>,
    turn: u64,
    actions: Vec<Action>,
}

#[derive(Debug)]
struct QueuedSubmission {
    capacity: Capacity,
    slots: Option<u32>,
    role: Role,
    paused: bool,
    /// The turn of its latest start.
    last_start: u64,
    lanes: Vec<JobQueue>,
    progress: Vec<RunProgress>,
}

/// The runs of one job in one submission.
#[derive(Debug)]
struct JobQueue {
    job: String,
    runs: Range<u32>,
    resources: Resources,
    gpus: u32,
    /// False where the job is in the submission for the sake of other hosts.
    fits_here: bool,
    retries: u32,
    /// Earlier lanes of the same batch.
    after: Vec<usize>,
    prerequisites: HashMap<RunKey, String>,
    blocked_by: Option<String>,
    /// May hold runs that have been cancelled or gone elsewhere since, but never at its front.
    queued: VecDeque<u32>,
    live: u32,
    allows_partial: bool,
    waiting_since: Option<u64>,
}

impl QueuedSubmission {
    fn lane_of(&mut self, run: u32) -> Option<&mut JobQueue> {
        self.lanes.iter_mut().find(|lane| lane.runs.contains(&run))
    }

    fn is_ready(&self, lane: &JobQueue) -> bool {
        lane.fits_here
            && !lane.queued.is_empty()
            && lane.prerequisites.is_empty()
            && lane.after.iter().all(|&earlier| self.lanes[earlier].live == 0)
    }
}

fn can_start(role: &Role, progress: &RunProgress) -> bool {
    progress.state == State::Queued && role.may_take(progress)
}

fn is_awaited(role: &Role, progress: &RunProgress) -> bool {
    progress.state.is_live() && role.follows(progress)
}

impl Queue {
    /// Takes a submission in whatever state its journal left it. Attempts that the journal shows
    /// running keep their cores until they are reported as ended.
    pub fn admit(
        &mut self,
        id: SubmissionKey,
        submission: &Submission,
        role: Role,
        progress: Vec<RunProgress>,
        prerequisites: &[Prerequisite],
        now: Timestamp,
    ) {
        let mut lanes: Vec<JobQueue> = Vec::new();
        for submitted in &submission.jobs {
            let job = &submitted.job;
            let runs = || {
                submitted.runs.clone().filter_map(|run| Some((run, progress.get(run as usize)?)))
            };
            for (run, progress) in runs() {
                if let Some(placement) =
                    progress.placement.as_ref().filter(|_| role.holds(progress))
                {
                    let hold =
                        Reservation { cores: placement.cores.clone(), resources: job.resources };
                    self.holds.insert(RunKey { submission: id, run }, (self.turn, hold));
                }
            }
            let own = || prerequisites.iter().filter(|p| p.waiting == job.name);
            let after: Vec<usize> =
                (0..lanes.len()).filter(|&i| job.after.contains(&lanes[i].job)).collect();
            let has_failed = |earlier: &&JobQueue| {
                let runs = earlier.runs.clone().filter_map(|run| progress.get(run as usize));
                let mut known = runs.filter(|progress| role.follows(progress));
                known.any(|run| Dependency::on(run, job.allow_partial) == Dependency::Failed)
            };
            let failed_here = after.iter().map(|&i| &lanes[i]).find(has_failed).map(|l| &l.job);
            let failed_earlier = own().find(|p| p.item.is_none()).map(|p| &p.awaited);
            let blocked_by = failed_earlier.or(failed_here).cloned();
            lanes.push(JobQueue {
                job: job.name.clone(),
                runs: submitted.runs.clone(),
                resources: job.resources,
                gpus: job.gpu.among(&submission.capacity.gpus),
                fits_here: submission.capacity.fits(job),
                retries: job.retries,
                after,
                prerequisites: own().filter_map(|p| Some((p.item?, p.awaited.clone()))).collect(),
                blocked_by,
                queued: runs().filter(|(_, p)| can_start(&role, p)).map(|(run, _)| run).collect(),
                live: runs().filter(|(_, p)| is_awaited(&role, p)).count() as u32,
                allows_partial: job.allow_partial,
                waiting_since: None,
            });
        }
        let (capacity, slots) = (submission.capacity.clone(), submission.slots);
        self.batches.insert(
            id,
            QueuedSubmission {
                capacity,
                slots,
                role,
                paused: false,
                last_start: 0,
                lanes,
                progress,
            },
        );
        self.block_doomed(now);
    }

    /// Drops a batch. Whatever still waits for one of its runs is blocked.
    pub fn remove(&mut self, id: SubmissionKey, now: Timestamp) {
        self.batches.remove(&id);
        self.holds.retain(|item, _| item.submission != id);
        for lane in self.batches.values_mut().flat_map(|batch| &mut batch.lanes) {
            if let Some((_, job)) =
                lane.prerequisites.iter().find(|(item, _)| item.submission == id)
            {
                lane.blocked_by = Some(job.clone());
            }
        }
        self.block_doomed(now);
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn progress(&self, item: RunKey) -> Option<&RunProgress> {
        self.batches.get(&item.submission)?.progress.get(item.run as usize)
    }

    fn lanes(&self, id: SubmissionKey) -> impl Iterator<Item = &JobQueue> {
        self.batches.get(&id).into_iter().flat_map(|batch| &batch.lanes)
    }

    /// The number of runs that are queued or running.
    pub fn live(&self, id: SubmissionKey) -> u32 {
        self.lanes(id).map(|lane| lane.live).sum()
    }

    pub fn has_queued(&self, id: SubmissionKey) -> bool {
        self.lanes(id).any(|lane| lane.fits_here && !lane.queued.is_empty())
    }

    pub fn queued(&self, id: SubmissionKey) -> u32 {
        self.lanes(id).filter(|lane| lane.fits_here).map(|lane| lane.queued.len() as u32).sum()
    }

    /// The number of runs that hold cores.
    pub fn running(&self, id: SubmissionKey) -> u32 {
        self.holds.keys().filter(|item| item.submission == id).count() as u32
    }

    pub fn set_paused(&mut self, id: SubmissionKey, paused: bool) {
        if let Some(batch) = self.batches.get_mut(&id) {
            batch.paused = paused;
        }
    }

    /// The submission with the fewest running goes first. A run that does not fit may be
    /// overtaken, but only until those that overtook it are all that stands in its way.
    ///
    /// `acquire` is asked for what the machine's other users have a say in. It gives the indexes
    /// of the run's cards, or `None` to pass over the run's job for now.
    pub fn next_start(
        &mut self,
        mut acquire: impl FnMut(RunKey) -> Option<Vec<u32>>,
    ) -> Option<Start> {
        let mut candidates = Vec::new();
        let mut flexible = self.holds.values().filter(|(_, h)| h.resources.cpus.is_none()).count();
        for (&id, batch) in self.batches.iter().filter(|(_, batch)| !batch.paused) {
            let running = self.running(id);
            let room =
                batch.slots.map_or(usize::MAX, |slots| slots.saturating_sub(running) as usize);
            for (position, lane) in batch.lanes.iter().enumerate() {
                if room > 0 && batch.is_ready(lane) {
                    candidates.push((running, batch.last_start, id, position));
                    flexible += lane.resources.cpus.map_or(lane.queued.len().min(room), |_| 0);
                }
            }
        }
        candidates.sort_unstable();

        for (_, _, id, position) in candidates {
            let batch = self.batches.get_mut(&id)?;
            let lane = &mut batch.lanes[position];
            // Counting the job's finished runs too gives its last runs the threads of its first.
            let contenders = flexible.max(lane.runs.len()) as u32;
            let mut request = ResourceRequest {
                resources: lane.resources,
                slots: batch.slots,
                contenders,
                first_core: 0,
            };
            // Each card goes with its own part of the cores, so that the runs of different users,
            // whose queues do not know of each other, keep off each other's.
            let (gpu_count, cores) = (batch.capacity.gpus.len(), batch.capacity.cores.len());
            if let Some(side_by_side) = (gpu_count as u32).checked_div(lane.gpus) {
                (request.slots, request.contenders) = (Some(side_by_side), side_by_side);
            }
            let granted_by = |turn: u64| -> Vec<&Reservation> {
                self.holds
                    .values()
                    .filter(|(granted, _)| *granted <= turn)
                    .map(|(_, h)| h)
                    .collect()
            };
            if batch.capacity.place(request, &granted_by(u64::MAX)).is_some() {
                let item = RunKey { submission: id, run: *lane.queued.front()? };
                let Some(gpus) = acquire(item) else { continue };
                request.first_core =
                    gpus.iter().min().map_or(0, |&gpu| gpu as usize * cores / gpu_count.max(1));
                let cores = batch.capacity.place(request, &granted_by(u64::MAX))?;
                let attempt = batch.progress[item.run as usize].attempts + 1;
                return Some(Start { item, attempt, cores });
            }
            let since = *lane.waiting_since.get_or_insert(self.turn);
            if batch.capacity.place(request, &granted_by(since)).is_some() {
                return None;
            }
        }
        None
    }

    /// Commits to a start. The caller must record the returned event before it acts on it.
    pub fn start(&mut self, start: &Start, supervisor: ProcessId, now: Timestamp) -> Event {
        let Start { item, attempt, .. } = *start;
        self.turn += 1;
        self.batches.entry(item.submission).and_modify(|batch| batch.last_start = self.turn);
        if let Some(lane) = self.batches.get_mut(&item.submission).and_then(|b| b.lane_of(item.run))
        {
            lane.waiting_since = None;
            let hold = Reservation { cores: start.cores.clone(), resources: lane.resources };
            self.holds.insert(item, (self.turn, hold));
        }
        let placement = Placement { supervisor, cores: start.cores.clone(), allocation: None };
        let event =
            Event { run: item.run, at: now, kind: EventKind::Started { attempt, placement } };
        self.apply(item.submission, &event);
        event
    }

    /// The attempt's processes are gone, though its result may still be on its way to disk.
    pub fn release(&mut self, item: RunKey) {
        self.holds.remove(&item);
    }

    /// Settles a running attempt. `None` says that it never began.
    pub fn end(&mut self, item: RunKey, exit: Option<Exit>, now: Timestamp) {
        self.release(item);
        let retries =
            self.lanes(item.submission).find(|l| l.runs.contains(&item.run)).map(|l| l.retries);
        let (Some(progress), Some(retries)) = (self.progress(item), retries) else { return };
        let attempt = progress.attempts;
        let change = exit.map_or(EventKind::NeverBegan { attempt }, |exit| {
            let again = progress.goes_on_after(exit.kind, retries);
            EventKind::Ended { attempt, exit, again }
        });
        self.record(item, change, now);
        self.block_doomed(now);
    }

    pub fn cancel(&mut self, items: impl IntoIterator<Item = RunKey>, now: Timestamp) {
        for item in items {
            let Some(state) = self.held(item).map(|p| p.state).filter(|s| s.is_live()) else {
                continue;
            };
            self.record(item, EventKind::Cancelled, now);
            if state == State::Running {
                self.actions.push(Action::Stop(item));
            }
        }
        self.block_doomed(now);
    }

    /// The progress of a run that is in this machine's care.
    pub fn held(&self, item: RunKey) -> Option<&RunProgress> {
        self.progress(item)
            .filter(|p| self.batches.get(&item.submission).is_some_and(|b| b.role.holds(p)))
    }

    /// Records which host's claim on a run came first.
    pub fn claimed(&mut self, item: RunKey, host: String, now: Timestamp) {
        self.record(item, EventKind::Placed { turn: 1, host: Some(host) }, now);
    }

    /// Gives a run back to the client, unless it has begun.
    pub fn give_up(&mut self, item: RunKey, now: Timestamp) {
        if let Some(turn) = self.held(item).filter(|p| p.is_movable()).map(|p| p.turn + 1) {
            self.record(item, EventKind::Placed { turn, host: None }, now);
        }
    }

    /// Takes in events that others wrote: the client, or hosts on the same drive.
    pub fn learn(&mut self, id: SubmissionKey, events: &[Event], now: Timestamp) {
        for event in events {
            let item = RunKey { submission: id, run: event.run };
            if matches!(event.kind, EventKind::Abandoned { .. }) && self.holds.contains_key(&item) {
                self.actions.push(Action::Stop(item));
            }
            self.apply(id, event);
        }
        self.block_doomed(now);
    }

    fn record(&mut self, item: RunKey, change: EventKind, now: Timestamp) {
        let event = Event { run: item.run, at: now, kind: change };
        self.apply(item.submission, &event);
        self.actions.push(Action::Record(item.submission, event));
    }

    fn apply(&mut self, id: SubmissionKey, event: &Event) {
        let Some(batch) = self.batches.get_mut(&id) else { return };
        let Some(position) = batch.lanes.iter().position(|l| l.runs.contains(&event.run)) else {
            return;
        };
        let lane = &mut batch.lanes[position];
        let Some(progress) = batch.progress.get_mut(event.run as usize) else { return };
        let role = &batch.role;
        let (could_start, was_awaited) = (can_start(role, progress), is_awaited(role, progress));
        progress.apply(event);
        let (state, is_awaited) = (progress.state, is_awaited(role, progress));
        if can_start(role, progress) && !could_start {
            // A retry cannot go to another host, so it comes before the runs that still can.
            match progress.attempts {
                0 => lane.queued.push_back(event.run),
                _ => lane.queued.push_front(event.run),
            }
        }
        let is_stale =
            |run: Option<&u32>| run.is_some_and(|&r| !can_start(role, &batch.progress[r as usize]));
        while is_stale(lane.queued.front()) {
            lane.queued.pop_front();
        }
        while is_stale(lane.queued.back()) {
            lane.queued.pop_back();
        }
        lane.live = lane.live + u32::from(is_awaited) - u32::from(was_awaited);
        if state.is_live() || !was_awaited {
            return;
        }
        let (job, ended) = (lane.job.clone(), batch.progress[event.run as usize].clone());
        let key = RunKey { submission: id, run: event.run };
        for (&other, submission) in &mut self.batches {
            for later in &mut submission.lanes {
                let comes_after = later.prerequisites.remove(&key).is_some()
                    || (other == id && later.after.contains(&position));
                if comes_after && Dependency::on(&ended, later.allows_partial) == Dependency::Failed
                {
                    later.blocked_by.get_or_insert_with(|| job.clone());
                }
            }
        }
    }

    /// Blocks every queued run that comes after a failure, however indirectly.
    fn block_doomed(&mut self, now: Timestamp) {
        while let Some((batch, by, runs)) = self.find_doomed() {
            for run in runs {
                self.record(
                    RunKey { submission: batch, run },
                    EventKind::Blocked { by: by.clone() },
                    now,
                );
            }
        }
    }

    fn find_doomed(&self) -> Option<(SubmissionKey, String, Vec<u32>)> {
        self.batches.iter().find_map(|(&id, batch)| {
            batch.lanes.iter().filter(|lane| !lane.queued.is_empty()).find_map(|lane| {
                let by = lane.blocked_by.as_ref()?;
                let doomed = lane
                    .queued
                    .iter()
                    .filter(|&&run| can_start(&batch.role, &batch.progress[run as usize]));
                Some((id, by.clone(), doomed.copied().collect()))
            })
        })
    }
}

#[cfg(test)]
mod tests;
