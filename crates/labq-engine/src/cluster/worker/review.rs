//! Whether a worker goes on taking runs, after failures on its node and elsewhere.

use labq_core::health::{Standing, is_recent};
use labq_core::run::State;
use labq_store::Result;

use super::Worker;

/// What a worker does about the queued runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Go,
    /// It holds back for a moment, so that other nodes can show how the runs go there.
    Wait,
    /// Its node is set aside, or its search pauses.
    Leave,
}

impl Worker<'_> {
    /// Reads what has changed, ends the queued runs of a job that has failed too often, and judges
    /// its own node.
    pub(super) fn review(&mut self) -> Result<()> {
        self.submission.read_revisions()?;
        let may_pause = self.submission.search_pauses_at(self.array.group).is_some();
        if !std::mem::take(&mut self.is_review_due) && self.verdict == Verdict::Go && !may_pause {
            return Ok(());
        }
        self.verdict = Verdict::Go;
        self.submission.run_log.refresh()?;
        if let Some(exit) = self.submission.too_many_failures(self.array.group) {
            return self.drop_queued(exit);
        } else if self.submission.is_search_pausing(self.array.group) {
            (self.verdict, self.needs_successors) = (Verdict::Leave, true);
            return Ok(());
        }
        let Some(next) = self.next_run().filter(|_| !self.is_shutting_down()) else {
            return Ok(());
        };
        let (node, now) = (&self.node.job.allocation.node, self.node.ports.now());
        let run_log = &self.submission.run_log;
        let failed = run_log.get(next).and_then(|progress| progress.error_on(node));
        let mut runs = run_log.progress(self.submission.all_runs()).iter();
        if runs.all(|progress| progress.error_on(node).is_none()) {
            return Ok(());
        }
        let Some(health) = self.submission.health(self.array.group, 1)? else { return Ok(()) };
        let is_next_retry = failed.is_some_and(|at| is_recent(at, now));
        let may_be_node =
            is_next_retry && !health.has_succeeded(node) && health.has_hope_beside(node);
        let may_be_first = health.has_just_begun_failing(node, now) && self.has_colleagues();
        let standing = health.standing(node, now, |_| true);
        if standing == Standing::Doubted && health.has_just_failed(node, now) {
            self.verdict = Verdict::Wait;
        } else if standing.room() == 0 {
            log::warn!("runs keep failing on {node} and not elsewhere, so this job takes no more");
            (self.verdict, self.needs_successors) = (Verdict::Leave, true);
        } else if may_be_node || may_be_first {
            self.verdict = Verdict::Wait;
        }
        Ok(())
    }

    /// Whether its array has workers that could run beside it.
    fn has_colleagues(&self) -> bool {
        self.array.workers > 1 && self.group.at_once != Some(1)
    }

    /// Looks for a run that another worker has left to be tried again, and says if there is one
    /// that it can take.
    pub(super) fn finds_retry(&mut self) -> Result<bool> {
        if self.verdict != Verdict::Go
            || self.is_shutting_down()
            || self.submission.job(self.array.group).retries == 0
            || self.runs(State::Queued).next().is_some()
        {
            return Ok(false);
        }
        self.submission.run_log.refresh()?;
        self.is_review_due = true;
        let has_time_for = |run| self.slots.iter().any(|slot| self.has_time_for(run, slot));
        Ok(self.next_run().is_some_and(has_time_for))
    }
}
