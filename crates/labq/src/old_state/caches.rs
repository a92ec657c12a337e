//! Tells the caches and models that runs have left in their data or outside the project from the
//! user's files and from downloads.
//!
//! Times alone are no guide there, since people add to their data while runs are going.

use std::path::Path;

use labq_core::provenance::{JobText, Mentions, Write, entry_text, is_archive, is_log, is_model};
use labq_store::fingerprints::code::CodeFiles;
use labq_store::fingerprints::outputs::Outputs;
use labq_store::{Store, files};

use super::history::{self, PastRun, config_name};
use super::kinds::is_named_cache;
use super::places::FileInData;
use super::samples::Samples;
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
    jobs: Vec<JobText>,
    codes: Vec<CodeFiles>,
    samples: Samples,
}

impl Caches {
    pub fn of<'r>(store: &Store, runs: impl Iterator<Item = &'r PastRun<'r>>) -> Self {
        let mut runs: Vec<&PastRun<'_>> = runs.collect();
        runs.dedup_by_key(|past| (past.number, &past.job.name));
        let outputs = Outputs::read(store, runs.iter().map(|past| config_name(past.job)));
        let submitted = runs.iter().flat_map(|past| &past.submission.jobs);
        let data = submitted.flat_map(|job| job.fingerprints.data.values());
        let samples = Samples::of(store, data, &outputs);
        let text_and_code = |past: &&PastRun<'_>| {
            let code = history::code_of(store, past.submission, past.job)?;
            Some((code.text_of(store, entry_text(past.job)), code))
        };
        let (jobs, codes) = runs.iter().filter_map(text_and_code).unzip();
        Self { outputs, jobs, codes, samples }
    }

    /// Whether the jobs only add to a file, as to a tally that all their runs share.
    fn is_only_appended_to(&self, path: &Path) -> bool {
        let uses = Vec::from_iter(self.jobs.iter().map(|job| job.uses_of(path)));
        uses.iter().any(|it| it.appends) && !uses.iter().any(|it| it.may_read())
    }

    /// Whether a file is one more sample that the user has added to a data set.
    pub fn is_sample(&self, file: &FileInData<'_>) -> bool {
        let is_named = |job: &JobText| {
            job.mentioned().has_name_of(file.inside) || spells_out(job.written(), file)
        };
        file.is_in_set
            && self.samples.are_like(&file.here)
            && !is_named_cache(file.inside)
            && !self.jobs.iter().any(is_named)
            && file.here.exists()
    }

    /// Whether the code of a job has a file at this path.
    pub fn is_in_code(&self, path: &Path) -> bool {
        self.codes.iter().any(|code| code.has(&path.to_string_lossy()))
    }

    /// Whether the code of a job has a script of this name and size at its top.
    pub fn has_script(&self, store: &Store, name: &Path, size: u64) -> bool {
        let mut with_it = self.codes.iter().filter(|code| code.has(&name.to_string_lossy()));
        with_it.any(|code| code.read(store, name).is_some_and(|text| text.len() as u64 == size))
    }

    /// Whether a job has the file's very name.
    pub fn has_name_of(&self, path: &Path) -> bool {
        self.jobs.iter().any(|job| job.mentioned().has_name_of(path))
    }

    /// Whether a file is named after a sample beside it, as a smaller copy of a picture is.
    pub fn is_made_from_sample(&self, file: &FileInData<'_>) -> bool {
        self.samples.series.has_source_of(&file.here)
    }

    /// Judges a file in the data, unless it is a sample.
    pub fn owner_in_data(&self, file: &FileInData<'_>, is_harmless: bool) -> Owner {
        let is_written = self.jobs.iter().any(|job| spells_out(job.written(), file));
        let is_mentioned = self.jobs.iter().any(|job| spells_out(job.mentioned(), file));
        let is_runs = is_written || is_named_cache(file.inside);
        let is_here = file.here.exists();
        let seems_users = is_here && !self.outputs.has(&file.here);
        let was_sent = file.path != file.here;
        let is_users = seems_users && (was_sent || !(file.is_in_set || is_written));
        if is_users || (is_harmless && !is_runs && !is_mentioned) {
            Owner::Other
        } else if seems_users || (is_here && (file.is_in_set || !is_runs)) {
            // Nothing is moved out of the user's own data set on the evidence of a name.
            Owner::RunOrUser
        } else {
            Owner::Run
        }
    }

    /// Judges a file below a path outside the project.
    pub fn owner_outside(&self, path: &Path, root: OutsideRoot<'_>, is_harmless: bool) -> Owner {
        let OutsideRoot { path: root, write } = root;
        let is_written = self.jobs.iter().any(|job| job.written().spells_out(path));
        let may_be_download = is_archive(path)
            || root.file_name().is_some_and(|it| it.to_string_lossy().contains("data"));
        let is_mentioned =
            !may_be_download && self.jobs.iter().any(|job| job.mentioned().spells_out(path));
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

/// Whether some mentions have a file's name, and its folder if it lies in one.
fn spells_out(mentions: &Mentions, file: &FileInData<'_>) -> bool {
    let path = Path::new(DATA_FOLDER).join(file.inside);
    let is_at_top = file.inside.parent().is_none_or(|it| it.as_os_str().is_empty());
    mentions.spells_out(&path) && (is_at_top || mentions.reaches_into(files::parent(&path)))
}
