//! Hashes files outside the project, at a cost that is bounded however many and large they are.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::fs::{DirEntry, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use labq_core::provenance::{ExternalHashes, ExternalKind, FileGroup, is_cache, is_document};
use labq_core::short_hash;

use super::data::{Stamp, is_data, known_content, note_content};
use super::hashes::{HashBudget, hash_start};
use crate::{Store, files};

/// The most entries that are listed, nearest to the top first. A folder whose entries do not fit
/// is known by its modification time, which changes when an entry is added, removed or replaced.
const MOST_ENTRIES: usize = 5_000;
/// The most entries that are looked at in a folder that has changed under a run.
const MOST_SEARCHED: usize = 200_000;

/// The files and the unlisted folders at a path, at one time.
#[derive(Debug, Default)]
pub struct ExternalListing {
    root: PathBuf,
    entries: Vec<(PathBuf, Metadata)>,
    /// A hash of the paths of a group's further files, or else nothing.
    further: String,
    /// The files and folders in it that are called caches, and so are no input.
    pub caches: Vec<PathBuf>,
}

impl ExternalListing {
    /// Lists a path. It follows links, and skips caches and what cannot be read.
    pub fn take(root: &Path, kind: ExternalKind) -> Self {
        Self::take_up_to(root, kind, MOST_ENTRIES)
    }

    /// Lists further into a folder that had too many entries of its own for this listing. Returns
    /// the files that have not changed since a time, and all files.
    pub fn split_at(&self, time: SystemTime) -> Option<(Self, Self)> {
        if !matches!(&self.entries[..], [(path, found)] if path == "" && found.is_dir()) {
            return None;
        }
        let all = Self::take_up_to(&self.root, ExternalKind::Path, MOST_SEARCHED);
        let time = time.duration_since(UNIX_EPOCH).ok()?;
        let is_older = |found: &Metadata| {
            (found.ctime(), found.ctime_nsec())
                < (time.as_secs() as i64, time.subsec_nanos().into())
        };
        let entries = all.entries.iter().filter(|(_, found)| is_older(found)).cloned().collect();
        Some((Self { root: self.root.clone(), entries, ..Self::default() }, all))
    }

    fn take_up_to(root: &Path, kind: ExternalKind, mut room: usize) -> Self {
        let (mut entries, mut caches) = (Vec::new(), Vec::new());
        let mut pending = VecDeque::from([PathBuf::new()]);
        while let Some(relative) = pending.pop_front() {
            let path = files::under(root, &relative);
            let Ok(metadata) = path.metadata() else { continue };
            if metadata.is_dir() {
                let listed = path.read_dir().into_iter().flatten().flatten();
                let mut names = Vec::new();
                for name in listed.map(|entry| entry.file_name()).filter(is_data) {
                    if names.len() > room {
                        break;
                    } else if kind == ExternalKind::Package || !is_cache(name.as_ref()) {
                        names.push(name);
                    } else if caches.len() < MOST_ENTRIES {
                        caches.push(path.join(name));
                    }
                }
                if names.len() > room {
                    entries.push((relative, metadata));
                } else {
                    room -= names.len();
                    names.sort();
                    pending.extend(names.iter().map(|name| relative.join(name)));
                }
            } else if metadata.is_file() && !(kind == ExternalKind::Package && is_document(&path)) {
                entries.push((relative, metadata));
            }
        }
        Self { root: root.to_owned(), entries, further: String::new(), caches }
    }

    /// Lists the first files of a group, and knows the others by their names. Files outside the group
    /// only count towards the limit of the search.
    pub fn of_group(root: &Path, group: &FileGroup) -> Self {
        let (mut members, mut room) = (Vec::new(), MOST_SEARCHED);
        let mut pending = VecDeque::from([PathBuf::new()]);
        while let Some(folder) = pending.pop_front() {
            let listed = files::under(root, &folder).read_dir().into_iter().flatten().flatten();
            let mut listed = Vec::from_iter(listed.take(room + 1));
            let Some(left) = room.checked_sub(listed.len()) else { break };
            room = left;
            listed.sort_by_cached_key(DirEntry::file_name);
            for entry in listed {
                let (name, is_file) =
                    (entry.file_name(), entry.file_type().is_ok_and(|it| it.is_file()));
                let path = folder.join(&name);
                if !is_data(&name) || is_cache(name.as_ref()) {
                    continue;
                } else if FileGroup::of(&path) == *group {
                    members.push(path);
                } else if !is_file && path.iter().count() < group.depth {
                    pending.push_back(path);
                }
            }
        }
        let further =
            short_hash(format!("{:?}", members.split_off(members.len().min(MOST_ENTRIES))));
        let entry = |path: PathBuf| {
            let found = root.join(&path).metadata().ok().filter(Metadata::is_file)?;
            Some((path, found))
        };
        let entries = members.into_iter().filter_map(entry).collect();
        Self { root: root.to_owned(), entries, further, caches: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the names in the listed folder that lead to a file. A name may come more than once.
    pub fn top_entries(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter_map(|(path, _)| path.iter().next()).map(Path::new)
    }

    /// Returns the listed files by their paths in the folder, each with its stamp.
    pub fn files(&self) -> BTreeMap<&Path, Stamp> {
        let files = self.entries.iter().filter(|(_, found)| found.is_file());
        files.map(|(path, found)| (path.as_path(), Stamp::of(found))).collect()
    }

    /// Returns the files that were added, changed or removed, as far as both listings reach.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> BTreeSet<&'a Path> {
        let both = || self.entries.iter().chain(&earlier.entries);
        let unlisted: HashSet<&Path> =
            both().filter(|(_, found)| found.is_dir()).map(|(path, _)| path.as_path()).collect();
        let (now, then) = (self.files(), earlier.files());
        let changed = now.keys().chain(then.keys()).filter(|it| now.get(*it) != then.get(*it));
        changed.copied().filter(|path| !path.ancestors().any(|it| unlisted.contains(it))).collect()
    }

    /// Returns the paths that an earlier listing lacks.
    pub fn new_since(&self, earlier: &Self) -> Vec<PathBuf> {
        let known: HashSet<&PathBuf> = earlier.entries.iter().map(|(path, _)| path).collect();
        let new = self.entries.iter().filter(|(path, _)| !known.contains(path));
        new.map(|(path, _)| files::under(&self.root, path)).collect()
    }

    /// Returns the part of the listing that is in one entry.
    pub fn below(&self, entry: &Path) -> Self {
        let inner = |(path, found): &(PathBuf, Metadata)| {
            Some((path.strip_prefix(entry).ok()?.to_owned(), found.clone()))
        };
        Self {
            root: self.root.join(entry),
            entries: self.entries.iter().filter_map(inner).collect(),
            ..Self::default()
        }
    }

    /// Returns the part of the listing that belongs to a group.
    pub fn only(&self, group: &FileGroup) -> Self {
        let entries = self.entries.iter().filter(|(path, _)| FileGroup::of(path) == *group);
        Self { root: self.root.clone(), entries: entries.cloned().collect(), ..Self::default() }
    }

    /// Returns an id that changes with every write to what is listed.
    pub fn id(&self) -> String {
        let line = |(path, found): &(PathBuf, Metadata)| format!("{} {path:?}", Stamp::of(found));
        short_hash(self.entries.iter().map(line).collect::<String>() + &self.further)
    }

    /// Returns the hashes, or `None` if there are no files, as on a disk that is not mounted. The
    /// files are read only if `store` has not seen them in this state.
    pub fn hashes(&self, store: &Store) -> Option<ExternalHashes> {
        if self.entries.is_empty() {
            return None;
        }
        self.known_hashes(store).or_else(|| {
            let hashes = self.read();
            // The note only spares the next run the reading.
            let _ =
                note_content(store, &self.id(), &format!("{} {}", hashes.content, hashes.times));
            Some(hashes)
        })
    }

    /// Returns the hashes, if the files were read while they were in this state.
    pub fn known_hashes(&self, store: &Store) -> Option<ExternalHashes> {
        let note = known_content(store, &self.id())?;
        let (content, times) = note.split_once(' ')?;
        Some(ExternalHashes { content: content.to_owned(), times: times.to_owned() })
    }

    /// Reads the files, smallest first, as far as a run may be kept waiting.
    fn read(&self) -> ExternalHashes {
        let size = |found: &Metadata| if found.is_file() { found.len() } else { u64::MAX };
        let mut entries = Vec::from_iter(&self.entries);
        entries.sort_by_key(|(_, found)| size(found));
        let mut budget = HashBudget::BRIEF;
        let (mut content, mut times) = (self.further.clone(), String::new());
        for (path, found) in entries {
            let mut hash = None;
            if budget.spend(size(found)) {
                hash = hash_start(&files::under(&self.root, path), found.len()).ok();
            }
            content.push_str(&format!("{path:?} {} {hash:?}\n", size(found)));
            if hash.is_none() {
                times.push_str(&format!("{}.{}\n", found.mtime(), found.mtime_nsec()));
            }
        }
        ExternalHashes { content: short_hash(content), times: short_hash(times) }
    }
}
