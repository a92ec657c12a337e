//! Empty files above a copy of the code, at which a program's search upwards ends.
//!
//! Git, dotenv, rootutils and many others look for a marker in each folder above their own. Where
//! the copy lacks that marker, they would come to the live project's.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use fs_err as fs;

use crate::{files, git_folder};

/// Markers whose names do not start with a dot.
const MARKERS: [&str; 6] =
    ["pyproject.toml", "setup.py", "setup.cfg", "uv.toml", "pixi.toml", "package.json"];

/// The text of a `.git` at which git and its libraries stop, and find no repository.
const NO_REPOSITORY: &str = "gitdir: labq-runs-have-no-repository-here\n";

/// Puts stand-ins into `folder`, a folder of labq's own somewhere above the root of `copy`.
pub fn place(folder: &Path, copy: &Path, project: &Path) -> io::Result<()> {
    let has_git = |above: &Path| files::exists(&above.join(git_folder::NAME));
    if folder.ancestors().skip(1).any(has_git) {
        add(&folder.join(git_folder::NAME), NO_REPOSITORY)?;
    }
    let top = project.ancestors().find(|above| has_git(above)).unwrap_or(project);
    let mut names = BTreeSet::<OsString>::new();
    for live in folder.ancestors().skip(1) {
        if live.starts_with(top) && project.starts_with(live) {
            names.extend(files::entries(live).unwrap_or_default().iter().map(|e| e.file_name()));
        }
    }
    for name in names {
        let is_marker =
            name.as_encoded_bytes().starts_with(b".") || MARKERS.iter().any(|known| name == *known);
        if is_marker && name != ".labq" && !files::exists(&copy.join(&name)) {
            add(&folder.join(name), "")?;
        }
    }
    Ok(())
}

/// Writes a stand-in by a rename, since the supervisors of a submission share the folder.
fn add(path: &Path, text: &str) -> io::Result<()> {
    if files::exists(path) {
        return Ok(());
    }
    let draft = files::real_fs().scratch_name_in(files::parent(path));
    fs::write(draft.path(), text)?;
    fs::rename(draft.path(), path)
}
