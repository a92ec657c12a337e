//! Finds the paths at which a run may have left a cache, although nothing shows that it has.
//!
//! They only tell a later submission where to look. That goes by each file's time, and asks the user.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use labq_core::provenance::References;

use crate::machine;
use crate::scratch::{self, ScratchFolders};

/// How far a file's time may lag behind the clock.
pub const CLOCK_LAG: Duration = Duration::from_secs(2);

/// Some paths, in whose parts `*` stands for any text.
#[derive(Debug, Clone, Default)]
pub struct PossibleCaches(BTreeSet<PathBuf>);

impl PossibleCaches {
    /// Adds the vague patterns of some texts. A folder that many programs use is never searched as
    /// a whole. But a library may name a folder in it after itself, or after a word of the command.
    pub fn add_vague(&mut self, texts: &[&References], folders: &ScratchFolders) {
        let patterns = texts.iter().flat_map(|it| &it.vague_patterns);
        for pattern in patterns.filter_map(|it| folders.expand(it)) {
            let is_bare = !has_wildcard(&pattern);
            let folder = if is_bare { Some(&*pattern) } else { pattern.parent() };
            if let Some(folder) = folder.filter(|_| is_bare || pattern.ends_with("*")) {
                let words = texts.iter().flat_map(|it| &it.packages);
                self.0.extend(words.map(|word| folder.join(word)));
            }
            if !is_bare {
                self.0.insert(pattern);
            }
        }
    }

    /// Adds all that a package's source names, and the folder that it is developed in.
    pub fn add_package(&mut self, source: &Path, text: &References, folders: &ScratchFolders) {
        let paths = text.paths.iter().filter(|it| !scratch::is_shared(it));
        self.0.extend(paths.map(|it| machine::expand(it)));
        self.0.extend(text.patterns.iter().filter_map(|it| folders.expand(it)));
        self.0
            .extend(source.ancestors().skip(1).find(|it| !it.ends_with("src")).map(Path::to_owned));
        self.add_vague(&[text], folders);
    }

    pub fn extend(&mut self, patterns: Vec<PathBuf>) {
        self.0.extend(patterns);
    }

    /// Returns this user's paths that may have been written to since a time.
    pub fn since(&self, began: SystemTime) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(move |pattern| written_since(pattern, began))
    }
}

/// Returns the matches of one pattern that may have been written to since a time.
pub fn written_since(pattern: &Path, began: SystemTime) -> Vec<PathBuf> {
    let is_recent =
        |time: std::io::Result<SystemTime>| time.is_ok_and(|it| it >= began - CLOCK_LAG);
    let may_be_written = |found: Metadata| match (found.is_dir(), has_wildcard(pattern)) {
        (false, _) => is_recent(found.modified()),
        // A folder's time says nothing about the folders in it.
        (true, false) => true,
        // Other programs write to their own folders all the time.
        (true, true) => is_recent(found.created().or_else(|_| found.modified())),
    };
    let is_hidden = |path: &Path| {
        pattern.ends_with("*")
            && path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    };
    let mut found = scratch::matches(pattern);
    found.retain(|path| !is_hidden(path) && path.metadata().is_ok_and(may_be_written));
    found
}

fn has_wildcard(pattern: &Path) -> bool {
    pattern.to_string_lossy().contains('*')
}
