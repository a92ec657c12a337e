//! The promises about what is submitted, what starts, and what is recorded of it.

use labq_core::remote::TargetKind;
use labq_core::run::{Event, EventKind, ExitKind, LedgerRef};
use labq_core::submission::PlannedRun;
use labq_engine::attempt::Attempt;

use super::{Execution, Key, Promise};
use crate::coverage::Counter;
use crate::scenario::MachineId;
use crate::submit::FIRST_MEMORY;
use crate::world::{Pid, World};

impl World {
    pub fn check_submission(&mut self, submission: u32, runs: &[PlannedRun]) {
        let checker = &mut self.checker;
        for (index, run) in (0..).zip(runs) {
            let key = Key::of(run);
            checker.keys.insert(run.id.clone(), key.clone());
            if let Some(parent) = run.parent_id().and_then(|id| checker.keys.get(id)).cloned() {
                if parent.rep != key.rep || !key.params.starts_with(&parent.params) {
                    checker.accuse(
                        Promise::StartsWhatIsMissing,
                        format!("{key:?} comes from {parent:?}"),
                    );
                }
                checker.parents.insert(key.clone(), parent);
            }
            if checker.counted(&key).any(|it| it.is_published) {
                checker.accuse(
                    Promise::StartsWhatIsMissing,
                    format!("{key:?} is submitted although it is done"),
                );
            } else if checker.counted(&key).any(|it| self.processes[it.pid].is_alive) {
                checker.accuse(
                    Promise::StartsWhatIsMissing,
                    format!("{key:?} is submitted although it runs"),
                );
            }
            checker.submitted.insert(LedgerRef { submission, index }, key);
        }
    }

    /// Checks an event that an agent, a worker or a relay records.
    pub fn check_event(&mut self, submission: u32, event: &Event) {
        let run = LedgerRef { submission, index: event.run };
        self.note(|| format!("  records {run:?} {:?}", event.kind));
        let is_setback = match &event.kind {
            EventKind::Ended { exit, .. } => !exit.is_success(),
            EventKind::Cancelled | EventKind::Blocked { .. } | EventKind::Dropped { .. } => true,
            _ => false,
        };
        if matches!(event.kind, EventKind::Started { .. }) {
            self.checker.begun.insert(run);
        }
        if matches!(&event.kind, EventKind::Ended { exit, .. } if exit.kind == ExitKind::Stopped) {
            self.checker.stopped.insert(run);
        }
        if is_setback {
            self.checker.set_back.insert(run);
        }
        let is_running = |it: &Execution| it.run == run && self.processes[it.pid].is_alive;
        if matches!(event.kind, EventKind::Ended { .. } | EventKind::NeverBegan { .. })
            && self.checker.executions.values().any(is_running)
        {
            self.checker
                .accuse(Promise::OneAttempt, format!("{run:?} is recorded as ended while it runs"));
        }
    }

    /// Whether a run has failed as often as it may. On a drive, one that has spent its retries on a
    /// single host may get one more attempt.
    fn has_used_retries(&self, run: LedgerRef) -> bool {
        let failed = self.checker.executions.values().filter(|it| it.run == run && it.has_failed);
        let machines: Vec<MachineId> = failed.map(|it| it.machine).collect();
        let has_spare = self.scenario.target.has_drive()
            && self.scenario.retries > 0
            && machines.iter().all(|machine| *machine == machines[0]);
        machines.len() > self.scenario.retries as usize + usize::from(has_spare)
    }

    /// Whether as many runs of a job are going on a cluster as `-j` allows. The later jobs of a
    /// pipeline are exempt: an array that is submitted anew does not get back its place in line.
    fn are_slots_full(&self, key: &Key, run: LedgerRef) -> bool {
        let is_rival = |it: &&Execution| {
            (it.run.submission, it.key.job) == (run.submission, key.job) && self.is_alive(it.pid)
        };
        let rivals = self.checker.executions.values().filter(is_rival).count() as u32;
        self.scenario.target == TargetKind::Cluster
            && key.job == 0
            && self.scenario.slots.is_some_and(|slots| rivals >= slots)
    }

    /// Checks that an attempt's program may start, with so many checkpoints behind it.
    pub fn check_start(
        &mut self,
        attempt: &Attempt<'_>,
        number: usize,
        pid: Pid,
        epochs: Option<usize>,
    ) {
        let run = LedgerRef { submission: attempt.host_submission.number, index: attempt.index };
        let (key, machine) = (Key::of(&attempt.run), self.me().machine);
        self.note(|| format!("runs {key:?} of {run:?} as execution {number}, Program {pid}"));
        if epochs > Some(0) {
            self.count(Counter::Resumed);
        }
        if attempt.run.parent.is_some() {
            self.count(Counter::ChildStarted);
        }
        // A revision is known by the priority that it sets.
        let revision = attempt.job.priority as u32;
        let is_escalated = attempt.job.resources.memory != Some(FIRST_MEMORY);
        for (is_so, counter) in
            [(revision > 0, Counter::StartedRevised), (is_escalated, Counter::Escalated)]
        {
            if is_so {
                self.count(counter);
            }
        }
        self.check_draw(attempt, &key, run);
        let checker = &self.checker;
        let own = || checker.counted(&key).filter(|it| it.run == run);
        let is_done =
            |key: &Key| checker.executions.values().any(|it| it.key == *key && it.is_published);
        let is_undone_input = |(earlier, of): (&LedgerRef, &Key)| {
            checker.waits_for(&key, of) && *earlier < run && !is_done(of)
        };
        let has_used_retries = self.has_used_retries(run);
        // A success takes the checkpoint along, and is run again if a power cut makes it doubtful.
        let has_lost_checkpoint = own().any(|it| it.epochs > epochs)
            && !own().any(|it| it.has_succeeded || it.is_stopped);
        let revised = checker.revisions.get(&(run.submission, revision));
        let is_covered = revised.into_iter().flatten().any(|runs| runs.contains(&run.index));
        let has_run_out = own().any(|it| it.is_out_of_memory);
        let complaint = if checker.exempt.contains(&run) {
            None
        } else if checker.counted(&key).any(|it| self.is_alive(it.pid)) {
            Some((Promise::OneAttempt, "has two live attempts"))
        } else if checker.counted(&key).any(|it| it.is_published) {
            Some((Promise::OneAttempt, "starts although it is done"))
        } else if checker.submitted.iter().any(|(other, of)| *of == key && *other > run) {
            Some((Promise::StartsWhatIsMissing, "starts although a later submission has it"))
        } else if checker.submitted.iter().any(is_undone_input) {
            Some((Promise::StartsWhatIsMissing, "starts before what it comes after is done"))
        } else if checker.shown_ended.contains(&run) && !checker.has_power_cut {
            Some((Promise::StartsWhatIsMissing, "starts although it was shown as ended"))
        } else if has_used_retries && !checker.has_upset {
            Some((Promise::StartsWhatIsMissing, "starts although it has used up its retries"))
        } else if self.are_slots_full(&key, run) && !checker.has_upset {
            Some((Promise::StartsWhatIsMissing, "starts although `-j` leaves no room"))
        } else if revision > 0 && !is_covered {
            Some((Promise::StartsWhatIsMissing, "starts with the settings of other runs"))
        } else if checker.heard.get(&run).is_some_and(|&heard| heard > revision) {
            Some((Promise::StartsWhatIsMissing, "starts with settings that have been revised"))
        } else if is_escalated != has_run_out && !checker.has_upset {
            Some((Promise::StartsWhatIsMissing, "starts with the wrong value of `memory`"))
        } else if has_lost_checkpoint {
            Some((Promise::NothingIsLost, "starts without its last checkpoint"))
        } else {
            None
        };
        if let Some((promise, what)) = complaint {
            self.checker.accuse(promise, format!("{key:?} of {run:?} {what}"));
        }
        let execution = Execution {
            key,
            run,
            params: attempt.run.params.clone(),
            pid,
            machine,
            epochs,
            has_failed: false,
            is_out_of_memory: false,
            has_succeeded: false,
            is_stopped: false,
            is_published: false,
            is_confirmed: false,
            has_torn_log: false,
        };
        self.checker.executions.insert(number, execution);
    }
}
