//! Keeping a stored snapshot as private as the files that it was made from.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use fs_err as fs;

use super::listing::{CodeListing, Kind};
use crate::{Store, files};

const OWNER: u32 = 0o700;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const EVERYONE: u32 = 0o777;

impl CodeListing {
    /// Takes from the stored files each permission that their originals do not give. That includes
    /// what a folder above them denies, since no such folder guards a file in the pool.
    pub(super) fn narrow_modes(&self, store: &Store, stored: &Path) -> io::Result<()> {
        let top = narrow(&self.root, stored, EVERYONE)?;
        // The project's own folder guards a store that lies in it.
        let top = if store.root() == self.root { EVERYONE } else { top };
        let mut allowed_in = HashMap::from([(Path::new(""), top)]);
        for (path, kind) in &self.items {
            if matches!(kind, Kind::Link(_)) {
                continue;
            }
            let allowed = allowed_in.get(files::parent(path)).copied().unwrap_or(OWNER);
            let inside = narrow(&self.root.join(path), &stored.join(path), allowed)?;
            if *kind == Kind::Folder {
                allowed_in.insert(path, inside);
            }
        }
        Ok(())
    }

    /// Whether every user who can reach the store can also read all of the code.
    pub(super) fn is_public(&self, store: &Store) -> bool {
        let is_readable = |path: &Path| {
            let Ok(found) = path.symlink_metadata() else { return false };
            let needed = if found.is_dir() { 0o055 } else { 0o044 };
            found.mode() & needed == needed
        };
        (store.root() == self.root || is_readable(&self.root))
            && self.items.keys().all(|path| is_readable(&self.root.join(path)))
    }
}

/// Narrows the mode of one copy. Returns the permissions that are left for what lies in it.
fn narrow(original: &Path, copy: &Path, allowed: u32) -> io::Result<u32> {
    let Some(original) = files::optional(fs::metadata(original))? else { return Ok(OWNER) };
    let stored = fs::metadata(copy)?;
    let given = allowed & permissions_for(&original, &stored);
    let mode = stored.mode() & EVERYONE;
    if mode & (given | OWNER) != mode {
        // A Samba share may refuse, and so does a file that another user has stored.
        let _ = fs::set_permissions(copy, PermissionsExt::from_mode(mode & (given | OWNER)));
    }
    let mut inside = OWNER;
    for class in [GROUP, OTHERS] {
        if given & class & 0o111 != 0 {
            inside |= class;
        }
    }
    Ok(inside)
}

/// Returns the original's permissions. If the copy has another group, its members count as others.
fn permissions_for(original: &Metadata, copy: &Metadata) -> u32 {
    let mode = original.mode();
    if original.gid() == copy.gid() { mode } else { (mode & !GROUP) | (mode & OTHERS) << 3 }
}
