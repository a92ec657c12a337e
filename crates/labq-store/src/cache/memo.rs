//! What has been read from many small folders, kept in one file while those stay as they are.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use prost::Message;
use prost::bytes::Bytes;

use crate::ports::{Fs, Metadata};
use crate::{Store, parallel};

/// Fewer folders than this are quicker to read than to remember.
const FEWEST_FOLDERS: usize = 16;
/// A file this young could change again within the same tick of its disk's clock.
const YOUNGEST_SECONDS: i64 = 2;

/// The number of a byte string in a [`Memo`]. Equal strings mostly have one number.
pub type PartId = u32;

#[derive(Message)]
struct MemoFile {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    parts: Vec<Bytes>,
    #[prost(message, repeated, tag = "2")]
    rows: Vec<Row>,
}

/// What was read from one folder.
#[derive(Clone, Message)]
struct Row {
    #[prost(bytes = "bytes", tag = "1")]
    folder: Bytes,
    /// The part with the names of the sources, each of which ends with a zero.
    #[prost(uint32, tag = "2")]
    sources: PartId,
    #[prost(fixed64, tag = "3")]
    stamp: u64,
    #[prost(uint32, repeated, tag = "4")]
    parts: Vec<PartId>,
}

/// The files of one folder from which something is read.
#[derive(Debug)]
pub struct Sources<'a> {
    fs: Fs,
    folder: &'a Path,
    names: Vec<u8>,
    stamp: DefaultHasher,
    /// The second of the latest change.
    changed: i64,
}

impl<'a> Sources<'a> {
    fn new(fs: Fs, folder: &'a Path) -> Self {
        Self { fs, folder, names: Vec::new(), stamp: DefaultHasher::new(), changed: 0 }
    }

    /// Notes a file or a folder before it is read, and returns its size if it is there. The empty
    /// name stands for the folder itself.
    pub fn note(&mut self, name: impl AsRef<OsStr>) -> Option<u64> {
        self.names.extend(name.as_ref().as_bytes());
        self.names.push(0);
        self.add_stamp(name.as_ref())
    }

    fn add_stamp(&mut self, name: &OsStr) -> Option<u64> {
        let path = [self.folder.as_os_str().as_bytes(), name.as_bytes()].join(&b'/');
        let found = self.fs.metadata(Path::new(OsStr::from_bytes(&path))).ok();
        let stamp = |it: Metadata| (it.device, it.inode, it.size, it.modified, it.changed);
        found.map(stamp).hash(&mut self.stamp);
        self.changed = self.changed.max(found?.changed.0);
        Some(found?.size)
    }
}

/// What is known of one folder.
enum Reading<'a> {
    Remembered(&'a Row),
    Fresh { parts: Vec<Vec<u8>>, sources: Vec<u8>, stamp: Option<u64> },
    Nothing,
}

/// Some byte strings for each of many folders.
#[derive(Debug, Default)]
pub struct Memo {
    parts: Vec<Bytes>,
    /// The parts of each folder, in the order of the folders.
    rows: Vec<Option<Vec<PartId>>>,
}

impl Memo {
    /// Returns whether anything would be remembered of so many folders.
    pub fn is_worthwhile(store: &Store, folders: usize) -> bool {
        store.cache_folder().is_some() && folders >= FEWEST_FOLDERS
    }

    /// Calls `read` with the position of each folder, unless its answer is remembered under `name`
    /// and the sources that it noted are unchanged. An answer of `None` is not remembered.
    pub fn read_through(
        store: &Store,
        name: &str,
        folders: &[PathBuf],
        read: impl Fn(usize, &mut Sources<'_>) -> Option<Vec<Vec<u8>>> + Sync,
    ) -> Self {
        let is_worthwhile = Self::is_worthwhile(store, folders.len());
        let stored = if is_worthwhile { super::load(store, name) } else { None };
        let stored: MemoFile = stored.unwrap_or_default();
        let by_folder: HashMap<&[u8], &Row> =
            stored.rows.iter().map(|row| (&*row.folder, row)).collect();
        let latest = store.clock().now().as_second() - YOUNGEST_SECONDS;

        let numbered: Vec<_> = folders.iter().enumerate().collect();
        let readings = parallel::map(&numbered, |&(position, folder)| {
            if let Some(row) = by_folder.get(folder.as_os_str().as_bytes())
                && stored.is_current(row, Sources::new(store.fs(), folder))
            {
                return Reading::Remembered(row);
            }
            let mut sources = Sources::new(store.fs(), folder);
            let Some(parts) = read(position, &mut sources) else { return Reading::Nothing };
            let stamp = (sources.changed < latest).then(|| sources.stamp.finish());
            Reading::Fresh { parts, sources: sources.names, stamp }
        });

        let is_new = |it: &&Reading<'_>| matches!(it, Reading::Fresh { stamp: Some(_), .. });
        let is_to_be_saved =
            is_worthwhile && readings.iter().filter(is_new).count() >= FEWEST_FOLDERS;
        let (mut parts, mut rows, mut kept) = (Parts::new(&stored.parts), Vec::new(), Vec::new());
        for (folder, reading) in folders.iter().zip(&readings) {
            let (own, sources, stamp): (Vec<_>, _, _) = match reading {
                Reading::Remembered(row) => {
                    let own = row.parts.iter().map(|&id| parts.keep(id)).collect();
                    (own, parts.keep(row.sources), Some(row.stamp))
                }
                Reading::Fresh { parts: own, sources, stamp } => {
                    (own.iter().map(|part| parts.add(part)).collect(), parts.add(sources), *stamp)
                }
                Reading::Nothing => {
                    rows.push(None);
                    continue;
                }
            };
            if is_to_be_saved && let Some(stamp) = stamp {
                let folder = Bytes::copy_from_slice(folder.as_os_str().as_bytes());
                kept.push(Row { folder, sources, stamp, parts: own.clone() });
            }
            rows.push(Some(own));
        }
        let file = MemoFile { parts: parts.all, rows: kept };
        if is_to_be_saved {
            super::save(store, name, &file);
        }
        Self { parts: file.parts, rows }
    }

    /// Returns the parts of the folder at a position, if it has any.
    pub fn parts_of(&self, position: usize) -> Option<&[PartId]> {
        self.rows.get(position)?.as_deref()
    }

    pub fn bytes(&self, part: PartId) -> &[u8] {
        self.parts.get(part as usize).map_or(&[], |bytes| bytes)
    }
}

impl MemoFile {
    fn is_current(&self, row: &Row, mut sources: Sources<'_>) -> bool {
        let Some([names @ .., 0]) = self.parts.get(row.sources as usize).map(|names| &**names)
        else {
            return false;
        };
        for name in names.split(|&byte| byte == 0) {
            sources.add_stamp(OsStr::from_bytes(name));
        }
        sources.stamp.finish() == row.stamp
    }
}

/// The byte strings that are still needed, under new numbers.
struct Parts<'a> {
    stored: &'a [Bytes],
    all: Vec<Bytes>,
    /// The new number of each stored part that has been kept.
    kept: Vec<Option<PartId>>,
    /// The numbers of the added parts. The stored ones are not looked through, since hashing them
    /// takes longer than to keep a string twice.
    added: HashMap<&'a [u8], PartId>,
}

impl<'a> Parts<'a> {
    fn new(stored: &'a [Bytes]) -> Self {
        Self { stored, all: Vec::new(), kept: vec![None; stored.len()], added: HashMap::new() }
    }

    fn keep(&mut self, stored: PartId) -> PartId {
        let at = stored as usize;
        if let Some(&Some(id)) = self.kept.get(at) {
            return id;
        }
        let id = self.all.len() as PartId;
        self.all.push(self.stored.get(at).cloned().unwrap_or_default());
        if let Some(kept) = self.kept.get_mut(at) {
            *kept = Some(id);
        }
        id
    }

    fn add(&mut self, part: &'a [u8]) -> PartId {
        *self.added.entry(part).or_insert_with(|| {
            self.all.push(Bytes::copy_from_slice(part));
            self.all.len() as PartId - 1
        })
    }
}
