//! Listing data without reading it, and finding what differs between two such listings.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, str};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::data_fingerprint::{DataFingerprint, DataKind, DataSource};

use super::{HashBudget, Hashes, folder, write_if_missing};
use crate::dataset::Pattern;
use crate::environments::is_environment;
use crate::transfer::is_part;
use crate::{Store, files};

/// Files and folders that start like this are left by tools, or written for people.
const NEVER_DATA: [&str; 8] =
    [".git", ".labq", ".DS_Store", "._", ".nfs", "__pycache__", ".ipynb_checkpoints", "README"];

/// An id of one state of one file. It changes with every write, since it covers the ctime, which no
/// tool can set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp(u64);

impl Stamp {
    /// The stamp of a file whose content is not known.
    pub const UNKNOWN: Self = Self(0);

    /// Returns a stamp for unknown content that differs from all other content.
    pub(super) fn unlike_any() -> Self {
        Self::from_hash(blake3::hash(files::unique_token().as_bytes()))
    }

    pub(crate) fn of(file: &Metadata) -> Self {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        let mut hasher = blake3::Hasher::new();
        for number in [file.ino(), file.size()].into_iter().chain(times.map(i64::cast_unsigned)) {
            hasher.update(&number.to_le_bytes());
        }
        Self::from_hash(hasher.finalize())
    }

    fn from_hash(hash: blake3::Hash) -> Self {
        let [a, b, c, d, e, f, g, h, ..] = *hash.as_bytes();
        Self(u64::from_le_bytes([a, b, c, d, e, f, g, h]))
    }

    /// Whether the file is still in this state.
    pub(crate) fn fits(self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| Self::of(&file) == self)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl str::FromStr for Stamp {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// One file in a [`DataListing`].
#[derive(Debug, Clone, PartialEq)]
pub struct DataFile {
    /// The file's path, relative to the source's path.
    pub path: PathBuf,
    pub size: u64,
    pub stamp: Stamp,
}

impl DataFile {
    /// Returns the state of a file that is in no listing, or `None` if there is no file.
    pub fn at(path: PathBuf) -> Option<Self> {
        let found = path.metadata().ok().filter(Metadata::is_file)?;
        Some(Self { path, size: found.len(), stamp: Stamp::of(&found) })
    }
}

/// The files of a data source at one time.
#[derive(Debug, Clone, PartialEq)]
pub struct DataListing {
    pub source: DataSource,
    /// The files, sorted by the bytes of their paths.
    pub files: Vec<DataFile>,
}

/// A path whose file differs between two listings. A side is `None` where there is no such file.
#[derive(Debug, Clone, Copy)]
pub struct Difference<'a> {
    pub path: &'a Path,
    pub then: Option<&'a DataFile>,
    pub now: Option<&'a DataFile>,
}

impl DataListing {
    /// Lists a source's files. It follows links, and skips what cannot be read, which no run can
    /// read either.
    pub fn take(source: &DataSource) -> Self {
        let mut walk = Walk { source, files: Vec::new(), above: Vec::new(), coarse_change: None };
        let starts = match &source.kind {
            DataKind::Set | DataKind::Link => vec![String::new()],
            DataKind::Each(glob) => Pattern::new(glob)
                .ok()
                .and_then(|pattern| pattern.find(&source.path).ok())
                .unwrap_or_default(),
        };
        for start in starts {
            if let Ok(metadata) = files::under(&source.path, start.as_ref()).metadata() {
                walk.visit(start.into(), &metadata);
            }
        }
        walk.await_next_tick();
        walk.files.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Self { source: source.clone(), files: walk.files }
    }

    /// Loads a stored listing. Returns `None` if it is not stored in this project, or is damaged.
    pub fn load(store: &Store, fingerprint: &DataFingerprint) -> Option<Self> {
        let parse = |line: &[u8]| {
            let mut parts = line.strip_suffix(&[0])?.splitn(3, |&byte| byte == b' ');
            let mut text = || str::from_utf8(parts.next()?).ok();
            let (stamp, size) = (text()?.parse().ok()?, text()?.parse().ok()?);
            Some(DataFile { path: OsStr::from_bytes(parts.next()?).into(), size, stamp })
        };
        let bytes = fs::read(listing_path(store, &fingerprint.listing)).ok()?;
        let files = bytes.split_inclusive(|&byte| byte == 0).map(parse).collect::<Option<_>>()?;
        let is_whole = labq_core::short_hash(&bytes) == fingerprint.listing;
        is_whole.then(|| Self { source: fingerprint.source.clone(), files })
    }

    pub fn is_stored(store: &Store, fingerprint: &DataFingerprint) -> bool {
        listing_path(store, &fingerprint.listing).exists()
    }

    /// Returns the hash of all names and bytes, if the budget allows for reading the new files.
    pub fn content(&self, store: &Store, budget: HashBudget) -> Option<String> {
        Hashes::open(store).content(self, budget)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for DataFile { path, size, stamp } in &self.files {
            // Writing to memory cannot fail.
            let _ = write!(bytes, "{stamp} {size} ");
            bytes.extend(path.as_os_str().as_bytes());
            bytes.push(0);
        }
        bytes
    }

    /// Returns the listing's fingerprint. It stores nothing and reads no data file.
    pub fn fingerprint(&self, store: &Store) -> DataFingerprint {
        let listing = labq_core::short_hash(self.to_bytes());
        let content = known_content(store, &listing);
        DataFingerprint {
            source: self.source.clone(),
            listing,
            content,
            altered: Default::default(),
        }
    }

    /// Stores the listing, and hashes as many of its files as the budget allows.
    pub fn store(&self, store: &Store, budget: HashBudget) -> io::Result<DataFingerprint> {
        let mut fingerprint = self.fingerprint(store);
        let file = listing_path(store, &fingerprint.listing);
        if !files::exists(&file) {
            fs::create_dir_all(files::parent(&file))?;
            let draft = files::real_fs().scratch_name_in(files::parent(&file));
            let mut options = fs::OpenOptions::new();
            options.write(true).create_new(true).options_mut().mode(self.listing_mode());
            let mut written = options.open(draft.path())?;
            written.write_all(&self.to_bytes())?;
            written.sync_all()?;
            fs::rename(draft.path(), file)?;
        }
        if fingerprint.content.is_none() {
            fingerprint.content = self.content(store, budget);
        }
        if let Some(content) = &fingerprint.content {
            note_content(store, &fingerprint.listing, content)?;
        }
        Ok(fingerprint)
    }

    /// Returns a mode that shows the names only to those who can list all of the folders.
    fn listing_mode(&self) -> u32 {
        let folders: HashSet<&Path> =
            self.files.iter().flat_map(|file| file.path.ancestors().skip(1)).collect();
        let found = folders.iter().flat_map(|folder| self.source.path.join(folder).metadata());
        found.fold(0o644, |mode, folder| mode & (folder.mode() | 0o600))
    }

    pub fn path_of(&self, file: &DataFile) -> PathBuf {
        files::under(&self.source.path, &file.path)
    }

    pub fn get(&self, path: &Path) -> Option<&DataFile> {
        self.files.get(self.position(path)?)
    }

    pub(super) fn position(&self, path: &Path) -> Option<usize> {
        self.files.binary_search_by(|file| file.path.as_os_str().cmp(path.as_os_str())).ok()
    }

    /// Returns the files that were added, removed, written to or merely touched.
    pub fn differences<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let earlier = self.files.iter().filter_map(|file| {
            let later = now.get(&file.path);
            (later != Some(file)).then_some(Difference {
                path: &file.path,
                then: Some(file),
                now: later,
            })
        });
        let added = now.files.iter().filter(|file| self.get(&file.path).is_none());
        earlier.chain(added.map(|file| Difference {
            path: &file.path,
            then: None,
            now: Some(file),
        }))
    }
}

fn listing_path(store: &Store, listing: &str) -> PathBuf {
    folder(store, "data").join(listing)
}

/// Returns the hash of a listing's names and bytes, once all of its files have been read.
pub fn known_content(store: &Store, listing: &str) -> Option<String> {
    fs::read_to_string(listing_path(store, listing).with_extension("content")).ok()
}

/// Stores the hash that [`known_content`] returns.
pub fn note_content(store: &Store, listing: &str, content: &str) -> io::Result<()> {
    write_if_missing(&listing_path(store, listing).with_extension("content"), || content.into())
}

struct Walk<'a> {
    source: &'a DataSource,
    files: Vec<DataFile>,
    /// The device and inode of each folder that the walk is in, since links can form a loop.
    above: Vec<(u64, u64)>,
    /// The latest change on a file system that keeps whole seconds, as Lustre does.
    coarse_change: Option<i64>,
}

impl Walk<'_> {
    fn visit(&mut self, relative: PathBuf, metadata: &Metadata) {
        let identity = (metadata.dev(), metadata.ino());
        if self.source.without.contains(&relative) {
            return;
        }
        if metadata.is_file() {
            if metadata.ctime_nsec() == 0 {
                self.coarse_change = self.coarse_change.max(Some(metadata.ctime()));
            }
            let (size, stamp) = (metadata.size(), Stamp::of(metadata));
            self.files.push(DataFile { path: relative, size, stamp });
            return;
        }
        let path = files::under(&self.source.path, &relative);
        if self.above.contains(&identity) || is_environment(&path) {
            return;
        }
        self.above.push(identity);
        for entry in std::fs::read_dir(&path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let metadata = if is_link { entry.path().metadata() } else { entry.metadata() };
            if is_data(&name)
                && let Ok(metadata) = metadata
            {
                self.visit(relative.join(name), &metadata);
            }
        }
        self.above.pop();
    }

    /// Waits for the next second if a file with whole-second times has changed in this one.
    ///
    /// A second write within the same second would leave that file's stamp as it is. The wait keeps
    /// this from happening once anything has been built on the listing.
    fn await_next_tick(&self) {
        let now = Timestamp::now();
        if self.coarse_change == Some(now.as_second()) {
            let rest = 1_000 - u64::from(now.subsec_millisecond().unsigned_abs());
            std::thread::sleep(std::time::Duration::from_millis(rest));
        }
    }
}

pub(super) fn is_data(name: &OsString) -> bool {
    !is_part(name) && !NEVER_DATA.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
}
