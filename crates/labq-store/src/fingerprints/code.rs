//! The files of the code with their hashes, which outlast a snapshot and serve runs in place too.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use labq_core::provenance::{CodeFingerprint, JobText, differing_keys};
use labq_core::short_hash;
use serde::{Deserialize, Serialize};

use super::{exports, folder, write_if_missing};
use crate::snapshot::{self, CodeListing};
use crate::{Store, files};

/// The size of the largest file that is searched for the names of others. A larger one is data.
const LARGEST_TEXT: u64 = 4 << 20;

/// The files of one version of the code, with their hashes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CodeFiles {
    /// The id of a snapshot of these files.
    pub id: String,
    /// The same fingerprint as in [`labq_core::code::Code`].
    pub fingerprint: String,
    /// The hashes of the files that count for every run, by path.
    pub programs: BTreeMap<String, String>,
    /// The hashes of the files that count only for a run that mentions them.
    pub documents: BTreeMap<String, String>,
    /// The links that lead out of the code, and so to data.
    pub outward_links: Vec<String>,
}

fn list_path(store: &Store, id: &str) -> PathBuf {
    folder(store, "code").join(id)
}

impl CodeFiles {
    pub fn has(&self, path: &str) -> bool {
        self.programs.contains_key(path) || self.documents.contains_key(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.programs.keys().chain(self.documents.keys()).map(Path::new)
    }

    /// Loads the stored list, or else makes it from the snapshot. Returns `None` if neither is
    /// left.
    pub fn load(store: &Store, id: &str) -> Option<Self> {
        let from_snapshot = || {
            let listing = CodeListing::of_snapshot(&snapshot::folder(store, id)).ok()?;
            listing.code_files(&exports::read(store)).ok()
        };
        files::real_fs()
            .read_json(&list_path(store, id))
            .ok()
            .or_else(from_snapshot)
            .filter(|list| list.id == id)
    }

    pub fn store(&self, store: &Store) -> io::Result<()> {
        write_if_missing(&list_path(store, &self.id), || {
            serde_json::json!(self).to_string().into_bytes()
        })
    }

    /// Returns the text of one of the files. Code that ran in place has no snapshot, and is read
    /// where it ran.
    pub fn read(&self, store: &Store, path: &Path) -> Option<String> {
        let stored = snapshot::folder(store, &self.id).join(path);
        let file = if stored.exists() { stored } else { store.root().join(path) };
        file.metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST_TEXT)?;
        let bytes = fs_err::read(file).ok()?;
        if bytes.contains(&0) { None } else { Some(String::from_utf8_lossy(&bytes).into_owned()) }
    }

    /// Returns the text of the job with this command. `labq.toml` is left out, since it has the
    /// commands of all jobs.
    pub fn text_of(&self, store: &Store, command: String) -> JobText {
        let programs = self.programs.keys().filter(|path| *path != "labq.toml").map(PathBuf::from);
        JobText::reached_from(command, programs.collect(), |path| self.read(store, path))
    }

    pub fn fingerprints(&self) -> CodeFingerprint {
        let programs = short_hash(serde_json::json!(self.programs).to_string());
        CodeFingerprint { files: self.id.clone(), programs }
    }

    /// Returns the programs and the documents that were changed, added or removed. What is `linked`
    /// on either side is data, and is left out.
    pub fn changes(&self, other: &Self, linked: &[&String]) -> (Vec<String>, Vec<String>) {
        let is_code = |path: &&String| !linked.iter().any(|link| Path::new(path).starts_with(link));
        let changed = |one, other| differing_keys(one, other).filter(is_code).cloned().collect();
        (changed(&self.programs, &other.programs), changed(&self.documents, &other.documents))
    }
}
