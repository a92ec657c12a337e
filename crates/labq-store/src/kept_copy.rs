//! Repairing the copy of the code that a resuming run keeps between its attempts.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fs_err as fs;
use labq_core::code::Code;

use crate::git_folder::{self, GitFolder};
use crate::resume_dir::ResumeDir;
use crate::snapshot::{self, Item, is_script};
use crate::{Result, Store, files};

/// Restores the code that a purge has taken from the copy at `work`, or that was edited by anybody
/// but the run. What was in its place goes to `aside`.
pub fn renew(
    resume_dir: &ResumeDir,
    local_dir: &Store,
    code: &Code,
    project: &Path,
    work: &Path,
    aside: &Path,
) -> Result<()> {
    let Some(id) = &code.snapshot else { return Ok(()) };
    let marker = resume_dir.end_marker();
    let ended = files::optional(fs::metadata(&marker))?.map(|m| (m.ctime(), m.ctime_nsec()));
    let stored = snapshot::folder(local_dir, id);
    fs::create_dir_all(work)?;
    for (path, item) in snapshot::check(local_dir, id, project)?.items() {
        let copy = work.join(path);
        let Ok(found) = copy.symlink_metadata() else {
            if files::parent(&copy).symlink_metadata().is_ok_and(|parent| parent.is_dir()) {
                files::copy_all(&stored.join(path), &copy)?;
            }
            continue;
        };
        let Item::File(name) = item else { continue };
        let is_later = ended.is_some_and(|ended| (found.ctime(), found.ctime_nsec()) > ended);
        // A run keeps no progress in a script, so any edit of one is undone.
        if found.is_file() && (is_later || is_script(path)) && !snapshot::has_content(&copy, name) {
            files::move_beside(&copy, &aside.join(path))?;
            files::copy_file(&stored.join(path), &copy)?;
            // Bytecode of the edited file could pass for that of the original.
            files::remove(&copy.with_file_name("__pycache__"))?;
        }
    }
    files::remove(&marker)?;
    if let Some(git) = &code.git {
        snapshot::check(local_dir, git, project)?;
        GitFolder::new(snapshot::folder(local_dir, git)).create(&work.join(git_folder::NAME))?;
    }
    Ok(())
}
