//! Checking a stored snapshot before it is used, and repairing it.
//!
//! A search and replace over the project edits it, and a site's purge takes its old files. Any
//! number of processes may repair one at the same time, since each file is renamed into place.

use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::UserError;
use labq_core::code::Code;
use labq_core::text::first_few;

use super::listing::{CodeListing, Kind};
use super::manifest::Item;
use super::{Manifest, backup, folder, has_content, pool};
use crate::files::{self, Scratch};
use crate::{Error, Result, Store};

/// Stored code that has been found whole, or made so.
#[derive(Debug)]
pub struct Checked {
    store: Store,
    ids: Vec<String>,
    project: PathBuf,
    /// A hash that changes with every write to the stored code.
    signature: Option<blake3::Hash>,
}

impl Checked {
    /// Checks and repairs all that is stored for this code. Lost files may be found in `project`.
    pub fn new(store: &Store, code: &Code, project: &Path) -> Result<Self> {
        let ids = code.snapshots().cloned().collect();
        let mut checked =
            Self { store: store.clone(), ids, project: project.to_owned(), signature: None };
        checked.check_again()?;
        Ok(checked)
    }

    /// Checks the code again. It reads no file unless one has been written to since the last check.
    pub fn check_again(&mut self) -> Result<()> {
        let folders: Vec<PathBuf> = self.ids.iter().map(|id| folder(&self.store, id)).collect();
        let now = signature(&folders).ok();
        if now.is_none() || now != self.signature {
            for id in &self.ids {
                check(&self.store, id, &self.project)?;
            }
            self.signature = now;
        }
        Ok(())
    }
}

fn signature(folders: &[PathBuf]) -> io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    let mut pending = folders.to_vec();
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let found = entry.metadata()?;
            let stamp = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            hasher.update(format!("{stamp:?}").as_bytes());
            if found.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(hasher.finalize())
}

/// Whether a snapshot is there, just as it was stored. This writes nothing.
pub fn is_whole(store: &Store, id: &str) -> bool {
    Manifest::of_folder(&folder(store, id), id).is_ok_and(|found| found.matches_its_id())
}

/// Repairs a snapshot if it needs that, and returns its manifest.
pub fn check(store: &Store, id: &str, project: &Path) -> Result<Manifest> {
    let place = folder(store, id);
    let is_there = files::real_fs().exists_now(&place);
    if let Some(manifest) = backup::read_manifest(store, id) {
        manifest.restore(store, &place, project)?;
        return Ok(manifest);
    }
    if !is_there {
        return Err(beyond_repair(&place, "it has been deleted"));
    }
    let found = Manifest::of_folder(&place, id)?;
    if !found.matches_its_id() {
        return Err(beyond_repair(&place, "files in it have been changed or deleted"));
    }
    // The snapshot is whole, so it can be used even if the disk takes no backup.
    let _ = backup::write(store, &found);
    Ok(found)
}

fn beyond_repair(place: &Path, cause: &str) -> Error {
    Error::Refused(UserError::new(
        format!("the stored code in {} is damaged: {cause}", place.display()),
        "`labq run` stores the project's code again; keep .labq/ out of edits and purges",
    ))
}

impl Manifest {
    /// Makes `place` hold this snapshot and nothing else.
    pub(super) fn restore(&self, store: &Store, place: &Path, project: &Path) -> Result<()> {
        create_private_folder(place)?;
        let mut present = CodeListing::of_snapshot(place)?.items;
        let mut lost = Vec::new();
        for (path, item) in &self.items {
            let (path, at) = (&path.0, place.join(&path.0));
            match (item, present.remove(path)) {
                (Item::Folder, Some(Kind::Folder)) => {}
                (Item::Link(target), Some(Kind::Link(found))) if found == target.0 => {}
                (Item::File(name), Some(Kind::File { executable, .. }))
                    if has_content(&at, name) =>
                {
                    if executable != is_executable(name) {
                        set_private_mode(&at, name);
                    }
                }
                (Item::Folder, _) => {
                    if !at.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                        files::remove(&at)?;
                    }
                    create_private_folder(&at)?;
                }
                (Item::Link(target), _) => {
                    let draft = draft_in(store)?;
                    files::links::store(&target.0, draft.path())?;
                    rename_into_place(&draft, &at)?;
                }
                (Item::File(name), _) => match recover(store, name, &project.join(path))? {
                    Some(draft) => rename_into_place(&draft, &at)?,
                    None => lost.push(path.display().to_string()),
                },
            }
        }
        for added in present.keys().rev() {
            match files::remove_by_force(&place.join(added)) {
                // The path went with a folder that stood in the place of a file.
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
                other => files::optional(other).map(drop)?,
            }
        }
        if lost.is_empty() {
            return Ok(());
        }
        let cause = format!("no true copy of {} is left", first_few(lost, 3));
        Err(beyond_repair(&folder(store, &self.id), &cause))
    }
}

/// Finds the file with this name in the pool, among the backups, or else in the project.
fn recover(store: &Store, name: &str, original: &Path) -> io::Result<Option<Scratch>> {
    let (draft, pooled) = (draft_in(store)?, pool(store).join(name));
    if has_content(&pooled, name) {
        std::fs::hard_link(&pooled, draft.path())
            .or_else(|_| files::copy_file(&pooled, draft.path()))?;
        return Ok(Some(draft));
    }
    // A client would not send a file that is in the pool, even a damaged one. Another user's file
    // may have to stay.
    let _ = files::remove(&pooled);
    let is_extracted =
        backup::extract(store, name, draft.path()).is_ok() && has_content(draft.path(), name);
    if !is_extracted {
        if !has_content(original, name) {
            return Ok(None);
        }
        files::copy_file(original, draft.path())?;
    }
    set_private_mode(draft.path(), name);
    fs::create_dir_all(pool(store))?;
    // Where there are no hard links, each snapshot has its own copy.
    let _ = std::fs::hard_link(draft.path(), pooled);
    Ok(Some(draft))
}

fn draft_in(store: &Store) -> io::Result<Scratch> {
    fs::create_dir_all(store.scratch())?;
    Ok(files::real_fs().scratch_name_in(&store.scratch()))
}

fn rename_into_place(draft: &Scratch, at: &Path) -> io::Result<()> {
    if at.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        files::remove_by_force(at)?;
    }
    files::make_way(at)?;
    files::rename(draft.path(), at)
}

fn is_executable(pooled_name: &str) -> bool {
    pooled_name.ends_with('x')
}

/// Closes a file to all but its owner, since who else could read the original is no longer known.
fn set_private_mode(file: &Path, pooled_name: &str) {
    let mode = if is_executable(pooled_name) { 0o700 } else { 0o600 };
    // A Samba share may refuse, and the content is what counts.
    let _ = fs::set_permissions(file, PermissionsExt::from_mode(mode));
}

fn create_private_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(files::parent(folder))?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
