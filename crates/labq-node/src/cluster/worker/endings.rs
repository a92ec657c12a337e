//! What a worker hears from its supervisors, and records of it.

use std::os::fd::AsFd;
use std::time::Instant;

use jiff::Timestamp;
use labq_core::run::{Exit, ExitKind, State};

use super::{LOOK_FOR_CANCELS_EVERY, Worker};
use crate::cluster::slot::{self, Taken};
use crate::log;
use crate::protocol::SupervisorEvent;

impl Worker {
    /// Waits a while for what the supervisors have to say.
    pub(super) fn listen(&mut self) {
        let manned = self
            .slots
            .iter()
            .enumerate()
            .filter_map(|(at, slot)| Some((at, slot.supervisor.as_ref()?)));
        let (positions, sockets): (Vec<usize>, Vec<_>) =
            manned.map(|(at, s)| (at, s.channel.as_fd())).unzip();
        let ready = self.signals.wait(&sockets, Some(LOOK_FOR_CANCELS_EVERY));
        for (position, _) in positions.into_iter().zip(ready).filter(|&(_, is_ready)| is_ready) {
            let supervisor = self.slots[position].supervisor.as_mut();
            match supervisor.map(|supervisor| supervisor.channel.receive()) {
                Some(Ok(events)) => {
                    events.into_iter().for_each(|event| self.take_event(position, event))
                }
                _ => self.lose(position),
            }
        }
    }

    fn take_event(&mut self, position: usize, event: SupervisorEvent) {
        let slot = &mut self.slots[position];
        let (SupervisorEvent::Released { run } | SupervisorEvent::Ended { run, .. }) = event;
        let Some(at) = slot.unsettled.iter().position(|taken| taken.run == run) else { return };
        if slot.busy_with.take_if(|busy| *busy == run).is_some() {
            self.longest = self.longest.max(slot.unsettled[at].at.elapsed());
        }
        if let SupervisorEvent::Ended { exit, .. } = event {
            let taken = slot.unsettled.remove(at);
            self.conclude(taken, exit);
        }
    }

    /// For a supervisor that has died, or has gone at Slurm's signal.
    fn lose(&mut self, position: usize) {
        let slot = &mut self.slots[position];
        slot.supervisor.take().into_iter().for_each(slot::Supervisor::dismiss);
        slot.busy_with = None;
        for taken in std::mem::take(&mut slot.unsettled) {
            let ending = if self.signals.is_shutting_down() {
                ExitKind::Interrupted
            } else {
                ExitKind::Lost
            };
            let lost =
                Exit::because(ending, "its supervisor was killed; `labq run` starts it again");
            let number = self.post.run_log.get(taken.run).map_or(0, |progress| progress.attempts);
            let exit = self
                .post
                .host_submission
                .attempt(taken.run, number)
                .and_then(|a| a.recover(lost.clone()));
            self.conclude(taken, exit.map_err(log).ok().flatten().unwrap_or(lost));
        }
    }

    fn conclude(&mut self, Taken { run, is_first, .. }: Taken, mut exit: Exit) {
        if exit.kind == ExitKind::Interrupted {
            let id = &self.me.id;
            exit = match *self.has_hit_limit.get_or_insert_with(|| self.slurm.has_hit_limit(id)) {
                true => Exit::because(
                    ExitKind::Paused,
                    format!("its Slurm job {id} reached its time limit"),
                ),
                false => Exit::because(
                    ExitKind::Interrupted,
                    format!("its Slurm job {id} was preempted, requeued or cancelled"),
                ),
            };
        }
        match exit.kind {
            ExitKind::Success => {}
            ExitKind::Paused => drop(self.passed_over.insert(run)),
            // The next run would meet the same full disk.
            ExitKind::NoSpace if self.store().probe().is_err() => {
                self.deadline = Some(Instant::now())
            }
            _ => self.cursor = run,
        }
        // The attempt's own record is on disk, so the next upkeep can do what fails here.
        let _ = self.post.conclude(run, exit, is_first, Timestamp::now()).map_err(log);
        self.has_failure |= self
            .post
            .run_log
            .get(run)
            .is_some_and(|p| matches!(p.state, State::Failed | State::Lost));
    }
}
