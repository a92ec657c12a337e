//! What a job's text says about the files that it uses.

use std::path::Path;

use labq_core::job::Job;
use labq_core::provenance::{FileUses, JobText, Mentions, entry_text};
use labq_core::submission::Submission;
use labq_store::Store;
use labq_store::fingerprints::code::CodeFiles;

/// The files that one version of a job names.
pub struct JobPaths {
    text: JobText,
    pub mentioned: Mentions,
    pub written: Mentions,
}

impl JobPaths {
    /// Reads the text of a job, as it was in a submission.
    pub fn of(store: &Store, submission: &Submission, job: &Job) -> Option<Self> {
        let submitted = submission.jobs.iter().find(|it| it.job.name == job.name)?;
        let code = CodeFiles::load(store, submission.provenance(submitted).code_files()?)?;
        let text = code.text_of(store, entry_text(job));
        Some(Self { mentioned: text.mentions(), written: text.written(), text })
    }

    /// Returns what the job visibly does with the files that have this one's name.
    pub fn uses_of(&self, path: &Path) -> FileUses {
        self.text.uses_of(&path.file_name().unwrap_or_default().to_string_lossy())
    }
}
