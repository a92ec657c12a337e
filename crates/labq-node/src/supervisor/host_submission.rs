//! A submission's attempts as they lie on disk. Whoever settles one, its supervisor or the agent
//! after a crash, goes through here.

use std::path::{Path, PathBuf};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::UserError;
use labq_core::job::{Job, Program};
use labq_core::launch::ludwig_save_path;
use labq_core::provenance::Fingerprints;
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::{Exit, ExitKind};
use labq_core::submission::{PlannedRun, Submission, SubmittedJob};
use labq_store::attempt::{AttemptName, Record, RunFolder};
use labq_store::files::Relocation;
use labq_store::ledger::RunList;
use labq_store::resume_dir::ResumeDir;
use labq_store::work_copy::WorkCopy;
use labq_store::{Error, Result, Store, client_log, files, format};

use super::publisher;
use crate::environment::Environment;
use crate::{home, job_env};

#[derive(Debug)]
pub struct HostSubmission {
    pub store: Store,
    pub number: u32,
    /// As this host sees it.
    pub submission: Submission,
    pub host_setup: Option<HostSetup>,
    /// Has the snapshots and tools, and the links for `{after.JOB}`.
    pub local_dir: Store,
    pub work: PathBuf,
    runs: RunList,
}

/// Holds a submission's working copies.
pub fn work_folder(
    store: &Store,
    number: u32,
    submission: &Submission,
    host_setup: Option<&str>,
) -> PathBuf {
    let host_setup = host_setup.and_then(|name| submission.host_setup(name));
    host_setup.map_or_else(
        || store.work(number),
        |host_setup| host_setup.scratch.join(number.to_string()),
    )
}

impl HostSubmission {
    pub fn new(
        store: &Store,
        number: u32,
        submission: Submission,
        host_setup: Option<&str>,
    ) -> Result<Self> {
        let work = work_folder(store, number, &submission, host_setup);
        let host_setup = host_setup.and_then(|name| submission.host_setup(name)).cloned();
        let local_dir =
            host_setup.as_ref().map_or_else(|| Ok(store.clone()), |s| Store::open(&s.local_dir))?;
        Ok(Self {
            runs: RunList::open(store, number)?,
            store: store.clone(),
            number,
            submission,
            host_setup,
            local_dir,
            work,
        })
    }

    pub fn attempt(&self, index: u32, attempt: u32) -> Result<Attempt<'_>> {
        let run = self.runs.get(index)?;
        let no_job = || Error::damaged(&self.store.state(), format!("{} has no job", run.id));
        let SubmittedJob { job, fingerprints, .. } =
            self.submission.submitted_job_of(index).ok_or_else(no_job)?;
        let name = AttemptName { id: run.id.clone(), submission: self.number, attempt };
        let overall = run.earlier_attempts.saturating_add(attempt);
        Ok(Attempt {
            host_submission: self,
            job,
            fingerprints,
            run,
            index,
            overall,
            folder: name.folder(&self.store),
        })
    }

    pub fn plan_copy(&self, root: &Path) -> Result<Option<WorkCopy>> {
        WorkCopy::plan(&self.local_dir, &self.submission.code, &self.submission.root, root)
    }
}

#[derive(Debug, Clone)]
pub struct Attempt<'a> {
    pub host_submission: &'a HostSubmission,
    pub job: &'a Job,
    pub fingerprints: &'a Fingerprints,
    pub run: PlannedRun,
    /// The run's index in the submission.
    pub index: u32,
    /// The attempt's number over all of the run's submissions.
    pub overall: u32,
    pub folder: RunFolder,
}

impl Attempt<'_> {
    /// The result of a run that was given up may be that of its successor.
    pub fn is_published(&self) -> bool {
        files::exists(&self.host_submission.store.destination(&self.run)) && !self.is_abandoned()
    }

    /// The exit of one that has succeeded. Most jobs have nothing to add to that.
    pub fn success(&self) -> Exit {
        let Job { each, staged, resume, preload, .. } = self.job;
        let is_plain =
            each.is_none() && staged.is_empty() && resume.is_none() && preload.is_empty();
        if is_plain && self.fingerprints.data.is_empty() {
            return Exit::SUCCESS;
        }
        let result = RunFolder(self.host_submission.store.destination(&self.run));
        if files::exists(result.path()) { result.success() } else { self.folder.success() }
    }

    /// Only asked on a drive: from a host's own tree, the client keeps a late result aside.
    pub fn is_abandoned(&self) -> bool {
        let HostSubmission { store, number, submission, .. } = self.host_submission;
        let is_shared = submission.remote.as_ref().is_some_and(|r| r.shared_fs != SharedFs::None);
        is_shared && client_log::has_abandoned(store, *number, self.index)
    }

    /// For a run that resumes.
    pub fn resume_dir(&self) -> Option<ResumeDir> {
        let HostSubmission { local_dir, submission, .. } = self.host_submission;
        self.job.resume.as_ref().map(|_| ResumeDir::of(local_dir, &self.run, &submission.root))
    }

    /// Whether its files are flushed before its success is recorded, which a power cut then cannot
    /// make untrue. Slurm does not always tell of one.
    pub(super) fn flushes_first(&self) -> bool {
        self.job.resume.is_some() || self.host_submission.submission.cluster().is_some()
    }

    /// In this submission.
    pub fn is_first(&self) -> bool {
        self.overall == self.run.earlier_attempts.saturating_add(1)
    }

    /// Whether it must not go on from what an earlier submission left.
    pub fn starts_afresh(&self) -> bool {
        let jobs = &self.host_submission.submission.jobs;
        self.is_first() && jobs.iter().all(|submitted| !submitted.resumed.contains_key(&self.index))
    }

    /// On this machine's own disk, for a record that its folder would not take.
    fn rescue_file(&self) -> Result<PathBuf> {
        let name = labq_core::short_hash(self.folder.path().as_os_str().as_encoded_bytes());
        Ok(home::private_folder(home::usual_runtime_folder())?.join(format!("exit-{name}.json")))
    }

    pub fn rescue(&self, record: &Record) -> Result<()> {
        Ok(files::replace_json(&self.rescue_file()?, record)?)
    }

    /// Moves what the attempt left in its working folder to its own.
    pub(super) fn salvage(&self, record: &Record) -> Result<()> {
        let relocation = &mut Relocation::into_attempt(&self.folder);
        if let Some(resume_dir) = self.resume_dir() {
            if !record.is_success() {
                return Ok(());
            }
            self.collect_save_path(&record.work, relocation)?;
            return resume_dir.deliver(&self.folder, relocation);
        }
        // Salvaging deletes the folder, so the record's word for it is not enough.
        if !record.work.starts_with(&self.host_submission.work) {
            self.collect_save_path(&record.work, relocation)?;
            return Ok(relocation.mend_links(None)?);
        }
        let salvaged = self.collect_save_path(&record.work, relocation).and_then(|()| {
            let Some(copy) = self.host_submission.plan_copy(&record.work)? else { return Ok(()) };
            Ok(copy.salvage(&self.folder.saves(), relocation)?)
        });
        salvaged.map_err(|error| {
            let kept = self.keep_copy(&record.work);
            let message = format!("some of its files stay in {}, because {error}", kept.display());
            UserError::new(message, error.help()).into()
        })
    }

    /// Takes a working copy whose files could not be collected out of the way of any tidying up,
    /// and says where it is. That is in the attempt's folder, or else on the copy's own disk.
    pub(super) fn keep_copy(&self, root: &Path) -> PathBuf {
        let work = &self.host_submission.work;
        // With what the run wrote above the root.
        let whole = root.ancestors().find(|above| above.parent() == Some(work)).unwrap_or(root);
        let name = self.folder.path().file_name().unwrap_or_default().to_string_lossy();
        let places = [self.folder.path().join("work"), work.with_file_name(format!("kept-{name}"))];
        let place = places.into_iter().find(|place| fs::rename(whole, place).is_ok());
        let inside = root.strip_prefix(whole).unwrap_or(root);
        place.map_or_else(|| root.to_owned(), |place| place.join(inside))
    }

    /// How it ended, if its supervisor has nothing more to do for it.
    pub fn final_exit(&self) -> Option<Exit> {
        if self.is_published() {
            return Some(self.success());
        }
        self.folder.read_record().ok()?.exit.filter(|exit| !exit.is_success())
    }

    /// Settles an attempt of which no process is left. `None` says that it never began.
    pub fn recover(self, without_record: Exit) -> Result<Option<Exit>> {
        if self.is_published() {
            return Ok(Some(self.success()));
        }
        if !files::exists(self.folder.path()) {
            return Ok(None);
        }
        if let Ok(path) = self.rescue_file()
            && let Ok(rescued) = format::read::<Record>(&path)
        {
            self.salvage(&rescued)?;
            files::sync_all(self.folder.path())?;
            self.folder.write_record(&rescued)?;
            files::remove(&path)?;
        }
        let record = match self.folder.read_record() {
            Err(error) if error.is_newer() => return Err(error),
            Err(_) => return Ok(Some(without_record)),
            Ok(record) => record,
        };
        if let Some(container) = record.container.as_ref().filter(|_| record.exit.is_none()) {
            let mut environment = Environment::own();
            environment.extend(&record.env);
            job_env::remove_container(container, &environment);
        }
        match record.exit.clone() {
            Some(exit)
                if exit.is_success()
                    && record.name == self.run.name
                    && (without_record.kind != ExitKind::Interrupted || self.flushes_first()) =>
            {
                self.resume_dir().map(|_| self.salvage(&record)).transpose()?;
                Ok(publisher::publish(&[self]).pop())
            }
            Some(exit) if !exit.is_success() => Ok(Some(exit)),
            _ => self.close(without_record.clone()).map(|()| Some(without_record)),
        }
    }

    /// Gathers the files of an attempt that was cut off, and completes its record.
    pub fn close(&self, exit: Exit) -> Result<()> {
        let Ok(mut record) = self.folder.read_record() else { return Ok(()) };
        if record.exit.as_ref().is_none_or(Exit::is_success) {
            (record.ended, record.exit) = (Some(Timestamp::now()), Some(exit));
            self.salvage(&record)?;
            self.folder.write_record(&record)?;
        }
        Ok(())
    }

    pub fn save_path(&self) -> Option<String> {
        let Program::Ludwig(package) = &self.job.program else { return None };
        Some(ludwig_save_path(package, &self.run))
    }

    /// Makes the folder in which a Ludwig job saves its files.
    pub fn create_save_path(&self, work: &Path) -> Result<()> {
        let Some(save_path) = self.save_path() else { return Ok(()) };
        // In a live folder, a job that ends takes away the empty parents that it shares.
        let create = || fs::create_dir_all(work.join(&save_path));
        Ok(create().or_else(|_| create()).or_else(|_| create())?)
    }

    pub fn collect_save_path(&self, work: &Path, relocation: &mut Relocation) -> Result<()> {
        let Some(save_path) = self.save_path().map(|path| work.join(path)) else { return Ok(()) };
        if files::exists(&save_path) {
            relocation.move_beside(&save_path, &self.folder.saves())?;
        }
        for parent in save_path.ancestors().skip(1).take(3) {
            // It stays if another job has files in it.
            let _ = std::fs::remove_dir(parent);
        }
        Ok(())
    }
}
