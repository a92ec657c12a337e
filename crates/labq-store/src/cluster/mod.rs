//! The files through which a submission's workers, and the relay on the login node, agree.
//!
//! They lie in `slurm/` in the ledger entry. Nobody is in charge, so whatever must have one
//! outcome is a folder that is renamed into place with that outcome inside.

mod array_registry;
mod folded;
mod run_log;
mod sweeper;

use std::io;
use std::path::{Path, PathBuf};

use crate::ports::{Commit, Fs};
use crate::{Store, files, ledger};
pub use array_registry::{ArrayFlag, ArrayRegistry};
pub use folded::{fold, is_folded};
pub use run_log::{Recovery, RunLog, next_step};
pub use sweeper::Sweeper;

pub fn folder(store: &Store, submission: u32) -> PathBuf {
    ledger::entry_folder(store, submission).join("slurm")
}

/// Returns the folder for what Slurm and the workers themselves print.
pub fn logs(store: &Store, submission: u32) -> PathBuf {
    folder(store, submission).join("logs")
}

/// Makes a submission's folders on the cluster. From then on its runs may start.
pub fn create_folders(store: &Store, submission: u32) -> io::Result<()> {
    let (fs, folder) = (store.fs(), folder(store, submission));
    let names = ["logs", run_log::STEPS, run_log::CANCELS, array_registry::ARRAYS];
    if fs.exists(&folder) {
        // Some purges take empty folders.
        let mut lost = names.iter().map(|name| folder.join(name)).filter(|path| !fs.exists(path));
        return lost.try_for_each(|path| fs.create_dir_all(&path));
    }
    let draft = fs.scratch_folder_in(&store.scratch())?;
    for name in names {
        fs.create_dir(&draft.path().join(name))?;
    }
    fs.place_once(draft.path(), &folder)
}

/// Puts a folder with one file in a place that only one can take.
pub(crate) fn commit_file(fs: Fs, place: &Path, name: &str, content: &[u8]) -> io::Result<Commit> {
    let draft = fs.scratch_name_in(files::parent(place));
    fs.create_dir(draft.path())?;
    fs.write_synced(&draft.path().join(name), content)?;
    fs.commit_once(draft.path(), place, || fs.holds(&place.join(name), content))
}
