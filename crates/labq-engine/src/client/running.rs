//! Finds the running runs without reading the state of all the others.

use std::collections::BTreeSet;

use labq_core::run::{Event, EventKind, RunId, State};
use labq_store::ledger::RunList;
use labq_store::{Result, journal};

use super::{Client, PollReport};

impl Client {
    /// Returns all of this user's runs that are running after a poll, and perhaps some others.
    pub fn maybe_running(&self, report: &PollReport) -> Result<Vec<RunId>> {
        let mut ids = Vec::new();
        // The agent reports on each submission that it has.
        for (&number, unrecorded) in &report.unrecorded {
            let mut attempts = BTreeSet::new();
            let mut note = |event: Event| match event.kind {
                EventKind::Started { attempt, .. } => drop(attempts.insert((event.run, attempt))),
                EventKind::Ended { attempt, .. } => drop(attempts.remove(&(event.run, attempt))),
                _ => {}
            };
            journal::Reader::new(&self.store, number).for_each_new(&mut note)?;
            unrecorded.iter().cloned().for_each(note);
            if !attempts.is_empty() {
                let runs = RunList::open(&self.store, number)?;
                for (index, _) in attempts {
                    ids.push(runs.get(index)?.id);
                }
            }
        }
        for submission in self.remote.load_new()?.submissions.values() {
            for (index, progress) in (0..).zip(&submission.progress) {
                if progress.state == State::Running {
                    ids.push(submission.runs.get(index)?.id);
                }
            }
        }
        Ok(ids)
    }
}
