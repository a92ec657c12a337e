//! Waits until no process of an attempt is left, and ends them when it has to.

use std::fs::File;
use std::io::Write;
use std::process::Child;
use std::time::{Duration, Instant};

use labq_core::run::ProcessId;
use labq_core::units::Span;
use rustix::process::{WaitOptions, WaitStatus};

use super::Inbox;
use crate::processes::{self, Termination};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(10);
/// How long helpers, such as a `tee`, may outlast the program.
const LINGER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    Exited(i32),
    Signalled(i32),
    Cancelled,
    TimedOut(Span),
    ShutDown,
}

pub struct Watch<'a> {
    pub supervisor: &'a ProcessId,
    pub adopts_orphans: bool,
    pub run: u32,
    pub limit: Option<Span>,
    pub log: &'a File,
}

impl Watch<'_> {
    pub fn until_all_ended(&self, child: &Child, inbox: &mut Inbox) -> Outcome {
        let deadline = self.limit.and_then(|limit| Instant::now().checked_add(limit.duration()));
        let (outcome, linger) = loop {
            let status = reap(child).status;
            // At a shutdown the program gets its own signal, and may be quicker to act on it.
            if inbox.signals.is_shutting_down() {
                break (Outcome::ShutDown, Duration::ZERO);
            } else if let Some(status) = status {
                let signalled = || Outcome::Signalled(status.terminating_signal().unwrap_or(0));
                break (status.exit_status().map_or_else(signalled, Outcome::Exited), LINGER);
            } else if inbox.is_cancelled(self.run) {
                break (Outcome::Cancelled, Duration::ZERO);
            } else if let Some(limit) = self.limit
                && deadline.is_some_and(|deadline| Instant::now() >= deadline)
            {
                break (Outcome::TimedOut(limit), Duration::ZERO);
            }
            // Last, since a cancel may have come in one piece with the order to start.
            inbox.wait(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));
        };

        let patient_until = Instant::now() + linger;
        let mut termination = None;
        while reap(child).has_children
            || (!self.adopts_orphans && !processes::started_by(self.supervisor).is_empty())
        {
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
        outcome
    }
}

struct Reaped {
    /// The program's own, if it was among them.
    status: Option<WaitStatus>,
    has_children: bool,
}

/// Collects every child that has ended, adopted ones too.
fn reap(program: &Child) -> Reaped {
    let mut status = None;
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if pid.as_raw_pid().unsigned_abs() == program.id() => {
                status = Some(ended);
            }
            Ok(Some(_)) => {}
            other => return Reaped { status, has_children: other.is_ok() },
        }
    }
}
