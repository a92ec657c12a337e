//! Keeps track of the stale runs. That reads the project's code and lists its data, which may be
//! too slow for every poll.

use std::collections::HashMap;
use std::time::Instant;

use labq_core::provenance::Stale;
use labq_core::run::RunId;
use labq_store::project_state::ProjectState;

use crate::project::Project;
use crate::run_status::with_staleness;

/// After a check it waits this many times as long as the check took.
const REST_FACTOR: u32 = 10;

/// The stale runs, as of the latest check.
#[derive(Debug, Default)]
pub struct StaleRuns {
    reasons: HashMap<RunId, Stale>,
    /// Sentences that name what has changed.
    pub changes: Vec<String>,
    /// The ledger's next entry at the latest check.
    next_entry: u32,
    due: Option<Instant>,
}

impl StaleRuns {
    /// Checks again if that is due, or if runs have been submitted or removed.
    pub fn update(&mut self, project_state: &ProjectState) {
        let (began, next_entry) = (Instant::now(), project_state.next_entry);
        if self.next_entry == next_entry && self.due.is_some_and(|due| began < due) {
            return;
        }
        // The page already warns of a broken labq.toml, so the terminal need not, at every poll.
        if Project::at(project_state.store.root().to_owned()).is_err() {
            *self = Self::default();
            return;
        }
        let (runs, changes) =
            with_staleness(project_state, project_state.inventory.runs().collect());
        let reasons = runs.iter().filter_map(|(found, why)| Some((found.id(), (*why)?))).collect();
        let due = Some(Instant::now() + began.elapsed() * REST_FACTOR);
        *self = Self { reasons, changes, next_entry, due };
    }

    /// Returns why a run is stale, in words that complete "made with …".
    pub fn reason(&self, id: &RunId) -> Option<&'static str> {
        self.reasons.get(id).map(|stale| stale.phrase())
    }
}
