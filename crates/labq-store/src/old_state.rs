//! Finds the files that runs left outside their own folders, and moves them to the trash and back.
//!
//! This works on one machine's disks: the client's, or a host's through its relay.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use jiff::{SignedDuration, Timestamp};
use labq_core::authorship::{Author, Authors, FileTimes, Writer};
use labq_core::host::Host;
use serde::{Deserialize, Serialize};

use crate::transfer::AnyPath;
use crate::{Result, Store, files};

/// A disk whose clock differs from this machine's by less than this counts as having the same.
const NOTABLE_SKEW: SignedDuration = SignedDuration::from_secs(2);

/// A file, a link or an empty folder that a writer which is to be trashed may have written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Found {
    /// The folder that was searched.
    pub root: PathBuf,
    pub relative: AnyPath,
    pub modified: Timestamp,
    pub size: u64,
    pub author: Author,
    /// How many of the folders above it a run may have made, up to the first that none has.
    pub own_folders: usize,
}

impl Found {
    pub fn path(&self) -> PathBuf {
        files::under(&self.root, &self.relative.0)
    }
}

/// The move of one file to the trash, or back.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Move {
    pub from_root: PathBuf,
    pub to_root: PathBuf,
    pub relative: AnyPath,
    /// If this is given, a file that has been written since stays where it is.
    pub modified: Option<Timestamp>,
    /// The most folders above the file that are removed, if they are empty without it.
    #[serde(default)]
    pub own_folders: Option<usize>,
}

impl Move {
    pub fn reversed(&self) -> Self {
        let Self { from_root, to_root, relative, .. } = self.clone();
        Self { from_root: to_root, to_root: from_root, relative, modified: None, own_folders: None }
    }
}

/// What one command moved to the trash on one machine. It is kept in the client's trash.
#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    /// The machine, or `None` for this one.
    pub host: Option<Host>,
    /// The folder in that machine's trash that has the files.
    pub bin: PathBuf,
    /// Each move, with the ids and folder names of the runs that may have written the file.
    pub moves: Vec<(Vec<String>, Move)>,
    /// Whether the files are caches, whose runs did not go to the trash with them.
    #[serde(default)]
    pub is_of_caches: bool,
}

impl Note {
    pub fn write(&self, store: &Store) -> Result<()> {
        let folder = bins(store);
        fs::create_dir_all(&folder)?;
        let name = format!("{}-{}.json", Timestamp::now().as_millisecond(), files::unique_token());
        Ok(files::real_fs().replace_json(&folder.join(name), self)?)
    }

    /// Deletes the note, once its files have left the trash.
    pub fn delete(&self, store: &Store) -> Result<()> {
        for path in Self::paths(store)? {
            let other: Self = files::real_fs().read_json(&path)?;
            if (&other.host, &other.bin) == (&self.host, &self.bin) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Reads all notes, newest first.
    pub fn read_all(store: &Store) -> Result<Vec<Self>> {
        Self::paths(store)?.iter().rev().map(|path| files::real_fs().read_json(path)).collect()
    }

    fn paths(store: &Store) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<PathBuf> =
            files::entries(&bins(store))?.iter().map(fs::DirEntry::path).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        paths.sort();
        Ok(paths)
    }
}

/// Returns the folder in a store's trash for the files of writable data.
pub fn bins(store: &Store) -> PathBuf {
    store.trash().join("state")
}

/// Searches all places where the writers that are to be trashed could write.
pub fn find(writers: &[Writer]) -> Result<Vec<Found>> {
    let to_be_trashed = || writers.iter().filter(|writer| writer.is_to_be_trashed);
    let folders: BTreeSet<&PathBuf> = to_be_trashed().flat_map(|writer| &writer.folders).collect();
    let mut search = Search { authors: Authors::new(writers), found: BTreeMap::new() };
    for folder in &folders {
        if folder.is_file() {
            let mut entries = files::entries(files::parent(folder))?;
            entries.retain(|entry| entry.path() == **folder);
            search.add(files::parent(folder), entries)?;
        } else {
            search.add(folder, files::entries(folder)?)?;
        }
    }
    let mut by_checkpoint_folder: BTreeMap<&Path, Vec<&Writer>> = BTreeMap::new();
    for writer in to_be_trashed() {
        if let Some(checkpoint) = &writer.checkpoint {
            by_checkpoint_folder.entry(files::parent(checkpoint)).or_default().push(writer);
        }
    }
    for (parent, writers) in by_checkpoint_folder {
        if !folders.iter().any(|folder| parent.starts_with(folder)) {
            let mut entries = files::entries(parent)?;
            entries.retain(|entry| writers.iter().any(|w| w.is_near_checkpoint(&entry.path())));
            search.add(parent, entries)?;
        }
    }
    Ok(search.found.into_values().collect())
}

struct Search<'a> {
    authors: Authors<'a>,
    /// What was found. It is keyed by path, since one data set may lie in another.
    found: BTreeMap<PathBuf, Found>,
}

impl Search<'_> {
    /// Judges these entries of `root`, and all that is in them.
    fn add(&mut self, root: &Path, mut pending: Vec<fs::DirEntry>) -> io::Result<()> {
        if pending.is_empty() {
            return Ok(());
        }
        let skew = clock_skew(root).unwrap_or_default();
        while let Some(entry) = pending.pop() {
            // Other runs may be at work in here.
            let Some(metadata) = files::optional(entry.metadata())? else { continue };
            let path = entry.path();
            if metadata.is_dir() {
                // A folder that cannot be read is somebody else's.
                let Ok(inner) = files::entries(&path) else { continue };
                if !inner.is_empty() {
                    pending.extend(inner);
                    continue;
                }
            }
            let modified = modified(&metadata);
            let by_our_clock = |time: Timestamp| time.checked_sub(skew).unwrap_or(time);
            let created = metadata.created().ok().map(timestamp).map(by_our_clock);
            let nanoseconds = metadata.ctime_nsec().try_into().unwrap_or_default();
            let changed = Timestamp::new(metadata.ctime(), nanoseconds).unwrap_or(Timestamp::MAX);
            let times = FileTimes {
                modified: by_our_clock(modified),
                created,
                changed: by_our_clock(changed),
            };
            if let Some(author) = self.authors.author_of(&path, times) {
                let relative = AnyPath(path.strip_prefix(root).unwrap_or(&path).to_owned());
                let may_be_own = |folder: &&Path| {
                    let created = folder.metadata().and_then(|it| it.created()).map(timestamp);
                    created.map_or(true, |it| self.authors.may_have_made(folder, by_our_clock(it)))
                };
                let above = path.ancestors().skip(1).take_while(|folder| *folder != root);
                let found = Found {
                    own_folders: above.take_while(may_be_own).count(),
                    root: root.to_owned(),
                    relative,
                    modified,
                    size: metadata.len(),
                    author,
                };
                self.found.entry(path).or_insert(found);
            }
        }
        Ok(())
    }
}

fn timestamp(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or_default()
}

fn modified(metadata: &Metadata) -> Timestamp {
    metadata.modified().map(timestamp).unwrap_or_default()
}

/// Measures how far the clock of a folder's file server is ahead of this machine's.
fn clock_skew(folder: &Path) -> io::Result<SignedDuration> {
    let probe = files::real_fs().scratch_name_in(folder);
    let before = Timestamp::now();
    let written = modified(&fs::File::create(probe.path())?.metadata()?);
    let skew = written.duration_since(written.clamp(before, Timestamp::now().max(before)));
    Ok(if skew.abs() < NOTABLE_SKEW { SignedDuration::ZERO } else { skew })
}

/// What became of some moves.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Moved {
    pub count: usize,
    /// The paths to which nothing was moved, since something else is there.
    pub taken: Vec<AnyPath>,
}

/// Makes the moves whose files are still there, and replaces nothing. It can be repeated.
///
/// `bin` is the folder in the trash that they lead into or out of.
pub fn move_all(bin: &Path, moves: &[Move]) -> Result<Moved> {
    let mut moved = Moved::default();
    let mut changed = BTreeSet::new();
    for Move { from_root, to_root, relative, modified: expected, own_folders } in moves {
        let (from, to) = (from_root.join(&relative.0), to_root.join(&relative.0));
        let Some(metadata) = files::optional(fs::symlink_metadata(&from))? else { continue };
        if expected.is_some_and(|expected| expected != modified(&metadata)) {
            continue;
        }
        if files::exists(&to) {
            moved.taken.push(AnyPath(to));
            continue;
        }
        if !files::exists(bin) {
            fs::create_dir_all(files::parent(bin))?;
            // The folders that the files come from may have been private.
            DirBuilder::new().recursive(true).mode(0o700).create(bin)?;
        }
        fs::create_dir_all(files::parent(&to))?;
        files::move_whole(&from, &to, files::parent(&to))?;
        moved.count += 1;
        changed.insert(files::parent(&to).to_owned());
        // Some programs take a folder that exists for work that is done.
        for (height, folder) in from.ancestors().skip(1).enumerate() {
            if folder == from_root
                || *own_folders == Some(height)
                || std::fs::remove_dir(folder).is_err()
            {
                changed.insert(folder.to_owned());
                break;
            }
        }
    }
    for folder in changed {
        files::optional(files::sync(&folder))?;
    }
    Ok(moved)
}
