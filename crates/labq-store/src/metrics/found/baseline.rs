//! What has changed in a folder that has no stored original, as when a run works in the project.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::search::{Bounds, Candidate, NamedFiles, Original, search};
use super::{OldFiles, Stamp};
use crate::environments::is_environment;
use crate::metrics::formats::{Format, Inherited};

/// A project may hold any amount of data, and is searched at each look.
const ENTRIES_IN_FOLDER: usize = 5_000;
const ENTRIES_IN_ALL: usize = 50_000;

/// The files that may hold metrics, as they were when a run began.
#[derive(Debug, Default)]
pub struct Baseline {
    root: PathBuf,
    skipped: Vec<PathBuf>,
    named: NamedFiles,
    /// When the run began, by the file system's clock.
    began: Option<SystemTime>,
    files: HashMap<PathBuf, (Option<Stamp>, Option<Inherited>)>,
}

impl Baseline {
    /// Looks at `root`, except for the `skipped` folders. It reads only the files that have changed
    /// since an `earlier` baseline.
    pub fn take(
        root: &Path,
        skipped: Vec<PathBuf>,
        named: &NamedFiles,
        began: SystemTime,
        mut earlier: Self,
    ) -> Self {
        if earlier.named != *named {
            earlier.files.clear();
        }
        let (root, named, files) = (root.to_owned(), named.clone(), HashMap::new());
        let mut baseline = Self { root, skipped, named, began: Some(began), files };
        for Candidate { path, is_named, .. } in baseline.search() {
            let stamp = Stamp::of(&path);
            let known = earlier.files.remove(&path).filter(|(before, _)| *before == stamp);
            let file = known.unwrap_or_else(|| (stamp, Format::inherited(&path, is_named)));
            baseline.files.insert(path, file);
        }
        baseline
    }

    /// Returns the files with metrics that were there already.
    pub fn old_files(&self) -> OldFiles {
        let mut old = OldFiles::default();
        for (path, (_, table)) in &self.files {
            old.add(path.strip_prefix(&self.root).unwrap_or(path), table.clone());
        }
        old
    }

    /// Lists the files with metrics that have been written to since.
    pub fn changed(&self) -> Vec<Candidate> {
        let mut found = self.search();
        found.retain_mut(|candidate| {
            if let Some((stamp, inherited)) = self.files.get(&candidate.path) {
                if *stamp == Stamp::of(&candidate.path) {
                    return false;
                }
                candidate.original = inherited.clone().map(Original::Read);
            } else if Stamp::of(&candidate.path).is_none_or(|it| Some(it.modified) < self.began) {
                // The bounds kept this old file out of the first search.
                return false;
            }
            Format::of_file(&candidate.path, candidate.is_named).is_some()
        });
        found
    }

    fn search(&self) -> Vec<Candidate> {
        let skips =
            &|folder: &Path| self.skipped.iter().any(|it| it == folder) || is_environment(folder);
        let bounds =
            Bounds { skips, entries_in_folder: ENTRIES_IN_FOLDER, entries_in_all: ENTRIES_IN_ALL };
        search(&self.root, &self.named, &bounds)
    }
}
