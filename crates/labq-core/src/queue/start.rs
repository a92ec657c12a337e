//! Which run starts next, and on which cores.

use jiff::Timestamp;

use super::{Queue, RunKey};
use crate::budget::{Reservation, ResourceRequest};
use crate::run::{Event, EventKind, Placement, ProcessId};

/// A run that can start now.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub key: RunKey,
    pub attempt: u32,
    pub cores: Vec<u32>,
}

impl Queue {
    /// Picks the run that should start next, if any can start now.
    ///
    /// The submission with the fewest running runs goes first. A run that does not fit may be
    /// overtaken, but only until the runs that overtook it are all that stands in its way.
    ///
    /// `acquire` obtains the resources that are shared with the machine's other users. It returns
    /// the indexes of the run's GPUs, or `None` to skip the run's job for now.
    pub fn next_start(
        &mut self,
        mut acquire: impl FnMut(RunKey) -> Option<Vec<u32>>,
    ) -> Option<Start> {
        let mut candidates = Vec::new();
        // This counts the runs, running or ready, that name no `cpus` and so share the free cores.
        let mut flexible = self
            .reservations
            .values()
            .filter(|(_, reservation)| reservation.resources.cpus.is_none())
            .count();
        for (&id, submission) in
            self.submissions.iter().filter(|(_, submission)| !submission.paused)
        {
            let running = self.running(id);
            let free_slots =
                submission.slots.map_or(usize::MAX, |slots| slots.saturating_sub(running) as usize);
            for (position, queue) in submission.jobs.iter().enumerate() {
                let key = |run| RunKey { submission: id, run };
                let own = self.reservations.range(key(queue.runs.start)..key(queue.runs.end));
                let room = queue.at_once.map(|most| (most as usize).saturating_sub(own.count()));
                let free_slots = free_slots.min(room.unwrap_or(usize::MAX));
                if free_slots > 0 && submission.is_ready(queue) {
                    candidates.push((running, submission.last_start, id, position));
                    if queue.resources.cpus.is_none() {
                        flexible += queue.queued.len().min(free_slots);
                    }
                }
            }
        }
        candidates.sort_unstable();

        for (_, _, id, position) in candidates {
            let submission = self.submissions.get_mut(&id)?;
            let queue = &mut submission.jobs[position];
            // Counting the job's finished runs too gives its last runs as many threads as its
            // first.
            let own = (queue.runs.len() as u32).min(queue.at_once.unwrap_or(u32::MAX));
            let contenders = own.max(flexible as u32);
            let mut request = ResourceRequest {
                resources: queue.resources,
                slots: submission.slots,
                contenders,
                first_core: 0,
            };
            // Each GPU goes with its own part of the cores. That keeps the runs of different users,
            // whose queues do not know of each other, off each other's cores.
            let gpu_count = submission.capacity.gpus.len();
            let core_count = submission.capacity.cores.len();
            if let Some(side_by_side) = (gpu_count as u32).checked_div(queue.gpus) {
                request.slots = Some(side_by_side);
                request.contenders = side_by_side;
            }
            let reserved_by_turn = |turn: u64| -> Vec<&Reservation> {
                self.reservations
                    .values()
                    .filter(|(granted, _)| *granted <= turn)
                    .map(|(_, reservation)| reservation)
                    .collect()
            };
            if submission.capacity.pick_cores(request, &reserved_by_turn(u64::MAX)).is_some() {
                let item = RunKey { submission: id, run: *queue.queued.front()? };
                let Some(gpus) = acquire(item) else { continue };
                request.first_core = gpus
                    .iter()
                    .min()
                    .map_or(0, |&gpu| gpu as usize * core_count / gpu_count.max(1));
                let cores = submission.capacity.pick_cores(request, &reserved_by_turn(u64::MAX))?;
                let attempt = submission.progress[item.run as usize].attempts + 1;
                return Some(Start { key: item, attempt, cores });
            }
            let since = *queue.waiting_since.get_or_insert(self.turn);
            if submission.capacity.pick_cores(request, &reserved_by_turn(since)).is_some() {
                return None;
            }
        }
        None
    }

    /// Commits to a start. The caller must record the returned event before it acts on it.
    pub fn start(&mut self, start: &Start, supervisor: ProcessId, now: Timestamp) -> Event {
        let Start { key: item, attempt, .. } = *start;
        self.turn += 1;
        if let Some(submission) = self.submissions.get_mut(&item.submission) {
            submission.last_start = self.turn;
            if let Some(queue) = submission.job_of(item.run) {
                queue.waiting_since = None;
                let reservation =
                    Reservation { cores: start.cores.clone(), resources: queue.resources };
                self.reservations.insert(item, (self.turn, reservation));
            }
        }
        let placement = Placement { supervisor, cores: start.cores.clone(), allocation: None };
        let event =
            Event { run: item.run, at: now, kind: EventKind::Started { attempt, placement } };
        self.apply(item.submission, &event);
        event
    }
}
