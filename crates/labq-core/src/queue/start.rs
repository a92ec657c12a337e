//! Which run starts next, and on which cores.

use std::borrow::Cow;
use std::cmp::Reverse;

use jiff::Timestamp;

use super::{Queue, RunKey};
use crate::budget::{Reservation, ResourceRequest};
use crate::job::{Job, Resources};
use crate::revision::{QueueSettings, Tier};
use crate::run::{Event, EventKind, Placement, ProcessId};

/// A run that can start now.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub key: RunKey,
    pub attempt: u32,
    pub cores: Vec<u32>,
    /// Its settings, unless they are those that it was submitted with.
    pub settings: Option<Box<QueueSettings>>,
    tier: Tier,
    resources: Resources,
}

/// The next run of a job that is ready.
struct Candidate<'a> {
    key: RunKey,
    /// The position of its job in its submission.
    position: usize,
    tier: Tier,
    job: Cow<'a, Job>,
    person: &'a str,
}

impl Queue {
    /// Picks the run that should start next, if any can start now.
    ///
    /// The submission with the fewest running runs goes first, and each person's places in that
    /// line go by priority. A run that does not fit may be overtaken, but only until the runs that
    /// overtook it are all that stands in its way.
    ///
    /// `acquire` obtains the resources that are shared with the machine's other users. It returns
    /// the indexes of the run's GPUs, or `None` to skip the run's job for now.
    pub fn next_start(
        &mut self,
        acquire: impl FnMut(RunKey, &Job) -> Option<Vec<u32>>,
    ) -> Option<Start> {
        let mut passed_over = Vec::new();
        let start = self.pick(acquire, &mut passed_over);
        for RunKey { submission, run } in passed_over {
            self.submissions
                .get_mut(&submission)?
                .job_of(run)?
                .waiting_since
                .get_or_insert(self.turn);
        }
        start
    }

    /// Returns the candidates in their order, and the number of runs that share the free cores.
    /// Those are the running and the ready ones that name no `cpus`.
    fn candidates(&self) -> (Vec<Candidate<'_>>, usize) {
        let mut ranked = Vec::new();
        let reservations = self.reservations.values();
        let mut flexible = reservations.filter(|(_, it)| it.resources.cpus.is_none()).count();
        for (&id, own) in self.submissions.iter().filter(|(_, own)| !own.paused) {
            let (running, submission) = (self.running(id), &own.submission);
            let free_slots =
                submission.slots.map_or(usize::MAX, |slots| slots.saturating_sub(running) as usize);
            for (position, queue) in own.jobs.iter().enumerate() {
                let key = |run| RunKey { submission: id, run };
                let of_job = self.reservations.range(key(queue.runs.start)..key(queue.runs.end));
                let room = queue.at_once.map(|most| (most as usize).saturating_sub(of_job.count()));
                let free_slots = free_slots.min(room.unwrap_or(usize::MAX));
                if free_slots > 0
                    && own.is_ready(queue)
                    && let Some(&run) =
                        queue.queued.iter().find(|&&it| own.takes(queue, it, self.now))
                    && let tier = submission.tier_of(run, &own.progress[run as usize])
                    && let Some(job) = submission.job_at(run, tier)
                {
                    if job.resources.cpus.is_none() {
                        flexible += queue.queued.len().min(free_slots);
                    }
                    let (key, person) = (key(run), &*submission.user);
                    let candidate = Candidate { key, position, tier, job, person };
                    ranked.push(((running, own.last_start, id, position), candidate));
                }
            }
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        let persons: Vec<&str> = ranked.iter().map(|(_, candidate)| candidate.person).collect();
        ranked.sort_by_key(|(_, candidate)| Reverse(candidate.job.priority));
        let best_of = |person| {
            let best = ranked.iter().position(|(_, candidate)| candidate.person == person)?;
            Some(ranked.remove(best).1)
        };
        (persons.into_iter().filter_map(best_of).collect(), flexible)
    }

    /// Counts the running runs that have a share of a GPU.
    fn runs_with_shares(&self) -> u32 {
        let share = |&key: &RunKey| {
            let submission = &self.submissions.get(&key.submission)?.submission;
            submission.job_for(key.run, self.progress(key)?)?.gpu.share
        };
        self.reservations.keys().filter_map(share).count() as u32
    }

    /// Picks the next start, and adds the runs that have found no room to `passed_over`.
    fn pick(
        &self,
        mut acquire: impl FnMut(RunKey, &Job) -> Option<Vec<u32>>,
        passed_over: &mut Vec<RunKey>,
    ) -> Option<Start> {
        let (candidates, flexible) = self.candidates();
        for Candidate { key, position, tier, job, .. } in candidates {
            let own = self.submissions.get(&key.submission)?;
            let (submission, queue) = (&own.submission, &own.jobs[position]);
            let capacity = &submission.capacity;
            // A later value of `memory` may exceed the machine's. The run then gets all there is.
            let memory = job.resources.memory.map(|memory| memory.min(capacity.memory));
            let resources = Resources { memory, ..job.resources };
            // Counting the job's finished runs too gives its last runs as many threads as its
            // first.
            let of_job = (queue.runs.len() as u32).min(queue.at_once.unwrap_or(u32::MAX));
            let contenders = of_job.max(flexible as u32);
            let mut request =
                ResourceRequest { resources, slots: submission.slots, contenders, first_core: 0 };
            // Each GPU goes with its own part of the cores. That keeps the runs of different users,
            // whose queues do not know of each other, off each other's cores.
            let (gpu_count, core_count) = (capacity.gpus.len(), capacity.cores.len());
            let gpus_each = job.gpu.count_on(&capacity.gpus);
            if let Some(side_by_side) = job.gpu.runs_on(capacity.gpus.iter(), gpus_each) {
                // The GPUs limit such runs, however small the shares of those that are running.
                request.slots = Some(side_by_side.saturating_add(self.runs_with_shares()));
                request.contenders = side_by_side;
            }
            let reserved_by_turn = |turn: u64| -> Vec<&Reservation> {
                self.reservations
                    .values()
                    .filter(|(granted, _)| *granted <= turn)
                    .map(|(_, reservation)| reservation)
                    .collect()
            };
            if capacity.pick_cores(request, &reserved_by_turn(u64::MAX)).is_some() {
                let Some(gpus) = acquire(key, &job) else { continue };
                request.first_core = gpus
                    .iter()
                    .min()
                    .map_or(0, |&gpu| gpu as usize * core_count / gpu_count.max(1));
                let cores = capacity.pick_cores(request, &reserved_by_turn(u64::MAX))?;
                let attempt = own.progress[key.run as usize].attempts + 1;
                let settings = submission.settings_at(key.run, tier);
                return Some(Start { key, attempt, cores, settings, tier, resources });
            }
            passed_over.push(key);
            let since = queue.waiting_since.unwrap_or(self.turn);
            if capacity.pick_cores(request, &reserved_by_turn(since)).is_some() {
                return None;
            }
        }
        None
    }

    /// Commits to a start. The caller must record the returned event before it acts on it.
    pub fn start(&mut self, start: &Start, supervisor: ProcessId, now: Timestamp) -> Event {
        let Start { key: item, attempt, resources, tier, .. } = *start;
        self.turn += 1;
        if let Some(submission) = self.submissions.get_mut(&item.submission) {
            submission.last_start = self.turn;
            if let Some(queue) = submission.job_of(item.run) {
                queue.waiting_since = None;
                let reservation = Reservation { cores: start.cores.clone(), resources };
                self.reservations.insert(item, (self.turn, reservation));
            }
        }
        let revision = (tier.revision > 0).then_some(tier.revision);
        let placement =
            Placement { supervisor, cores: start.cores.clone(), allocation: None, revision };
        let event =
            Event { run: item.run, at: now, kind: EventKind::Started { attempt, placement } };
        self.apply(item.submission, &event);
        event
    }
}
