//! The files with metrics that were there before a run, and what the run has taken from them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use labq_core::provenance::{has_extension, is_archive};

use super::Stamp;
use super::search::{Candidate, EVERYWHERE, NamedFiles, Root, search};
use crate::files;
use crate::metrics::formats::{Format, Inherited};

/// How deep in a run's folder an archive of its code may lie.
const ARCHIVE_DEPTH: usize = 3;
/// How much of an archive is searched for the names of tables.
const ARCHIVE_START: u64 = 64 << 20;

/// What follows a file's name in a tar header and in a zip's directory, but not in a packed script.
const AFTER_NAME: [&str; 3] = ["\0", "PK", "UT"];

/// The files with metrics that came with a run's code.
#[derive(Debug, Default)]
pub struct OldFiles {
    /// The tables, by their paths in the code.
    pub tables: BTreeMap<PathBuf, Inherited>,
    /// The names of the event files. No two writers choose the same.
    event_files: HashSet<OsString>,
}

impl OldFiles {
    /// Reads those in a run's stored code.
    pub fn in_code(code: &Path, named: &NamedFiles) -> Self {
        let mut old = Self::default();
        for Candidate { path, relative, is_named, .. } in search(code, named, &EVERYWHERE) {
            old.add(&relative, Format::inherited(&path, is_named));
        }
        old
    }

    pub(super) fn add(&mut self, relative: &Path, table: Option<Inherited>) {
        let name = relative.file_name().unwrap_or_default();
        if let Some(table) = table {
            self.tables.insert(relative.to_owned(), table);
        } else if Format::by_name(&name.to_string_lossy()) == Some(Format::Events) {
            self.event_files.insert(name.to_owned());
        }
    }

    /// Returns the paths of the tables that a run has backed up in one of its folders.
    pub fn backed_up_in(&self, root: &Root, named: &NamedFiles) -> Vec<&Path> {
        let is_new = |file: &Path| {
            let relative = file.strip_prefix(&root.path).unwrap_or(file);
            root.code.as_ref().is_none_or(|code| !code.join(relative).exists())
        };
        let mut walk = ignore::WalkBuilder::new(&root.path);
        let near_top =
            walk.standard_filters(false).max_depth(Some(ARCHIVE_DEPTH)).build().flatten();
        let archives = near_top.filter(|it| is_archive(it.path()) && is_new(it.path()));
        let files = search(&root.path, named, &EVERYWHERE);
        let copies = files.iter().filter(|it| is_new(&it.path)).flat_map(|it| self.copied_as(it));
        copies.chain(archives.flat_map(|archive| self.packed_in(archive.path()))).collect()
    }

    /// Returns the paths of the tables that an archive names. Both zip and tar store names as text.
    fn packed_in(&self, archive: &Path) -> Vec<&Path> {
        let Ok(file) = files::open_at_once(archive) else { return Vec::new() };
        let is_gzip = has_extension(archive, &["gz", "tgz"]);
        let stream: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut start = Vec::new();
        // An archive that is still being written has no end yet.
        let _ = stream.take(ARCHIVE_START).read_to_end(&mut start);
        let text = String::from_utf8_lossy(&start);
        let mut names: HashSet<_> = self.tables.keys().filter_map(|it| it.file_name()).collect();
        names.retain(|name| {
            AFTER_NAME.iter().any(|after| text.contains(&format!("{}{after}", name.display())))
        });
        let tables = self.tables.keys().map(PathBuf::as_path);
        tables.filter(|it| it.file_name().is_some_and(|name| names.contains(name))).collect()
    }

    /// Returns the paths of the tables that a file is a copy of.
    fn copied_as(&self, file: &Candidate) -> Vec<&Path> {
        let size = Stamp::of(&file.path).map(|stamp| stamp.size);
        let mut tables = Vec::from_iter(self.tables.iter().filter(|it| Some(it.1.size) == size));
        if !tables.is_empty() {
            let content = Format::inherited(&file.path, file.is_named);
            tables.retain(|(_, table)| content.as_ref() == Some(table));
        }
        tables.into_iter().map(|(path, _)| path.as_path()).collect()
    }
}

/// What a run has done with the old files. Only its supervisor can know that.
#[derive(Debug, Default)]
pub struct OldFileUses {
    pub files: Arc<OldFiles>,
    /// The tables that it has read, if only to back them up, by their paths in the code.
    pub read: HashSet<PathBuf>,
    /// Those of them whose rows it may go on from.
    pub loaded: HashSet<PathBuf>,
    /// The tables that it has surely not loaded, each with its whole path.
    pub not_loaded: HashMap<PathBuf, PathBuf>,
    /// The tables that it has written anew without loading them, by their whole paths.
    pub written_anew: HashSet<PathBuf>,
}

impl OldFileUses {
    /// Whether the run's files may have anything of the old ones.
    pub fn is_any(&self) -> bool {
        !(self.read.is_empty() && self.not_loaded.is_empty() && self.files.event_files.is_empty())
    }

    /// Whether a file in another of the run's folders has only its name from an old table.
    pub(super) fn is_namesake(&self, file: &Candidate) -> bool {
        self.not_loaded.get(&file.relative).is_some_and(|table| *table != file.path)
    }

    /// Whether a file is a copy of an old one.
    pub(super) fn is_copy(&self, file: &Candidate) -> bool {
        file.path.file_name().is_some_and(|name| self.files.event_files.contains(name))
            || (!self.read.is_empty()
                && self.files.copied_as(file).iter().any(|table| self.read.contains(*table)))
    }

    /// Returns the loaded tables that are at most this large.
    pub(super) fn loaded_up_to(&self, size: u64) -> Vec<&Inherited> {
        let loaded = self.loaded.iter().filter_map(|path| self.files.tables.get(path));
        loaded.filter(|table| table.size <= size).collect()
    }
}
