//! What the workers of a submission, and whoever looks in from the login node, agree through.
//!
//! It all lies in `slurm/` in the ledger entry. Nobody is in charge, so whatever must have one
//! outcome is a folder that is renamed into place with that outcome inside.

mod array_registry;
mod run_log;

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::files::{self, Scratch};
use crate::{Store, ledger};
pub use array_registry::{ArrayFlag, ArrayRegistry};
pub use run_log::{RunLog, next_step};

pub fn folder(store: &Store, submission: u32) -> PathBuf {
    ledger::entry_folder(store, submission).join("slurm")
}

/// For what Slurm and the workers themselves print.
pub fn logs(store: &Store, submission: u32) -> PathBuf {
    folder(store, submission).join("logs")
}

/// From then on its runs may start.
pub fn create_folders(store: &Store, submission: u32) -> io::Result<()> {
    let folder = folder(store, submission);
    if files::exists(&folder) {
        return Ok(());
    }
    let draft = Scratch::folder_in(&store.scratch())?;
    for name in ["logs", run_log::STEPS, run_log::CANCELS, array_registry::HIRES] {
        fs::create_dir(draft.path().join(name))?;
    }
    files::commit_once(draft.path(), &folder).map(drop)
}

/// Makes an empty file. False if it was there.
pub fn create_once(path: &Path) -> io::Result<bool> {
    match fs::File::create_new(path) {
        Err(error) if files::is_taken(&error) => Ok(false),
        other => other.map(|_| true),
    }
}

/// Puts a folder with one file in place. False if somebody else's is there.
fn settle(place: &Path, name: &str, content: &[u8]) -> io::Result<bool> {
    let draft = Scratch::name_in(files::parent(place));
    fs::create_dir(draft.path())?;
    files::write_synced(&draft.path().join(name), content)?;
    match fs::rename(draft.path(), place) {
        Ok(()) => Ok(true),
        // NFS can report a rename as failed that went through.
        Err(_) if fs::read(place.join(name)).is_ok_and(|there| there == content) => Ok(true),
        Err(error) if files::is_taken(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = files::entries(folder)?.into_iter();
    Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
}
