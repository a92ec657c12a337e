//! Files that make a large project quicker to read, and that hold nothing of their own.
//!
//! They lie in a private folder on a local disk. Each is checked against the project's files before
//! it is believed. So one that is missing, damaged or out of date costs only time.

mod line_map;
mod memo;

use std::io;
use std::path::{Path, PathBuf};

use prost::Message;
use prost::bytes::Bytes;

use crate::Store;
use crate::ports::Fs;
pub(crate) use line_map::LineMap;
pub use memo::{Memo, PartId, Sources};

/// A file that has not been written for this long may belong to a project that is gone.
const LIFETIME_SECONDS: i64 = 14 * 24 * 3600;

/// Returns the place of a store's cache file. Releases share none, so it needs no format number.
fn place(store: &Store, name: &str) -> Option<PathBuf> {
    let key = format!("{} {:?} {name}", env!("CARGO_PKG_VERSION"), store.root());
    Some(store.cache_folder()?.join(labq_core::short_hash(key)))
}

/// Reads a cache file, unless it is missing or its checksum is wrong.
fn load<T: Message + Default>(store: &Store, name: &str) -> Option<T> {
    let file = Bytes::from(store.fs().read(&place(store, name)?).ok()?);
    let (content, checksum) = file.split_last_chunk()?;
    if crc32c::crc32c(content) != u32::from_le_bytes(*checksum) {
        return None;
    }
    T::decode(file.slice(..content.len())).ok()
}

/// Writes a cache file if it can. The checksum stands in for a flush.
fn save(store: &Store, name: &str, content: &impl Message) {
    let (Some(folder), Some(place)) = (store.cache_folder(), place(store, name)) else { return };
    let mut file = content.encode_to_vec();
    file.extend(crc32c::crc32c(&file).to_le_bytes());
    let fs = store.fs();
    let write = || {
        fs.create_dir_all(folder)?;
        let draft = fs.scratch_name_in(folder);
        fs.write(draft.path(), &file)?;
        fs.rename(draft.path(), &place)?;
        remove_old(fs, folder, store.clock().now().as_second())
    };
    let _ = write();
}

fn remove_old(fs: Fs, folder: &Path, now: i64) -> io::Result<()> {
    for path in fs.paths(folder)? {
        if fs.symlink_metadata(&path)?.modified.0 < now - LIFETIME_SECONDS {
            fs.remove(&path)?;
        }
    }
    Ok(())
}
