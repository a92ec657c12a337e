//! Finds the runs that `preload` would help. This starts Python, so only `labq why` uses it.

use std::collections::HashMap;

use jiff::Timestamp;
use labq_advice::why::Cause;
use labq_advice::why::startup::{self, FEWEST_RUNS, LONGEST_RUN};
use labq_core::inventory::RunRef;
use labq_core::run::State;
use labq_core::units::Seconds;
use labq_node::{python, sys};
use labq_store::project_state::ProjectState;

/// Times each job's imports once.
#[derive(Debug, Default)]
pub struct ImportTimer(HashMap<String, Option<Vec<(String, Seconds)>>>);

impl ImportTimer {
    /// Returns slow imports as a cause, if the run is one of many short ones on this machine.
    pub fn cause(&mut self, project_state: &ProjectState, found: &RunRef<'_>) -> Option<Cause> {
        let took = found.run.progress.total_seconds(Timestamp::now()).map(Seconds)?;
        let submission = project_state.submission_of(found.run)?;
        let job = submission.job_of(found.run.ledger_ref()?.index)?;
        // The record of another person's run names a program of their choosing.
        let is_own = submission.remote.is_none()
            && (submission.owner.uid, &submission.owner.host)
                == (sys::user_id(), &labq_node::home::machine_name())
            && submission.owner.store == project_state.store.root();
        let is_short = found.run.state() == State::Done && took.0 <= LONGEST_RUN.0;
        if !(is_own && is_short && job.preload.is_empty()) {
            return None;
        }
        let time = || {
            if !project_state.has_runs(found.job, FEWEST_RUNS) {
                return None;
            }
            python::time_imports(job, &project_state.folder_of(found)?.read_record().ok()?)
        };
        startup::cause(self.0.entry(job.name.clone()).or_insert_with(time).as_ref()?, took)
    }
}
