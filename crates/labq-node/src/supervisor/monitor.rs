//! Waits until no process of an attempt is left, and ends them when it has to.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::resume::Warning;
use labq_core::run::ProcessId;
use labq_core::units::Seconds;
use labq_engine::termination::Termination;
use rustix::process::{Signal, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};

use super::sampler::Sampler;
use super::stall::StallWatch;
use super::{Inbox, container_exit};
use crate::leftovers::{self, LeftoverState, Leftovers};
use crate::sys::{self, Process};
use crate::{os, processes, suspension};

/// The time between `SIGTERM` and `SIGKILL`.
pub const GRACE: Duration = Duration::from_secs(10);
/// How long processes whose work does not count, such as a `tee`, may outlast the program.
pub const LINGER: Duration = Duration::from_secs(2);
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long Slurm's `SIGTERM` may take to get from the program to its supervisor.
const SIGNAL_LAG: Duration = Duration::from_millis(300);
const SHORT_RUN: Duration = Duration::from_secs(5);

/// How an attempt's processes came to an end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ProcessOutcome {
    Exited(i32),
    Signalled(i32),
    /// The program exited with 0, and a process that it left ended badly. The text says how.
    LeftUnfinished(String),
    Cancelled,
    TimedOut(Seconds),
    /// It has had no output for this long.
    Silent(Seconds),
    /// The time of its Slurm job is up, and the run's own time is not.
    SegmentEnded,
    /// It exited after being told that its own time was nearly up.
    Warned,
    /// It is a trial, and has run for as long as it was to.
    TrialEnded,
    ShutDown,
}

impl ProcessOutcome {
    fn of_status(status: WaitStatus) -> Self {
        let signalled = || Self::Signalled(status.terminating_signal().unwrap_or(0));
        status.exit_status().map_or_else(signalled, Self::Exited)
    }

    /// Returns the outcome of an attempt that was stopped before its program started.
    pub fn of_stop(inbox: &Inbox) -> Self {
        if inbox.signals.is_shutting_down() { Self::ShutDown } else { Self::Cancelled }
    }
}

/// Describes a death by this signal.
pub fn killed_by(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some("SIGKILL") => "killed by SIGKILL, as happens when memory runs out".to_owned(),
        Some(name) => format!("killed by {name}"),
        None => format!("killed by signal {signal}"),
    }
}

/// Waits for the processes of one attempt, and enforces its time limits.
pub struct ProcessMonitor<'a> {
    pub supervisor: &'a ProcessId,
    /// The fork server, which is a child of the supervisor but no part of the attempt.
    pub fork_server: Option<ProcessId>,
    /// Whether the attempt lives for exactly as long as the supervisor has a child.
    pub owns_all_children: bool,
    pub run: u32,
    pub limit: Option<Seconds>,
    /// What is left of its Slurm job's time.
    pub segment: Option<Seconds>,
    /// How long a trial of `labq scale` is to run.
    pub trial: Option<Seconds>,
    /// The job's `stall`, with the folders in which output counts.
    pub stall: Option<(Seconds, Vec<PathBuf>)>,
    pub is_under_slurm: bool,
    pub warning: Option<&'a Warning>,
    /// The file for the exit code of a program in a container. See [`container_exit`].
    pub exit_file: Option<PathBuf>,
    /// The folders of its results, if the processes that outlast its program are to finish.
    pub awaits_work_in: Option<[PathBuf; 2]>,
}

impl ProcessMonitor<'_> {
    /// Waits for the program `child` and for all other processes of the attempt.
    pub fn wait_for_all(
        &self,
        child: u32,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> ProcessOutcome {
        let mut clock = Clock::start(self);
        let outcome = self.wait_for_program(child, &mut clock, inbox, sampler);
        sampler.stop_helpers();
        let (outcome, linger) = match (outcome, &self.awaits_work_in) {
            (ProcessOutcome::Exited(0), Some(folders)) => {
                (self.wait_for_leftovers(folders, &mut clock, inbox, sampler), Duration::ZERO)
            }
            (outcome @ (ProcessOutcome::Exited(_) | ProcessOutcome::Signalled(_)), _) => {
                (outcome, LINGER)
            }
            (outcome, _) => (outcome, Duration::ZERO),
        };
        self.end_processes(linger, inbox);
        if let Some(exit_file) = &self.exit_file {
            // A file that is left over does no harm to the result.
            let _ = std::fs::remove_file(exit_file);
        }
        outcome
    }

    /// After the program has succeeded, waits for as long as another process is at work.
    fn wait_for_leftovers(
        &self,
        folders: &[PathBuf],
        clock: &mut Clock,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> ProcessOutcome {
        let mut leftovers = Leftovers::new(folders.to_vec());
        let mut has_waited = false;
        loop {
            let reaped = reap(None);
            let is_over = !self.is_any_left(&reaped);
            let belongs_to_run = |pid: i32| !self.is_fork_server(pid) && !sampler.is_helper(pid);
            let failure = reaped.failures.iter().find(|(pid, _)| belongs_to_run(*pid));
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
                    None => killed_by(status.terminating_signal().unwrap_or(0)),
                };
                return ProcessOutcome::LeftUnfinished(format!(
                    "a process that it had started failed ({how})"
                ));
            } else if is_over {
                return ProcessOutcome::Exited(0);
            }
            match leftovers.judge(|| self.leftovers()) {
                LeftoverState::AtWork => inbox.wait(Some(POLL_INTERVAL)),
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

    /// Waits until no process of the attempt is left, and ends those that outlast `linger`.
    pub fn end_processes(&self, linger: Duration, inbox: &mut Inbox) {
        let linger_until = Instant::now() + linger;
        let mut termination = None;
        while self.is_any_left(&reap(None)) {
            if Instant::now() >= linger_until {
                if termination.is_none() && !linger.is_zero() {
                    inbox.note("ending processes that outlasted the program");
                }
                termination
                    .get_or_insert_with(|| Termination::new(os::ports(), GRACE))
                    .send_due_signal(self.supervisor);
            }
            inbox.wait(Some(POLL_INTERVAL));
        }
    }

    fn is_any_left(&self, reaped: &Reaped) -> bool {
        let fork_server = self.fork_server.as_ref().filter(|id| processes::is_alive(id));
        if self.owns_all_children && fork_server.is_none() {
            reaped.has_children
        } else if self.owns_all_children
            && let Some(children) = sys::children()
        {
            children.into_iter().any(|pid| !self.is_fork_server(pid))
        } else {
            !self.processes().is_empty()
        }
    }

    fn is_fork_server(&self, pid: i32) -> bool {
        self.fork_server.as_ref().is_some_and(|server| server.pid == pid)
    }

    fn processes(&self) -> Vec<Process> {
        let mut all = processes::started_by(self.supervisor);
        all.retain(|process| !self.is_fork_server(process.pid));
        all
    }

    /// Returns the processes that outlast the program. A container's engine counts only once it is
    /// alone.
    fn leftovers(&self) -> Vec<Process> {
        if self.exit_file.is_some() {
            let inside = container_exit::left_by_program(self.processes());
            if !inside.is_empty() {
                return inside;
            }
        }
        self.processes()
    }

    /// Returns how the program has exited, if other processes keep its container up.
    fn exit_in_container(&self) -> Option<ProcessOutcome> {
        let code = container_exit::read(self.exit_file.as_ref()?)?;
        let is_kept_up = !container_exit::left_by_program(self.processes()).is_empty();
        is_kept_up.then_some(ProcessOutcome::Exited(code))
    }

    /// Returns how long the attempt may last, and its outcome if it lasts that long.
    pub fn deadline(&self) -> Option<(Seconds, ProcessOutcome)> {
        let own = self.limit.map(|limit| (limit, ProcessOutcome::TimedOut(limit)));
        let segment = self.segment.map(|left| (left, ProcessOutcome::SegmentEnded));
        let trial = self.trial.map(|length| (length, ProcessOutcome::TrialEnded));
        own.into_iter().chain(segment).chain(trial).min_by(|a, b| a.0.0.total_cmp(&b.0.0))
    }

    /// Starts to watch for silence, if the job has a `stall`.
    pub fn stall_watch(&self) -> Option<StallWatch> {
        self.stall.clone().map(|(limit, folders)| StallWatch::new(limit, folders))
    }

    /// Waits until the program exits or is interrupted.
    fn wait_for_program(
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
                await_slurm(inbox, is_signalled || suspension::elapsed(clock.began) > SHORT_RUN);
            }
            let interruption = self.interruption(clock, exited.is_some(), inbox, sampler);
            if let Some(outcome) = interruption.or(exited) {
                return outcome;
            }
            // The wait comes last, since a cancel may have arrived with the command to start.
            inbox.wait(Some(sampler.tick().min(clock.until_next())));
        }
    }

    /// Returns the outcome if something other than the run's own work decides it, and warns the run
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
            return match &clock.deadline {
                Some((_, ProcessOutcome::SegmentEnded)) if clock.was_warned => {
                    Some(ProcessOutcome::SegmentEnded)
                }
                _ => clock.was_warned.then_some(ProcessOutcome::Warned),
            };
        } else if inbox.is_cancelled(self.run) || inbox.is_losing_output() {
            return Some(ProcessOutcome::Cancelled);
        }
        let elapsed = suspension::elapsed(clock.began);
        if let Some((_, outcome)) =
            clock.deadline.as_ref().filter(|(at, _)| elapsed >= at.duration())
        {
            return Some(outcome.clone());
        } else if let Some(limit) = clock.stall.as_mut().and_then(StallWatch::exceeded) {
            return Some(ProcessOutcome::Silent(limit));
        } else if clock.warn_after.take_if(|at| elapsed >= at.duration()).is_some() {
            sampler.stop_helpers();
            clock.was_warned = self.warning.is_some_and(|warning| self.warn(warning, inbox));
        }
        None
    }

    /// Sends the warning signal, and returns whether any process handles it.
    fn warn(&self, Warning { signal: name, .. }: &Warning, inbox: &mut Inbox) -> bool {
        let signal = match name.as_str() {
            "USR2" => Signal::USR2,
            "TERM" => Signal::TERM,
            "INT" => Signal::INT,
            "HUP" => Signal::HUP,
            "URG" => Signal::URG,
            _ => Signal::USR1,
        };
        let is_handled = processes::warn(self.supervisor, signal) > 0;
        let what = if is_handled { "sent" } else { "no process handles" };
        inbox.note(&format!("time is nearly up; {what} SIG{name}"));
        is_handled
    }
}

/// When an attempt is to be warned and stopped, counted from its program's start.
struct Clock {
    began: Instant,
    deadline: Option<(Seconds, ProcessOutcome)>,
    warn_after: Option<Seconds>,
    was_warned: bool,
    stall: Option<StallWatch>,
}

impl Clock {
    fn start(monitor: &ProcessMonitor<'_>) -> Self {
        let deadline = monitor.deadline();
        let warn_after = deadline
            .as_ref()
            .zip(monitor.warning)
            .map(|((span, _), warning)| Seconds(span.0 - warning.lead_within(*span).0));
        let stall = monitor.stall_watch();
        Self { began: suspension::now(), deadline, warn_after, was_warned: false, stall }
    }

    fn until_next(&self) -> Duration {
        let next = self.warn_after.or(self.deadline.as_ref().map(|(span, _)| *span));
        let left = next.map(|span| span.duration().saturating_sub(suspension::elapsed(self.began)));
        let look = self.stall.as_ref().map(StallWatch::until_next);
        left.into_iter().chain(look).min().unwrap_or(Duration::MAX)
    }
}

/// Waits briefly for a `SIGTERM` from Slurm that may be on its way.
///
/// Slurm ends a job with `SIGCONT` and then `SIGTERM` to each process in turn. A program that is
/// first in line must not pass for failed, or for done. `is_suspect` says that it may have been
/// first.
pub fn await_slurm(inbox: &mut Inbox, is_suspect: bool) {
    let timeout = if inbox.signals.was_continued() {
        LINGER
    } else if is_suspect {
        SIGNAL_LAG
    } else {
        return;
    };
    await_shutdown(inbox, timeout);
}

/// Waits until the supervisor is told to shut down, for at most `timeout`.
pub fn await_shutdown(inbox: &mut Inbox, timeout: Duration) {
    let began = Instant::now();
    while let Some(left) = timeout.checked_sub(began.elapsed())
        && !inbox.signals.is_shutting_down()
    {
        inbox.wait(Some(left));
    }
}

/// The children that one call of [`reap`] has collected.
struct Reaped {
    /// The program's status, if it was among them.
    status: Option<WaitStatus>,
    /// The other children that have failed, by pid.
    failures: Vec<(i32, WaitStatus)>,
    has_children: bool,
}

/// Returns whether a child has failed. A signal that only asks it to leave is no failure.
fn is_failure(status: WaitStatus) -> bool {
    let requests = [Signal::TERM, Signal::HUP, Signal::INT, Signal::PIPE].map(Signal::as_raw);
    let signal = status.terminating_signal().or(status.exit_status().map(|code| code - 128));
    status.exit_status() != Some(0) && !signal.is_some_and(|signal| requests.contains(&signal))
}

/// Collects every child that has ended, adopted ones too.
fn reap(program: Option<u32>) -> Reaped {
    let mut status = None;
    let mut failures = Vec::new();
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
