//! Ending all that a supervisor has started.

use std::time::Duration;

use labq_core::run::ProcessId;
use labq_store::ports::Deadline;

use crate::ports::{Ports, Pressure};

/// Asks processes to end, and kills them after a grace period.
#[derive(Debug)]
pub struct Termination {
    ports: Ports,
    kill_at: Deadline,
    has_asked: bool,
}

impl Termination {
    pub fn new(ports: Ports, grace: Duration) -> Self {
        Self { ports, kill_at: ports.deadline(grace), has_asked: false }
    }

    /// Sends the signal that is due, and says whether any process is left. Call it until none is.
    pub fn send_due_signal(&mut self, supervisor: &ProcessId) -> bool {
        // They are asked only once, so that what a program starts to clean up can finish.
        let pressure = if !self.has_asked {
            Pressure::Ask
        } else if self.kill_at.has_passed() {
            Pressure::Kill
        } else {
            Pressure::None
        };
        self.has_asked = true;
        self.ports.processes.signal_descendants(supervisor, pressure)
    }
}
