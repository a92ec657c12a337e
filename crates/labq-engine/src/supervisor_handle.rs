//! The handle that an agent or a worker has on a supervisor that it started.

use labq_core::run::ProcessId;

use crate::messages::{StartRun, SupervisorCommand, SupervisorEvent};
use crate::ports::{Lease, Supervisor};

/// A supervisor, with the runs that it has been given.
#[derive(Debug)]
pub struct SupervisorHandle {
    process: Box<dyn Supervisor>,
    /// The run whose processes it looks after.
    busy_with: Option<u32>,
    /// The runs that it has been given and has not reported as ended, oldest first.
    unsettled: Vec<u32>,
    is_dismissed: bool,
}

impl SupervisorHandle {
    pub fn new(process: Box<dyn Supervisor>) -> Self {
        Self { process, busy_with: None, unsettled: Vec::new(), is_dismissed: false }
    }

    pub fn id(&self) -> &ProcessId {
        self.process.id()
    }

    pub fn busy_with(&self) -> Option<u32> {
        self.busy_with
    }

    pub fn unsettled(&self) -> &[u32] {
        &self.unsettled
    }

    /// Whether it can be given a run now.
    pub fn is_free(&self) -> bool {
        self.busy_with.is_none() && !self.is_dismissed
    }

    /// Starts an attempt, which must be on record already.
    pub fn start(&mut self, start: StartRun, lease: Option<&Lease>) {
        self.busy_with = Some(start.run);
        self.unsettled.push(start.run);
        self.process.send(&SupervisorCommand::Start(start), lease);
    }

    /// Cancels a run, if that is the one that it is busy with.
    pub fn cancel(&self, run: u32) {
        if self.busy_with == Some(run) {
            self.process.send(&SupervisorCommand::Cancel { run }, None);
        }
    }

    /// Takes in what it has said about its runs. Returns `None` if it is gone.
    pub fn receive(&mut self) -> Option<Vec<SupervisorEvent>> {
        let mut events = self.process.receive().ok()?;
        events.retain(|event| {
            let is_its_run = self.unsettled.contains(&event.run());
            self.busy_with.take_if(|busy| *busy == event.run());
            if let SupervisorEvent::Ended { run, .. } = event {
                self.unsettled.retain(|unsettled| unsettled != run);
            }
            is_its_run
        });
        Some(events)
    }

    /// Lets it report what it still has, tidy up and exit.
    pub fn dismiss(&mut self) {
        self.is_dismissed = true;
        self.process.hang_up();
    }

    pub fn into_process(self) -> Box<dyn Supervisor> {
        self.process
    }
}
