//! What a worker hears from its supervisors, and records of it.

use std::time::Duration;

use jiff::Timestamp;
use labq_core::run::{Exit, ExitKind, State};

use super::{LOOK_FOR_CANCELS_EVERY, Worker, WorkerOutcome};
use crate::messages::SupervisorEvent;

impl Worker<'_> {
    /// Waits a while for the supervisors, and concludes the attempts that have ended.
    pub(super) fn handle_supervisor_events(&mut self) {
        self.node.supervisors.wait(LOOK_FOR_CANCELS_EVERY);
        for position in 0..self.slots.len() {
            let slot = &mut self.slots[position];
            let Some(supervisor) = &mut slot.supervisor else { continue };
            let was_busy = supervisor.busy_with().is_some();
            let Some(events) = supervisor.receive() else {
                self.lose_supervisor(position);
                continue;
            };
            if was_busy
                && supervisor.busy_with().is_none()
                && let Some(started) = slot.started
            {
                self.longest = self.longest.max(self.node.ports.clock().elapsed(started));
            }
            for event in events {
                if let SupervisorEvent::Ended { run, exit } = event {
                    self.conclude(position, run, exit);
                }
            }
        }
    }

    /// Recovers the attempts of a supervisor that has died, or has gone at the scheduler's signal.
    fn lose_supervisor(&mut self, position: usize) {
        let Some(supervisor) = self.slots[position].supervisor.take() else { return };
        let runs = supervisor.unsettled().to_vec();
        supervisor.into_process().join();
        for run in runs {
            let kind = if self.is_shutting_down() { ExitKind::Interrupted } else { ExitKind::Lost };
            let lost = Exit::because(kind, "its supervisor was killed; `labq run` starts it again");
            let number = self.submission.run_log.get(run).map_or(0, |progress| progress.attempts);
            let attempt = self.submission.on_host.attempt(run, number);
            let exit = attempt.and_then(|it| it.recover(lost.clone())).unwrap_or_else(|error| {
                log::warn!("{error}");
                None
            });
            self.conclude(position, run, exit.unwrap_or(lost));
        }
    }

    fn conclude(&mut self, position: usize, run: u32, mut exit: Exit) {
        let ports = self.node.ports;
        if exit.kind == ExitKind::Interrupted {
            exit = self.explain_interruption();
        }
        self.is_review_due |= !exit.is_success();
        match exit.kind {
            ExitKind::Success => {}
            ExitKind::Paused => drop(self.passed_over.insert(run)),
            // The next run would meet the same full disk.
            ExitKind::NoSpace if self.submission.store().probe().is_err() => {
                self.deadline = Some(ports.deadline(Duration::ZERO));
            }
            _ => self.cursor = run,
        }
        let was_first = self.slots[position].first_run.take_if(|first| *first == run).is_some();
        let at = self.end_time(run, exit.kind);
        // The attempt's own record is on disk, so the next reconciling can do what fails here.
        if let Err(error) = self.submission.conclude(run, exit, was_first, at) {
            log::warn!("{error}");
        }
        let state = self.submission.run_log.get(run).map(|progress| progress.state);
        self.needs_successors |=
            state == Some(State::Queued) && !self.submission.is_member(self.array.group, run);
        if matches!(state, Some(State::Failed | State::Lost)) {
            self.outcome = WorkerOutcome::RunFailed;
        }
    }

    /// The time to record as an attempt's end. A paused attempt is taken off its run's `time`, so its
    /// end is moved up by as long as the job was suspended.
    fn end_time(&mut self, run: u32, kind: ExitKind) -> Timestamp {
        let (ports, start) = (self.node.ports, self.starts.remove(&run));
        let started = self.submission.run_log.get(run).and_then(|progress| progress.started);
        match (kind, started.zip(start)) {
            (ExitKind::Paused | ExitKind::Interrupted, Some((started, start))) => {
                started.checked_add(ports.clock().elapsed(start)).unwrap_or(started)
            }
            _ => ports.now(),
        }
    }

    /// The exit of a run that was stopped because the scheduler is ending this job.
    fn explain_interruption(&mut self) -> Exit {
        let id = &self.node.job.allocation.id;
        if *self.has_hit_limit.get_or_insert_with(|| self.node.scheduler.has_hit_limit(id)) {
            Exit::because(ExitKind::Paused, format!("its Slurm job {id} reached its time limit"))
        } else {
            let cause = format!("its Slurm job {id} was preempted, requeued or cancelled");
            Exit::because(ExitKind::Interrupted, cause)
        }
    }
}
