//! The hashes of data files' content. A file is read once, and again only after it has changed.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use fs_err as fs;

use super::data::{DataFile, DataListing, Stamp};
use super::{append_lines, folder, read_lines};
use crate::Store;

/// After this much reading, the new hashes are stored.
const BYTES_BETWEEN_SAVES: u64 = 1 << 30;

/// How many bytes and files may be read for hashing.
#[derive(Debug, Clone, Copy)]
pub struct HashBudget {
    bytes: u64,
    files: usize,
}

impl HashBudget {
    /// As much as a submission or a run may be kept waiting for.
    pub const BRIEF: Self = Self { bytes: 64 << 20, files: 2_000 };
    pub const ALL: Self = Self { bytes: u64::MAX, files: usize::MAX };

    /// Takes one file of this size from the budget. Returns whether there was enough left.
    pub(super) fn spend(&mut self, size: u64) -> bool {
        let is_enough = self.files > 0 && self.bytes >= size;
        if is_enough {
            *self = Self { bytes: self.bytes - size, files: self.files - 1 };
        }
        is_enough
    }
}

/// A cache of content hashes by stamp. New hashes are saved when it is dropped.
#[derive(Debug)]
pub struct Hashes {
    file: PathBuf,
    known: HashMap<Stamp, u128>,
    unsaved: Vec<(Stamp, u128)>,
    unsaved_bytes: u64,
}

impl Hashes {
    pub fn open(store: &Store) -> Self {
        let file = folder(store, "hashes");
        let parse = |line: &str| {
            let (stamp, hash) = line.split_once(' ').filter(|(_, hash)| hash.len() == 32)?;
            Some((stamp.parse().ok()?, u128::from_str_radix(hash, 16).ok()?))
        };
        let known = read_lines(&file).lines().filter_map(parse).collect();
        Self { file, known, unsaved: Vec::new(), unsaved_bytes: 0 }
    }

    /// Returns a file's hash, and reads the file if need be. Returns `None` if the file changed
    /// before it was ever read.
    pub fn of(&mut self, listing: &DataListing, file: &DataFile) -> Option<u128> {
        self.of_state(&listing.path_of(file), file.stamp, file.size)
    }

    /// Returns the hash of what a file holds now.
    pub fn of_path(&mut self, path: &Path) -> Option<u128> {
        let found = path.metadata().ok()?;
        self.of_state(path, Stamp::of(&found), found.len())
    }

    /// Returns a hash as records have it.
    pub fn text(hash: u128) -> String {
        format!("{hash:032x}")
    }

    fn of_state(&mut self, path: &Path, stamp: Stamp, size: u64) -> Option<u128> {
        if let Some(&hash) = self.known.get(&stamp) {
            return Some(hash);
        }
        if !stamp.fits(path) {
            return None;
        }
        let hash = hash_start(path, size).ok()?;
        // The file may have changed while it was read.
        if !stamp.fits(path) {
            return None;
        }
        self.known.insert(stamp, hash);
        self.unsaved.push((stamp, hash));
        self.unsaved_bytes += size;
        if self.unsaved_bytes > BYTES_BETWEEN_SAVES {
            self.save();
        }
        Some(hash)
    }

    /// Whether two files have the same bytes. If that cannot be told any more, they differ.
    pub fn are_equal(
        &mut self,
        then: (&DataListing, &DataFile),
        now: (&DataListing, &DataFile),
    ) -> bool {
        then.1.stamp == now.1.stamp
            || (then.1.size == now.1.size
                && self.of(then.0, then.1).is_some_and(|hash| self.of(now.0, now.1) == Some(hash)))
    }

    /// Whether the file at `path` begins with all that `earlier` held.
    pub fn is_continued(&self, earlier: &DataFile, path: &Path) -> bool {
        let hash = self.known.get(&earlier.stamp);
        hash.is_some_and(|&hash| hash_start(path, earlier.size).is_ok_and(|start| start == hash))
    }

    /// Hashes a listing's files, smallest first. Returns a hash of all names and bytes once all
    /// files are known.
    pub fn content(&mut self, listing: &DataListing, mut budget: HashBudget) -> Option<String> {
        let mut unhashed: Vec<&DataFile> =
            listing.files.iter().filter(|file| !self.known.contains_key(&file.stamp)).collect();
        unhashed.sort_by_key(|file| file.size);
        for file in unhashed.into_iter().take_while(|file| budget.spend(file.size)) {
            self.of(listing, file);
        }
        let mut all = Vec::new();
        for file in &listing.files {
            all.extend(file.path.as_os_str().as_encoded_bytes());
            all.push(0);
            all.extend(self.known.get(&file.stamp)?.to_le_bytes());
        }
        Some(labq_core::short_hash(all))
    }

    fn save(&mut self) {
        let lines =
            self.unsaved.drain(..).map(|(stamp, hash)| format!("{stamp} {}", Self::text(hash)));
        // The project may be read-only to this user, or deleted by now.
        if self.file.ancestors().nth(2).is_some_and(Path::exists) {
            let _ = append_lines(&self.file, lines);
        }
        self.unsaved_bytes = 0;
    }
}

impl Drop for Hashes {
    fn drop(&mut self) {
        self.save();
    }
}

/// Hashes the first `length` bytes of a file.
pub(crate) fn hash_start(path: &Path, length: u64) -> io::Result<u128> {
    let mut hash = [0; 16];
    let start = fs::File::open(path)?.take(length);
    blake3::Hasher::new().update_reader(start)?.finalize_xof().fill(&mut hash);
    Ok(u128::from_le_bytes(hash))
}
