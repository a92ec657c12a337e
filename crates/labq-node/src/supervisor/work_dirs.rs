//! Where an attempt works and writes: in its supervisor's copy of the code, or, if its job
//! resumes, where the run's earlier attempts did.

use crate::work_files;
use std::path::{Path, PathBuf};

use labq_core::template;
use labq_store::attempt::Record;
use labq_store::files::Relocation;
use labq_store::resume_dir::ResumeDir;
use labq_store::work_copy::WorkCopy;
use labq_store::{Result, files, kept_copy, stand_ins};

use labq_engine::attempt::{Attempt, HostSubmission};

#[derive(Debug)]
pub struct Folders {
    /// The root of the code.
    pub work: PathBuf,
    pub out: PathBuf,
    /// Only for an attempt that resumes.
    pub previous_out: Option<PathBuf>,
}

#[derive(Debug)]
pub struct WorkDirs {
    /// Holds the copy.
    folder: PathBuf,
    copy: Option<WorkCopy>,
    /// The copy is then unfit for another job.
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

    pub fn change_job(&mut self) {
        self.copy.take_if(|_| std::mem::take(&mut self.has_substitutes));
    }

    pub fn prepare(&mut self, attempt: &Attempt<'_>) -> Result<Folders> {
        if let Some(resume_dir) = attempt.resume_dir() {
            return carry_on(attempt, &resume_dir);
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

    /// Puts other files in the place of some of the code.
    pub fn substitute(
        &mut self,
        attempt: &Attempt<'_>,
        work: &Path,
        files: &[(PathBuf, PathBuf)],
    ) -> Result<()> {
        let mut own = None;
        if attempt.job.resume.is_some() && !files.is_empty() {
            own = work_files::plan_copy(attempt.host_submission, work)?;
        }
        let Some(copy) = own.as_mut().or(self.copy.as_mut()) else { return Ok(()) };
        self.has_substitutes |= !files.is_empty() && attempt.job.resume.is_none();
        Ok(files.iter().try_for_each(|(path, source)| copy.substitute(path, source))?)
    }

    /// For links to an attempt's files. A drive may have no links.
    pub fn inputs_folder(&self) -> PathBuf {
        self.folder.with_extension("inputs")
    }

    /// Moves what the attempt has left into its own folder, unless another is to go on from it.
    pub fn collect(&mut self, attempt: &Attempt<'_>, record: &Record) -> Result<()> {
        attempt.collect(record, || {
            let relocation = &mut Relocation::into_attempt(&attempt.folder);
            work_files::collect_save_path(attempt, &record.work, relocation)?;
            match &mut self.copy {
                Some(copy) => Ok(copy.collect(&attempt.folder.saves(), relocation)?),
                None => Ok(relocation.mend_links(None)?),
            }
        })
    }

    /// After a failed collection, the copy holds some of the run's files and is unfit for another
    /// run. Says where those files are.
    pub fn hand_over(&mut self, attempt: &Attempt<'_>) -> Option<PathBuf> {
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

fn carry_on(attempt: &Attempt<'_>, resume_dir: &ResumeDir) -> Result<Folders> {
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
    let (written, later) = (resume_dir.previous_out(), attempt.job.resume_program());
    let out = resume_dir.prepare_out(later.is_some())?;
    // With nothing to resume from, a command that would read it gives way to the first.
    let words = later.iter().flat_map(|program| program.words());
    let reads_it = words.flat_map(|word| template::names(word)).any(|name| name == "previous_out");
    let previous_out = written.or_else(|| (!reads_it).then(|| out.clone())).filter(|_| has_history);
    Ok(Folders { work, out, previous_out })
}
