//! The state machine that a run's events drive.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Event, EventKind, Exit, ExitKind, Failure, Placement, Reason, RunId, State};
use crate::inputs::BadInput;
use crate::slurm::Allocation;

/// How often an interrupted run is restarted. A run that crashes its machine must not do so for
/// ever.
pub(crate) const MAX_INTERRUPTIONS: u32 = 3;

/// What the events of one submission say about one of its runs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunProgress {
    pub state: State,
    pub attempts: u32,
    /// The attempts that failed, in order.
    pub failures: Vec<Failure>,
    /// The number of the revision whose settings the latest attempt had, or 0.
    pub revision: u32,
    /// The number of attempts that were interrupted since the run last saved anything.
    pub interruptions: u32,
    /// The number of attempts that stalled since the run last saved anything.
    pub stalls: u32,
    /// The total duration of the run's paused attempts.
    pub seconds_used: f64,
    /// The Slurm allocation of the latest attempt.
    pub allocation: Option<Box<Allocation>>,
    pub cancel_requested: bool,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub placement: Option<Box<Placement>>,
    pub exit: Option<Arc<Exit>>,
    pub host: Option<String>,
    /// The turn of the latest [`EventKind::Placed`].
    pub turn: u32,
    /// The last attempt that has been downloaded.
    pub fetched: u32,
    pub is_abandoned: bool,
    /// Whether a second start of the running attempt has been read.
    ///
    /// A run that is moved after a false start has one attempt's number in two journals. If the
    /// false start is read second, its end must not undo the real start.
    pub has_rival_start: bool,
}

impl RunProgress {
    /// Applies an event. An event that does not fit the state changes nothing, so a repeated one is
    /// harmless.
    pub fn apply(&mut self, event: &Event) {
        self.apply_kind(&event.kind, event.at);
    }

    /// Applies an event that is given by its kind and its time.
    pub fn apply_kind(&mut self, change: &EventKind, at: Timestamp) {
        match (self.state, change) {
            (_, EventKind::Placed { turn, host }) if *turn > self.turn => {
                self.turn = *turn;
                self.host = host.clone();
            }
            (_, EventKind::Moved { turn, host, attempts, failures }) if *turn > self.turn => {
                self.turn = *turn;
                self.host = host.clone();
                self.inherit(*attempts, failures);
            }
            (_, EventKind::Fetched { attempt }) => self.fetched = self.fetched.max(*attempt),
            (_, EventKind::Abandoned { exit }) => {
                let is_cancelled = exit.kind == ExitKind::Cancelled;
                self.state = if is_cancelled { State::Cancelled } else { State::Lost };
                self.is_abandoned = true;
                self.cancel_requested = true;
                self.exit = Some(exit.shared());
            }
            (State::Queued | State::Running, EventKind::Started { attempt, placement })
                if *attempt > self.attempts =>
            {
                self.state = State::Running;
                self.attempts = *attempt;
                self.revision = placement.revision.unwrap_or(0);
                self.has_rival_start = false;
                self.placement = Some(Box::new(placement.clone()));
                self.allocation = placement.allocation.clone().map(Box::new);
                self.started = Some(at);
                self.ended = None;
                self.exit = None;
            }
            (State::Running, EventKind::Started { attempt, placement })
                if *attempt == self.attempts =>
            {
                self.has_rival_start = self.placement.as_deref() != Some(placement);
            }
            (State::Running, EventKind::NeverBegan { .. }) if self.has_rival_start => {
                self.has_rival_start = false
            }
            (State::Running, EventKind::NeverBegan { attempt }) if *attempt == self.attempts => {
                self.state = if self.cancel_requested { State::Cancelled } else { State::Queued };
                self.attempts = self.attempts.saturating_sub(1);
                self.started = None;
                self.placement = None;
            }
            (State::Running, EventKind::Ended { attempt, exit, again })
                if *attempt == self.attempts =>
            {
                self.state = match exit.kind {
                    ExitKind::Success => State::Done,
                    ExitKind::Stopped if !*again => State::Stopped,
                    // A Slurm worker has already taken into account the cancels that it knew of.
                    _ if *again && self.allocation.is_some() => State::Queued,
                    _ if self.cancel_requested => State::Cancelled,
                    _ if *again => State::Queued,
                    ExitKind::Cancelled => State::Cancelled,
                    ExitKind::Blocked => State::Blocked,
                    ExitKind::Lost | ExitKind::Interrupted => State::Lost,
                    _ => State::Failed,
                };
                self.ended = Some(at);
                self.placement = None;
                self.count_exit(exit, at);
                self.exit = Some(exit.shared());
            }
            // The run stays live until its processes are known to be gone.
            (State::Running, EventKind::Cancelled | EventKind::Stopping) => {
                self.cancel_requested = true
            }
            (State::Queued, EventKind::Cancelled) => self.state = State::Cancelled,
            (State::Queued, EventKind::Dropped { exit }) => {
                let is_cancelled = exit.kind == ExitKind::Cancelled;
                self.state = if is_cancelled { State::Cancelled } else { State::Failed };
                self.exit = Some(exit.shared());
            }
            (State::Queued, EventKind::Blocked { by }) => {
                self.state = State::Blocked;
                let cause = match RunId::try_from(by.clone()) {
                    Ok(parent) => format!("it comes from {parent}, which did not finish well"),
                    Err(_) => {
                        format!("it comes after {by}, which did not finish well, or left files out")
                    }
                };
                self.exit = Some(Arc::new(Exit::because(ExitKind::Error, cause)));
            }
            _ => {}
        }
    }

    fn count_exit(&mut self, exit: &Exit, at: Timestamp) {
        match exit.kind {
            ExitKind::Success | ExitKind::Stopped => {}
            ExitKind::Interrupted => self.interruptions += 1,
            ExitKind::Stalled => self.stalls += 1,
            ExitKind::Paused => {
                self.interruptions = 0;
                self.stalls = 0;
                self.seconds_used += self.attempt_seconds().unwrap_or(0.0).max(0.0);
            }
            _ => self.failures.push(Failure {
                attempt: self.attempts,
                at,
                reason: Reason::of(exit),
                host: self.allocation.as_ref().map(|allocation| allocation.node.clone()),
            }),
        }
    }

    /// Returns whether the run gets another attempt if its running attempt ends in this way.
    pub fn gets_another_attempt(&self, kind: ExitKind, retries: u32) -> bool {
        match kind {
            ExitKind::Success | ExitKind::Cancelled | ExitKind::NoSpace => false,
            ExitKind::Stopped | ExitKind::Blocked => false,
            ExitKind::Paused => true,
            ExitKind::Stalled => self.stalls == 0,
            ExitKind::Interrupted => self.interruptions < MAX_INTERRUPTIONS,
            ExitKind::Error | ExitKind::Timeout | ExitKind::Lost => {
                self.failures.len() < retries as usize
            }
        }
    }

    pub fn is_on(&self, host: &str) -> bool {
        self.host.as_deref() == Some(host)
    }

    /// Returns whether this is the run's host, and may yet run it or still has files of it.
    /// `host_answers` says that the host has heard all that was decided about the run.
    pub fn still_needs_host(&self, host: &str, host_answers: bool) -> bool {
        let may_yet_run = self.placement.is_some() || (self.state.is_live() && !host_answers);
        self.is_on(host) && (may_yet_run || !self.unfetched().is_empty())
    }

    /// Returns the attempts that have ended on another machine, and have not been downloaded.
    pub fn unfetched(&self) -> std::ops::Range<u32> {
        let ended = self.attempts.saturating_sub(self.placement.is_some().into());
        let last = if self.host.is_some() { ended } else { 0 };
        self.fetched.saturating_add(1)..last.saturating_add(1)
    }

    /// Returns the input files that the run left out, or none unless it is done.
    pub fn bad_inputs(&self) -> &[BadInput] {
        match &self.exit {
            Some(exit) if self.state == State::Done => &exit.bad_inputs,
            _ => &[],
        }
    }

    /// Returns whether the run is done, but left out some of its input files.
    pub fn is_partial(&self) -> bool {
        !self.bad_inputs().is_empty()
    }

    /// Returns whether the run is done, but its result has not been downloaded yet.
    pub fn awaits_download(&self) -> bool {
        self.state == State::Done && !self.unfetched().is_empty()
    }

    /// Returns whether the latest attempt was stopped through no fault of its own, to resume later.
    pub fn is_paused(&self) -> bool {
        self.exit.as_ref().is_some_and(|exit| exit.kind == ExitKind::Paused)
    }

    /// Returns whether the run has yet to begin, so that any host can take it.
    pub fn is_movable(&self) -> bool {
        self.state == State::Queued && self.attempts == 0
    }

    /// Returns the duration of the latest attempt so far, plus that of the earlier segments.
    pub fn total_seconds(&self, now: Timestamp) -> Option<f64> {
        let end = match self.ended {
            Some(ended) => ended,
            None if self.state == State::Running => now,
            None => return None,
        };
        let latest = end.duration_since(self.started?).as_secs_f64();
        Some(self.seconds_used + if self.is_paused() { 0.0 } else { latest })
    }

    fn attempt_seconds(&self) -> Option<f64> {
        Some(self.ended?.duration_since(self.started?).as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::ProcessId;

    fn after(changes: &[EventKind]) -> RunProgress {
        let mut progress = RunProgress::default();
        for change in changes {
            progress.apply(&Event { run: 0, at: Timestamp::UNIX_EPOCH, kind: change.clone() });
        }
        progress
    }

    fn started(attempt: u32) -> EventKind {
        let supervisor = ProcessId { boot: "b".into(), pid: 2, start: 3 };
        EventKind::Started { attempt, placement: Placement::under(supervisor) }
    }

    fn ended(attempt: u32, kind: ExitKind, again: bool) -> EventKind {
        EventKind::Ended { attempt, exit: Exit::because(kind, ""), again }
    }

    #[test]
    fn a_cancelled_run_is_live_until_it_ends_and_may_still_succeed() {
        let cancelling = [started(1), EventKind::Cancelled];
        assert_eq!(after(&cancelling).state, State::Running);
        let then = |last| after(&[started(1), EventKind::Cancelled, last]).state;
        assert_eq!(then(ended(1, ExitKind::Error, true)), State::Cancelled);
        assert_eq!(then(ended(1, ExitKind::Success, false)), State::Done);
    }

    #[test]
    fn a_false_start_on_one_host_does_not_undo_the_start_on_the_next() {
        let mut elsewhere = started(1);
        if let EventKind::Started { placement, .. } = &mut elsewhere {
            placement.supervisor.pid += 1;
        }
        let first = &[elsewhere, EventKind::NeverBegan { attempt: 1 }][..];
        let next = &[started(1)][..];
        let in_order = after(&[first, next].concat());
        assert_eq!(in_order.state, State::Running);
        assert_eq!(after(&[next, first].concat()), in_order);
    }

    #[test]
    fn a_run_is_live_while_a_worker_that_missed_its_cancel_goes_on() {
        let on_node = |attempt| {
            let mut change = started(attempt);
            if let EventKind::Started { placement, .. } = &mut change {
                placement.allocation =
                    Some(Allocation { id: "1_0".into(), restarts: 0, node: "n".into() });
            }
            change
        };
        let retry = || ended(1, ExitKind::Error, true);
        assert_eq!(
            after(&[on_node(1), EventKind::Stopping, retry(), on_node(2)]).state,
            State::Running
        );
        assert_eq!(
            after(&[on_node(1), retry(), EventKind::Stopping, on_node(2)]).state,
            State::Running
        );
        let heeded = [on_node(1), EventKind::Stopping, ended(1, ExitKind::Error, false)];
        assert_eq!(after(&heeded).state, State::Cancelled);
    }

    #[test]
    fn repeated_events_change_nothing() {
        let retried = [started(1), ended(1, ExitKind::Error, true), started(2)];
        assert_eq!(after(&[retried.clone(), retried.clone()].concat()), after(&retried));
    }
}
