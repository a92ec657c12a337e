//! Data sets: as `labq.toml` declares them, and as one target needs to know them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::rewrite::PathMoves;

/// A `[data.NAME]` table. Its paths are as written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dataset {
    pub path: Option<String>,
    /// The path at which each target already has the data set, by target.
    pub on: BTreeMap<String, String>,
    pub writable: bool,
    /// Whether runs read a copy on the fast disk.
    pub stage: bool,
    /// The manifests whose paths must follow the data.
    pub rewrite: Vec<String>,
    /// Where the data was when its manifests were written, if not at `path`.
    pub origin: Option<String>,
}

/// What one target must know of a data set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetSpec {
    /// Its path on the submitter's machine, with links resolved.
    #[serde(rename = "home")]
    pub submitter_path: Option<PathBuf>,
    /// Its path in the project, if it has one.
    #[serde(rename = "inside")]
    pub project_path: Option<PathBuf>,
    /// Whether its files are outside the project, though a link to them may be inside.
    pub is_outside: bool,
    /// The path at which the target already has it, as written.
    #[serde(rename = "there")]
    pub target_path: Option<String>,
    pub writable: bool,
    /// Whether it must exist. This is false for a data set that only lies in a linked folder.
    pub is_needed: bool,
    /// The manifests in the data set, relative to it.
    pub manifests: Vec<PathBuf>,
    /// The manifests in the project, relative to it.
    pub code_manifests: Vec<PathBuf>,
    /// The prefixes that the paths in manifests start with.
    pub origins: Vec<PathBuf>,
    /// The paths in it that belong to other data sets, and are only sent where they are missing.
    pub nested: Vec<PathBuf>,
}

impl DatasetSpec {
    /// Whether the host's version of this path in the data set is the one that counts.
    pub fn is_hosts_own(&self, path: &Path) -> bool {
        self.writable || self.nested.iter().any(|nested| path.starts_with(nested))
    }
}

/// What one target must know of each data set, by name.
pub type DatasetSpecs = BTreeMap<String, DatasetSpec>;

/// Each data set's path on one machine.
pub type Locations = BTreeMap<String, PathBuf>;

/// Returns the moves that take each data set's paths from wherever they have been to where it is
/// `now`.
pub fn moves(datasets: &DatasetSpecs, before: &Locations, now: &Locations) -> PathMoves {
    let mut moves = PathMoves::new();
    for (name, path) in now {
        // The current path maps to itself, so that it is not taken for one in a folder further up.
        let origins = datasets.get(name).into_iter().flat_map(|dataset| &dataset.origins);
        let from = [path].into_iter().chain(before.get(name)).chain(origins);
        moves.extend(from.map(|from| (from.clone(), path.clone())));
    }
    moves
}
