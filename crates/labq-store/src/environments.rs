//! Python environments that a run has made in its working folder. They are not results.

use std::io;
use std::path::Path;

use crate::files;
use crate::ports::Fs;

/// All that the tools which make and fill an environment put at its top.
const TOP_LEVEL_NAMES: [&str; 21] = [
    ".gitignore",
    ".lock",
    "CACHEDIR.TAG",
    "bin",
    "cmake",
    "compiler_compat",
    "conda-meta",
    "condabin",
    "doc",
    "etc",
    "include",
    "lib",
    "lib64",
    "libexec",
    "man",
    "pyvenv.cfg",
    "sbin",
    "share",
    "ssl",
    "x86_64-conda-linux-gnu",
    "x86_64-conda_cos6-linux-gnu",
];

/// The folder in which Pixi keeps its environments, and its notes about them.
const PIXI_FOLDER: &str = ".pixi";

/// How many folders down to search: `.tox/py312` lies one down, and `build/envs/gpu` two.
const DEPTH: u32 = 2;

/// Whether a folder is a virtual environment or a conda environment.
pub fn is_environment(folder: &Path) -> bool {
    is_environment_in(files::real_fs(), folder)
}

pub(crate) fn is_environment_in(fs: Fs, folder: &Path) -> bool {
    fs.metadata(&folder.join("pyvenv.cfg")).is_ok() || fs.is_folder(&folder.join("conda-meta"))
}

/// How much of a folder [`discard_in`] has deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Discarded {
    WholeFolder,
    /// The folder is still there.
    PartOrNothing,
}

/// Deletes the environments in a folder that a run has made, or the folder if it is one itself. Any
/// other file in them stays.
pub fn discard_in(folder: &Path) -> Discarded {
    // What cannot be deleted is saved with the rest.
    discard(folder, DEPTH).unwrap_or(Discarded::PartOrNothing)
}

/// Does [`discard_in`] down to `depth`.
fn discard(folder: &Path, depth: u32) -> io::Result<Discarded> {
    if folder.ends_with(PIXI_FOLDER) {
        return files::remove_by_force(folder).map(|()| Discarded::WholeFolder);
    }
    let mut has_deleted = false;
    if is_environment(folder) {
        for name in TOP_LEVEL_NAMES {
            files::remove_by_force(&folder.join(name))?;
        }
        has_deleted = true;
    } else if depth > 0 {
        for entry in files::entries(folder)? {
            if entry.file_type()?.is_dir()
                && discard(&entry.path(), depth - 1)? == Discarded::WholeFolder
            {
                has_deleted = true;
            }
        }
    }
    if has_deleted && std::fs::remove_dir(folder).is_ok() {
        return Ok(Discarded::WholeFolder);
    }
    Ok(Discarded::PartOrNothing)
}
