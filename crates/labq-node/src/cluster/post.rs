//! One submission as it lies on the cluster, and how its attempts are concluded.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::run::{Change, Ending, Exit, State};
use labq_core::slurm::conclusion::{presume, weigh};
use labq_core::slurm::listing::{Fate, Listing};
use labq_core::slurm::script::{self, Paths};
use labq_core::slurm::staffing::Staff;
use labq_core::slurm::{Allocation, Cluster, Crew};
use labq_core::submission::Entry;
use labq_store::cluster::{self, Board, Roster};
use labq_store::{Error, Result, Tree, files, ledger};

use crate::supervisor::{Assignment, Attempt};

/// A run that saves something each time must not go on for ever either.
const MOST_EXTRA_ATTEMPTS: u32 = 50;

#[derive(Debug)]
pub struct Post {
    pub assignment: Assignment,
    pub cluster: Cluster,
    pub board: Board,
    pub roster: Roster,
}

impl Post {
    pub fn open(tree: &Tree, number: u32) -> Result<Self> {
        let damaged =
            || Error::damaged(&ledger::entry_folder(tree, number), "it is for no cluster");
        let Entry::Submit(submission) = ledger::read_entry(tree, number)? else {
            return Err(damaged());
        };
        let remote = submission.remote.clone().ok_or_else(damaged)?;
        let (cluster, station) = remote.cluster.zip(remote.stations.first()).ok_or_else(damaged)?;
        let jobs = submission.jobs.len();
        let is_astray = |crew: &Crew| crew.job >= jobs || crew.follows >= Some(cluster.crews.len());
        if cluster.shapes.len() != jobs || cluster.crews.iter().any(is_astray) {
            return Err(damaged());
        }
        let (board, name) =
            (Board::read(tree, number, submission.run_count())?, Some(station.name()));
        Ok(Self {
            assignment: Assignment::new(tree, number, submission.at(name), name)?,
            cluster,
            board,
            roster: Roster::read(tree, number)?,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        cluster::folder(&self.assignment.tree, self.assignment.number).join(name)
    }

    pub fn logs(&self) -> PathBuf {
        cluster::logs(&self.assignment.tree, self.assignment.number)
    }

    pub fn all_runs(&self) -> std::ops::Range<u32> {
        0..self.assignment.submission.run_count()
    }

    pub fn is_finished(&self) -> bool {
        self.board.progress(self.all_runs()).iter().all(|progress| !progress.state.is_live())
    }

    pub fn staff<'a>(&'a self, crew: usize, listing: &'a Listing) -> Staff<'a> {
        let (cluster, hires) = (&self.cluster, self.roster.of(crew));
        let crew = &cluster.crews[crew];
        let (shape, progress) = (&cluster.shapes[crew.job], self.board.progress(crew.runs.clone()));
        Staff { cluster, crew, shape, progress, hires, listing }
    }

    /// Is the comment of a crew's next hire.
    pub fn token(&self, crew: usize) -> String {
        format!(
            "labq-{}-{crew}-{}",
            self.assignment.submission.token,
            self.roster.next_number(crew)
        )
    }

    /// Writes the batch script of a job, unless it is there. The user may have mended it.
    pub fn script(&self, job: usize) -> Result<PathBuf> {
        let Assignment { tree, number, submission, .. } = &self.assignment;
        let (shape, job) = (&self.cluster.shapes[job], &submission.jobs[job].job);
        let path = self.path(&format!("{}.sh", job.name));
        if !files::exists(&path) {
            let (binary, logs) = (&self.cluster.binary, &self.logs());
            let paths = Paths { binary, tree: tree.root(), number: *number, logs };
            files::replace(&path, script::script(job, shape, paths).as_bytes())?;
        }
        Ok(path)
    }

    /// The running runs, each with the worker that claimed it.
    pub fn claims(&self) -> Vec<(u32, Allocation)> {
        let holder = |run| Some((run, self.board.get(run)?.allocation.as_deref()?.clone()));
        self.board.with_state(self.all_runs(), State::Running).filter_map(holder).collect()
    }

    /// Ends the queued runs of a crew in one way. False if another has moved one meanwhile.
    pub fn end_queued(
        &mut self,
        crew: usize,
        change: &Change,
        mut may_go_on: impl FnMut() -> bool,
    ) -> Result<bool> {
        let runs = self.cluster.crews[crew].runs.clone();
        for run in self.board.with_state(runs, State::Queued).collect::<Vec<_>>() {
            if !may_go_on() || !self.board.commit(run, change.clone(), Timestamp::now())? {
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
        let Some(progress) = self.board.get(run) else { return Ok(false) };
        let (number, attempt) =
            (progress.attempts, self.assignment.attempt(run, progress.attempts)?);
        let has_saved = || attempt.carried().map(|carried| carried.has_saved());
        let mut exit = weigh(exit, has_saved, was_first);
        let mut again = progress.goes_on_after(exit.ending, attempt.job.retries)
            && !self.board.cancels()?.contains(&run);
        if exit.ending == Ending::Stalled && !again {
            exit.cause = Some(stalled(&attempt));
        }
        let pieces = self.cluster.shapes.iter().map(|shape| shape.pieces).max().unwrap_or(1);
        if again
            && exit.ending == Ending::Paused
            && number >= pieces.saturating_add(MOST_EXTRA_ATTEMPTS)
        {
            let cause = format!(
                "it is not finished after {number} attempts; `labq run` goes on from there"
            );
            (exit, again) = (Exit::because(Ending::Timeout, cause), false);
        }
        self.board.commit(run, Change::Ended { attempt: number, exit, again }, at)
    }

    /// Concludes an attempt whose worker is gone. False if it turns out to be concluded already.
    pub fn take_over(&mut self, run: u32, holder: &Allocation, fate: &Fate) -> Result<bool> {
        let Some(progress) = self.board.get(run) else { return Ok(false) };
        let (number, started) = (progress.attempts, progress.started);
        let (attempt, presumed) = (self.assignment.attempt(run, number)?, presume(holder, fate));
        let result = self.assignment.tree.destination(&attempt.run);
        files::exists_now(&result);
        let record = attempt.folder.read_record().ok();
        let has_exit = record.as_ref().is_some_and(|record| record.exit.is_some());
        let exit = match attempt.final_exit() {
            Some(exit) if exit.ending != Ending::Interrupted => exit,
            Some(_) => presumed,
            None => match self.board.rule_on(run, number, has_exit)? {
                None => return Ok(false),
                Some(false) => presumed,
                Some(true) => finish_for_worker(&attempt, &result, presumed)?,
            },
        };
        // The wait for the next worker is no part of the run's time.
        let last_word = attempt.folder.log().metadata().and_then(|log| log.modified()).ok();
        let last_word = last_word.and_then(|at| Timestamp::try_from(at).ok());
        let last_word = last_word.max(attempt.carried().and_then(|carried| carried.last_saved()));
        let at = record.and_then(|record| record.ended).or(last_word).max(started);
        // Nobody knows whether it had its worker's whole time, and only one that resumes must have.
        let was_first = attempt.job.resume.is_some();
        if !self.conclude(run, exit.clone(), was_first, at.unwrap_or_else(Timestamp::now))? {
            return Ok(false);
        }
        // Only the one who concluded it may touch its files.
        if !exit.is_success() {
            let _ = self.assignment.attempt(run, number)?.close(exit).map_err(crate::log);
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
