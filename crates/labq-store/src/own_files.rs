//! Lists the user's own files at some paths, with their times.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::transfer::AnyPath;

/// The most entries that are looked at below one path, nearest to the top first.
const MOST_ENTRIES: usize = 5_000;

/// A file that belongs to the user.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OwnFile {
    /// The folder that was searched.
    pub root: PathBuf,
    pub relative: AnyPath,
    pub modified: Timestamp,
    pub is_read_only: bool,
}

impl OwnFile {
    /// Returns `None` if no file of the user's is at that path.
    pub fn at(root: &Path, relative: &Path) -> Option<Self> {
        let is_own = |owner: u32| owner == rustix::process::geteuid().as_raw();
        let found = files::under(root, relative).metadata().ok();
        let found = found.filter(|found| found.is_file() && is_own(found.uid()))?;
        Some(Self {
            root: root.to_owned(),
            relative: AnyPath(relative.to_owned()),
            modified: found.modified().ok()?.try_into().ok()?,
            is_read_only: found.permissions().readonly(),
        })
    }

    pub fn path(&self) -> PathBuf {
        files::under(&self.root, &self.relative.0)
    }
}

/// Returns the files at these paths, and the nearest ones below them.
pub fn nearest(paths: &[PathBuf]) -> Vec<OwnFile> {
    let mut found = Vec::new();
    for root in paths {
        let name = root.file_name().unwrap_or_default();
        found.extend(OwnFile::at(files::parent(root), name.as_ref()));
        let (mut pending, mut room) = (VecDeque::from([PathBuf::new()]), MOST_ENTRIES);
        while let Some(folder) = pending.pop_front() {
            let listed = files::under(root, &folder).read_dir().into_iter().flatten().flatten();
            for entry in listed.take(room) {
                room -= 1;
                let relative = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|it| it.is_dir()) {
                    pending.push_back(relative);
                } else {
                    found.extend(OwnFile::at(root, &relative));
                }
            }
        }
    }
    found
}
