//! What `labq run --json` prints.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::follow::Tracked;

/// The runs that a command has started, or has found under way.
#[derive(Debug, Default)]
pub struct RunReport {
    /// The numbers of the submissions that the command has made.
    pub(super) submissions: BTreeSet<u32>,
    pub(super) runs: Vec<Tracked>,
}

impl RunReport {
    pub fn to_json(&self) -> Value {
        let row = |run: &Tracked| {
            json!({"id": run.id, "job": run.id.job, "params": run.params.to_plain_json(),
                   "rep": run.id.rep, "state": run.state()})
        };
        let is_new = |run: &&Tracked| self.submissions.contains(&run.ledger_ref.submission);
        json!({
            "runs": self.runs.iter().map(row).collect::<Vec<_>>(),
            "start": self.runs.iter().filter(is_new).map(row).collect::<Vec<_>>(),
        })
    }
}
