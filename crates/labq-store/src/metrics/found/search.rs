//! Looking through a run's folders for files that may hold metrics.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::fetch_filter::FetchFilter;
use labq_core::provenance::is_document;

use super::Stamp;
use crate::files;
use crate::metrics::formats::{Format, Inherited};

/// The folders in which no program keeps its own metrics, besides hidden ones.
const SKIPPED: [&str; 4] = ["__pycache__", "site-packages", "node_modules", "wandb"];

/// A job's `metric_files`.
#[derive(Debug, Clone, Default)]
pub struct NamedFiles {
    patterns: Vec<String>,
    filter: Option<FetchFilter>,
}

impl NamedFiles {
    pub fn new(patterns: &[String]) -> Result<Self, UserError> {
        let filter = if patterns.is_empty() { None } else { Some(FetchFilter::new(patterns)?) };
        Ok(Self { patterns: patterns.to_vec(), filter })
    }

    fn includes(&self, relative: &Path) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.includes(relative, false))
    }
}

impl PartialEq for NamedFiles {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

/// A folder in which only one run writes.
#[derive(Debug, Clone)]
pub struct Root {
    pub path: PathBuf,
    /// The run's stored code. What came from there is not the run's own.
    pub code: Option<PathBuf>,
}

/// A file that may hold metrics.
#[derive(Debug)]
pub struct Candidate {
    pub path: PathBuf,
    /// Its path within its root.
    pub(super) relative: PathBuf,
    /// Whether `metric_files` names it.
    pub(super) is_named: bool,
    /// What was in its place before the run began.
    pub(super) original: Option<Original>,
}

#[derive(Debug)]
pub(super) enum Original {
    /// A file of the stored code, which has not been read yet.
    Stored(PathBuf),
    Read(Inherited),
}

/// How far a search goes.
pub(super) struct Bounds<'a> {
    pub skips: &'a dyn Fn(&Path) -> bool,
    pub entries_in_folder: usize,
    pub entries_in_all: usize,
}

pub(super) const EVERYWHERE: Bounds<'_> =
    Bounds { skips: &|_| false, entries_in_folder: usize::MAX, entries_in_all: usize::MAX };

impl Root {
    /// Lists the candidates that the run has written to.
    pub fn candidates(&self, named: &NamedFiles) -> Vec<Candidate> {
        let mut found = search(&self.path, named, &EVERYWHERE);
        let Some(code) = &self.code else { return found };
        let stored_stamps = LazyCell::new(|| {
            search(code, named, &EVERYWHERE)
                .iter()
                .map(|it| Stamp::of(&it.path))
                .collect::<HashSet<_>>()
        });
        let stored_at = LazyCell::new(|| Stamp::of(code).map(|stamp| stamp.modified));
        // A file keeps its time when it is moved. Few are older than the code, which saves the search.
        let is_moved = |file: &Candidate| {
            let stamp = Stamp::of(&file.path);
            stamp.is_some_and(|it| Some(it.modified) <= *stored_at)
                && stored_stamps.contains(&stamp)
        };
        let mut holds_code = HashMap::new();
        found.retain_mut(|candidate| {
            let stored = code.join(&candidate.relative);
            if let Some(stamp) = Stamp::of(&stored) {
                candidate.original = Some(Original::Stored(stored));
                // A copy keeps its original's time.
                return Stamp::of(&candidate.path) != Some(stamp);
            }
            if is_moved(candidate) {
                return false;
            }
            // The run may also work in its backup, and add to a table there.
            let original = self.original_in_backup(&candidate.path, code, &mut holds_code);
            let is_backup = original.as_ref().is_some_and(|it| are_alike(it, &candidate.path));
            candidate.original = original.map(Original::Stored);
            !is_backup
        });
        found
    }

    /// Returns the stored file that one stands for, if it lies in a copy that the run has made of
    /// its code. `holds_code` remembers which folders are such copies.
    fn original_in_backup(
        &self,
        file: &Path,
        code: &Path,
        holds_code: &mut HashMap<PathBuf, bool>,
    ) -> Option<PathBuf> {
        let has_source = |folder: &Path| {
            let entries = std::fs::read_dir(code).into_iter().flatten().flatten();
            let mut sources = entries.filter(|entry| !is_document(&entry.path()));
            sources.any(|source| are_alike(&source.path(), &folder.join(source.file_name())))
        };
        file.ancestors().skip(1).take_while(|folder| *folder != self.path).find_map(|folder| {
            let original = code.join(file.strip_prefix(folder).ok()?);
            let is_backup = original.is_file()
                && *holds_code.entry(folder.to_owned()).or_insert_with(|| has_source(folder));
            is_backup.then_some(original)
        })
    }
}

/// Whether two files have the same content. Of those too large to read, the size decides.
fn are_alike(one: &Path, other: &Path) -> bool {
    let size = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let content = |path: &Path| files::read_limited(path, files::limits::RESULT).ok();
    size(one).is_some_and(|it| Some(it) == size(other)) && content(one) == content(other)
}

/// Lists the candidates in a folder, the nearest first. Links are not followed, since they lead to
/// data and to other runs.
pub(super) fn search(root: &Path, named: &NamedFiles, bounds: &Bounds<'_>) -> Vec<Candidate> {
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([PathBuf::new()]));
    let mut left = bounds.entries_in_all;
    while left > 0
        && let Some(folder) = folders.pop_front()
    {
        // A running program may delete a folder at any time.
        let Ok(entries) = std::fs::read_dir(root.join(&folder)) else { continue };
        for entry in entries.flatten().take(left.min(bounds.entries_in_folder)) {
            left -= 1;
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
            let (relative, name) = (folder.join(&name), name.to_string_lossy());
            if kind.is_dir() && !name.starts_with('.') && !SKIPPED.contains(&&*name) {
                if !(bounds.skips)(&entry.path()) {
                    folders.push_back(relative);
                }
            } else if kind.is_file() && !name.starts_with("._") {
                let is_named = named.includes(&relative);
                if is_named || Format::may_have(&name) {
                    let path = entry.path();
                    found.push(Candidate { path, relative, is_named, original: None });
                }
            }
        }
    }
    found
}
