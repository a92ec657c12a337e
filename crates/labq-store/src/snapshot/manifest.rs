//! A snapshot as a list, from which another machine builds it out of the files that it has.

use std::path::{Path, PathBuf};

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::listing::{Kind, Listing};
use super::{folder, pool, pooled_name};
use crate::files::{self, Scratch};
use crate::transfer::AnyPath;
use crate::{Result, Tree};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    id: String,
    items: Vec<(AnyPath, Item)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Item {
    Folder,
    /// Its name in the pool.
    File(String),
    Link(AnyPath),
}

impl Manifest {
    pub fn of(tree: &Tree, id: &str) -> Result<Self> {
        let listing = Listing::of_snapshot(&folder(tree, id))?;
        let item = |((path, kind), hash): ((&PathBuf, &Kind), _)| {
            let item = match kind {
                Kind::Folder => Item::Folder,
                Kind::File { .. } => Item::File(pooled_name(&hash, kind)),
                Kind::Link(target) => Item::Link(AnyPath(target.clone())),
            };
            (AnyPath(path.clone()), item)
        };
        Ok(Self {
            id: id.to_owned(),
            items: listing.items.iter().zip(listing.hashes()?).map(item).collect(),
        })
    }

    /// Each distinct file in `tree`, with its place in the pool of the tree at `other`.
    pub fn files(&self, tree: &Tree, other: &Path) -> Vec<(PathBuf, PathBuf)> {
        let (root, pool) = (folder(tree, &self.id), pool(&Tree::elsewhere(other)));
        let pair = |(path, item): &(AnyPath, Item)| match item {
            Item::File(name) => Some((root.join(&path.0), pool.join(name))),
            _ => None,
        };
        let mut pairs: Vec<_> = self.items.iter().filter_map(pair).collect();
        pairs.sort_by(|a, b| a.1.cmp(&b.1));
        pairs.dedup_by(|a, b| a.1 == b.1);
        pairs
    }

    /// All of its files must be in the tree's pool.
    pub fn assemble(&self, tree: &Tree) -> Result<()> {
        tree.create()?;
        let draft = Scratch::folder_in(&tree.scratch())?;
        for (path, item) in &self.items {
            let place = draft.path().join(&path.0);
            match item {
                Item::Folder => fs::create_dir(place)?,
                Item::Link(target) => fs::os::unix::fs::symlink(&target.0, place)?,
                Item::File(name) => {
                    let pooled = pool(tree).join(name);
                    std::fs::hard_link(&pooled, &place)
                        .or_else(|_| files::copy_file(&pooled, &place))?;
                }
            }
        }
        files::sync_all(draft.path())?;
        super::install(draft.path(), tree, &self.id)
    }
}
