//! Finds the runs that `preload` would help. That takes a Python, so only `why` itself asks.

use std::collections::HashMap;

use jiff::Timestamp;
use labq_advice::why::Cause;
use labq_advice::why::startup::{self, FEWEST_RUNS, LONGEST_RUN};
use labq_core::inventory::Located;
use labq_core::run::State;
use labq_core::units::Span;
use labq_node::{python, sys};
use labq_store::survey::Survey;

/// Times each job's imports once.
#[derive(Debug, Default)]
pub struct Stopwatch(HashMap<String, Option<Vec<(String, Span)>>>);

impl Stopwatch {
    pub fn cause(&mut self, survey: &Survey, found: &Located<'_>) -> Option<Cause> {
        let took = found.run.progress.total_seconds(Timestamp::now()).map(Span)?;
        let submission = survey.submission_of(found.run)?;
        let job = submission.job_of(found.run.ticket()?.index)?;
        // The record of another person's run names a program of their choosing.
        let is_own = submission.remote.is_none()
            && (submission.owner.uid, &submission.owner.host)
                == (sys::user_id(), &sys::host_name())
            && submission.owner.tree == survey.tree.root();
        let is_one_of_many = survey.inventory.runs_of(found.job).nth(FEWEST_RUNS - 1).is_some();
        let is_short = found.run.state() == State::Done && took.0 <= LONGEST_RUN.0;
        if !(is_own && is_one_of_many && is_short && job.preload.is_empty()) {
            return None;
        }
        let time = || python::time_imports(job, &survey.folder_of(found)?.read_record().ok()?);
        startup::cause(self.0.entry(job.name.clone()).or_insert_with(time).as_ref()?, took)
    }
}
