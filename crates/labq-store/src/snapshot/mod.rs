//! The project's code as it was at submission, kept as a plain folder.

mod fingerprint;
mod git;
mod ignore_files;
mod listing;
mod manifest;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::files::{self, Scratch};
use crate::{Result, Tree};
use listing::Kind;
pub use listing::{DEFAULT_LIMIT, Listing, Rules, is_environment};
pub use manifest::Manifest;

pub fn folder(tree: &Tree, id: &str) -> PathBuf {
    tree.snapshots().join(id)
}

/// Has each distinct file once.
pub fn pool(tree: &Tree) -> PathBuf {
    tree.snapshots().join("files")
}

fn pooled_name(hash: &blake3::Hash, kind: &Kind) -> String {
    format!("{hash}{}", kind.letter() as char)
}

/// Another command may store the same snapshot at the same time.
fn install(draft: &Path, tree: &Tree, id: &str) -> Result<()> {
    fs::create_dir_all(tree.snapshots())?;
    files::take_place(draft, &folder(tree, id))?;
    Ok(files::sync(&tree.snapshots())?)
}

/// The names that a stored snapshot goes by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub id: String,
    pub fingerprint: String,
}

impl Listing {
    /// Changes when a file changes that can have a bearing on a result.
    pub fn fingerprint(&self) -> Result<String> {
        self.fingerprint_at(&self.root, &self.hashes()?)
    }

    /// Stores the code, unless the same code is stored already.
    pub fn store(&self, tree: &Tree) -> Result<Snapshot> {
        let mut hashes = self.hashes()?;
        if !files::exists(&folder(tree, &self.id(&hashes))) {
            tree.create()?;
            let draft = Scratch::folder_in(&tree.scratch())?;
            self.copy_into(draft.path(), &pool(tree), &mut hashes)?;
            install(draft.path(), tree, &self.id(&hashes))?;
        }
        let id = self.id(&hashes);
        Ok(Snapshot { fingerprint: self.fingerprint_at(&folder(tree, &id), &hashes)?, id })
    }

    /// One for each item, in order.
    fn hashes(&self) -> io::Result<Vec<blake3::Hash>> {
        let hash = |(path, kind): (&PathBuf, &Kind)| match kind {
            Kind::File { .. } => hash_file(&self.root.join(path)),
            Kind::Folder => Ok(blake3::hash(b"")),
            Kind::Link(target) => Ok(blake3::hash(target.as_os_str().as_bytes())),
        };
        self.items.iter().map(hash).collect()
    }

    fn id(&self, hashes: &[blake3::Hash]) -> String {
        let mut all = Vec::new();
        for ((path, kind), hash) in self.items.iter().zip(hashes) {
            all.extend(
                [path.as_os_str().as_bytes(), &[0, kind.letter()], hash.as_bytes()].concat(),
            );
        }
        labq_core::short_hash(all)
    }

    /// Snapshots share unchanged files through hard links into `pool`. A file that is edited
    /// meanwhile gets the hash of what was copied.
    fn copy_into(&self, draft: &Path, pool: &Path, hashes: &mut [blake3::Hash]) -> Result<()> {
        fs::create_dir_all(pool)?;
        let mut fresh = Vec::new();
        for ((path, kind), hash) in self.items.iter().zip(hashes) {
            let copy = draft.join(path);
            let pooled = |hash: &blake3::Hash| pool.join(pooled_name(hash, kind));
            match kind {
                Kind::Folder => fs::create_dir(&copy)?,
                Kind::Link(target) => fs::os::unix::fs::symlink(target, &copy)?,
                Kind::File { .. } if std::fs::hard_link(pooled(hash), &copy).is_ok() => {}
                Kind::File { .. } => {
                    files::copy_file(&self.root.join(path), &copy)?;
                    *hash = hash_file(&copy)?;
                    fresh.push((copy, pooled(hash)));
                }
            }
        }
        files::sync_all(draft)?;
        for (copy, pooled) in fresh {
            // Where there are no hard links, each snapshot has its own copy.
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
