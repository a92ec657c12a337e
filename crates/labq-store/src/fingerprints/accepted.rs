//! The results that `labq accept` has declared to be as good as made from a later state.

use std::collections::BTreeSet;

use labq_core::inventory::Run;
use labq_core::provenance::Provenance;
use serde::{Deserialize, Serialize};

use crate::{Result, Store};

/// It lies in a job's folder, so that it is copied along with the results.
const FILE: &str = ".accepted.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Acceptance {
    /// Each as from [`key`].
    pub runs: BTreeSet<String>,
    pub provenance: Provenance,
}

/// A run's folder within its job's.
pub fn key(config_folder: &str, run: &Run) -> String {
    format!("{config_folder}/{}", run.name)
}

/// A run is in at most one of them.
pub fn read(store: &Store, job: &str) -> Result<Vec<Acceptance>> {
    Ok(store.fs().read_optional_json(&store.job_folder(job).join(FILE))?.unwrap_or_default())
}

/// The new ones replace what was accepted for their runs before.
pub fn add(store: &Store, job: &str, new: Vec<Acceptance>) -> Result<()> {
    let mut all = read(store, job)?;
    for earlier in &mut all {
        earlier.runs.retain(|run| new.iter().all(|later| !later.runs.contains(run)));
    }
    all.retain(|earlier| !earlier.runs.is_empty());
    all.extend(new);
    Ok(store.fs().replace_json(&store.job_folder(job).join(FILE), &all)?)
}
