//! Finds out whether a job has changed since its last submission, and when.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use labq_core::provenance::{JobText, entry_text};
use labq_core::submission::{Submission, SubmittedJob};
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::data::DataListing;
use labq_store::own_files::OwnFile;
use labq_store::project_state::ProjectState;

use super::history::{self, config_name};
use super::kinds::has_harmless_name;
use super::reusable::may_reuse;
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::ui;

/// How far apart the times of files may be that were copied or checked out together.
const COPYING_TIME: SignedDuration = SignedDuration::from_secs(1);

/// A job that differs from its last submission. A new job is compared with the last of any name.
pub struct ChangedJob<'a> {
    pub project_state: &'a ProjectState,
    pub submitted: &'a SubmittedJob,
    /// The number of that submission, unless this is the project's first.
    pub previous: Option<u32>,
    pub code: CodeFiles,
    pub text: JobText,
    /// The files that are older than this are from before the change.
    pub changed_at: Timestamp,
    /// The name of the file that was changed last, or else of the job.
    pub changed: String,
    /// The programs and settings files that have changed.
    pub edited: Vec<OwnFile>,
}

impl<'a> ChangedJob<'a> {
    /// Returns `None` if the job is as it was.
    pub fn find(
        project_state: &'a ProjectState,
        current: &CurrentInputs<'_>,
        submission: &Submission,
        submitted: &'a SubmittedJob,
    ) -> Option<Self> {
        let (store, job) = (&project_state.store, &submitted.job);
        let code = history::code_of(store, submission, job)?;
        let text = code.text_of(store, entry_text(job));
        let edited = text.scripts().filter_map(|it| OwnFile::at(store.root(), it)).collect();
        let (previous, changed_at, changed) = (None, Timestamp::MIN, job.name.clone());
        let job =
            Self { project_state, submitted, previous, code, text, changed_at, changed, edited };
        if project_state.submissions.is_empty() {
            job.at_first_submission()
        } else {
            job.since_last_submission(current)
        }
    }

    /// Takes the last edit of a script for the change.
    fn at_first_submission(mut self) -> Option<Self> {
        let latest = self.edited.iter().max_by_key(|file| file.modified)?;
        self.changed_at = latest.modified.checked_sub(COPYING_TIME).ok()?;
        self.changed = ui::path(&latest.path());
        Some(self)
    }

    fn since_last_submission(mut self, current: &CurrentInputs<'_>) -> Option<Self> {
        let (project_state, job) = (self.project_state, &self.submitted.job);
        let is_same = |other: &SubmittedJob| config_name(&other.job) == config_name(job);
        let earlier = project_state.submissions.iter();
        let (&previous, old_submission, old) = earlier
            .flat_map(|(number, it)| it.jobs.iter().map(move |job| (number, it, job)))
            .max_by_key(|(number, _, job)| (is_same(job), **number))?;

        let old_code = history::code_of(&project_state.store, old_submission, &old.job);
        let old_programs = old_code.unwrap_or_default().programs;
        self.edited.retain(|script| {
            let script = &*script.relative.0.to_string_lossy();
            let old_hash = old_programs.get(script);
            self.code.programs.get(script) != old_hash && (old_hash.is_some() || is_same(old))
        });
        let has_other_command = is_same(old) && job.command_id() != old.job.command_id();
        if self.edited.is_empty() && !has_other_command && !self.has_stale_latest_run(current) {
            return None;
        }
        (self.previous, self.changed_at) = (Some(previous), old_submission.at);
        let changed_data = self.data_changed_since(old);
        let latest = self.edited.iter().chain(&changed_data).max_by_key(|file| file.modified);
        if let Some(file) = latest.filter(|file| file.modified > old_submission.at) {
            (self.changed_at, self.changed) = (file.modified, ui::path(&file.path()));
        }
        Some(self)
    }

    fn has_stale_latest_run(&self, current: &CurrentInputs<'_>) -> bool {
        let name = &self.submitted.job.name;
        let runs = self.project_state.inventory.runs_of(name);
        runs.max_by_key(|found| found.run.ledger_ref()).is_some_and(|latest| {
            let staleness = Staleness::against_config(current, self.project_state, name);
            staleness.reason(Subject::from(&latest)).is_some()
        })
    }

    /// Returns the inputs in the job's data that are new or have been written to.
    fn data_changed_since(&self, old: &SubmittedJob) -> Vec<OwnFile> {
        let load = |it| DataListing::load(&self.project_state.store, it);
        let mut found = Vec::new();
        for (name, now) in &self.submitted.fingerprints.data {
            let old = old.fingerprints.data.get(name).filter(|old| old.listing != now.listing);
            let Some((old, now)) = old.and_then(|old| load(old).zip(load(now))) else { continue };
            for file in old.differences(&now).filter_map(|difference| difference.now) {
                let path = now.path_of(file);
                if !may_reuse(&self.text, &file.path, &path)
                    && !has_harmless_name(&file.path, &path)
                {
                    found.extend(OwnFile::at(&now.source.path, &file.path));
                }
            }
        }
        found
    }

    /// Whether the job gives `datasets` a function, and a module that it imports has changed. That
    /// library notices changes only in the script that was started.
    pub fn may_mislead_datasets(&self) -> bool {
        let command = entry_text(&self.submitted.job);
        let is_imported = |script: &Path| {
            let name = script.file_name().unwrap_or_default().to_string_lossy();
            name.ends_with(".py") && !command.contains(&*name)
        };
        self.edited.iter().any(|it| is_imported(&it.relative.0))
            && self.text.references().uses_package("datasets")
    }
}
