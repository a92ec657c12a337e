//! One machine's queue: which run starts next, and what follows when one ends.

mod parents;
mod start;
mod steering;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use jiff::Timestamp;

use crate::after::Dependency;
use crate::budget::Reservation;
use crate::notification::is_failure;
use crate::remote::Role;
use crate::run::{Event, EventKind, Exit, RunProgress, State};
use crate::submission::Submission;
pub use parents::ParentLink;
pub use start::Start;
use steering::Steering;

/// The key of a submission within a queue, which holds the submissions of many ledgers.
pub type SubmissionKey = u64;

/// The key of a run within a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunKey {
    pub submission: SubmissionKey,
    pub run: u32,
}

/// Something that the caller must do. Actions must be carried out in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Write the event to the submission's journal.
    Record(SubmissionKey, Event),
    /// End the processes of a running attempt.
    Stop(RunKey),
    /// Flush the submission's journal, since another host is to build on it.
    Flush(SubmissionKey),
}

/// A run of an earlier submission that a job comes after.
#[derive(Debug, Clone)]
pub struct Prerequisite {
    /// The job that waits.
    pub waiting: String,
    /// The job that it waits for.
    pub awaited: String,
    /// The awaited run, or `None` if it has already ended without a result.
    pub key: Option<RunKey>,
}

/// The runs of earlier submissions that a submission waits for.
#[derive(Debug, Default)]
pub struct Awaited {
    pub prerequisites: Vec<Prerequisite>,
    pub parents: Vec<ParentLink>,
}

/// The queued and running runs of all submissions on one machine.
#[derive(Debug, Default)]
pub struct Queue {
    submissions: BTreeMap<SubmissionKey, QueuedSubmission>,
    /// What each running attempt has reserved, with the turn in which that was granted.
    reservations: BTreeMap<RunKey, (u64, Reservation)>,
    /// The number of starts so far.
    turn: u64,
    /// The time of the latest [`Self::review`].
    now: Timestamp,
    actions: Vec<Action>,
    /// Each awaited parent with each of its children.
    children: BTreeSet<(RunKey, RunKey)>,
    /// The runs that may no longer have to wait for their parents.
    to_review: VecDeque<RunKey>,
}

#[derive(Debug)]
struct QueuedSubmission {
    /// It has this machine's capacity, and the revisions so far.
    submission: Submission,
    role: Role,
    paused: bool,
    /// The turn of the submission's latest start.
    last_start: u64,
    jobs: Vec<JobQueue>,
    progress: Vec<RunProgress>,
}

/// The runs of one job in one submission.
#[derive(Debug)]
struct JobQueue {
    job: String,
    runs: Range<u32>,
    /// Whether this machine can run the job. If not, the job is in the submission for other hosts.
    fits_here: bool,
    /// How many of its runs may go at once, if a search limits that.
    at_once: Option<u32>,
    steering: Steering,
    /// The positions of the jobs of the same submission that this job comes after.
    after: Vec<usize>,
    /// The unfinished runs of earlier submissions that this job comes after, each with its job.
    prerequisites: BTreeMap<RunKey, String>,
    blocked_by: Option<String>,
    /// The runs that wait for their parents. None of them is in `queued`.
    parents: BTreeMap<u32, ParentLink>,
    /// The runs that wait to start. It may hold runs that have since been cancelled or moved to
    /// another host, but never at its front.
    queued: VecDeque<u32>,
    live: u32,
    allows_partial: bool,
    /// The turn in which the job's next run first found no room.
    waiting_since: Option<u64>,
}

impl QueuedSubmission {
    fn job_of(&mut self, run: u32) -> Option<&mut JobQueue> {
        self.jobs.iter_mut().find(|queue| queue.runs.contains(&run))
    }

    fn is_ready(&self, queue: &JobQueue) -> bool {
        queue.fits_here
            && !queue.queued.is_empty()
            && queue.prerequisites.is_empty()
            && queue.after.iter().all(|&earlier| self.jobs[earlier].live == 0)
    }
}

fn can_start(role: &Role, progress: &RunProgress) -> bool {
    progress.state == State::Queued && role.may_take(progress)
}

fn is_awaited(role: &Role, progress: &RunProgress) -> bool {
    progress.state.is_live() && role.follows(progress)
}

impl Queue {
    /// Adds a submission in whatever state its journal left it. Attempts that the journal shows
    /// running keep their cores until they are reported as ended.
    pub fn admit(
        &mut self,
        id: SubmissionKey,
        submission: &Submission,
        role: Role,
        progress: Vec<RunProgress>,
        awaited: Awaited,
        now: Timestamp,
    ) {
        let Awaited { prerequisites, mut parents } = awaited;
        let mut jobs: Vec<JobQueue> = Vec::new();
        for submitted in &submission.jobs {
            let job = &submitted.job;
            let runs = || {
                submitted.runs.clone().filter_map(|run| Some((run, progress.get(run as usize)?)))
            };
            for (run, progress) in runs() {
                if let Some(placement) = &progress.placement
                    && role.holds(progress)
                {
                    let own = submission.job_for(run, progress);
                    let resources = own.map_or(job.resources, |job| job.resources);
                    let reservation = Reservation { cores: placement.cores.clone(), resources };
                    self.reservations
                        .insert(RunKey { submission: id, run }, (self.turn, reservation));
                }
            }
            for (&child, parent) in &submitted.awaited_parents {
                if parent.submission.is_none() {
                    let key = Some(RunKey { submission: id, run: parent.index });
                    parents.push(ParentLink { child, id: parent.id.clone(), key });
                }
            }
            let own = || prerequisites.iter().filter(|p| p.waiting == job.name);
            let after: Vec<usize> =
                (0..jobs.len()).filter(|&i| job.after.contains(&jobs[i].job)).collect();
            let has_failed = |earlier: &&JobQueue| {
                let runs = earlier.runs.clone().filter_map(|run| progress.get(run as usize));
                let mut known = runs.filter(|progress| role.follows(progress));
                known.any(|run| Dependency::on(run, job.allow_partial) == Dependency::Failed)
            };
            let failed_here =
                after.iter().map(|&i| &jobs[i]).find(has_failed).map(|queue| &queue.job);
            let failed_earlier = own().find(|p| p.key.is_none()).map(|p| &p.awaited);
            let blocked_by = failed_earlier.or(failed_here).cloned();
            jobs.push(JobQueue {
                job: job.name.clone(),
                runs: submitted.runs.clone(),
                fits_here: submission.capacity.fits(job),
                at_once: job.search.as_ref().and_then(|search| search.at_once),
                steering: Steering::new(submission, submitted, &role, &progress),
                after,
                prerequisites: own().filter_map(|p| Some((p.key?, p.awaited.clone()))).collect(),
                blocked_by,
                parents: BTreeMap::new(),
                queued: runs().filter(|(_, p)| can_start(&role, p)).map(|(run, _)| run).collect(),
                live: runs().filter(|(_, p)| is_awaited(&role, p)).count() as u32,
                allows_partial: job.allow_partial,
                waiting_since: None,
            });
        }
        self.submissions.insert(
            id,
            QueuedSubmission {
                submission: submission.clone(),
                role,
                paused: false,
                last_start: 0,
                jobs,
                progress,
            },
        );
        self.link_parents(id, parents);
        self.submissions.entry(id).and_modify(QueuedSubmission::follow_revisions);
        self.block_doomed(now);
    }

    /// Removes a submission. Whatever still waits for one of its runs is blocked.
    pub fn remove(&mut self, id: SubmissionKey, now: Timestamp) {
        self.unlink_parents(id);
        self.submissions.remove(&id);
        self.reservations.retain(|item, _| item.submission != id);
        for queue in self.submissions.values_mut().flat_map(|submission| &mut submission.jobs) {
            if let Some((_, job)) =
                queue.prerequisites.iter().find(|(item, _)| item.submission == id)
            {
                queue.blocked_by = Some(job.clone());
            }
        }
        self.block_doomed(now);
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn progress(&self, item: RunKey) -> Option<&RunProgress> {
        self.submissions.get(&item.submission)?.progress.get(item.run as usize)
    }

    fn jobs(&self, id: SubmissionKey) -> impl Iterator<Item = &JobQueue> {
        self.submissions.get(&id).into_iter().flat_map(|submission| &submission.jobs)
    }

    /// Returns the number of the submission's runs that are queued or running.
    pub fn live(&self, id: SubmissionKey) -> u32 {
        self.jobs(id).map(|queue| queue.live).sum()
    }

    pub fn has_queued(&self, id: SubmissionKey) -> bool {
        self.jobs(id).any(|queue| queue.fits_here && !queue.queued.is_empty())
    }

    /// Returns the number of the submission's queued runs that fit on this machine.
    pub fn queued(&self, id: SubmissionKey) -> u32 {
        self.jobs(id).filter(|queue| queue.fits_here).map(|queue| queue.queued.len() as u32).sum()
    }

    /// Returns the number of the submission's runs that hold cores.
    pub fn running(&self, id: SubmissionKey) -> u32 {
        self.reservations.keys().filter(|item| item.submission == id).count() as u32
    }

    pub fn set_paused(&mut self, id: SubmissionKey, paused: bool) {
        if let Some(submission) = self.submissions.get_mut(&id) {
            submission.paused = paused;
        }
    }

    /// Frees an attempt's reservation once its processes are gone, though its result may still be
    /// on its way to disk.
    pub fn release(&mut self, item: RunKey) {
        self.reservations.remove(&item);
    }

    /// Records the end of a running attempt. An `exit` of `None` means that it never began.
    pub fn end(&mut self, item: RunKey, exit: Option<Exit>, now: Timestamp) {
        self.release(item);
        let Some(own) = self.submissions.get(&item.submission) else { return };
        let Some(progress) = self.progress(item) else { return };
        let attempt = progress.attempts;
        let change = match exit {
            Some(exit) => {
                let again = own.submission.gets_another_attempt(item.run, progress, &exit)
                    || own.gets_spare_attempt(item.run, &exit);
                EventKind::Ended { attempt, exit, again }
            }
            None => EventKind::NeverBegan { attempt },
        };
        self.record(item, change, now);
        self.note_end(item, now);
        self.block_doomed(now);
    }

    /// Cancels those of the runs that are live and belong to this machine.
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

    /// Returns the progress of a run, if the run belongs to this machine.
    pub fn held(&self, item: RunKey) -> Option<&RunProgress> {
        let progress = self.progress(item)?;
        let role = &self.submissions.get(&item.submission)?.role;
        role.holds(progress).then_some(progress)
    }

    /// Records which host's claim on a run came first.
    pub fn record_claim(&mut self, item: RunKey, host: String, now: Timestamp) {
        if let Some(progress) = self.progress(item) {
            self.record(item, progress.placed_on(Some(host)), now);
        }
    }

    /// Hands a run back to the client, if it is queued and has had only the `fetched` attempts.
    pub fn hand_back(&mut self, item: RunKey, fetched: u32, now: Timestamp) {
        if let Some(progress) = self.held(item)
            && (progress.state, progress.attempts) == (State::Queued, fetched)
        {
            self.record(item, progress.placed_on(None), now);
        }
    }

    /// Applies events that others wrote: the client, or hosts on the same drive.
    pub fn apply_foreign_events(&mut self, id: SubmissionKey, events: &[Event], now: Timestamp) {
        for event in events {
            let item = RunKey { submission: id, run: event.run };
            if matches!(event.kind, EventKind::Abandoned { .. })
                && self.reservations.contains_key(&item)
            {
                self.actions.push(Action::Stop(item));
            }
            self.apply(id, event);
            if let Some(submission) = self.submissions.get_mut(&id) {
                submission.amend(&event.kind);
            }
        }
        self.block_doomed(now);
    }

    fn record(&mut self, item: RunKey, kind: EventKind, now: Timestamp) {
        let event = Event { run: item.run, at: now, kind };
        self.apply(item.submission, &event);
        self.actions.push(Action::Record(item.submission, event));
    }

    fn apply(&mut self, id: SubmissionKey, event: &Event) {
        self.review_family(RunKey { submission: id, run: event.run });
        let Some(submission) = self.submissions.get_mut(&id) else { return };
        let Some(position) = submission.jobs.iter().position(|job| job.runs.contains(&event.run))
        else {
            return;
        };
        let queue = &mut submission.jobs[position];
        let Some(progress) = submission.progress.get_mut(event.run as usize) else { return };
        let role = &submission.role;
        let could_start = can_start(role, progress);
        let was_awaited = is_awaited(role, progress);
        let had_failed = is_failure(progress);
        progress.apply(event);
        queue.steering.note_change(!had_failed && is_failure(progress));
        let state = progress.state;
        let is_awaited = is_awaited(role, progress);
        if can_start(role, progress) && !could_start && !queue.parents.contains_key(&event.run) {
            // A retry comes first, unless another host should have the time to take it.
            let has_failed_here = role.host().is_some_and(|me| progress.error_on(me).is_some());
            let is_next = progress.attempts > 0 && !(has_failed_here && queue.steering.has_peers());
            queue.enqueue(&submission.submission, event.run, is_next);
        }
        let is_stale = |run: Option<&u32>| {
            run.is_some_and(|&r| !can_start(role, &submission.progress[r as usize]))
        };
        while is_stale(queue.queued.front()) {
            queue.queued.pop_front();
        }
        while is_stale(queue.queued.back()) {
            queue.queued.pop_back();
        }
        queue.live = queue.live + u32::from(is_awaited) - u32::from(was_awaited);
        if state.is_live() || !was_awaited {
            return;
        }
        let job = queue.job.clone();
        let ended = submission.progress[event.run as usize].clone();
        let key = RunKey { submission: id, run: event.run };
        for (&other, submission) in &mut self.submissions {
            for later in &mut submission.jobs {
                let comes_after = later.prerequisites.remove(&key).is_some()
                    || (other == id && later.after.contains(&position));
                if comes_after && Dependency::on(&ended, later.allows_partial) == Dependency::Failed
                {
                    later.blocked_by.get_or_insert_with(|| job.clone());
                }
            }
        }
    }

    /// Blocks every queued run that comes after a failure, however indirectly, and queues those
    /// whose parents are done.
    fn block_doomed(&mut self, now: Timestamp) {
        self.settle_children(now);
        while let Some((id, by, runs)) = self.find_doomed() {
            for run in runs {
                self.record(
                    RunKey { submission: id, run },
                    EventKind::Blocked { by: by.clone() },
                    now,
                );
            }
            self.settle_children(now);
        }
    }

    fn find_doomed(&self) -> Option<(SubmissionKey, String, Vec<u32>)> {
        self.submissions.iter().find_map(|(&id, submission)| {
            submission.jobs.iter().find_map(|queue| {
                let by = queue.blocked_by.as_ref()?;
                let doomed = queue.queued.iter().chain(queue.parents.keys()).filter(|&&run| {
                    can_start(&submission.role, &submission.progress[run as usize])
                });
                let doomed: Vec<u32> = doomed.copied().collect();
                (!doomed.is_empty()).then(|| (id, by.clone(), doomed))
            })
        })
    }
}

#[cfg(test)]
mod tests;
