//! Finds the files that a job's `each` matches, on this machine or on the target's hosts.

use labq_core::UserError;
use labq_core::config::RemoteTarget;
use labq_core::inputs::{Each, Root};
use labq_core::job::Job;
use labq_core::text::{count, printable};
use labq_store::Error;
use labq_store::dataset::Pattern;

use super::RequestedJob;
use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::target_ops::{TargetOps, name_of};
use crate::workspace::Workspace;

impl RequestedJob {
    /// Fills in the input files of the sweep and of its trial, if the job has `each`.
    pub fn find_inputs(
        &mut self,
        project: &Project,
        workspace: &Workspace,
        target: Option<&RemoteTarget>,
    ) -> Result<()> {
        let Some(each) = &self.sweep.job.each else { return Ok(()) };
        let files = match find(&self.sweep.job, each, project, workspace, target) {
            // A later job can build on this job's results even where this job's inputs are missing.
            Err(error)
                if !self.is_named && workspace.store.job_folder(&self.sweep.job.name).exists() =>
            {
                workspace.warnings.once(&format!(
                    "taking the results of {} as they are: {}",
                    self.sweep.job.name,
                    error.message()
                ));
                Vec::new()
            }
            other => other?,
        };
        self.trial.files = files.iter().take(each.batch as usize).cloned().collect();
        self.sweep.files = files;
        Ok(())
    }
}

/// Returns the files that `each` matches, and refuses if there are none.
fn find(
    job: &Job,
    each: &Each,
    project: &Project,
    workspace: &Workspace,
    target: Option<&RemoteTarget>,
) -> Result<Vec<String>> {
    let pattern = Pattern::new(&each.glob)?;
    let target_ops =
        TargetOps::new(project, workspace, project.datasets(&[job], &[], name_of(target))?);
    let is_here = match &each.root {
        Root::Project => true,
        Root::Absolute => false,
        Root::Data(name) => target_ops
            .datasets
            .get(name)
            .is_some_and(|set| set.target_path.is_none() && !set.writable),
    };
    let (files, folder) = match target {
        Some(target) if !is_here => find_on_hosts(target, each, &target_ops)?,
        _ => {
            let folder = each.folder(&project.data(), &project.root).unwrap_or_default();
            (pattern.find(&folder)?, folder.display().to_string())
        }
    };
    if files.is_empty() {
        let earlier = job
            .after
            .first()
            .map(|first| format!("; if {first} makes them, first `labq run {first}`"));
        return refuse(
            format!(
                "the `each` of {} matches nothing: there is no {} in {folder}",
                job.name,
                printable(&each.glob)
            ),
            format!(
                "correct it; `**/` reaches into folders, and a `/` at the end matches folders{}",
                earlier.unwrap_or_default()
            ),
        );
    }
    Ok(files)
}

/// Returns the matching files on a remote target, and the folder that was searched. Any batch may
/// go to any host, so all hosts must have the same files.
fn find_on_hosts(
    target: &RemoteTarget,
    each: &Each,
    target_ops: &TargetOps<'_>,
) -> Result<(Vec<String>, String)> {
    let base = if each.root == Root::Absolute {
        Pattern::new(&each.glob)?.base
    } else {
        Default::default()
    };
    let answers = target_ops.for_each_host(target, false, |data_sync| {
        let folder = each
            .folder(&data_sync.host_setup.data, &data_sync.host_setup.project)
            .unwrap_or_default();
        Ok((
            data_sync.find(&folder, &each.glob)?,
            format!(
                "{} on {}",
                labq_store::files::under(&folder, &base).display(),
                data_sync.host_setup.name()
            ),
        ))
    })?;
    let mut found: Option<(Vec<String>, String)> = None;
    let mut first_error = None;
    for (host, answer) in answers {
        match (answer, &found) {
            (Err(error), _) => {
                first_error = first_error.or(Some(UserError::new(
                    format!("cannot look for files on {host}: {error}"),
                    error.help(),
                )))
            }
            (Ok((files, folder)), Some((first, place))) if files != *first => {
                return refuse(
                    format!(
                        "`each` matches {} in {place}, but {} in {folder}, and not the same",
                        count(first.len(), "file"),
                        files.len()
                    ),
                    format!("choose a host with --on {}:HOST", target.name),
                );
            }
            (Ok(answer), _) => found = Some(answer),
        }
    }
    match (found, first_error) {
        (None, Some(error)) => Err(Error::Unavailable(error).into()),
        (found, _) => Ok(found.unwrap_or_default()),
    }
}
