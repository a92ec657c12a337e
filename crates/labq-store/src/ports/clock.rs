//! The port for time.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use jiff::Timestamp;

/// A machine's clocks.
pub trait Clock: Debug + Sync {
    /// The wall clock, which can jump and differs between machines.
    fn now(&self) -> Timestamp;

    /// The monotonic clock.
    fn instant(&self) -> Instant;

    fn sleep(&self, duration: Duration);

    fn elapsed(&self, since: Instant) -> Duration {
        self.instant().saturating_duration_since(since)
    }
}

/// A moment on a monotonic clock.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    clock: &'static dyn Clock,
    at: Instant,
}

impl Deadline {
    pub fn after(clock: &'static dyn Clock, duration: Duration) -> Self {
        Self { clock, at: clock.instant() + duration }
    }

    pub fn extended(self, by: Duration) -> Self {
        Self { at: self.at + by, ..self }
    }

    pub fn clock(&self) -> &'static dyn Clock {
        self.clock
    }

    pub fn has_passed(&self) -> bool {
        self.clock.instant() >= self.at
    }

    pub fn time_left(&self) -> Duration {
        self.at.saturating_duration_since(self.clock.instant())
    }
}
