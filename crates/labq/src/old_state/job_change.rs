//! Finds out how and when a job has changed since its last submission.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use labq_core::submission::SubmittedJob;
use labq_store::fingerprints::data::DataListing;
use labq_store::own_files::OwnFile;
use labq_store::project_state::ProjectState;

use super::history::{self, config_name};
use super::kinds::has_harmless_name;
use super::reusable::may_reuse;
use crate::provenance::{CurrentInputs, JobCode, Staleness, Subject};
use crate::ui;

/// How far apart the times of files may be that were copied or checked out together.
const COPYING_TIME: SignedDuration = SignedDuration::from_secs(1);

/// What has happened to a job since its last submission. A new job is compared with the last of any
/// name.
pub struct JobChange {
    /// The number and the time of that submission, unless this is the project's first.
    pub previous: Option<(u32, Timestamp)>,
    /// The programs and settings files that differ from that submission's.
    pub edited: Vec<OwnFile>,
    /// When the job became another, with the name of the file that changed last, or else of the job.
    change: Option<(Timestamp, String)>,
    /// The script that was saved last. It may have been put back after an edit.
    last_saved: Option<OwnFile>,
}

impl JobChange {
    pub fn find(
        project_state: &ProjectState,
        current: &CurrentInputs<'_>,
        code: &JobCode<'_>,
    ) -> Self {
        let (store, job) = (&project_state.store, &code.submitted.job);
        let mut edited =
            Vec::from_iter(code.text.scripts().filter_map(|it| OwnFile::at(store.root(), it)));
        let last_saved = edited.iter().max_by_key(|file| file.modified).cloned();
        let is_same = |other: &SubmittedJob| config_name(&other.job) == config_name(job);
        let earlier = project_state.submissions.iter();
        let last = earlier
            .flat_map(|(number, it)| it.jobs.iter().map(move |job| (number, it, job)))
            .max_by_key(|(number, _, job)| (is_same(job), **number));
        let Some((&number, submission, old)) = last else {
            return Self { previous: None, edited, change: None, last_saved };
        };

        let old_programs =
            history::code_of(store, submission, &old.job).unwrap_or_default().programs;
        edited.retain(|script| {
            let script = &*script.relative.0.to_string_lossy();
            let old_hash = old_programs.get(script);
            code.files.programs.get(script) != old_hash && (old_hash.is_some() || is_same(old))
        });
        let has_changed = !edited.is_empty()
            || (is_same(old) && job.command_id() != old.job.command_id())
            || is_latest_run_stale(project_state, current, &job.name);
        let change = has_changed.then(|| {
            let data = data_changed_since(project_state, code, old);
            let latest = edited.iter().chain(&data).max_by_key(|file| file.modified);
            match latest.filter(|file| file.modified > submission.at) {
                Some(file) => (file.modified, ui::path(&file.path())),
                None => (submission.at, job.name.clone()),
            }
        });
        Self { previous: Some((number, submission.at)), edited, change, last_saved }
    }

    /// Returns the name of what has changed since a file was written, if anything has.
    pub fn since(&self, file: &OwnFile) -> Option<String> {
        if let Some((_, name)) = self.change.as_ref().filter(|(at, _)| file.modified < *at) {
            return Some(name.clone());
        }
        let is_later =
            |script: &&OwnFile| script.modified.duration_since(file.modified) > COPYING_TIME;
        let script =
            self.last_saved.as_ref().filter(|it| self.is_new(file.modified) && is_later(it));
        script.map(|it| ui::path(&it.path()))
    }

    /// Whether a time is after the last submission.
    pub fn is_new(&self, time: Timestamp) -> bool {
        self.previous.is_none_or(|(_, at)| time > at)
    }

    /// Whether any file may be from before a change.
    pub fn is_any(&self) -> bool {
        self.change.is_some() || self.last_saved.as_ref().is_some_and(|it| self.is_new(it.modified))
    }

    /// Whether a Python module has changed that the `command` does not start.
    pub fn includes_import(&self, command: &str) -> bool {
        let is_imported = |script: &Path| {
            let name = script.file_name().unwrap_or_default().to_string_lossy();
            name.ends_with(".py") && !command.contains(&*name)
        };
        self.edited.iter().any(|it| is_imported(&it.relative.0))
    }
}

fn is_latest_run_stale(
    project_state: &ProjectState,
    current: &CurrentInputs<'_>,
    job: &str,
) -> bool {
    let runs = project_state.inventory.runs_of(job);
    runs.max_by_key(|found| found.run.ledger_ref()).is_some_and(|latest| {
        let staleness = Staleness::against_config(current, project_state, job);
        staleness.reason(Subject::from(&latest)).is_some()
    })
}

/// Returns the inputs in the job's data that are new or have been written to.
fn data_changed_since(
    project_state: &ProjectState,
    code: &JobCode<'_>,
    old: &SubmittedJob,
) -> Vec<OwnFile> {
    let load = |it| DataListing::load(&project_state.store, it);
    let mut found = Vec::new();
    for (name, now) in &code.submitted.fingerprints.data {
        let old = old.fingerprints.data.get(name).filter(|old| old.listing != now.listing);
        let Some((old, now)) = old.and_then(|old| load(old).zip(load(now))) else { continue };
        for file in old.differences(&now).filter_map(|difference| difference.now) {
            let path = now.path_of(file);
            if !may_reuse(&code.text, &file.path, &path) && !has_harmless_name(&file.path, &path) {
                found.extend(OwnFile::at(&now.source.path, &file.path));
            }
        }
    }
    found
}
