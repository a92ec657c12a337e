//! A snapshot as a list, from which it is repaired, and from which another machine builds it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::listing::{CodeListing, Kind};
use super::{backup, folder, id_of, pool, pooled_name};
use crate::transfer::AnyPath;
use crate::{Result, Store, files};

/// The list of all items in a snapshot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) id: String,
    pub(super) items: Vec<(AnyPath, Item)>,
}

/// One folder, file or link in a snapshot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Item {
    Folder,
    /// A file, by its name in the pool.
    File(String),
    Link(AnyPath),
}

impl Manifest {
    /// Returns the manifest of a stored snapshot, and repairs the snapshot if it needs that.
    pub fn of(store: &Store, id: &str) -> Result<Self> {
        super::check(store, id, store.root())
    }

    pub(super) fn new(id: &str, listing: &CodeListing, hashes: &[blake3::Hash]) -> Self {
        let item = |((path, kind), hash): ((&PathBuf, &Kind), _)| {
            let item = match kind {
                Kind::Folder => Item::Folder,
                Kind::File { .. } => Item::File(pooled_name(hash, kind)),
                Kind::Link(target) => Item::Link(AnyPath(target.clone())),
            };
            (AnyPath(path.clone()), item)
        };
        Self { id: id.to_owned(), items: listing.items.iter().zip(hashes).map(item).collect() }
    }

    /// Lists what a folder holds now, which need not be what `id` stands for.
    pub(super) fn of_folder(folder: &Path, id: &str) -> Result<Self> {
        let listing = CodeListing::of_snapshot(folder)?;
        Ok(Self::new(id, &listing, &listing.hashes()?))
    }

    /// Whether its items add up to its id.
    pub(super) fn matches_its_id(&self) -> bool {
        let mut parts = Vec::new();
        for (path, item) in self.items() {
            let (letter, hash) = match item {
                Item::Folder => (b'd', blake3::hash(b"")),
                Item::Link(target) => (b'l', blake3::hash(target.0.as_os_str().as_bytes())),
                Item::File(name) => {
                    let Some((letter, hex)) = name.as_bytes().split_last() else { return false };
                    let Ok(hash) = blake3::Hash::from_hex(hex) else { return false };
                    (*letter, hash)
                }
            };
            parts.push((path, letter, hash));
        }
        id_of(parts.into_iter()) == self.id
    }

    /// Returns the items, each folder before what is in it.
    pub fn items(&self) -> impl Iterator<Item = (&Path, &Item)> {
        self.items.iter().map(|(path, item)| (path.0.as_path(), item))
    }

    /// Returns each file, with its name in the pool.
    pub(super) fn pooled_files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.items().filter_map(|(path, item)| match item {
            Item::File(name) => Some((path, name.as_str())),
            _ => None,
        })
    }

    /// Returns each distinct file in `store`, with its place in the pool of the store at `other`.
    pub fn files(&self, store: &Store, other: &Path) -> Vec<(PathBuf, PathBuf)> {
        let (root, pool) = (folder(store, &self.id), pool(&Store::unchecked_at(other)));
        let mut pairs: Vec<_> =
            self.pooled_files().map(|(path, name)| (root.join(path), pool.join(name))).collect();
        pairs.sort_by(|a, b| a.1.cmp(&b.1));
        pairs.dedup_by(|a, b| a.1 == b.1);
        pairs
    }

    /// Builds or repairs the snapshot from the store's pool. If it fails for damaged files in the
    /// pool, it has deleted those, so that they can be sent again.
    pub fn assemble(&self, store: &Store) -> Result<()> {
        self.assemble_from(store, store.root())
    }

    /// Like [`Self::assemble`], and takes the files that the pool lacks from the folder `source`.
    pub fn assemble_from(&self, store: &Store, source: &Path) -> Result<()> {
        store.create()?;
        let place = folder(store, &self.id);
        if files::exists(&place) {
            self.restore(store, &place, source)?;
            files::real_fs().sync_all(&place)?;
        } else {
            let draft = files::real_fs().scratch_name_in(&store.scratch());
            self.restore(store, draft.path(), source)?;
            files::real_fs().sync_all(draft.path())?;
            // If another command was first, it has stored the same snapshot.
            let _ = super::install(draft.path(), store, &self.id)?;
        }
        Ok(backup::write(store, self)?)
    }
}
