//! Tells the caches and models that runs have left in `data/` or outside the project from the
//! user's files and from downloads.
//!
//! Times alone are no guide there, since people add to their data while runs are going.

use std::path::Path;

use labq_core::job::Job;
use labq_core::provenance::{JobText, Mentions, entry_text};
use labq_core::submission::Submission;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::outputs::Outputs;
use labq_store::{Store, files};

use super::history::{PastRun, config_name};
use super::kinds::{is_archive, is_log, is_model, is_named_cache};
use crate::provenance::DATA_FOLDER;

/// Whose a file is that appeared while a run was going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The run has written it, and the next could read it.
    Run,
    /// Nothing says whether the run has written it.
    RunOrUser,
    /// It is the user's, or a library's download.
    Other,
}

/// A path outside the project that a job names, and that has changed under its runs.
#[derive(Debug, Clone, Copy)]
pub struct OutsideRoot<'a> {
    pub path: &'a Path,
    /// Whether a run found nothing there.
    pub was_empty: bool,
}

/// What is known of the files that some runs may have written.
pub struct Caches<'a> {
    store: &'a Store,
    outputs: Outputs,
    /// For each version of each job, the paths that it mentions and those that it writes to.
    jobs: Vec<(Mentions, Mentions)>,
    texts: Vec<JobText>,
}

impl<'a> Caches<'a> {
    pub fn of<'r>(store: &'a Store, runs: impl Iterator<Item = &'r PastRun<'r>>) -> Self {
        let mut runs: Vec<&PastRun<'_>> = runs.collect();
        runs.dedup_by_key(|past| (past.number, &past.job.name));
        let texts: Vec<JobText> =
            runs.iter().filter_map(|past| text_of(store, past.submission, past.job)).collect();
        let jobs = texts.iter().map(|text| (text.mentions(), text.written())).collect();
        let outputs = Outputs::read(store, runs.iter().map(|past| config_name(past.job)));
        Self { store, outputs, jobs, texts }
    }

    /// Whether the jobs only add to a file, as to a tally that all their runs share.
    fn is_only_appended_to(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let uses = Vec::from_iter(self.texts.iter().map(|text| text.uses_of(&name)));
        uses.iter().any(|it| it.appends) && !uses.iter().any(|it| it.may_read)
    }

    /// Judges a file by its path in the `data/` of any machine.
    pub fn owner_of(&self, inside: &Path, is_harmless: bool) -> Owner {
        let path = Path::new(DATA_FOLDER).join(inside);
        let here = self.store.root().join(&path);
        let names = |mentions: &Mentions| {
            let folder = files::parent(&path);
            mentions.spells_out(&path)
                && (folder == Path::new(DATA_FOLDER) || mentions.reaches_into(folder))
        };
        if here.exists() && !self.outputs.has(&here) {
            Owner::Other
        } else if is_named_cache(inside) || self.jobs.iter().any(|(_, written)| names(written)) {
            Owner::Run
        } else if is_harmless && !self.jobs.iter().any(|(mentioned, _)| names(mentioned)) {
            Owner::Other
        } else if here.exists() {
            Owner::RunOrUser
        } else {
            Owner::Run
        }
    }

    /// Judges a file below a path outside the project.
    pub fn owner_outside(&self, path: &Path, root: OutsideRoot<'_>, is_harmless: bool) -> Owner {
        let OutsideRoot { path: root, was_empty } = root;
        let is_written = self.jobs.iter().any(|(_, written)| written.spells_out(path));
        let may_be_download = is_archive(path)
            || root.file_name().is_some_and(|it| it.to_string_lossy().contains("data"));
        let is_mentioned =
            !may_be_download && self.jobs.iter().any(|(mentioned, _)| mentioned.spells_out(path));
        if (is_written || is_mentioned) && (is_log(path) || self.is_only_appended_to(path)) {
            Owner::Other
        } else if is_written
            || is_named_cache(path.strip_prefix(root).unwrap_or(path))
            || (was_empty && (is_mentioned || (is_model(path) && !is_harmless)))
        {
            Owner::Run
        } else if is_mentioned || !is_harmless {
            Owner::RunOrUser
        } else {
            Owner::Other
        }
    }
}

/// Returns the text of a job, as it was in a submission.
pub fn text_of(store: &Store, submission: &Submission, job: &Job) -> Option<JobText> {
    let submitted = submission.jobs.iter().find(|it| it.job.name == job.name)?;
    let code = CodeFiles::load(store, submission.provenance(submitted).code_files()?)?;
    Some(code.text_of(store, entry_text(job)))
}
