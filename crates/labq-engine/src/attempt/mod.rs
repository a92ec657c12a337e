//! An attempt on the machine that runs it: from its empty folder to its result.
//!
//! Its supervisor goes through here, and so does an agent or a worker that recovers it.

mod publish;
mod recover;
mod search;
mod supervise;

use std::fmt::Debug;
use std::path::PathBuf;

use labq_core::job::Job;
use labq_core::moved::Move;
use labq_core::provenance::{Beginning, Fingerprints, References};
use labq_core::remote::HostSetup;
use labq_core::run::{Exit, ExitKind};
use labq_core::shared_reads::SharedRead;
use labq_core::submission::{PlannedRun, Submission, SubmittedJob};
use labq_store::attempt::{AttemptName, Record, RunFolder};
use labq_store::ledger::{self, RunList};
use labq_store::ports::Fs;
use labq_store::resume_dir::ResumeDir;
use labq_store::{Error, Result, Store, client_log};

pub use publish::publish;
pub use search::Searcher;
pub use supervise::{Runner, supervise};

/// The port for what a run has outside its attempt's folder.
pub trait WorkFolders: Debug + Sync {
    /// Moves what an attempt left in its working folder into its own folder. For a run that
    /// resumes, that happens only after its last attempt. It can be repeated.
    fn salvage(&self, attempt: &Attempt<'_>, record: &Record) -> Result<()>;

    /// Removes the container of an attempt that was cut off, if it had one.
    fn remove_container(&self, record: &Record);

    /// A private folder on this machine's own disk, for records that the store would not take.
    fn rescue_folder(&self) -> Result<PathBuf>;
}

/// A submission as it lies on the host that runs it.
#[derive(Debug)]
pub struct HostSubmission {
    pub store: Store,
    pub number: u32,
    /// It has this host's paths and capacity.
    pub submission: Submission,
    /// This host's part in a submission from another machine.
    pub host_setup: Option<HostSetup>,
    /// The store on this host's own disk, with the snapshots and the links for `{after.JOB}`.
    pub local_dir: Store,
    /// The folder for its working copies.
    pub work: PathBuf,
    /// How the project has been moved since the submission.
    pub moved: Option<Move>,
    work_folders: &'static dyn WorkFolders,
    runs: RunList,
}

/// The folder for a submission's working copies. `host` is this host's name in it, if it has one.
pub(crate) fn work_folder(
    store: &Store,
    number: u32,
    submission: &Submission,
    host: Option<&str>,
) -> PathBuf {
    match host.and_then(|name| submission.host_setup(name)) {
        Some(host_setup) => host_setup.scratch.join(number.to_string()),
        None => match &submission.local_dir {
            Some(local_dir) => Store::unchecked(store.system(), local_dir).work(number),
            None => store.work(number),
        },
    }
}

impl HostSubmission {
    /// `host` is this host's name in a submission from another machine.
    pub fn new(
        work_folders: &'static dyn WorkFolders,
        store: &Store,
        number: u32,
        mut submission: Submission,
        host: Option<&str>,
    ) -> Result<Self> {
        let host_setup = host.and_then(|name| submission.host_setup(name)).cloned();
        let on_host = host_setup.as_ref().map(|host_setup| &host_setup.local_dir);
        let local_dir = match on_host.or(submission.local_dir.as_ref()) {
            Some(folder) => Store::open_in(store.system(), folder)?,
            None => store.clone(),
        };
        Ok(Self {
            moved: submission.follow(store.root()),
            runs: RunList::open(store, number)?,
            work: work_folder(store, number, &submission, host),
            store: store.clone(),
            number,
            submission: submission.at(host),
            host_setup,
            local_dir,
            work_folders,
        })
    }

    /// The attempt with some number of the run with some index.
    pub fn attempt(&self, index: u32, attempt: u32) -> Result<Attempt<'_>> {
        let run = self.runs.get(index)?;
        let no_job = || Error::damaged(&self.store.state(), format!("{} has no job", run.id));
        let SubmittedJob { job, fingerprints, references, shared_reads, begun_with, .. } =
            self.submission.submitted_job_of(index).ok_or_else(no_job)?;
        let name = AttemptName { id: run.id.clone(), submission: self.number, attempt };
        Ok(Attempt {
            host_submission: self,
            job,
            fingerprints,
            references,
            shared_reads,
            begun_with: begun_with.get(&index),
            known_success: None,
            searcher: None,
            index,
            overall: run.earlier_attempts.saturating_add(attempt),
            folder: name.folder(&self.store),
            run,
        })
    }
}

/// One attempt of one run. It need not have begun.
#[derive(Debug, Clone)]
pub struct Attempt<'a> {
    pub host_submission: &'a HostSubmission,
    pub job: &'a Job,
    pub fingerprints: &'a Fingerprints,
    pub references: &'a References,
    pub shared_reads: &'a [SharedRead],
    /// What the run was begun with, if it is resumed with something else.
    pub begun_with: Option<&'a Beginning>,
    /// The exit, if this process has seen the attempt succeed. It spares reading the record.
    pub known_success: Option<Exit>,
    /// Where its curves are reported, while a supervisor runs it for a search.
    pub searcher: Option<Searcher>,
    pub run: PlannedRun,
    /// The run's index in the submission.
    pub index: u32,
    /// The attempt's number over all of the run's submissions.
    pub overall: u32,
    pub folder: RunFolder,
}

impl Attempt<'_> {
    /// Returns a result that this run comes after and that has not reached this host yet.
    pub fn missing_input(&self) -> Result<Option<PathBuf>> {
        Ok(self.inputs_on_host()?.into_iter().find(|result| !self.fs().exists_now(result)))
    }

    /// Returns a result that this run comes after, or the folder of links to those, if a purge has
    /// taken files from it.
    pub fn purged_input(&self) -> Result<Option<PathBuf>> {
        let HostSubmission { local_dir, number, .. } = self.host_submission;
        if !self.job.after.is_empty() && ledger::has_lost_outputs(local_dir, *number)? {
            return Ok(Some(ledger::after_folder(local_dir, *number)));
        }
        let is_purged = |saves: &PathBuf| {
            RunFolder::new(self.fs(), labq_store::files::parent(saves).to_owned()).has_lost_files()
        };
        Ok(self.inputs_on_host()?.into_iter().find(is_purged))
    }

    fn inputs_on_host(&self) -> Result<Vec<PathBuf>> {
        let HostSubmission { store, local_dir, number, host_setup, .. } = self.host_submission;
        let parent = self.run.parent.iter().map(|parent| store.result_of(parent).join("saves"));
        if host_setup.is_none() || self.job.after.is_empty() {
            return Ok(parent.collect());
        }
        let outputs = ledger::read_outputs(local_dir, *number)?.into_iter();
        let read =
            outputs.filter(|(link, _)| self.job.after.iter().any(|job| link.starts_with(job)));
        Ok(parent.chain(read.map(|(_, saves)| saves)).collect())
    }

    fn fs(&self) -> Fs {
        self.host_submission.store.fs()
    }

    /// The run's folder in the results tree.
    pub fn result(&self) -> RunFolder {
        RunFolder::of_result(&self.host_submission.store, &self.run)
    }

    /// Whether the run's result is in the results tree. What lies there for an abandoned run may be
    /// the result of its successor.
    pub fn is_published(&self) -> bool {
        self.fs().exists(self.result().path()) && !self.is_abandoned()
    }

    /// The exit of an attempt that has succeeded.
    fn success(&self) -> Exit {
        if let Some(exit) = &self.known_success {
            return exit.clone();
        }
        let result = self.result();
        if self.fs().exists(result.path()) { result.success() } else { self.folder.success() }
    }

    /// Whether the user has abandoned the run. That matters only on a drive, since the client keeps
    /// a late result from a host's own store aside.
    fn is_abandoned(&self) -> bool {
        let HostSubmission { store, number, submission, .. } = self.host_submission;
        submission.target_kind().has_drive()
            && client_log::has_abandoned(store, *number, self.index)
    }

    /// What the run's attempts hand on to each other, if its job resumes.
    pub fn resume_dir(&self) -> Option<ResumeDir> {
        let HostSubmission { local_dir, submission, .. } = self.host_submission;
        self.job.resume.is_some().then(|| ResumeDir::of(local_dir, &self.run, &submission.root))
    }

    /// Whether its files are flushed before its success is recorded, which a power cut then cannot
    /// make untrue. A scheduler does not always tell of one.
    fn flushes_first(&self) -> bool {
        self.job.resume.is_some() || self.host_submission.submission.cluster().is_some()
    }

    /// Whether it is the run's first in this submission.
    pub fn is_first(&self) -> bool {
        self.overall == self.run.earlier_attempts.saturating_add(1)
    }

    /// Whether it must not go on from what an earlier submission left.
    pub fn starts_afresh(&self) -> bool {
        let jobs = &self.host_submission.submission.jobs;
        self.is_first() && jobs.iter().all(|submitted| !submitted.resumed.contains_key(&self.index))
    }

    /// Gathers the files of an attempt that has just ended, before its record says so.
    /// `empty_copy` moves them out of the supervisor's own working copy.
    pub fn collect(&self, record: &Record, empty_copy: impl FnOnce() -> Result<()>) -> Result<()> {
        match self.resume_dir() {
            // The record comes between the flush and the move. With it, anybody can finish the
            // move, and without it the run can still resume.
            Some(resume_dir) if record.is_last() => {
                self.fs().sync_all(resume_dir.path())?;
                self.fs().sync_all(self.folder.path())?;
                self.folder.write_record(record)?;
                self.salvage(record)
            }
            Some(resume_dir) => Ok(resume_dir.note_end()?),
            None => {
                empty_copy()?;
                // A stopped run is not published, which would flush it.
                let is_stopped = record.is_last() && !record.is_success();
                if is_stopped || (record.is_success() && self.flushes_first()) {
                    self.fs().sync_all(self.folder.path())?;
                }
                Ok(())
            }
        }
    }

    fn salvage(&self, record: &Record) -> Result<()> {
        self.host_submission.work_folders.salvage(self, record)
    }
}

/// The exit of an attempt that labq itself could not start or record.
pub fn fault(error: &Error) -> Exit {
    let kind = if error.is_out_of_space() { ExitKind::NoSpace } else { ExitKind::Error };
    Exit::because(kind, error.in_one_line())
}

/// The exit of an attempt whose paths were taken away by a move of the project. Its run starts again.
pub fn moved_exit() -> Exit {
    Exit::because(ExitKind::Interrupted, "the project was moved while it ran")
}
