//! How a worker takes over from those before it, and leaves the rest to those after it.

use std::time::Duration;

use labq_core::run::State;
use labq_core::slurm::listing::{JobListing, JobState};
use labq_core::slurm::scaling::Upstream;
use labq_store::Result;
use labq_store::cluster::ArrayFlag;
use labq_store::ports::Commit;

use super::{Worker, WorkerOutcome};
use crate::cluster::notifications::Sender;
use crate::cluster::queue_snapshot::QueueSnapshot;
use crate::cluster::reconcile::reconcile;
use crate::cluster::submission::Milestone;
use crate::cluster::submissions::ClusterSubmissions;

/// How long a worker that has just ended may take to be gone, and its records to show.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(120);
const HANDOVER_PAUSE: Duration = Duration::from_secs(5);

/// Whether a worker that has just started may take runs.
pub(super) enum Turn {
    Begin,
    /// The runs that its own come after are not done.
    UpstreamUnfinished,
}

impl Worker<'_> {
    /// Blocks its runs whose parents have failed, and says whether the others may start.
    fn check_upstream(&mut self) -> Result<bool> {
        let own = &self.submission;
        if !own.on_host.submission.jobs[self.group.job].job.has_earlier_jobs() {
            return Ok(true);
        }
        let all = ClusterSubmissions::open(self.node.ports, own.store(), &[own.number()])?;
        let (upstream, doomed) = all.upstream(own, self.array.group, &JobListing::default());
        for (run, ending) in doomed {
            self.passed_over.insert(run);
            // Anybody else who takes this step blocks or cancels the run too.
            let _ = self.submission.end_child(run, ending)?;
        }
        Ok(upstream == Upstream::Done)
    }

    /// Takes over from the workers before it, and waits a while for those that are just ending.
    pub(super) fn await_turn(&mut self) -> Result<Turn> {
        for (run, holder) in self.submission.claims() {
            if holder.id == self.me().id && holder.restarts != self.me().restarts {
                // If somebody else has concluded it, that is as good.
                let _ = self.submission.take_over(run, &holder, &JobState::Requeued)?;
            }
        }
        let clock = self.node.ports.clock();
        let (began, mut is_unsettled) = (clock.instant(), true);
        loop {
            let may_start = self.check_upstream()?;
            let has_predecessor =
                self.spec.chain_length() > 1 && self.runs(State::Running).next().is_some();
            let patience = match self.spec.segment {
                // Its successors would only meet the same predecessor, and be used up too.
                Some(segment) if has_predecessor => segment.duration(),
                _ => HANDOVER_PATIENCE,
            };
            let has_waited_enough =
                !is_unsettled || clock.elapsed(began) > patience || self.is_shutting_down();
            if (may_start && !has_predecessor) || has_waited_enough {
                return Ok(if may_start { Turn::Begin } else { Turn::UpstreamUnfinished });
            }
            let snapshot = self.reconcile()?;
            is_unsettled = snapshot.is_unsettled || snapshot.listing.0.is_empty();
            if is_unsettled {
                let pause = (clock.elapsed(began) / 2).clamp(HANDOVER_PAUSE, HANDOVER_PATIENCE);
                self.node.supervisors.wait(pause);
            }
            self.submission.run_log.refresh()?;
        }
    }

    /// Cancels the rest of its array, so that no GPU is held in waiting. The next reconciling
    /// submits the workers anew.
    pub(super) fn cancel_rest_of_array(&mut self) -> Result<()> {
        if self.set_flag(ArrayFlag::CancelledByLabq)? == Commit::Won {
            self.node.scheduler.cancel_pending(std::slice::from_ref(&self.array.id));
        }
        Ok(())
    }

    /// Records that it takes no more runs, and reconciles if that falls to it. Of many that leave
    /// together, few trouble the scheduler.
    pub(super) fn leave(&mut self) -> Result<()> {
        let _ = self.set_flag(ArrayFlag::Begun)?;
        if self.is_shutting_down() {
            return Ok(());
        }
        self.submission.arrays.mark_leaving(&self.me().id)?;
        self.submission.run_log.refresh()?;
        self.notify(Sender::Leaving);
        let (store, number) = (self.submission.store(), self.submission.number());
        if self.is_due_to_reconcile()? && !Milestone::Closed.is_reached(store, number) {
            while self.reconcile()?.is_cut_short {}
        }
        Ok(())
    }

    fn is_due_to_reconcile(&self) -> Result<bool> {
        if self.needs_successors {
            return Ok(true);
        }
        let has_queued = self.runs(State::Queued).next().is_some();
        let has_running = self.runs(State::Running).next().is_some();
        let has_worked = !self.longest.is_zero() || self.outcome == WorkerOutcome::RunFailed;
        let (poll, now) = (self.submission.plan.poll, self.node.ports.now());
        let cluster = self.submission.plan.cluster.as_deref();
        let flag = match (has_queued, has_running) {
            (false, false) => ArrayFlag::Finished,
            (false, true) => ArrayFlag::Drained,
            // It may be the last, with runs left over.
            (true, false) if has_worked => return Ok(true),
            (true, _)
                if !QueueSnapshot::latest(self.submission.store(), cluster).is_old(poll, now) =>
            {
                return Ok(false);
            }
            (true, _) => ArrayFlag::Reconciled(now.as_second() / (poll.0 as i64).max(1)),
        };
        Ok(self.set_flag(flag)? == Commit::Won)
    }

    fn reconcile(&self) -> Result<QueueSnapshot> {
        reconcile(self.node.ports, &self.submission, self.node.scheduler)
    }
}
