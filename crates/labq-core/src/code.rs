//! Which code a submission runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MOST_RECORDED_LINKS: usize = 20;

/// The snapshot that runs get, and how their copies of it are set up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// The id of the snapshot, or `None` for runs that work in the live folder.
    pub snapshot: Option<String>,
    /// A rough fingerprint, for comparing code whose list of files is gone. It is `None` if there
    /// were too many files to read.
    pub fingerprint: Option<String>,
    pub git_commit: Option<String>,
    /// Whether the code differed from that commit.
    #[serde(default)]
    pub git_dirty: Option<bool>,
    /// The snapshot that each copy gets as its `.git`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    /// Project paths that are linked into each copy.
    pub links: Vec<String>,
    /// Project folders that Python would import from, and must find in the copy instead.
    pub import_roots: Vec<String>,
    /// Packages whose folder has another name, each with that folder. A copy has a link for each,
    /// in [`Self::PACKAGE_LINKS`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renamed_packages: BTreeMap<String, String>,
    /// Scripts that a command names by their full path, each with its path in the project.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scripts: BTreeMap<String, String>,
}

impl Code {
    /// The folder in each copy that holds the links to renamed packages.
    pub const PACKAGE_LINKS: &str = ".labq-imports";

    /// Returns the code as each run's record has it. A long list of links to single files in `data/`
    /// is left out, and the submission has it.
    pub fn abridged(&self) -> Self {
        let mut code = self.clone();
        if code.links.len() > MOST_RECORDED_LINKS {
            code.links.retain(|link| !link.starts_with("data/"));
        }
        code
    }

    /// Returns the ids of all snapshots that are stored for this code.
    pub fn snapshots(&self) -> impl Iterator<Item = &String> {
        self.snapshot.iter().chain(&self.git)
    }
}
