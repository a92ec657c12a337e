//! Finds an input that git ignores, and that the job would silently do without.

use std::path::{Path, PathBuf};

use labq_core::provenance::{PathUse, Role, is_named_output};
use labq_store::snapshot;

use super::{Fault, JobInProject, is_absolute};

pub fn fault(job: &JobInProject<'_>, used: &PathUse) -> Option<Fault> {
    // The inputs of a job with batches are left out of the copy on purpose.
    let has_batches = job.code.submitted.job.each.is_some();
    if used.role != Role::OptionalInput || is_absolute(&used.template) || has_batches {
        return None;
    }
    let fixed = PathBuf::from_iter(used.template.split('/').take_while(|it| !it.contains('*')));
    let path = job.resolve(&fixed);
    if !is_data(&path) || !has_data(&job.root.join(&path)) || reaches_runs(job, &path) {
        return None;
    }
    let path = path.display();
    Some(Fault {
        outcome: format!("run without {path}, which git ignores"),
        help: format!(
            "add `link = [\"{path}\"]` to the job, or name it in .labqignore if runs should do \
             without it"
        ),
    })
}

/// Hidden files hold settings and secrets, and a README only keeps a folder in git.
fn is_data(path: &Path) -> bool {
    let is_plain = |part: &str| !part.starts_with('.') && !part.starts_with("README");
    path != Path::new("") && path.iter().all(|part| is_plain(&part.to_string_lossy()))
}

fn has_data(path: &Path) -> bool {
    let holds_outputs = path.file_name().is_some_and(|name| is_named_output(name.as_ref()));
    let mut entries = path.read_dir().into_iter().flatten().flatten();
    path.is_file() || (!holds_outputs && entries.any(|it| is_data(it.file_name().as_ref())))
}

/// Whether runs get some of what is at a path, or the user has said that they should not.
fn reaches_runs(job: &JobInProject<'_>, path: &Path) -> bool {
    let links = job.submission.code.links.iter().map(Path::new);
    job.is_linked(path)
        || job.code.files.paths().chain(links).any(|it| it.starts_with(path) && is_data(it))
        || snapshot::is_ruled_out(&job.root, path)
}
