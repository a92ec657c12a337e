//! Finding the files that a job's `each` matches, where they are.

use labq_core::Refusal;
use labq_core::description::RemoteTarget;
use labq_core::inputs::{Each, Root};
use labq_core::job::Job;
use labq_core::text::{count, printable};
use labq_store::Error;
use labq_store::dataset::Pattern;

use super::Part;
use crate::errand::{Errand, name_of};
use crate::failure::{Result, refuse};
use crate::project::Project;
use crate::workspace::Workspace;

impl Part {
    pub fn find_inputs(
        &mut self,
        project: &Project,
        workspace: &Workspace,
        target: Option<&RemoteTarget>,
    ) -> Result<()> {
        let Some(each) = &self.sweep.job.each else { return Ok(()) };
        let files = match find(&self.sweep.job, each, project, workspace, target) {
            // A later job can build on its results where its own inputs are not to be had.
            Err(failure)
                if !self.is_named && workspace.tree.job_folder(&self.sweep.job.name).exists() =>
            {
                workspace.warnings.once(&format!(
                    "taking the results of {} as they are: {}",
                    self.sweep.job.name,
                    failure.message()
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

fn find(
    job: &Job,
    each: &Each,
    project: &Project,
    workspace: &Workspace,
    target: Option<&RemoteTarget>,
) -> Result<Vec<String>> {
    let pattern = Pattern::new(&each.glob)?;
    let errand = Errand::new(project, workspace, project.supplies(&[job], &[], name_of(target))?);
    let is_here = match &each.root {
        Root::Project => true,
        Root::Absolute => false,
        Root::Data(name) => {
            errand.supplies.get(name).is_some_and(|set| set.there.is_none() && !set.writable)
        }
    };
    let (files, folder) = match target.filter(|_| !is_here) {
        Some(target) => find_on(target, each, &errand)?,
        None => {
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

/// Any batch may go to any host, so all must have the same files.
fn find_on(
    target: &RemoteTarget,
    each: &Each,
    errand: &Errand<'_>,
) -> Result<(Vec<String>, String)> {
    let base = if each.root == Root::Absolute {
        Pattern::new(&each.glob)?.base
    } else {
        Default::default()
    };
    let answers = errand.visit(target, false, |courier| {
        let folder =
            each.folder(&courier.station.data, &courier.station.project).unwrap_or_default();
        Ok((
            courier.find(&folder, &each.glob)?,
            format!(
                "{} on {}",
                labq_store::dataset::under(&folder, &base).display(),
                courier.station.name()
            ),
        ))
    })?;
    let (mut found, mut failure): (Option<(Vec<String>, String)>, _) = (None, None);
    for (host, answer) in answers {
        match (answer, &found) {
            (Err(error), _) => {
                failure = failure.or(Some(Refusal::new(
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
    match (found, failure) {
        (None, Some(refusal)) => Err(Error::Unavailable(refusal).into()),
        (found, _) => Ok(found.unwrap_or_default()),
    }
}
