//! One submission as it lies on the cluster, and how its attempts are concluded.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::run::{EventKind, Exit, ExitKind, State};
use labq_core::slurm::exit::{classify_exit, infer_exit};
use labq_core::slurm::listing::{JobListing, JobState};
use labq_core::slurm::scaling::GroupState;
use labq_core::slurm::script::{self, ScriptPaths};
use labq_core::slurm::{Allocation, ClusterPlan, WorkerGroup};
use labq_core::submission::Entry;
use labq_store::cluster::{self, ArrayRegistry, RunLog};
use labq_store::{Error, Result, Store, files, ledger};

use crate::supervisor::{Attempt, HostSubmission};

/// A run that saves something each time must not go on for ever either.
const MOST_EXTRA_ATTEMPTS: u32 = 50;

#[derive(Debug)]
pub struct ClusterSubmission {
    pub host_submission: HostSubmission,
    pub plan: ClusterPlan,
    pub run_log: RunLog,
    pub arrays: ArrayRegistry,
}

impl ClusterSubmission {
    pub fn open(store: &Store, number: u32) -> Result<Self> {
        let damaged =
            || Error::damaged(&ledger::entry_folder(store, number), "it is for no cluster");
        let Entry::Submit(submission) = ledger::read_entry(store, number)? else {
            return Err(damaged());
        };
        let remote = submission.remote.clone().ok_or_else(damaged)?;
        let (cluster, host_setup) =
            remote.cluster.zip(remote.host_setups.first()).ok_or_else(damaged)?;
        let jobs = submission.jobs.len();
        let is_astray =
            |group: &WorkerGroup| group.job >= jobs || group.follows >= Some(cluster.groups.len());
        if cluster.worker_specs.len() != jobs || cluster.groups.iter().any(is_astray) {
            return Err(damaged());
        }
        let (board, name) =
            (RunLog::read(store, number, submission.run_count())?, Some(host_setup.name()));
        Ok(Self {
            host_submission: HostSubmission::new(store, number, submission.at(name), name)?,
            plan: cluster,
            run_log: board,
            arrays: ArrayRegistry::read(store, number)?,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        cluster::folder(&self.host_submission.store, self.host_submission.number).join(name)
    }

    pub fn logs(&self) -> PathBuf {
        cluster::logs(&self.host_submission.store, self.host_submission.number)
    }

    pub fn all_runs(&self) -> std::ops::Range<u32> {
        0..self.host_submission.submission.run_count()
    }

    pub fn is_finished(&self) -> bool {
        self.run_log.progress(self.all_runs()).iter().all(|progress| !progress.state.is_live())
    }

    pub fn group_state<'a>(&'a self, group: usize, listing: &'a JobListing) -> GroupState<'a> {
        let (cluster, hires) = (&self.plan, self.arrays.of(group));
        let group = &cluster.groups[group];
        let (shape, progress) =
            (&cluster.worker_specs[group.job], self.run_log.progress(group.runs.clone()));
        GroupState { cluster, group, spec: shape, progress, arrays: hires, listing }
    }

    /// Is the comment of a crew's next hire.
    pub fn token(&self, group: usize) -> String {
        format!(
            "labq-{}-{group}-{}",
            self.host_submission.submission.token,
            self.arrays.next_number(group)
        )
    }

    /// Writes the batch script of a job, unless it is there. The user may have mended it.
    pub fn script(&self, job: usize) -> Result<PathBuf> {
        let HostSubmission { store, number, submission, .. } = &self.host_submission;
        let (shape, job) = (&self.plan.worker_specs[job], &submission.jobs[job].job);
        let path = self.path(&format!("{}.sh", job.name));
        if !files::exists(&path) {
            let (binary, logs) = (&self.plan.binary, &self.logs());
            let paths = ScriptPaths { binary, store: store.root(), number: *number, logs };
            files::replace(&path, script::script(job, shape, paths).as_bytes())?;
        }
        Ok(path)
    }

    /// The running runs, each with the worker that claimed it.
    pub fn claims(&self) -> Vec<(u32, Allocation)> {
        let holder = |run| Some((run, self.run_log.get(run)?.allocation.as_deref()?.clone()));
        self.run_log.with_state(self.all_runs(), State::Running).filter_map(holder).collect()
    }

    /// Ends the queued runs of a crew in one way. False if another has moved one meanwhile.
    pub fn end_queued(
        &mut self,
        group: usize,
        change: &EventKind,
        mut may_go_on: impl FnMut() -> bool,
    ) -> Result<bool> {
        let runs = self.plan.groups[group].runs.clone();
        for run in self.run_log.with_state(runs, State::Queued).collect::<Vec<_>>() {
            if !may_go_on() || !self.run_log.commit(run, change.clone(), Timestamp::now())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Records how a run's running attempt ended, and whether another follows. `was_first` says
    /// that it had its worker's whole time. False if somebody else has.
    pub fn conclude(
        &mut self,
        run: u32,
        exit: Exit,
        was_first: bool,
        at: Timestamp,
    ) -> Result<bool> {
        let Some(progress) = self.run_log.get(run) else { return Ok(false) };
        let (number, attempt) =
            (progress.attempts, self.host_submission.attempt(run, progress.attempts)?);
        let has_saved = || attempt.resume_dir().map(|resume_dir| resume_dir.has_saved());
        let mut exit = classify_exit(exit, has_saved, was_first);
        let mut again = progress.goes_on_after(exit.kind, attempt.job.retries)
            && !self.run_log.cancels()?.contains(&run);
        if exit.kind == ExitKind::Stalled && !again {
            exit.cause = Some(stalled(&attempt));
        }
        let pieces = self.plan.worker_specs.iter().map(|shape| shape.segments).max().unwrap_or(1);
        if again
            && exit.kind == ExitKind::Paused
            && number >= pieces.saturating_add(MOST_EXTRA_ATTEMPTS)
        {
            let cause = format!(
                "it is not finished after {number} attempts; `labq run` goes on from there"
            );
            (exit, again) = (Exit::because(ExitKind::Timeout, cause), false);
        }
        self.run_log.commit(run, EventKind::Ended { attempt: number, exit, again }, at)
    }

    /// Concludes an attempt whose worker is gone. False if it turns out to be concluded already.
    pub fn take_over(&mut self, run: u32, holder: &Allocation, fate: &JobState) -> Result<bool> {
        let Some(progress) = self.run_log.get(run) else { return Ok(false) };
        let (number, started) = (progress.attempts, progress.started);
        let (attempt, presumed) =
            (self.host_submission.attempt(run, number)?, infer_exit(holder, fate));
        let result = self.host_submission.store.destination(&attempt.run);
        files::exists_now(&result);
        let record = attempt.folder.read_record().ok();
        let has_exit = record.as_ref().is_some_and(|record| record.exit.is_some());
        let exit = match attempt.final_exit() {
            Some(exit) if exit.kind != ExitKind::Interrupted => exit,
            Some(_) => presumed,
            None => match self.run_log.decide_recovery(run, number, has_exit)? {
                None => return Ok(false),
                Some(false) => presumed,
                Some(true) => finish_for_worker(&attempt, &result, presumed)?,
            },
        };
        // The wait for the next worker is no part of the run's time.
        let last_word = attempt.folder.log().metadata().and_then(|log| log.modified()).ok();
        let last_word = last_word.and_then(|at| Timestamp::try_from(at).ok());
        let last_word =
            last_word.max(attempt.resume_dir().and_then(|resume_dir| resume_dir.last_saved()));
        let at = record.and_then(|record| record.ended).or(last_word).max(started);
        // Nobody knows whether it had its worker's whole time, and only one that resumes must have.
        let was_first = attempt.job.resume.is_some();
        if !self.conclude(run, exit.clone(), was_first, at.unwrap_or_else(Timestamp::now))? {
            return Ok(false);
        }
        // Only the one who concluded it may touch its files.
        if !exit.is_success() {
            let _ = self.host_submission.attempt(run, number)?.close(exit).map_err(crate::log);
        }
        Ok(true)
    }
}

/// Publishes the success that a dead worker left, once that has been ruled to count.
fn finish_for_worker(attempt: &Attempt<'_>, result: &Path, presumed: Exit) -> Result<Exit> {
    files::exists_now(attempt.folder.path());
    let exit = attempt.clone().recover(presumed.clone())?;
    // Another upkeep may have published it meanwhile.
    files::exists_now(result);
    Ok(attempt.final_exit().or(exit).unwrap_or(presumed))
}

fn stalled(attempt: &Attempt<'_>) -> String {
    let named = attempt.job.resume.as_ref().and_then(|resume| resume.checkpoint.as_deref());
    let place = named.unwrap_or("{out} or its working folder");
    format!(
        "it made no progress in two attempts: nothing changed in {place}; have it save more \
         often, or name where it saves in the job's `checkpoint`"
    )
}
