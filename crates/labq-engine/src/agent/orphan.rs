//! Attempts whose supervisor the agent cannot talk to: it was killed, or an earlier agent was.

use std::time::Duration;

use labq_core::queue::SubmissionKey;
use labq_core::run::{Exit, ExitKind, ProcessId};
use labq_store::Error;

use super::active_submission::ActiveSubmission;
use crate::attempt::{HostSubmission, fault, moved_exit};
use crate::ports::{Ports, Signal};
use crate::termination::Termination;

/// The grace is short, since whoever asks about these runs waits for the answer.
const GRACE: Duration = Duration::from_secs(3);

/// The unsettled attempts of one supervisor.
#[derive(Debug)]
pub struct Orphan {
    pub submission: SubmissionKey,
    supervisor: ProcessId,
    /// Runs with their attempts, in the order in which they started. Only the last has processes.
    pub attempts: Vec<(u32, u32)>,
    termination: Option<Termination>,
    host_submission: Option<HostSubmission>,
    /// The store cannot be written to, so nothing can be settled for now.
    is_stranded: bool,
    /// The project was moved while its supervisor worked.
    is_moved: bool,
}

impl Orphan {
    pub fn new(
        submission: SubmissionKey,
        supervisor: ProcessId,
        attempts: Vec<(u32, u32)>,
    ) -> Self {
        Self {
            submission,
            supervisor,
            attempts,
            termination: None,
            host_submission: None,
            is_stranded: false,
            is_moved: false,
        }
    }

    pub fn note_move(&mut self) {
        (self.is_moved, self.host_submission) = (true, None);
    }

    /// Whether what its dead supervisor left running is being ended.
    pub fn is_recovering(&self) -> bool {
        self.termination.is_some() && !self.is_stranded
    }

    /// Cancels a run, if that is the one that has processes.
    pub fn cancel(&self, ports: Ports, run: u32) {
        if self.attempts.last().is_some_and(|&(last, _)| last == run) {
            ports.processes.signal(&self.supervisor, Signal::Cancel);
        }
    }

    /// Takes out the runs that have ended, each with its exit, or `None` if it never began.
    pub fn take_ended(&mut self, active: &mut ActiveSubmission) -> Vec<(u32, Option<Exit>)> {
        let ports = active.ports;
        let is_alive = ports.processes.is_alive(&self.supervisor);
        if !is_alive {
            let termination =
                self.termination.get_or_insert_with(|| Termination::new(ports, GRACE));
            if termination.send_due_signal(&self.supervisor) {
                return Vec::new();
            }
            // What it left can wait on the local disk until the store can be written to again.
            let denial = active.store.probe().err().filter(Error::is_denied);
            self.is_stranded = denial.is_some();
            if let Some(error) = denial {
                active.halt(error.in_one_line());
                return Vec::new();
            }
        }
        if self.host_submission.is_none() {
            self.host_submission = active.host_submission().ok();
        }
        let without_record = if self.supervisor.boot == ports.processes.boot() {
            Exit::because(ExitKind::Lost, "its supervisor was killed; `labq run` starts it again")
        } else {
            Exit::because(ExitKind::Interrupted, "the machine restarted while it ran")
        };
        let mut ended = Vec::new();
        for (run, number) in std::mem::take(&mut self.attempts) {
            let attempt = self.host_submission.as_ref().and_then(|it| it.attempt(run, number).ok());
            if is_alive {
                match attempt.and_then(|attempt| attempt.final_exit()) {
                    Some(exit) => ended.push((run, Some(exit))),
                    None => self.attempts.push((run, number)),
                }
            } else if let Some(attempt) = attempt {
                let recovered = attempt.recover(without_record.clone());
                ended.push((run, recovered.unwrap_or_else(|error| Some(fault(&error)))));
            } else {
                ended.push((run, Some(without_record.clone())));
            }
        }
        if self.is_moved {
            let exits = ended.iter_mut().filter_map(|(_, exit)| exit.as_mut());
            exits.filter(|exit| exit.kind == ExitKind::Lost).for_each(|exit| *exit = moved_exit());
        }
        ended
    }
}
