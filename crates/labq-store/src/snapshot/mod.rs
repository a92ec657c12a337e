//! The project's code as it was at submission, kept as a plain folder.

pub mod backup;
mod fingerprint;
mod git;
mod git_export;
mod git_history;
mod ignore_files;
mod listing;
mod manifest;
mod modes;
mod repair;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::ports::Commit;
use crate::{Result, Store, files};
pub use git::REPOSITORY_VARIABLES;
pub use ignore_files::is_ruled_out;
use listing::Kind;
pub use listing::{CodeListing, DEFAULT_LIMIT, SnapshotRules, is_script};
pub use manifest::{Item, Manifest};
pub use repair::{Checked, check, is_whole};

pub fn folder(store: &Store, id: &str) -> PathBuf {
    store.snapshots().join(id)
}

/// Returns the text of each of the [`source_files`].
pub fn texts(folder: &Path) -> impl Iterator<Item = String> + use<> {
    source_files(folder).filter_map(|path| fs::read_to_string(path).ok())
}

/// Returns the files in a snapshot's folder, or a copy of it, that could be programs.
pub fn source_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_source = |entry: &ignore::DirEntry| {
        entry.path().extension().is_none_or(|extension| extension != "md")
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() <= backup::SMALL_FILE)
    };
    let all = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    all.filter(is_source).map(ignore::DirEntry::into_path)
}

/// Returns the folder that has each distinct file of all snapshots once.
pub fn pool(store: &Store) -> PathBuf {
    store.snapshots().join("files")
}

fn pooled_name(hash: &blake3::Hash, kind: &Kind) -> String {
    format!("{hash}{}", kind.letter() as char)
}

/// Whether a file has the content that this name in the pool stands for.
pub(crate) fn has_content(file: &Path, pooled_name: &str) -> bool {
    file.is_file() && hash_file(file).is_ok_and(|hash| pooled_name.starts_with(&*hash.to_hex()))
}

/// Computes a snapshot's id from each item's path, the letter of its kind and its hash.
fn id_of<'a>(items: impl Iterator<Item = (&'a Path, u8, blake3::Hash)>) -> String {
    let mut all = Vec::new();
    for (path, letter, hash) in items {
        all.extend([path.as_os_str().as_bytes(), &[0, letter], hash.as_bytes()].concat());
    }
    labq_core::short_hash(all)
}

/// Renames a draft into place. Returns `Lost` if another command stored the same snapshot first.
fn install(draft: &Path, store: &Store, id: &str) -> Result<Commit> {
    fs::create_dir_all(store.snapshots())?;
    let commit = store.fs().commit_once(draft, &folder(store, id), || false)?;
    files::sync(&store.snapshots())?;
    Ok(commit)
}

/// The names that a stored snapshot goes by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub id: String,
    pub fingerprint: String,
}

impl CodeListing {
    /// Returns a fingerprint that changes whenever a file changes that can affect a result.
    pub fn fingerprint(&self) -> Result<String> {
        self.fingerprint_at(&self.root, &self.hashes()?)
    }

    /// Stores the code. If the same code is stored already, that is checked and repaired.
    pub fn store(&self, store: &Store) -> Result<Snapshot> {
        let (id, hashes) = self.store_files(store)?;
        Ok(Snapshot { fingerprint: self.fingerprint_at(&folder(store, &id), &hashes)?, id })
    }

    /// Stores the files, and returns the snapshot's id and the hashes of what was stored.
    fn store_files(&self, store: &Store) -> Result<(String, Vec<blake3::Hash>)> {
        let mut hashes = self.hashes()?;
        store.create()?;
        let mut is_new = false;
        if !files::exists(&folder(store, &self.id(&hashes))) {
            // Nobody else may look in before the files have their modes. A Samba share may refuse.
            let holder = files::real_fs().scratch_folder_in(&store.scratch())?;
            let _ = fs::set_permissions(holder.path(), PermissionsExt::from_mode(0o700));
            let draft = holder.path().join("snapshot");
            fs::create_dir(&draft)?;
            self.copy_into(store, &draft, &mut hashes)?;
            is_new = install(&draft, store, &self.id(&hashes))? == Commit::Won;
        }
        let id = self.id(&hashes);
        let manifest = Manifest::new(&id, self, &hashes);
        if !is_new {
            manifest.restore(store, &folder(store, &id), &self.root)?;
            self.narrow_modes(store, &folder(store, &id))?;
        }
        backup::write(store, &manifest)?;
        Ok((id, hashes))
    }

    /// Returns a hash for each item, in order.
    fn hashes(&self) -> io::Result<Vec<blake3::Hash>> {
        let hash = |(path, kind): (&PathBuf, &Kind)| match kind {
            Kind::File { .. } => hash_file(&self.root.join(path)),
            Kind::Folder => Ok(blake3::hash(b"")),
            Kind::Link(target) => Ok(blake3::hash(target.as_os_str().as_bytes())),
        };
        self.items.iter().map(hash).collect()
    }

    fn id(&self, hashes: &[blake3::Hash]) -> String {
        let items = self.items.iter().zip(hashes);
        id_of(items.map(|((path, kind), hash)| (path.as_path(), kind.letter(), *hash)))
    }

    /// Copies the code into `draft`. Snapshots share unchanged files through hard links into the
    /// pool. A file that is edited meanwhile gets the hash of what was copied.
    fn copy_into(&self, store: &Store, draft: &Path, hashes: &mut [blake3::Hash]) -> Result<()> {
        let pool = pool(store);
        fs::create_dir_all(&pool)?;
        let mut fresh = Vec::new();
        for ((path, kind), hash) in self.items.iter().zip(hashes) {
            let copy = draft.join(path);
            let pooled = |hash: &blake3::Hash| pool.join(pooled_name(hash, kind));
            match kind {
                Kind::Folder => fs::create_dir(&copy)?,
                Kind::Link(target) => files::links::store(target, &copy)?,
                Kind::File { .. }
                    if has_content(&pooled(hash), &pooled_name(hash, kind))
                        && std::fs::hard_link(pooled(hash), &copy).is_ok() => {}
                Kind::File { .. } => {
                    files::copy_file(&self.root.join(path), &copy)?;
                    *hash = hash_file(&copy)?;
                    fresh.push((copy, pooled(hash)));
                }
            }
        }
        self.narrow_modes(store, draft)?;
        files::real_fs().sync_all(draft)?;
        for (copy, pooled) in fresh {
            // A file that is in the pool already is damaged. Without hard links, each snapshot has
            // its own copy.
            let _ = std::fs::remove_file(&pooled);
            let _ = std::fs::hard_link(copy, pooled);
        }
        Ok(())
    }
}

fn hash_file(path: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(fs::File::open(path)?)?.finalize())
}

#[cfg(test)]
mod tests;
