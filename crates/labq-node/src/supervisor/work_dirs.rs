//! Where an attempt works and writes: in its supervisor's copy of the code, or, if its job
//! resumes, where the run's earlier attempts did.

use std::path::{Path, PathBuf};

use labq_core::template;
use labq_engine::attempt::{Attempt, HostSubmission};
use labq_store::attempt::Record;
use labq_store::files::Relocation;
use labq_store::resume_dir::ResumeDir;
use labq_store::work_copy::WorkCopy;
use labq_store::{Result, files, kept_copy, stand_ins};
use serde::{Deserialize, Serialize};

use crate::work_files;

/// The folders that one attempt works in and writes to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Folders {
    /// The root of the code.
    pub work: PathBuf,
    pub out: PathBuf,
    /// What `{previous_out}` names. Only an attempt that resumes has it.
    pub previous_out: Option<PathBuf>,
}

/// A supervisor's working copy of the code, which its attempts use one after another.
#[derive(Debug)]
pub struct WorkDirs {
    /// The folder that holds the copy.
    folder: PathBuf,
    copy: Option<WorkCopy>,
    /// Whether files of the copy were substituted, which makes it unfit for another job.
    has_substitutes: bool,
}

impl WorkDirs {
    pub fn new(host_submission: &HostSubmission) -> Self {
        Self {
            folder: host_submission.work.join(files::unique_token()),
            copy: None,
            has_substitutes: false,
        }
    }

    /// Discards the copy if it holds the substitutes of the previous job.
    pub fn change_job(&mut self) {
        if self.copy.is_some() && self.has_substitutes {
            self.has_substitutes = false;
            self.copy = None;
        }
    }

    /// Returns the attempt's folders, and creates the working copy if there is none yet.
    pub fn prepare(&mut self, attempt: &Attempt<'_>) -> Result<Folders> {
        if let Some(resume_dir) = attempt.resume_dir() {
            return prepare_resuming(attempt, &resume_dir);
        }
        let project = &attempt.host_submission.submission.root;
        if self.copy.is_none() {
            let root = WorkCopy::root_in(&self.folder, project);
            if let Some(mut copy) = work_files::plan_copy(attempt.host_submission, &root)? {
                files::remove_by_force(&root)?;
                copy.create()?;
                stand_ins::place(&attempt.host_submission.work, &root, project)?;
                self.copy = Some(copy);
            }
        }
        let work = self.copy.as_ref().map_or(project.as_path(), WorkCopy::root).to_owned();
        Ok(Folders { work, out: attempt.folder.saves(), previous_out: None })
    }

    /// Replaces files of the working copy. Each pair is a path in the copy and its source.
    pub fn substitute(
        &mut self,
        attempt: &Attempt<'_>,
        work: &Path,
        files: &[(PathBuf, PathBuf)],
    ) -> Result<()> {
        let mut resuming_copy = None;
        if attempt.job.resume.is_some() && !files.is_empty() {
            resuming_copy = work_files::plan_copy(attempt.host_submission, work)?;
        }
        let Some(copy) = resuming_copy.as_mut().or(self.copy.as_mut()) else { return Ok(()) };
        self.has_substitutes |= !files.is_empty() && attempt.job.resume.is_none();
        for (path, source) in files {
            copy.substitute(path, source)?;
        }
        Ok(())
    }

    /// Returns the folder for links to an attempt's input files. It is beside the copy, since a
    /// shared drive may not support links.
    pub fn inputs_folder(&self) -> PathBuf {
        self.folder.with_extension("inputs")
    }

    /// Moves the files that the attempt has left into its folder, unless a later attempt is to
    /// resume from them.
    pub fn collect(&mut self, attempt: &Attempt<'_>, record: &Record) -> Result<()> {
        attempt.collect(record, || {
            let relocation = &mut Relocation::into_attempt(&attempt.folder);
            work_files::collect_save_path(attempt, &record.work, relocation)?;
            let Some(copy) = &mut self.copy else { return Ok(relocation.repair_links(None)?) };
            if copy.collect(&attempt.folder.saves(), relocation)?.is_err() {
                // The next run makes a new copy, and says what is wrong if that fails too.
                self.copy = None;
            }
            Ok(())
        })
    }

    /// Stops using the copy after a failed collection, and returns where the run's files are. The
    /// copy holds some of them, and so is unfit for another run.
    pub fn keep_uncollected(&mut self, attempt: &Attempt<'_>) -> Option<PathBuf> {
        if let Some(resume_dir) = attempt.resume_dir() {
            return Some(resume_dir.path().to_owned());
        }
        let copy = self.copy.take()?;
        self.folder = attempt.host_submission.work.join(files::unique_token());
        Some(work_files::keep_copy(attempt, copy.root()))
    }
}

impl Drop for WorkDirs {
    fn drop(&mut self) {
        // After a panic, the copy may hold the files of a run, which the agent salvages.
        if !std::thread::panicking() {
            // The agent tries again when the submission is finished.
            let _ = files::remove_by_force(&self.folder);
            let _ = files::remove(&self.inputs_folder());
        }
    }
}

/// Prepares the folders of an attempt whose job resumes.
fn prepare_resuming(attempt: &Attempt<'_>, resume_dir: &ResumeDir) -> Result<Folders> {
    if attempt.starts_afresh() {
        resume_dir.set_aside(&attempt.folder)?;
    }
    let has_history = resume_dir.has_history();
    let HostSubmission { local_dir, submission, .. } = attempt.host_submission;
    let work = resume_dir.prepare_work(&submission.code)?;
    if has_history {
        let aside = attempt.folder.path().join("edited-code");
        kept_copy::renew(resume_dir, local_dir, &submission.code, &submission.root, &work, &aside)?;
    }
    let written = resume_dir.previous_out();
    let resume_program = attempt.job.resume_program();
    let out = resume_dir.prepare_out(resume_program.is_some())?;
    let words = resume_program.iter().flat_map(|program| program.words());
    let reads_previous_out = words
        .flat_map(|word| template::names(word))
        .any(|name| template::stands_for(name, "previous_out"));
    let previous_out = if !has_history {
        None
    } else if written.is_some() || reads_previous_out {
        // If the resume command reads earlier output and there is none, the first command runs.
        written
    } else {
        Some(out.clone())
    };
    Ok(Folders { work, out, previous_out })
}
