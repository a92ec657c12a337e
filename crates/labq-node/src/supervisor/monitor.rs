//! Waits until no process of an attempt is left, and ends them when it has to.

use labq_engine::termination::Termination;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::resume::Warning;
use labq_core::run::ProcessId;
use labq_core::units::Seconds;
use rustix::process::{Signal, WaitOptions, WaitStatus};

use super::sampler::Sampler;
use super::{Inbox, container_exit, exit_reason};
use crate::leftovers::{self, LeftoverState, Leftovers};
use crate::processes;
use crate::sys::{self, Process};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(10);
/// How long processes whose work does not count, such as a `tee`, may outlast the program.
const LINGER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long Slurm's `SIGTERM` may take to get from the program to its supervisor.
const SIGNAL_LAG: Duration = Duration::from_millis(300);
const SHORT_RUN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub enum ProcessOutcome {
    Exited(i32),
    Signalled(i32),
    /// The program exited with 0, and a process that it left did not finish well. The text says how.
    LeftUnfinished(String),
    Cancelled,
    TimedOut(Seconds),
    /// The time of its Slurm job is up, and its own is not.
    PieceEnded,
    /// It exited after being told that its own time was nearly up.
    Warned,
    /// It is a trial, and has run for as long as it was to.
    Timed,
    ShutDown,
}

impl ProcessOutcome {
    fn of_status(status: WaitStatus) -> Self {
        let signalled = || Self::Signalled(status.terminating_signal().unwrap_or(0));
        status.exit_status().map_or_else(signalled, Self::Exited)
    }

    /// For an attempt that was stopped before its program started.
    pub fn of_stop(inbox: &Inbox) -> Self {
        if inbox.signals.is_shutting_down() { Self::ShutDown } else { Self::Cancelled }
    }
}

pub struct ProcessMonitor<'a> {
    pub supervisor: &'a ProcessId,
    /// A child that is no part of the attempt.
    pub template: Option<ProcessId>,
    /// Whether the attempt lives for exactly as long as the supervisor has a child.
    pub owns_all_children: bool,
    pub run: u32,
    pub limit: Option<Seconds>,
    /// What is left of its Slurm job's time.
    pub piece: Option<Seconds>,
    /// How long a trial of `labq scale` is to run.
    pub trial: Option<Seconds>,
    pub is_under_slurm: bool,
    pub warning: Option<&'a Warning>,
    /// See [`container_exit`].
    pub exit_note: Option<PathBuf>,
    /// The folders of its results, if the processes that outlast its program are to finish.
    pub awaits_work_in: Option<[PathBuf; 2]>,
}

impl ProcessMonitor<'_> {
    pub fn until_all_ended(
        &self,
        child: u32,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> ProcessOutcome {
        let mut clock = Clock::start(self);
        let outcome = self.until_decided(child, &mut clock, inbox, sampler);
        sampler.stand_aside();
        let (outcome, linger) = match (outcome, &self.awaits_work_in) {
            (ProcessOutcome::Exited(0), Some(folders)) => {
                (self.until_finished(folders, &mut clock, inbox, sampler), Duration::ZERO)
            }
            (outcome @ (ProcessOutcome::Exited(_) | ProcessOutcome::Signalled(_)), _) => {
                (outcome, LINGER)
            }
            (outcome, _) => (outcome, Duration::ZERO),
        };
        self.clear(linger, inbox);
        if let Some(note) = &self.exit_note {
            // One that is left over does no harm to the result.
            let _ = std::fs::remove_file(note);
        }
        outcome
    }

    /// After the program has succeeded, waits for as long as another process is at work.
    fn until_finished(
        &self,
        folders: &[PathBuf],
        clock: &mut Clock,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> ProcessOutcome {
        let (mut leftovers, mut has_waited) = (Leftovers::new(folders.to_vec()), false);
        loop {
            let reaped = reap(None);
            let is_over = !self.is_any_left(&reaped);
            let is_the_runs = |pid: i32| !self.is_template(pid) && !sampler.is_helper(pid);
            let failure = reaped.failures.iter().find(|(pid, _)| is_the_runs(*pid));
            let failure = failure.map(|(_, status)| *status);
            if self.is_under_slurm && has_waited && (is_over || failure.is_some()) {
                await_slurm(inbox, true);
            }
            has_waited = true;
            if let Some(outcome) = self.interruption(clock, is_over, inbox, sampler) {
                return outcome;
            } else if let Some(status) = failure {
                let how = match status.exit_status() {
                    Some(code) => format!("exit code {code}"),
                    None => exit_reason::killed_by(status.terminating_signal().unwrap_or(0)),
                };
                return ProcessOutcome::LeftUnfinished(format!(
                    "a process that it had started failed ({how})"
                ));
            } else if is_over {
                return ProcessOutcome::Exited(0);
            }
            match leftovers.judge(|| self.leftovers()) {
                LeftoverState::AtWork => inbox.wait(Some(LOOK_EVERY)),
                LeftoverState::Unfinished(what) => return ProcessOutcome::LeftUnfinished(what),
                LeftoverState::Idle => {
                    let names = leftovers::names(self.leftovers());
                    inbox.note(&format!(
                        "ending idle processes that outlasted the program: {names}"
                    ));
                    return ProcessOutcome::Exited(0);
                }
            }
        }
    }

    /// Returns when no process of the attempt is left. After `linger`, it ends them.
    pub fn clear(&self, linger: Duration, inbox: &mut Inbox) {
        let patient_until = Instant::now() + linger;
        let mut termination = None;
        while self.is_any_left(&reap(None)) {
            if Instant::now() >= patient_until {
                if termination.is_none() && !linger.is_zero() {
                    inbox.note("ending processes that outlasted the program");
                }
                termination
                    .get_or_insert_with(|| Termination::new(crate::os::ports(), GRACE))
                    .press(self.supervisor);
            }
            inbox.wait(Some(LOOK_EVERY));
        }
    }

    fn is_any_left(&self, reaped: &Reaped) -> bool {
        let template = self.template.as_ref().filter(|template| processes::is_alive(template));
        if self.owns_all_children && template.is_none() {
            reaped.has_children
        } else if let Some(children) = self.owns_all_children.then(sys::children).flatten() {
            children.into_iter().any(|pid| !self.is_template(pid))
        } else {
            !self.processes().is_empty()
        }
    }

    fn is_template(&self, pid: i32) -> bool {
        self.template.as_ref().is_some_and(|template| template.pid == pid)
    }

    fn processes(&self) -> Vec<Process> {
        let mut all = processes::started_by(self.supervisor);
        all.retain(|process| !self.is_template(process.pid));
        all
    }

    /// The processes that outlast the program. A container's engine counts only once it is alone.
    fn leftovers(&self) -> Vec<Process> {
        if self.exit_note.is_some() {
            let inside = container_exit::left_by_program(self.processes());
            if !inside.is_empty() {
                return inside;
            }
        }
        self.processes()
    }

    /// How the program has exited, if other processes keep its container up.
    fn exit_in_container(&self) -> Option<ProcessOutcome> {
        let code = container_exit::read(self.exit_note.as_ref()?)?;
        let is_kept_up = !container_exit::left_by_program(self.processes()).is_empty();
        is_kept_up.then_some(ProcessOutcome::Exited(code))
    }

    /// How long the attempt may last, and what it means if it does.
    pub fn end(&self) -> Option<(Seconds, ProcessOutcome)> {
        let own = self.limit.map(|limit| (limit, ProcessOutcome::TimedOut(limit)));
        let piece = self.piece.map(|piece| (piece, ProcessOutcome::PieceEnded));
        let trial = self.trial.map(|length| (length, ProcessOutcome::Timed));
        own.into_iter().chain(piece).chain(trial).min_by(|a, b| a.0.0.total_cmp(&b.0.0))
    }

    fn until_decided(
        &self,
        child: u32,
        clock: &mut Clock,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> ProcessOutcome {
        loop {
            let exited = reap(Some(child)).status.map(ProcessOutcome::of_status);
            let exited = exited.or_else(|| self.exit_in_container());
            if self.is_under_slurm && exited.is_some() {
                let is_signalled = matches!(exited, Some(ProcessOutcome::Signalled(_)));
                await_slurm(inbox, is_signalled || clock.began.elapsed() > SHORT_RUN);
            }
            let interruption = self.interruption(clock, exited.is_some(), inbox, sampler);
            if let Some(outcome) = interruption.or(exited) {
                return outcome;
            }
            // Last, since a cancel may have come in one piece with the order to start.
            inbox.wait(Some(sampler.tick().min(clock.until_next())));
        }
    }

    /// Gives the outcome if something other than the run's own work decides it, and warns the run
    /// when that is due.
    fn interruption(
        &self,
        clock: &mut Clock,
        has_ended: bool,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> Option<ProcessOutcome> {
        // At a shutdown the program gets its own signal, and may be quicker to act on it.
        if inbox.signals.is_shutting_down() {
            return Some(ProcessOutcome::ShutDown);
        } else if has_ended {
            // A program that saves and exits with 0 is not done.
            return match &clock.end {
                Some((_, ProcessOutcome::PieceEnded)) if clock.was_warned => {
                    Some(ProcessOutcome::PieceEnded)
                }
                _ => clock.was_warned.then_some(ProcessOutcome::Warned),
            };
        } else if inbox.is_cancelled(self.run) || inbox.is_losing_output() {
            return Some(ProcessOutcome::Cancelled);
        }
        let elapsed = clock.began.elapsed();
        if let Some((_, outcome)) = clock.end.as_ref().filter(|(at, _)| elapsed >= at.duration()) {
            return Some(outcome.clone());
        } else if clock.warn_after.take_if(|at| elapsed >= at.duration()).is_some() {
            sampler.stand_aside();
            clock.was_warned = self.warning.is_some_and(|warning| self.warn(warning, inbox));
        }
        None
    }

    /// False if no process would hear it.
    fn warn(&self, Warning { signal: name, .. }: &Warning, inbox: &mut Inbox) -> bool {
        let signal = match name.as_str() {
            "USR2" => Signal::USR2,
            "TERM" => Signal::TERM,
            "INT" => Signal::INT,
            "HUP" => Signal::HUP,
            "URG" => Signal::URG,
            _ => Signal::USR1,
        };
        let is_heard = processes::warn(self.supervisor, signal) > 0;
        let what = if is_heard { "sent" } else { "no process handles" };
        inbox.note(&format!("time is nearly up; {what} SIG{name}"));
        is_heard
    }
}

/// When an attempt is to be warned and stopped, counted from its program's start.
struct Clock {
    began: Instant,
    end: Option<(Seconds, ProcessOutcome)>,
    warn_after: Option<Seconds>,
    was_warned: bool,
}

impl Clock {
    fn start(watch: &ProcessMonitor<'_>) -> Self {
        let end = watch.end();
        let warn_after = end
            .as_ref()
            .zip(watch.warning)
            .map(|((span, _), warning)| Seconds(span.0 - warning.lead_within(*span).0));
        Self { began: Instant::now(), end, warn_after, was_warned: false }
    }

    fn until_next(&self) -> Duration {
        let next = self.warn_after.or(self.end.as_ref().map(|(span, _)| *span));
        next.map_or(Duration::MAX, |span| span.duration().saturating_sub(self.began.elapsed()))
    }
}

/// Slurm ends a job with `SIGCONT` and then `SIGTERM` to each process in turn. A program that is
/// first in line must not pass for failed, or for done. `is_suspect` says that it may have been.
fn await_slurm(inbox: &mut Inbox, is_suspect: bool) {
    let patience = match inbox.signals.was_continued() {
        true => LINGER,
        false if is_suspect => SIGNAL_LAG,
        false => return,
    };
    let began = Instant::now();
    while let Some(left) =
        patience.checked_sub(began.elapsed()).filter(|_| !inbox.signals.is_shutting_down())
    {
        inbox.wait(Some(left));
    }
}

struct Reaped {
    /// The program's own, if it was among them.
    status: Option<WaitStatus>,
    /// The other children that have failed, by pid.
    failures: Vec<(i32, WaitStatus)>,
    has_children: bool,
}

/// Signals that only ask a process to leave are no failure of it.
fn is_failure(status: WaitStatus) -> bool {
    let requests = [Signal::TERM, Signal::HUP, Signal::INT, Signal::PIPE].map(Signal::as_raw);
    let signal = status.terminating_signal().or(status.exit_status().map(|code| code - 128));
    status.exit_status() != Some(0) && !signal.is_some_and(|signal| requests.contains(&signal))
}

/// Collects every child that has ended, adopted ones too.
fn reap(program: Option<u32>) -> Reaped {
    let (mut status, mut failures) = (None, Vec::new());
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if Some(pid.as_raw_pid().unsigned_abs()) == program => {
                status = Some(ended);
            }
            Ok(Some((pid, ended))) if is_failure(ended) => failures.push((pid.as_raw_pid(), ended)),
            Ok(Some(_)) => {}
            other => return Reaped { status, failures, has_children: other.is_ok() },
        }
    }
}
