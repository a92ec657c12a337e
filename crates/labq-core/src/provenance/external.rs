//! Files that a run reads where they lie on its own machine, and that labq did not put there.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Stale;

/// The external inputs of a run, by the name that messages use for each.
pub type ExternalInputs = BTreeMap<String, ExternalInput>;

/// A file or a folder outside the project, as one run found it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExternalInput {
    pub kind: ExternalKind,
    pub host: String,
    pub path: PathBuf,
    /// The files in the folder that are meant, if not all are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<FileGroup>,
    /// The hashes at the start of the run, if there were any files.
    pub hashes: Option<ExternalHashes>,
    /// The hashes of a folder at the end of a run that wrote to it. The record then has its parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hashes_after: Option<ExternalHashes>,
    /// What happened to it while the run was going.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write: Option<Write>,
}

impl ExternalInput {
    /// Makes one of which nothing is known yet.
    pub fn new(kind: ExternalKind, host: String, path: PathBuf) -> Self {
        Self { kind, host, path, group: None, hashes: None, hashes_after: None, write: None }
    }
}

/// The files of one type at one depth in a folder, such as `*/*.jpg`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileGroup {
    /// It is 1 for the files that lie right in the folder.
    pub depth: usize,
    pub extension: Option<String>,
}

impl FileGroup {
    /// Returns the group of a file, given by its path from the folder.
    pub fn of(file: &Path) -> Self {
        let extension = file.extension().map(|it| it.to_string_lossy().into_owned());
        Self { depth: file.iter().count(), extension }
    }
}

impl fmt::Display for FileGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", vec!["*"; self.depth].join("/"))?;
        self.extension.iter().try_for_each(|extension| write!(f, ".{extension}"))
    }
}

/// A sign that a path is an output. The weakest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    /// The run may have written there, and so may other programs.
    Possible,
    /// It has changed, and nothing suggests that the run did that.
    Unexplained,
    /// It has changed as the job would change it. The user may have, too.
    Changed,
    Created,
}

/// How a run comes to read an external input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExternalKind {
    /// A data set that the target has already.
    Dataset,
    /// A path that the command, a parameter or the code spells out.
    Path,
    /// The source of a Python package that is installed with `-e`, or lies on `PYTHONPATH`. A program
    /// of the user's on the `PATH` counts too.
    Package,
    /// The file or folder of a container's image.
    Image,
}

impl ExternalKind {
    /// Returns the part of a run's provenance that such an input belongs to.
    pub fn part(self) -> Stale {
        match self {
            Self::Dataset | Self::Path => Stale::Data,
            Self::Package => Stale::Code,
            Self::Image => Stale::Environment,
        }
    }
}

/// The hashes of an external input.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExternalHashes {
    /// A hash of the names, the sizes and the bytes that were read. Copies have the same.
    pub content: String,
    /// A hash of the modification times of what was too large to read.
    pub times: String,
}
