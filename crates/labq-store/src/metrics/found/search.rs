//! Looking through a run's folders for files that may hold metrics.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::fetch_filter::FetchFilter;

use crate::metrics::formats::Format;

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

/// A folder in which a run writes.
#[derive(Debug, Clone)]
pub struct Root {
    pub path: PathBuf,
    /// The stored code, if the folder began as a copy of that. Its files are not the run's own.
    pub original: Option<PathBuf>,
}

/// A file that may hold metrics.
#[derive(Debug)]
pub(super) struct Candidate {
    pub path: PathBuf,
    /// Its path within its root.
    pub relative: PathBuf,
    /// Whether `metric_files` names it.
    pub is_named: bool,
}

impl Root {
    pub fn new(path: PathBuf) -> Self {
        Self { path, original: None }
    }

    /// Lists the candidates. Links are not followed, since they lead to data and to other runs.
    pub(super) fn candidates(&self, named: &NamedFiles) -> Vec<Candidate> {
        let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            // A running program may delete a folder at any time.
            let Ok(entries) = std::fs::read_dir(self.path.join(&folder)) else { continue };
            for entry in entries.flatten() {
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
                let (relative, name) = (folder.join(&name), name.to_string_lossy());
                if kind.is_dir() && !name.starts_with('.') && !SKIPPED.contains(&&*name) {
                    folders.push(relative);
                } else if kind.is_file() && !name.starts_with("._") {
                    let is_named = named.includes(&relative);
                    if (is_named || Format::may_have(&name)) && !self.is_original(&relative) {
                        found.push(Candidate { path: entry.path(), relative, is_named });
                    }
                }
            }
        }
        found
    }

    /// Whether a file is still as it was copied. A copy keeps its original's time.
    fn is_original(&self, relative: &Path) -> bool {
        let stamp = |root: &Path| super::Stamp::of(&root.join(relative));
        let original = self.original.as_deref().and_then(stamp);
        original.is_some() && original == stamp(&self.path)
    }
}
