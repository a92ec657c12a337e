//! Filling in the steps of runs that a purge of the cluster's files has taken.

use std::ops::Range;

use labq_core::run::{EventKind, Exit, ExitKind, Placement, ProcessId, State};
use labq_core::slurm::Allocation;
use labq_core::slurm::listing::JobListing;
use labq_store::attempt::RunFolder;
use labq_store::cluster::next_step;
use labq_store::ports::Commit;
use labq_store::{Result, files};

use super::submission::{ClusterSubmission, Milestone};

fn purged() -> Exit {
    let cause = "its files on the cluster were deleted, as by a purge; `labq run` starts it again";
    Exit::because(ExitKind::Lost, cause)
}

/// The start of an attempt of which nothing else is known.
fn unknown_start(attempt: u32) -> EventKind {
    let supervisor = ProcessId { boot: String::new(), pid: 0, start: 0 };
    let allocation = Allocation { id: "unknown".into(), restarts: 0, node: String::new() };
    let placement = Placement { allocation: Some(allocation), ..Placement::under(supervisor) };
    EventKind::Started { attempt, placement }
}

impl ClusterSubmission {
    /// Fills the gaps in the runs' steps, so that no run waits for ever or starts a second time.
    /// `unfinished` has the runs that a client takes for live, each with the first step that it lacks.
    pub fn repair(
        &mut self,
        unfinished: &[(Range<u32>, u32)],
        mut list_jobs: impl FnMut() -> Result<JobListing>,
    ) -> Result<()> {
        let mut wanted = vec![None; self.all_runs().len()];
        for (runs, step) in unfinished {
            let range = wanted.iter_mut().skip(runs.start as usize).take(runs.len());
            range.for_each(|wanted| *wanted = Some(*step));
        }
        let mut is_idle = None;
        for (run, wanted) in (0..).zip(wanted) {
            let Some(wanted) = wanted else {
                self.end_again(run)?;
                continue;
            };
            self.run_log.doubt_done(run, wanted)?;
            let mut last = self.run_log.last_step(run).max(wanted.saturating_sub(1));
            while let Some(progress) = self.run_log.get(run).filter(|it| it.state.is_live())
                && next_step(progress) <= last
            {
                let (step, attempt) = (next_step(progress), progress.attempts);
                let kind = if progress.state == State::Queued {
                    // The attempt may still be going, and its worker then records the end.
                    let ask = || list_jobs().is_ok_and(|listing| !self.has_worker(&listing));
                    if step == last && !*is_idle.get_or_insert_with(ask) {
                        break;
                    }
                    last = last.max(step + 1);
                    unknown_start(attempt + 1)
                } else if step < last || step < wanted {
                    let exit = Exit { kind: ExitKind::Interrupted, ..purged() };
                    EventKind::Ended { attempt, exit, again: true }
                } else {
                    EventKind::Ended {
                        attempt,
                        exit: self.recorded_exit(run, attempt)?,
                        again: false,
                    }
                };
                let is_lost = matches!(&kind, EventKind::Ended { exit, .. } if *exit == purged());
                if self.refill(run, kind)? == Commit::Lost {
                    break;
                } else if is_lost {
                    self.withdraw_result(run, attempt)?;
                }
            }
        }
        Ok(())
    }

    /// Moves what is left of a result back among the attempts. Its folder would pass for the result
    /// of the run's next start.
    fn withdraw_result(&self, run: u32, attempt: u32) -> Result<()> {
        let (fs, attempt) = (self.store().fs(), self.on_host.attempt(run, attempt)?);
        if attempt.is_published() {
            fs.create_dir_all(files::parent(attempt.folder.path()))?;
            fs.rename(attempt.result().path(), attempt.folder.path())?;
        }
        Ok(())
    }

    /// Ends a run that the client has seen end, if the record of that is gone.
    fn end_again(&mut self, run: u32) -> Result<()> {
        while let Some(progress) = self.run_log.get(run).filter(|it| it.state.is_live()) {
            let kind = match progress.state {
                State::Queued => EventKind::Dropped { exit: purged() },
                _ => EventKind::Ended { attempt: progress.attempts, exit: purged(), again: false },
            };
            if self.refill(run, kind)? == Commit::Lost {
                break;
            }
        }
        Ok(())
    }

    fn refill(&mut self, run: u32, kind: EventKind) -> Result<Commit> {
        let commit = self.run_log.refill(run, kind, self.store().clock().now())?;
        if commit == Commit::Won {
            Milestone::Closed.undo(self.store(), self.number())?;
        }
        Ok(commit)
    }

    /// How an attempt ended by its own record, if that is left.
    fn recorded_exit(&self, run: u32, attempt: u32) -> Result<Exit> {
        let attempt = self.on_host.attempt(run, attempt)?;
        let exit_in = |folder: &RunFolder| folder.read_record().ok()?.exit;
        let failure = || exit_in(&attempt.folder).filter(|exit| !exit.is_success());
        Ok(exit_in(&attempt.result()).or_else(failure).unwrap_or_else(purged))
    }

    /// Whether one of its workers has started and not ended.
    fn has_worker(&self, listing: &JobListing) -> bool {
        self.live_jobs(listing).any(|job| !job.is_waiting())
    }
}
