//! Waits until no process of an attempt is left, and ends them when it has to.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use labq_core::resume::Warning;
use labq_core::run::ProcessId;
use labq_core::units::Span;
use rustix::process::{Signal, WaitOptions, WaitStatus};

use super::Inbox;
use super::sampler::Sampler;
use crate::processes::{self, Termination};
use crate::sys;

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(10);
/// How long helpers, such as a `tee`, may outlast the program.
const LINGER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long Slurm's `SIGTERM` may take to get from the program to its supervisor.
const SIGNAL_LAG: Duration = Duration::from_millis(300);
const SHORT_RUN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    Exited(i32),
    Signalled(i32),
    Cancelled,
    TimedOut(Span),
    /// The time of its Slurm job is up, and its own is not.
    PieceEnded,
    /// It exited after being told that its own time was nearly up.
    Warned,
    /// It is a trial, and has run for as long as it was to.
    Timed,
    ShutDown,
}

impl Outcome {
    /// For an attempt that was stopped before its program started.
    pub fn of_stop(inbox: &Inbox) -> Self {
        if inbox.signals.is_shutting_down() { Self::ShutDown } else { Self::Cancelled }
    }
}

pub struct Watch<'a> {
    pub supervisor: &'a ProcessId,
    /// A child that is no part of the attempt.
    pub template: Option<ProcessId>,
    /// Whether the attempt lives for exactly as long as the supervisor has a child.
    pub owns_all_children: bool,
    pub run: u32,
    pub limit: Option<Span>,
    /// What is left of its Slurm job's time.
    pub piece: Option<Span>,
    /// How long a trial of `labq scale` is to run.
    pub trial: Option<Span>,
    pub is_under_slurm: bool,
    pub warning: Option<&'a Warning>,
    pub log: &'a File,
}

impl Watch<'_> {
    pub fn until_all_ended(
        &self,
        child: u32,
        inbox: &mut Inbox,
        sampler: &mut Sampler<'_>,
    ) -> Outcome {
        let outcome = self.until_decided(child, inbox, sampler);
        sampler.stand_aside();
        let has_exited = matches!(outcome, Outcome::Exited(_) | Outcome::Signalled(_));
        self.clear(if has_exited { LINGER } else { Duration::ZERO }, inbox);
        outcome
    }

    /// Returns when no process of the attempt is left. After `linger`, it ends them.
    pub fn clear(&self, linger: Duration, inbox: &mut Inbox) {
        let patient_until = Instant::now() + linger;
        let mut termination = None;
        while self.is_any_left() {
            if Instant::now() >= patient_until {
                if termination.is_none() && !linger.is_zero() {
                    // The run's result does not depend on this note.
                    let _ =
                        writeln!(&*self.log, "labq: ending processes that outlasted the program");
                }
                termination.get_or_insert_with(|| Termination::new(GRACE)).press(self.supervisor);
            }
            inbox.wait(Some(LOOK_EVERY));
        }
    }

    fn is_any_left(&self) -> bool {
        let has_children = reap(None).has_children;
        let template = self.template.as_ref().filter(|template| processes::is_alive(template));
        let is_the_runs = |pid: i32| template.is_none_or(|template| template.pid != pid);
        if self.owns_all_children && template.is_none() {
            has_children
        } else if let Some(children) = self.owns_all_children.then(sys::children).flatten() {
            children.into_iter().any(is_the_runs)
        } else {
            processes::started_by(self.supervisor).iter().any(|process| is_the_runs(process.pid))
        }
    }

    /// How long the attempt may last, and what it means if it does.
    pub fn end(&self) -> Option<(Span, Outcome)> {
        let own = self.limit.map(|limit| (limit, Outcome::TimedOut(limit)));
        let piece = self.piece.map(|piece| (piece, Outcome::PieceEnded));
        let trial = self.trial.map(|length| (length, Outcome::Timed));
        own.into_iter().chain(piece).chain(trial).min_by(|a, b| a.0.0.total_cmp(&b.0.0))
    }

    fn until_decided(&self, child: u32, inbox: &mut Inbox, sampler: &mut Sampler<'_>) -> Outcome {
        let (began, end) = (Instant::now(), self.end());
        let lead = |((span, _), warning): ((Span, _), &Warning)| {
            Span(span.0 - warning.lead_within(span).0)
        };
        let (mut warn_after, mut was_warned) = (end.zip(self.warning).map(lead), false);
        loop {
            let status = reap(Some(child)).status;
            if let Some(status) = status.filter(|_| self.is_under_slurm) {
                await_slurm(inbox, status, began.elapsed());
            }
            let is_over = |span: Span| began.elapsed() >= span.duration();
            // At a shutdown the program gets its own signal, and may be quicker to act on it.
            if inbox.signals.is_shutting_down() {
                return Outcome::ShutDown;
            } else if let Some((_, outcome)) = end.filter(|_| was_warned && status.is_some()) {
                // A program that saves and exits with 0 is not done.
                return if matches!(outcome, Outcome::PieceEnded) {
                    outcome
                } else {
                    Outcome::Warned
                };
            } else if let Some(status) = status {
                let signalled = || Outcome::Signalled(status.terminating_signal().unwrap_or(0));
                return status.exit_status().map_or_else(signalled, Outcome::Exited);
            } else if inbox.is_cancelled(self.run) {
                return Outcome::Cancelled;
            } else if let Some((_, outcome)) = end.filter(|&(span, _)| is_over(span)) {
                return outcome;
            } else if warn_after.take_if(|&mut span| is_over(span)).is_some() {
                sampler.stand_aside();
                was_warned = self.warning.is_some_and(|warning| self.warn(warning));
            }
            // Last, since a cancel may have come in one piece with the order to start.
            let next = warn_after.or(end.map(|(span, _)| span));
            let left = next.map(|span| span.duration().saturating_sub(began.elapsed()));
            inbox.wait(Some(sampler.tick().min(left.unwrap_or(Duration::MAX))));
        }
    }

    /// False if no process would hear it.
    fn warn(&self, Warning { signal: name, .. }: &Warning) -> bool {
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
        // The run's result does not depend on this note.
        let _ = writeln!(&*self.log, "labq: time is nearly up; {what} SIG{name}");
        is_heard
    }
}

/// Slurm ends a job with `SIGCONT` and then `SIGTERM` to each process in turn. A program that is
/// first in line must not pass for failed, or for done.
fn await_slurm(inbox: &mut Inbox, status: WaitStatus, took: Duration) {
    let patience = match inbox.signals.was_continued() {
        true => LINGER,
        false if took > SHORT_RUN || status.terminating_signal().is_some() => SIGNAL_LAG,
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
    has_children: bool,
}

/// Collects every child that has ended, adopted ones too.
fn reap(program: Option<u32>) -> Reaped {
    let mut status = None;
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if Some(pid.as_raw_pid().unsigned_abs()) == program => {
                status = Some(ended);
            }
            Ok(Some(_)) => {}
            other => return Reaped { status, has_children: other.is_ok() },
        }
    }
}
