//! The ports for processes.

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::time::Duration;

use labq_core::run::ProcessId;

use super::machine::Lease;
use crate::messages::{SupervisorCommand, SupervisorEvent};
use crate::notification::NotifyRequest;
use crate::submitter::{Submitter, Variables};

/// This machine's processes.
pub trait Processes: Debug + Sync {
    fn myself(&self) -> ProcessId;

    /// What tells this start of the machine from all others.
    fn boot(&self) -> String;

    fn is_alive(&self, process: &ProcessId) -> bool;

    fn signal(&self, process: &ProcessId, signal: Signal);

    /// Signals all that a supervisor has started, whether or not that still lives, and says
    /// whether there was any such process.
    fn signal_descendants(&self, supervisor: &ProcessId, pressure: Pressure) -> bool;

    /// Starts a notifier, and does not wait for it.
    fn spawn_notifier(&self, request: &NotifyRequest, variables: Variables);
}

/// A signal to a supervisor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// It stops its run, which counts as interrupted, and exits.
    Terminate,
    /// It cancels its run. This reaches one whose agent has died.
    Cancel,
}

/// How hard processes are pressed to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pressure {
    None,
    Ask,
    Kill,
}

/// How an agent or a worker starts supervisors, and sleeps until one has news.
pub trait Supervisors {
    fn spawn(&self, launch: SupervisorLaunch<'_>) -> io::Result<Box<dyn Supervisor>>;

    /// Sleeps until a supervisor has spoken or gone, a signal has come, or the time is up.
    fn wait(&self, timeout: Duration);

    /// Whether this process has been told to end.
    fn is_shutting_down(&self) -> bool;
}

/// What a supervisor is started with.
#[derive(Debug)]
pub struct SupervisorLaunch<'a> {
    pub store: &'a Path,
    pub number: u32,
    pub token: &'a str,
    /// This host's name, in a submission that came from another machine.
    pub host: Option<&'a str>,
    /// Whom it takes after, if not this process.
    pub submitter: Option<&'a Submitter>,
    pub variables: Variables,
    /// A lease that it shares from birth, and passes on to its run.
    pub lease: Option<&'a Lease>,
}

/// A supervisor that this process has started.
pub trait Supervisor: Debug {
    fn id(&self) -> &ProcessId;

    /// Sends a command, and perhaps lends a lease. If the supervisor has died, the next
    /// [`Self::receive`] says so.
    fn send(&self, command: &SupervisorCommand, lease: Option<&Lease>);

    /// What it had said by the last [`Supervisors::wait`]. An error means that it is gone.
    fn receive(&mut self) -> io::Result<Vec<SupervisorEvent>>;

    /// Says that no more commands are coming. It reports what it still has, and exits.
    fn hang_up(&self);

    /// Hangs up and waits for its exit. If it has failed, all that it started is killed.
    fn join(self: Box<Self>);

    /// Kills it and all that it has started, and leaves them no time to save.
    fn kill(self: Box<Self>);
}
