//! A run's failed attempts. They decide its resources and its host, and go with it when it moves.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{EventKind, Exit, ExitKind, RunProgress, State};
use crate::job::{Job, Shortages};
use crate::text::count;

/// A failed attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub attempt: u32,
    pub at: Timestamp,
    pub reason: Reason,
    /// Its node or host, or `None` for the host that still has the run.
    pub host: Option<String>,
}

/// Why an attempt failed, as far as the queue cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    OutOfMemory,
    OutOfTime,
    /// An error, of which its host may be the cause.
    Error,
    #[serde(other)]
    Other,
}

impl Reason {
    pub(super) fn of(exit: &Exit) -> Self {
        match exit.kind {
            ExitKind::Error if exit.is_out_of_memory => Self::OutOfMemory,
            ExitKind::Error => Self::Error,
            ExitKind::Timeout => Self::OutOfTime,
            _ => Self::Other,
        }
    }
}

fn shortages(reasons: impl Iterator<Item = Reason>) -> Shortages {
    reasons.fold(Shortages::default(), |Shortages { memory, time }, reason| Shortages {
        memory: memory + u32::from(reason == Reason::OutOfMemory),
        time: time + u32::from(reason == Reason::OutOfTime),
    })
}

impl RunProgress {
    /// Returns the shortages before a queued run's next attempt, or before any other run's latest.
    pub fn shortages(&self) -> Shortages {
        let is_earlier = |it: &&Failure| self.state == State::Queued || it.attempt < self.attempts;
        shortages(self.failures.iter().filter(is_earlier).map(|failure| failure.reason))
    }

    /// Returns the shortages that the run has had once its running attempt ends in this way.
    pub fn shortages_after(&self, exit: &Exit) -> Shortages {
        shortages(self.failures.iter().map(|failure| failure.reason).chain([Reason::of(exit)]))
    }

    /// Returns the node or the host of the latest attempt.
    pub fn place(&self) -> Option<&str> {
        self.allocation.as_ref().map(|allocation| &*allocation.node).or(self.host.as_deref())
    }

    /// Returns where and when the run has had an error, the earliest first.
    pub fn errors(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        let errors = self.failures.iter().filter(|failure| failure.reason == Reason::Error);
        errors.filter_map(|it| Some((it.host.as_deref().or(self.host.as_deref())?, it.at)))
    }

    /// Returns when the run last had an error on a host or a node.
    pub fn error_on(&self, host: &str) -> Option<Timestamp> {
        self.errors().filter(|(other, _)| *other == host).map(|(_, at)| at).last()
    }

    /// Returns whether the run waits for another attempt, which any host could make.
    pub fn is_movable_retry(&self, job: &Job) -> bool {
        self.state == State::Queued && self.attempts > 0 && job.has_movable_retries()
    }

    /// Returns the event that gives the run to a host, or to none.
    pub fn placed_on(&self, host: Option<String>) -> EventKind {
        let turn = self.turn + 1;
        if self.attempts == 0 {
            return EventKind::Placed { turn, host };
        }
        let mut failures = self.failures.clone();
        for failure in failures.iter_mut().filter(|failure| failure.host.is_none()) {
            failure.host.clone_from(&self.host);
        }
        EventKind::Moved { turn, host, attempts: self.attempts, failures }
    }

    /// Takes over what a move says of the attempts before it. Their own events may be read later,
    /// or never.
    pub(super) fn inherit(&mut self, attempts: u32, failures: &[Failure]) {
        self.failures.retain(|failure| failure.attempt > attempts);
        self.failures.splice(..0, failures.iter().cloned());
        if self.attempts <= attempts {
            self.attempts = attempts;
            if self.state == State::Running {
                (self.state, self.placement) = (State::Queued, None);
            }
        }
    }
}

impl Job {
    /// Returns whether a run can change hosts once it has begun. One that resumes stays with the
    /// host that has its files.
    pub fn has_movable_retries(&self) -> bool {
        self.resume.is_none() && self.is_steerable
    }

    /// Returns how the job's queued runs end, if so many have failed that no more may start.
    pub fn too_many_failures(&self, failed: usize) -> Option<Exit> {
        let most = self.max_failures.filter(|&most| failed >= most as usize)?;
        let cause = format!(
            "{} of {} failed, which is its `max_failures`; `labq run` starts it again",
            count(most, "run"),
            self.name
        );
        Some(Exit::because(ExitKind::Cancelled, cause))
    }
}
