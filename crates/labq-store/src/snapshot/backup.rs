//! What a snapshot is repaired from: its manifest, and a second copy of each of its small files.
//!
//! Both are compressed, so that a search and replace over the whole project finds nothing in them.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;

use super::Manifest;
use crate::{Store, files};

/// The largest file that is backed up. A larger one is hardly source code, and is not worth storing
/// twice.
pub(super) const SMALL_FILE: u64 = 1 << 20;
const LARGEST_MANIFEST: usize = 256 << 20;
const FASTEST: u8 = 1;

/// Returns the folder with all backups. A manifest is named by its id, and a file as in the pool.
pub fn folder(store: &Store) -> PathBuf {
    store.snapshots().join("backups")
}

/// Adds what is missing for a snapshot. Nothing is flushed, since all is checked when it is read.
pub(super) fn write(store: &Store, manifest: &Manifest) -> io::Result<()> {
    let (backups, stored) = (folder(store), super::folder(store, &manifest.id));
    fs::create_dir_all(&backups)?;
    if read_manifest(store, &manifest.id).is_none() {
        let text = serde_json::to_vec(manifest)?;
        write_compressed(&backups.join(&manifest.id), &text, SystemTime::now())?;
    }
    for (path, name) in manifest.pooled_files() {
        if files::exists(&backups.join(name)) {
            continue;
        }
        let metadata = fs::metadata(stored.join(path))?;
        if metadata.len() <= SMALL_FILE {
            let content = fs::read(stored.join(path))?;
            write_compressed(&backups.join(name), &content, metadata.modified()?)?;
        }
    }
    Ok(())
}

fn write_compressed(path: &Path, content: &[u8], modified: SystemTime) -> io::Result<()> {
    let draft = files::real_fs().scratch_name_in(files::parent(path));
    let mut options = fs::OpenOptions::new();
    options.write(true).create_new(true).options_mut().mode(0o600);
    let mut file = options.open(draft.path())?;
    file.write_all(&compress_to_vec(content, FASTEST))?;
    // A Samba share may refuse, and the content is what counts.
    let _ = file.file().set_modified(modified);
    fs::rename(draft.path(), path)
}

fn read_compressed(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    decompress_to_vec_with_limit(&fs::read(path)?, limit)
        .map_err(|_| io::ErrorKind::InvalidData.into())
}

/// Reads the manifest of a snapshot, if it was kept and still adds up to that id.
pub(super) fn read_manifest(store: &Store, id: &str) -> Option<Manifest> {
    let text = read_compressed(&folder(store).join(id), LARGEST_MANIFEST).ok()?;
    let manifest: Manifest = serde_json::from_slice(&text).ok()?;
    (manifest.id == id && manifest.matches_its_id()).then_some(manifest)
}

/// Writes the file that has this name in the pool, with the time that it had.
pub(super) fn extract(store: &Store, name: &str, to: &Path) -> io::Result<()> {
    let backup = folder(store).join(name);
    fs::write(to, read_compressed(&backup, SMALL_FILE as usize)?)?;
    let _ = fs::File::open(to)?.file().set_modified(fs::metadata(backup)?.modified()?);
    Ok(())
}

/// Returns the backups that none of these snapshots needs.
pub fn unneeded(store: &Store, kept: &[&String]) -> io::Result<Vec<PathBuf>> {
    let mut needed = HashSet::new();
    for &id in kept {
        needed.insert(id.clone());
        if let Some(manifest) = read_manifest(store, id) {
            needed.extend(manifest.pooled_files().map(|(_, name)| name.to_owned()));
        }
    }
    let mut all = files::entries(&folder(store))?;
    all.retain(|entry| !needed.contains(&*entry.file_name().to_string_lossy()));
    Ok(all.iter().map(fs::DirEntry::path).collect())
}
