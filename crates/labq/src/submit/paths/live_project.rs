//! Finds an absolute path by which runs would use the live project's code, or overwrite its files.

use std::path::{Path, PathBuf};

use labq_core::provenance::{PathUse, Role, entry_text, is_script};
use labq_node::machine;
use labq_store::files;

use super::{Fault, JobInProject, is_absolute};

const IN_PLACE: &str = "or add --in-place to run in the project itself";

pub fn fault(job: &JobInProject<'_>, used: &PathUse) -> Option<Fault> {
    match used.role {
        Role::WorkingFolder | Role::FirstImportFolder | Role::LaterImportFolder => {
            let folder = in_project(job, used).filter(|it| runs_code_in(job, used.role, it))?;
            let folder = files::under(&job.root, &folder);
            Some(Fault {
                outcome: format!("use the code in {}, and not its own copy", folder.display()),
                help: format!("give that folder by a relative path, {IN_PLACE}"),
            })
        }
        Role::Overwritten => {
            // A program that seems to save a script only makes a backup of it.
            let file = in_project(job, used).filter(|it| !job.is_linked(it) && !is_script(it))?;
            job.root.join(&file).is_file().then(|| Fault {
                outcome: format!("overwrite {} in the project", file.display()),
                help: format!("have it write to {{out}} or to a relative path, {IN_PLACE}"),
            })
        }
        _ => None,
    }
}

/// Returns where an absolute path lies in the project.
fn in_project(job: &JobInProject<'_>, used: &PathUse) -> Option<PathBuf> {
    if !is_absolute(&used.template) {
        return None;
    }
    let path = machine::expand(&used.template).canonicalize().ok()?;
    Some(path.strip_prefix(&job.root).ok()?.to_owned())
}

/// Whether the job would take some of its programs from a folder of the project.
fn runs_code_in(job: &JobInProject<'_>, role: Role, folder: &Path) -> bool {
    let (text, command) = (&job.code.text, entry_text(&job.code.submitted.job));
    let is_started = |script: &Path| {
        script.parent() == Some(folder) && command.contains(&*script.to_string_lossy())
    };
    // Python looks first beside the script that it was started with, and so in the copy.
    let is_shadowed = role == Role::LaterImportFolder && text.scripts().any(is_started);
    !is_shadowed && text.scripts().any(|script| script.starts_with(folder))
}
