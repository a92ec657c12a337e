//! Tells the caches and models that runs have left in their data or outside the project from the
//! user's files and from downloads.
//!
//! Times alone are no guide there, since people add to their data while runs are going.

use std::path::Path;

use labq_core::provenance::{Mentions, Write};
use labq_store::fingerprints::outputs::Outputs;
use labq_store::{Store, files};

use super::history::{PastRun, config_name};
use super::job_files::JobFiles;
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
    /// The strongest sign that a run has written there.
    pub write: Write,
}

/// What is known of the files that some runs may have written.
pub struct Caches {
    outputs: Outputs,
    /// Each version of each job.
    jobs: Vec<JobFiles>,
}

impl Caches {
    pub fn of<'r>(store: &Store, runs: impl Iterator<Item = &'r PastRun<'r>>) -> Self {
        let mut runs: Vec<&PastRun<'_>> = runs.collect();
        runs.dedup_by_key(|past| (past.number, &past.job.name));
        let jobs = runs.iter().filter_map(|past| JobFiles::of(store, past.submission, past.job));
        let outputs = Outputs::read(store, runs.iter().map(|past| config_name(past.job)));
        Self { outputs, jobs: jobs.collect() }
    }

    /// Whether the jobs only add to a file, as to a tally that all their runs share.
    fn is_only_appended_to(&self, path: &Path) -> bool {
        let uses = Vec::from_iter(self.jobs.iter().map(|job| job.uses_of(path)));
        uses.iter().any(|it| it.appends) && !uses.iter().any(|it| it.may_read)
    }

    /// Judges a file of any machine by its path `inside` a folder of data, which this machine has too.
    pub fn owner_in_data(&self, folder_here: &Path, inside: &Path, is_harmless: bool) -> Owner {
        let (path, here) = (Path::new(DATA_FOLDER).join(inside), folder_here.join(inside));
        let names = |mentions: &Mentions| {
            let folder = files::parent(&path);
            mentions.spells_out(&path)
                && (folder == Path::new(DATA_FOLDER) || mentions.reaches_into(folder))
        };
        if here.exists() && !self.outputs.has(&here) {
            Owner::Other
        } else if is_named_cache(inside) || self.jobs.iter().any(|job| names(&job.written)) {
            Owner::Run
        } else if is_harmless && !self.jobs.iter().any(|job| names(&job.mentioned)) {
            Owner::Other
        } else if here.exists() {
            Owner::RunOrUser
        } else {
            Owner::Run
        }
    }

    /// Judges a file below a path outside the project.
    pub fn owner_outside(&self, path: &Path, root: OutsideRoot<'_>, is_harmless: bool) -> Owner {
        let OutsideRoot { path: root, write } = root;
        let is_written = self.jobs.iter().any(|job| job.written.spells_out(path));
        let may_be_download = is_archive(path)
            || root.file_name().is_some_and(|it| it.to_string_lossy().contains("data"));
        let is_mentioned =
            !may_be_download && self.jobs.iter().any(|job| job.mentioned.spells_out(path));
        let is_runs = is_written
            || is_named_cache(path.strip_prefix(root).unwrap_or(path))
            || (write == Write::Created && (is_mentioned || (is_model(path) && !is_harmless)));
        if (is_written || is_mentioned) && (is_log(path) || self.is_only_appended_to(path)) {
            Owner::Other
        } else if is_runs && write != Write::Possible {
            Owner::Run
        } else if is_runs || is_mentioned || !is_harmless {
            Owner::RunOrUser
        } else {
            Owner::Other
        }
    }
}
