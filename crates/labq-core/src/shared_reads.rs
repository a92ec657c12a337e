//! The paths at which a job's runs could get one another's files.

use serde::{Deserialize, Serialize};

/// A path outside a run's own copy that all runs of a job read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedRead {
    pub base: PathBase,
    /// The rest of the path, in which `*` stands for any text.
    pub path: String,
}

/// Where a path starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathBase {
    /// The root of the code that the run works in.
    Code,
    /// The path starts with `/` or `~`.
    Absolute,
    DataSet(String),
    Variable(String),
}
