//! One submission as it lies on the cluster, and how its attempts are concluded.

use std::ops::Range;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::revision::Tier;
use labq_core::run::{EventKind, Exit, ExitKind, State};
use labq_core::slurm::exit::{classify_exit, infer_exit};
use labq_core::slurm::listing::{JobListing, JobState, ListedJob};
use labq_core::slurm::scaling::GroupState;
use labq_core::slurm::{Allocation, ClusterPlan, WorkerGroup, WorkerSpec};
use labq_core::submission::Entry;
use labq_store::cluster::{self, ArrayRegistry, Recovery, RunLog};
use labq_store::ports::Commit;
use labq_store::{Error, Result, Store, ledger};

use crate::attempt::{Attempt, HostSubmission};
use crate::ports::{Ports, Scheduler, ScriptPaths};

/// A run that saves something each time must not go on for ever either.
const MOST_EXTRA_ATTEMPTS: u32 = 50;

/// A submission with the records that its workers keep.
#[derive(Debug)]
pub struct ClusterSubmission {
    pub on_host: HostSubmission,
    /// Its groups and specs go on with those of the later tiers, and of the revisions so far.
    pub plan: ClusterPlan,
    /// For each group, its tier and the position of its spec.
    pub(super) tiers: Vec<(Tier, usize)>,
    /// How many decisions of the client log have been read.
    pub(super) decisions: u32,
    pub run_log: RunLog,
    pub arrays: ArrayRegistry,
}

/// How far a submission has come. Each is an empty file in its folder.
#[derive(Debug, Clone, Copy)]
pub enum Milestone {
    /// It has been reconciled to the end once, so its first workers are submitted.
    Reconciled,
    /// It needs nothing more.
    Closed,
}

impl Milestone {
    fn path(self, store: &Store, number: u32) -> PathBuf {
        let name = match self {
            Self::Reconciled => "seen",
            Self::Closed => "closed",
        };
        cluster::folder(store, number).join(name)
    }

    pub fn is_reached(self, store: &Store, number: u32) -> bool {
        store.fs().exists(&self.path(store, number))
    }

    pub fn undo(self, store: &Store, number: u32) -> Result<()> {
        Ok(store.fs().remove(&self.path(store, number))?)
    }

    pub fn record(self, store: &Store, number: u32) -> Result<()> {
        Ok(store.fs().create_once(&self.path(store, number)).map(drop)?)
    }
}

impl ClusterSubmission {
    pub fn open(ports: Ports, store: &Store, number: u32) -> Result<Self> {
        let damaged =
            || Error::damaged(&ledger::entry_folder(store, number), "it is for no cluster");
        let Entry::Submit(submission) = ledger::read_entry(store, number)? else {
            return Err(damaged());
        };
        let remote = submission.remote.clone().ok_or_else(damaged)?;
        let (mut plan, login) =
            remote.cluster.zip(remote.host_setups.first()).ok_or_else(damaged)?;
        let jobs = submission.jobs.len();
        let is_astray =
            |group: &WorkerGroup| group.job >= jobs || group.follows >= Some(plan.groups.len());
        if plan.worker_specs.len() != jobs || plan.groups.iter().any(is_astray) {
            return Err(damaged());
        }
        let host = Some(login.name());
        let later_tiers = std::mem::take(&mut plan.tiers);
        let mut opened = Self {
            tiers: plan.groups.iter().map(|group| (Tier::default(), group.job)).collect(),
            decisions: 0,
            run_log: RunLog::read(store, number, submission.run_count())?,
            on_host: HostSubmission::new(ports.work_folders, store, number, *submission, host)?,
            arrays: ArrayRegistry::read(store, number)?,
            plan,
        };
        opened.add_tiers(0, later_tiers)?;
        opened.read_revisions()?;
        Ok(opened)
    }

    pub fn store(&self) -> &Store {
        &self.on_host.store
    }

    pub fn number(&self) -> u32 {
        self.on_host.number
    }

    /// The folder of the scheduler's logs.
    pub fn logs(&self) -> PathBuf {
        cluster::logs(self.store(), self.number())
    }

    pub fn all_runs(&self) -> Range<u32> {
        0..self.on_host.submission.run_count()
    }

    pub fn is_finished(&self) -> bool {
        self.run_log.progress(self.all_runs()).iter().all(|progress| !progress.state.is_live())
    }

    /// The spec of the workers of the group at some position.
    pub fn spec(&self, group: usize) -> &WorkerSpec {
        &self.plan.worker_specs[self.tiers[group].1]
    }

    /// The state of the group at some position, going by a listing.
    pub fn group_state<'a>(&'a self, position: usize, listing: &'a JobListing) -> GroupState<'a> {
        let group = &self.plan.groups[position];
        GroupState {
            cluster: &self.plan,
            group,
            spec: self.spec(position),
            tier: self.tiers[position].0,
            job: &self.on_host.submission.jobs[group.job].job,
            amendments: &self.on_host.submission.amendments,
            progress: self.run_log.progress(group.runs.clone()),
            arrays: self.arrays.of(position),
            listing,
        }
    }

    /// What tells a group's next job array from all others.
    pub fn next_token(&self, group: usize) -> String {
        format!("{}{group}-{}", self.token_prefix(), self.arrays.next_number(group))
    }

    /// The start of the comments of all its job arrays.
    fn token_prefix(&self) -> String {
        format!("labq-{}-", self.on_host.submission.token)
    }

    /// Those of its workers that have not ended.
    pub fn live_jobs<'a>(&self, listing: &'a JobListing) -> impl Iterator<Item = &'a ListedJob> {
        let (prefix, arrays) = (self.token_prefix(), self.arrays.all());
        listing.0.iter().filter(|job| job.is_live()).filter(move |job| {
            job.comment.starts_with(&prefix) || arrays.iter().any(|array| array.id == job.array())
        })
    }

    /// Writes the batch script of a group and returns its path. One that is there is kept, since the
    /// user may have mended it.
    pub fn write_script(&self, scheduler: &dyn Scheduler, group: usize) -> Result<PathBuf> {
        let HostSubmission { store, number, submission, .. } = &self.on_host;
        let (spec, job) = (self.spec(group), &submission.jobs[self.plan.groups[group].job].job);
        let name = match self.tiers[group] {
            (tier, _) if tier == Tier::default() => format!("{}.sh", job.name),
            (_, position) => format!("{}.{position}.sh", job.name),
        };
        let path = cluster::folder(store, *number).join(name);
        if !store.fs().exists(&path) {
            let (binary, logs) = (&self.plan.binary, &self.logs());
            let paths = ScriptPaths { binary, store: store.root(), number: *number, logs };
            store.fs().replace(&path, scheduler.script(job, spec, paths).as_bytes())?;
        }
        Ok(path)
    }

    /// The running runs, each with the worker that claimed it.
    pub fn claims(&self) -> Vec<(u32, Allocation)> {
        let holder = |run| Some((run, self.run_log.get(run)?.allocation.as_deref()?.clone()));
        self.run_log.with_state(self.all_runs(), State::Running).filter_map(holder).collect()
    }

    /// Ends the queued runs of a group with one kind of event. It loses if somebody else moves one
    /// meanwhile, or if `may_go_on`, which is asked before each, says no.
    pub fn end_queued(
        &mut self,
        group: usize,
        kind: &EventKind,
        mut may_go_on: impl FnMut() -> bool,
    ) -> Result<Commit> {
        let (runs, clock) = (self.plan.groups[group].runs.clone(), self.store().clock());
        for run in self.members(group, runs, State::Queued).collect::<Vec<_>>() {
            if !may_go_on() || self.run_log.commit(run, kind.clone(), clock.now())? == Commit::Lost
            {
                return Ok(Commit::Lost);
            }
        }
        Ok(Commit::Won)
    }

    /// Ends a run whose parent has failed, unless it has ended. It loses if somebody else moves
    /// the run meanwhile.
    pub fn end_child(&mut self, run: u32, ending: EventKind) -> Result<Commit> {
        if self.run_log.get(run).is_none_or(|progress| progress.state != State::Queued) {
            return Ok(Commit::Won);
        }
        let now = self.store().clock().now();
        self.run_log.commit(run, ending, now)
    }

    /// Records how a run's running attempt ended, and whether another follows. `had_whole_segment`
    /// says that it had its worker's whole time.
    pub fn conclude(
        &mut self,
        run: u32,
        exit: Exit,
        had_whole_segment: bool,
        at: Timestamp,
    ) -> Result<Commit> {
        let Some(progress) = self.run_log.get(run) else { return Ok(Commit::Lost) };
        let number = progress.attempts;
        let attempt = self.on_host.attempt(run, number)?;
        let has_saved = || attempt.resume_dir().map(|resume_dir| resume_dir.has_saved());
        let mut exit = classify_exit(exit, has_saved, had_whole_segment);
        let mut again = self.on_host.submission.gets_another_attempt(run, progress, &exit)
            && !self.run_log.cancel_requests()?.contains(&run);
        if exit.kind == ExitKind::Stalled && !again {
            exit.cause = Some(stalled(&attempt));
        }
        let segments = self.plan.worker_specs.iter().map(|spec| spec.segments).max().unwrap_or(1);
        let most_attempts = segments.saturating_add(MOST_EXTRA_ATTEMPTS);
        if again && exit.kind == ExitKind::Paused && number >= most_attempts {
            let cause = format!(
                "it is not finished after {number} attempts; `labq run` goes on from there"
            );
            (exit, again) = (Exit::because(ExitKind::Timeout, cause), false);
        }
        self.run_log.commit(run, EventKind::Ended { attempt: number, exit, again }, at)
    }

    /// Concludes an attempt whose worker is gone. It loses if somebody else has concluded it.
    pub fn take_over(&mut self, run: u32, holder: &Allocation, state: &JobState) -> Result<Commit> {
        let Some(progress) = self.run_log.get(run) else { return Ok(Commit::Lost) };
        let (number, started) = (progress.attempts, progress.started);
        let attempt = self.on_host.attempt(run, number)?;
        let (fs, inferred) = (self.store().fs(), infer_exit(holder, state));
        fs.exists_now(attempt.result().path());
        let record = attempt.folder.read_record().ok();
        let proposal = match record.as_ref().and_then(|record| record.exit.as_ref()) {
            Some(_) => Recovery::TrustRecord,
            None => Recovery::IgnoreRecord,
        };
        let exit = match attempt.final_exit() {
            Some(exit) if exit.kind != ExitKind::Interrupted => exit,
            Some(_) => inferred,
            None => match self.run_log.decide_recovery(run, number, proposal)? {
                None => return Ok(Commit::Lost),
                Some(Recovery::IgnoreRecord) => inferred,
                Some(Recovery::TrustRecord) => finish_for_worker(&attempt, inferred)?,
            },
        };
        // The wait for the next worker is no part of the run's time.
        let at =
            record.and_then(|record| record.ended).or_else(|| last_write(&attempt)).max(started);
        let at = at.unwrap_or_else(|| self.store().clock().now());
        // Nobody knows whether it had its worker's whole time, and only one that resumes must have.
        let had_whole_segment = attempt.job.resume.is_some();
        let commit = self.conclude(run, exit.clone(), had_whole_segment, at)?;
        // Only the one who concluded it may touch its files.
        if commit == Commit::Won
            && !exit.is_success()
            && let Err(error) = self.on_host.attempt(run, number)?.close(exit)
        {
            log::warn!("{error}");
        }
        Ok(commit)
    }
}

/// Publishes the success that a dead worker left, once it is decided that its record counts.
fn finish_for_worker(attempt: &Attempt<'_>, inferred: Exit) -> Result<Exit> {
    let fs = attempt.host_submission.store.fs();
    fs.exists_now(attempt.folder.path());
    let exit = attempt.recover(inferred.clone())?;
    // Somebody else may have published it meanwhile.
    fs.exists_now(attempt.result().path());
    Ok(attempt.final_exit().or(exit).unwrap_or(inferred))
}

/// When an attempt last wrote to its log or saved its progress.
fn last_write(attempt: &Attempt<'_>) -> Option<Timestamp> {
    let log = attempt.host_submission.store.fs().metadata(&attempt.folder.log()).ok();
    let logged = log.and_then(|log| Timestamp::try_from(log.modified_at()).ok());
    logged.max(attempt.resume_dir().and_then(|resume_dir| resume_dir.last_saved()))
}

fn stalled(attempt: &Attempt<'_>) -> String {
    let named = attempt.job.resume.as_ref().and_then(|resume| resume.checkpoint.as_deref());
    let place = named.unwrap_or("{out} or its working folder");
    format!(
        "it made no progress in two attempts: nothing changed in {place}; have it save more \
         often, or name where it saves in the job's `checkpoint`"
    )
}
