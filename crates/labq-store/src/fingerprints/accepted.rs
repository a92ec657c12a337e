//! The results that `labq accept` has declared to be as good as made from a later state.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::inventory::Run;
use labq_core::provenance::Provenance;
use serde::{Deserialize, Serialize};

use crate::{Result, Store};

/// The file of acceptances. It lies in a job's folder, so that it is copied with the results.
const FILE: &str = ".accepted.json";

/// Some runs, and the provenance that they are accepted as having.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Acceptance {
    /// The [`key`] of each run.
    pub runs: BTreeSet<String>,
    pub provenance: Provenance,
    /// The fingerprints of the ancestors that the runs of a pipeline are accepted as having.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lineages: BTreeMap<String, String>,
}

/// Returns the path of a run's folder within its job's folder.
pub fn key(config_folder: &str, run: &Run) -> String {
    format!("{config_folder}/{}", run.name)
}

/// Reads a job's acceptances. A run is in at most one of them.
pub fn read(store: &Store, job: &str) -> Result<Vec<Acceptance>> {
    Ok(store.fs().read_optional_json(&store.job_folder(job).join(FILE))?.unwrap_or_default())
}

/// Stores new acceptances, which replace what was accepted for their runs before.
pub fn add(store: &Store, job: &str, new: Vec<Acceptance>) -> Result<()> {
    let mut all = read(store, job)?;
    for earlier in &mut all {
        earlier.runs.retain(|run| new.iter().all(|later| !later.runs.contains(run)));
        earlier.lineages.retain(|run, _| earlier.runs.contains(run));
    }
    all.retain(|earlier| !earlier.runs.is_empty());
    all.extend(new);
    Ok(store.fs().replace_json(&store.job_folder(job).join(FILE), &all)?)
}
