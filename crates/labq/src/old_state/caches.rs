//! Tells the caches and models that runs have left in `data/` or outside the project from the
//! user's files and from downloads.
//!
//! Times alone are no guide there, since people add to their data while runs are going.

use std::path::Path;

use labq_core::job::Job;
use labq_core::provenance::{JobText, Mentions, entry_text, is_cache, is_document};
use labq_core::submission::Submission;
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::outputs::Outputs;
use labq_store::{Store, files};

use super::history::{PastRun, config_name};
use crate::provenance::DATA_FOLDER;

/// The extensions of saved models, from which libraries go on by themselves.
const MODEL_EXTENSIONS: [&str; 12] = [
    "bin",
    "ckpt",
    "h5",
    "hdf5",
    "joblib",
    "keras",
    "msgpack",
    "pkl",
    "pt",
    "pth",
    "rds",
    "safetensors",
];

/// The extensions under which data sets are downloaded.
const ARCHIVE_EXTENSIONS: [&str; 6] = ["bz2", "gz", "tar", "tgz", "xz", "zip"];

/// Whose a file is that appeared while a run was going.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The run has written it, and the next could read it.
    Run,
    /// The job names it, and nothing says whether it writes it or only reads it.
    RunOrUser,
    /// It is the user's, or a library's download.
    Other,
}

/// What is known of the files that some runs may have written.
pub struct Caches<'a> {
    store: &'a Store,
    outputs: Outputs,
    /// For each version of each job, the paths that it mentions and those that it writes to.
    jobs: Vec<(Mentions, Mentions)>,
}

impl<'a> Caches<'a> {
    pub fn of<'r>(store: &'a Store, runs: impl Iterator<Item = &'r PastRun<'r>>) -> Self {
        let mut runs: Vec<&PastRun<'_>> = runs.collect();
        runs.dedup_by_key(|past| (past.number, &past.job.name));
        let mentions = |past: &&PastRun<'_>| {
            let text = text_of(store, past.submission, past.job)?;
            Some((text.mentions(), text.written()))
        };
        let outputs = Outputs::read(store, runs.iter().map(|past| config_name(past.job)));
        Self { store, outputs, jobs: runs.iter().filter_map(mentions).collect() }
    }

    /// Judges a file by its path in the `data/` of any machine.
    pub fn owner_of(&self, inside: &Path) -> Owner {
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
        } else if !self.jobs.iter().any(|(mentioned, _)| names(mentioned)) {
            Owner::Other
        } else if here.exists() {
            Owner::RunOrUser
        } else {
            Owner::Run
        }
    }

    /// Judges a file below `root`, a path outside the project. `was_empty` says whether a run found
    /// nothing there.
    pub fn owner_outside(&self, path: &Path, root: &Path, was_empty: bool) -> Owner {
        let has_extension =
            |all: &[&str]| path.extension().is_some_and(|it| all.iter().any(|e| it == *e));
        let is_model =
            has_extension(&MODEL_EXTENSIONS) || path.to_string_lossy().ends_with(".pth.tar");
        let is_written = self.jobs.iter().any(|(_, written)| written.spells_out(path));
        let is_mentioned = self.jobs.iter().any(|(mentioned, _)| mentioned.spells_out(path));
        let is_download = has_extension(&ARCHIVE_EXTENSIONS)
            || root.file_name().is_some_and(|it| it.to_string_lossy().contains("data"));
        if is_written
            || is_named_cache(path.strip_prefix(root).unwrap_or(path))
            || (was_empty && (is_model || (is_mentioned && !is_download)))
        {
            Owner::Run
        } else if is_model || (!is_download && (is_mentioned || (was_empty && !is_document(path))))
        {
            Owner::RunOrUser
        } else {
            Owner::Other
        }
    }
}

/// Whether a file or its folder is called a cache. Libraries keep their downloads deeper in one.
pub fn is_named_cache(path: &Path) -> bool {
    path.iter().rev().take(2).any(|part| is_cache(part.as_ref()))
}

/// Returns the text of a job, as it was in a submission.
pub fn text_of(store: &Store, submission: &Submission, job: &Job) -> Option<JobText> {
    let submitted = submission.jobs.iter().find(|it| it.job.name == job.name)?;
    let code = CodeFiles::load(store, submission.provenance(submitted).code_files()?)?;
    Some(code.text_of(store, entry_text(job)))
}
