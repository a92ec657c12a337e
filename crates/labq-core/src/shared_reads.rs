//! The paths at which a job's runs could get one another's files.

use serde::{Deserialize, Serialize};

/// A path outside a run's own copy that all runs of a job read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedRead {
    pub start: Start,
    /// The rest of the path, in which `*` stands for any text.
    pub path: String,
    /// Whether a new file there is more likely a download than a run's own work.
    pub may_be_download: bool,
}

/// Where a path starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// The path is relative to the project's folder, as the run sees it.
    Project,
    /// The path starts with `/` or `~`.
    Absolute,
    DataSet(String),
    Variable(String),
}
