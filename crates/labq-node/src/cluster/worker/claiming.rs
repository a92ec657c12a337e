//! Which run a worker takes next, and whether it has the time.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::run::{EventKind, Placement, State};
use labq_core::units::Seconds;
use labq_store::cluster::ArrayFlag;
use labq_store::{Result, files};

use super::Worker;
use crate::cluster::slot::{Slot, Taken};
use crate::log;
use crate::protocol::{SlurmShare, SupervisorCommand};

impl Worker {
    /// The first queued run from the cursor on, going round.
    pub(super) fn next_run(&self) -> Option<u32> {
        let (all, board) = (&self.group.runs, &self.post.run_log);
        let cursor = self.cursor.clamp(all.start, all.end);
        let mut queued = board
            .with_state(cursor..all.end, State::Queued)
            .chain(board.with_state(all.start..cursor, State::Queued));
        queued.find(|run| !self.passed_over.contains(run))
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// What is left of a run's own `time`.
    fn limit(&self, run: u32) -> Option<Seconds> {
        let time = self.post.host_submission.submission.job_of(run)?.resources.time?;
        Some(Seconds((time.0 - self.post.run_log.get(run)?.seconds_used).max(0.0)))
    }

    /// A slot's first run always gets its chance.
    fn has_time_for(&self, run: u32, slot: &Slot) -> bool {
        let mut need = self.limit(run).map_or(2 * self.longest, Seconds::duration);
        if let Some(piece) = self.shape.segment.filter(|_| self.shape.segments > 1) {
            need = need.min(piece.duration() / 2);
        }
        let is_opening = !slot.is_used && self.longest.is_zero();
        is_opening || self.time_left().is_none_or(|left| left > need)
    }

    pub(super) fn fill(&mut self, position: usize) -> Result<()> {
        while self.slots[position].busy_with.is_none() && !self.signals.is_shutting_down() {
            let Some(run) =
                self.next_run().filter(|&run| self.has_time_for(run, &self.slots[position]))
            else {
                break;
            };
            if self.claim(position, run)? {
                self.cursor = run + 1;
                continue;
            }
            // Workers that meet part again, or each would try every run that the others take.
            self.post.run_log.refresh()?;
            let queued: Vec<u32> = self.runs(State::Queued).collect();
            let chance = usize::from_str_radix(&files::unique_token()[..7], 16).unwrap_or(0);
            self.cursor = chance.checked_rem(queued.len()).map_or(run, |at| queued[at]);
            // It cannot be claimed, and the drive does not yet show why.
            self.passed_over.extend(queued.contains(&run).then_some(run));
        }
        Ok(())
    }

    fn claim(&mut self, position: usize, run: u32) -> Result<bool> {
        let attempt = self.post.run_log.get(run).map_or(1, |progress| progress.attempts + 1);
        if attempt > 1 && self.post.run_log.cancels()?.contains(&run) {
            return self.post.run_log.cancel(run).map(|()| false);
        }
        let allotment = SlurmShare {
            node: self.me.node.clone(),
            slurm_job: self.me.id.clone(),
            cpus: self.shape.cpus,
            limit: self.limit(run),
            segment: self.time_left().map(|left| Seconds(left.as_secs_f64())),
        };
        let slot = &mut self.slots[position];
        let (cores, gpus, is_first) = (slot.cores.clone(), slot.gpus.clone(), !slot.is_used);
        let supervisor = slot.supervisor(&self.post.host_submission)?;
        let placement = Placement {
            supervisor: supervisor.id.clone(),
            cores: cores.clone(),
            allocation: Some(self.me.clone()),
        };
        if !self.post.run_log.commit(
            run,
            EventKind::Started { attempt, placement },
            Timestamp::now(),
        )? {
            return Ok(false);
        }
        // If it has died, its closed socket leads to the attempt's being concluded.
        let _ = supervisor.channel.send(&SupervisorCommand::Start {
            run,
            attempt,
            cores,
            gpus,
            allotment: Some(allotment),
        });
        (slot.busy_with, slot.is_used) = (Some(run), true);
        slot.unsettled.push(Taken { run, is_first, at: Instant::now() });
        if is_first {
            log(format_args!(
                "starting {}",
                self.post.host_submission.attempt(run, attempt)?.run.id
            ));
            self.mark(ArrayFlag::Begun)?;
        }
        Ok(true)
    }
}
