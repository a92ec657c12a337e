//! The data that a job reads, and the hashes that show whether it has changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The name of the data source that holds the files of a job's `each`.
pub const EACH: &str = "each";

/// The fingerprints of a job's data, by `{data.NAME}`, by a linked path of the project, or by
/// [`EACH`].
pub type DataFingerprints = BTreeMap<String, DataFingerprint>;

/// The hashes of one data source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DataFingerprint {
    #[serde(flatten)]
    pub source: DataSource,
    /// A hash of the names, sizes and times of the files, which also names the stored list of them.
    pub listing: String,
    /// A hash of the names and the bytes. Large data is hashed later, and has none here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// The files that had been written to on the run's host, each with its hash unless it was gone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub altered: BTreeMap<String, Option<String>>,
}

impl DataFingerprint {
    /// Whether the source had no files.
    pub fn is_empty(&self) -> bool {
        self.listing == crate::short_hash("")
    }
}

/// Files on the submitter's machine that a job reads, and that are no part of the code.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataSource {
    pub path: PathBuf,
    pub kind: DataKind,
    /// The other data sets that lie in it, relative to `path`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<PathBuf>,
}

/// How a job refers to a data source.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataKind {
    /// A `[data.NAME]` that is not writable.
    Set,
    /// A linked path, such as an ignored `data/`. Runs may write there.
    Link,
    /// The files that this pattern of a job's `each` matches.
    Each(String),
}
