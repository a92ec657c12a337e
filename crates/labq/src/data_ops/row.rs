//! The state of one data set on one machine.

use std::path::{Path, PathBuf};

use labq_ssh::Comparison;
use labq_store::transfer::Volume;
use serde::Serialize;

/// One data set on one machine.
#[derive(Debug, Default, Serialize)]
pub struct DataRow {
    pub name: String,
    pub target: String,
    pub host: String,
    pub path: PathBuf,
    pub state: &'static str,
    /// The number of files that the machine has, or that `push` or `pull` has moved.
    pub files: u64,
    pub bytes: u64,
    pub missing: Vec<String>,
    pub different: Vec<String>,
    pub extra: Vec<String>,
    /// Whether labq has sent this copy.
    #[serde(skip)]
    pub is_sent: bool,
}

impl DataRow {
    /// Returns a row with a state and an amount, and no differences.
    pub fn moved(state: &'static str, path: &Path, Volume { files, bytes }: Volume) -> Self {
        Self { state, path: path.to_owned(), files, bytes, ..Self::default() }
    }

    /// Returns the row for a comparison with this machine's copy.
    pub fn compared(found: &Comparison, is_writable: bool) -> Self {
        let state = match (found.there, found.missing.len() + found.different.len()) {
            (None, _) => "absent",
            _ if is_writable || !found.is_here => "present",
            (_, 0) => "same",
            _ => "differs",
        };
        Self {
            missing: path_names(&found.missing),
            different: path_names(&found.different),
            extra: path_names(&found.extra),
            is_sent: found.is_sent,
            ..Self::moved(state, &found.path, found.there.unwrap_or_default())
        }
    }
}

/// Returns paths within a data set as text.
pub fn path_names(paths: &[PathBuf]) -> Vec<String> {
    // A set that is one file has no name within itself.
    let text =
        |path: &PathBuf| path.file_name().map_or(".".to_owned(), |_| path.display().to_string());
    paths.iter().map(text).collect()
}
