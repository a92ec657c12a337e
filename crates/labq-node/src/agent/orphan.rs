//! Attempts whose supervisor the agent cannot talk to: it was killed, or an earlier agent was.

use std::time::Duration;

use labq_core::queue::SubmissionKey;
use labq_core::run::{Exit, ExitKind, ProcessId};
use labq_store::{Error, Result};
use rustix::process::Signal;

use super::active_submission::ActiveSubmission;
use crate::processes::{self, Termination};
use crate::supervisor::HostSubmission;
use crate::sys;

/// Short, since whoever asks about these runs waits for the answer.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Orphan {
    pub batch: SubmissionKey,
    pub supervisor: ProcessId,
    /// Runs with their attempts, in the order in which they started. Only the last has processes.
    pub runs: Vec<(u32, u32)>,
    termination: Option<Termination>,
    host_submission: Option<HostSubmission>,
    is_stranded: bool,
}

impl Orphan {
    pub fn new(batch: SubmissionKey, supervisor: ProcessId, runs: Vec<(u32, u32)>) -> Self {
        Self {
            batch,
            supervisor,
            runs,
            termination: None,
            host_submission: None,
            is_stranded: false,
        }
    }

    pub fn is_recovering(&self) -> bool {
        self.termination.is_some() && !self.is_stranded
    }

    pub fn cancel(&self, run: u32) {
        if self.runs.last().is_some_and(|&(last, _)| last == run) {
            processes::signal(&self.supervisor, Signal::USR1);
        }
    }

    /// Takes out the runs that have ended. `None` for an exit says that the attempt never began.
    pub fn settle(&mut self, batch: &mut ActiveSubmission) -> Vec<(u32, Option<Exit>)> {
        let is_alive = processes::is_alive(&self.supervisor);
        if !is_alive {
            let termination = self.termination.get_or_insert_with(|| Termination::new(GRACE));
            if termination.press(&self.supervisor) {
                return Vec::new();
            }
            // What it left can wait on the local disk until the tree can be written again.
            let denial = batch.store.probe().err().filter(Error::is_denied);
            self.is_stranded = denial.is_some();
            if let Some(error) = denial {
                batch.halt(error.in_one_line());
                return Vec::new();
            }
        }
        if self.host_submission.is_none() {
            self.host_submission = batch.host_submission().ok();
        }
        let mut ended = Vec::new();
        self.runs.retain(|&(run, attempt)| {
            let attempt = self.host_submission.as_ref().and_then(|a| a.attempt(run, attempt).ok());
            let outcome: Result<Option<Exit>> = match attempt {
                _ if is_alive => match attempt.and_then(|attempt| attempt.final_exit()) {
                    Some(exit) => Ok(Some(exit)),
                    None => return true,
                },
                Some(attempt) => attempt.recover(without_record(&self.supervisor)),
                None => Ok(Some(without_record(&self.supervisor))),
            };
            ended.push((
                run,
                outcome.unwrap_or_else(|error| Some(crate::supervisor::fault(&error))),
            ));
            false
        });
        ended
    }
}

fn without_record(supervisor: &ProcessId) -> Exit {
    if supervisor.boot == sys::boot() {
        Exit::because(ExitKind::Lost, "its supervisor was killed; `labq run` starts it again")
    } else {
        Exit::because(ExitKind::Interrupted, "the machine restarted while it ran")
    }
}
