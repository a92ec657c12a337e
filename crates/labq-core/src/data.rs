//! Data sets: as they are described, and as one target is supplied with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::rewrite::PathMoves;

/// A `[data.NAME]` table. Its paths are as written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dataset {
    pub path: Option<String>,
    /// By target: where it is already.
    pub on: BTreeMap<String, String>,
    pub writable: bool,
    pub stage: bool,
    pub rewrite: Vec<String>,
    /// Where it lay when its manifests were written, if not at `path`.
    pub origin: Option<String>,
}

/// What one target must know of a data set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetSpec {
    /// Its path on the submitter's machine, with links resolved.
    pub home: Option<PathBuf>,
    /// Its path in the project, if it has one.
    pub inside: Option<PathBuf>,
    /// Its files are not in the project, though a link to them may be.
    pub is_outside: bool,
    /// Where the target has it already, as written.
    pub there: Option<String>,
    pub writable: bool,
    /// False for one that only lies in a linked folder, and so may be missing.
    pub is_needed: bool,
    /// Relative to the data set.
    pub manifests: Vec<PathBuf>,
    /// Relative to the project.
    pub code_manifests: Vec<PathBuf>,
    /// What the paths in manifests start with.
    pub origins: Vec<PathBuf>,
    /// What in it belongs to other sets, and is only sent where it is missing.
    pub nested: Vec<PathBuf>,
}

impl DatasetSpec {
    /// Whether the host's version of this path in it is the one that counts.
    pub fn is_hosts_own(&self, path: &Path) -> bool {
        self.writable || self.nested.iter().any(|nested| path.starts_with(nested))
    }
}

pub type DatasetSpecs = BTreeMap<String, DatasetSpec>;

/// Each data set's path on one machine.
pub type Locations = BTreeMap<String, PathBuf>;

/// Takes each set's paths from wherever they have been to where it is `now`.
pub fn moves(datasets: &DatasetSpecs, before: &Locations, now: &Locations) -> PathMoves {
    let mut moves = PathMoves::new();
    for (name, place) in now {
        // A path that is right already must not pass for one in a folder further up.
        let origins = datasets.get(name).into_iter().flat_map(|dataset| &dataset.origins);
        let from = [place].into_iter().chain(before.get(name)).chain(origins);
        moves.extend(from.map(|from| (from.clone(), place.clone())));
    }
    moves
}
