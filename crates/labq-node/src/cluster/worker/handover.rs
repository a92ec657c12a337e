//! How a worker takes over from those before it, and leaves the rest to those after it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::run::State;
use labq_core::slurm::listing::{JobListing, JobState};
use labq_core::slurm::scaling::Upstream;
use labq_core::units::Seconds;
use labq_store::cluster::ArrayFlag;
use labq_store::{Result, files};

use super::Worker;
use crate::cluster::ClusterSubmissions;
use crate::cluster::reconcile::{self, QueueSnapshot};

/// How long a worker that has just ended may take to be gone, and its records to show.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(120);
const HANDOVER_PAUSE: Duration = Duration::from_secs(5);

impl Worker {
    fn is_upstream_done(&self) -> Result<bool> {
        if self.post.host_submission.submission.jobs[self.group.job].job.after.is_empty() {
            return Ok(true);
        }
        let desk = ClusterSubmissions::open(self.store(), [self.post.host_submission.number])?;
        Ok(desk.upstream(&self.post, self.hire.group, &JobListing::default()) == Upstream::Done)
    }

    /// Takes over from the workers before it. False if what its runs come after is not done.
    pub(super) fn await_turn(&mut self) -> Result<bool> {
        for (run, holder) in self.post.claims() {
            if holder.id == self.me.id && holder.restarts != self.me.restarts {
                self.post.take_over(run, &holder, &JobState::Requeued)?;
            }
        }
        let (began, mut is_unsettled) = (Instant::now(), true);
        loop {
            let may_start = self.is_upstream_done()?;
            let has_predecessor =
                self.shape.depth() > 1 && self.runs(State::Running).next().is_some();
            // Its successors would only meet the same one, and be used up too.
            let patience = self
                .shape
                .segment
                .filter(|_| has_predecessor)
                .map_or(HANDOVER_PATIENCE, Seconds::duration);
            let gives_up =
                !is_unsettled || began.elapsed() > patience || self.signals.is_shutting_down();
            if (may_start && !has_predecessor) || gives_up {
                return Ok(may_start);
            }
            let look = self.upkeep()?;
            is_unsettled = look.is_unsettled || look.listing.0.is_empty();
            if is_unsettled {
                self.signals.wait(
                    &[],
                    Some((began.elapsed() / 2).clamp(HANDOVER_PAUSE, HANDOVER_PATIENCE)),
                );
            }
            self.post.run_log.refresh()?;
        }
    }

    /// It holds no GPU while it waits. The next upkeep submits its like anew.
    pub(super) fn stand_down(&mut self) -> Result<()> {
        if self.mark(ArrayFlag::CancelledByLabq)? {
            self.slurm.cancel_waiting(std::slice::from_ref(&self.hire.id));
        }
        Ok(())
    }

    /// Of many that leave together, few trouble Slurm.
    pub(super) fn leave(&mut self) -> Result<()> {
        self.mark(ArrayFlag::Begun)?;
        if self.signals.is_shutting_down() {
            return Ok(());
        }
        self.post.arrays.mark_leaving(&self.me.id)?;
        self.post.run_log.refresh()?;
        self.give_notification(true);
        let [has_queued, has_running] =
            [State::Queued, State::Running].map(|state| self.runs(state).next().is_some());
        let (poll, has_worked) = (self.post.plan.poll, !self.longest.is_zero() || self.has_failure);
        let period = Timestamp::now().as_second() / (poll.0 as i64).max(1);
        let is_my_turn = match (has_queued, has_running) {
            (false, false) => self.mark(ArrayFlag::Finished)?,
            (false, true) => self.mark(ArrayFlag::Drained)?,
            // It may be the last, with runs left over.
            (true, false) if has_worked => true,
            (true, _) => {
                QueueSnapshot::latest(self.store()).is_old(poll)
                    && self.mark(ArrayFlag::Reconciled(period))?
            }
        };
        if is_my_turn && !files::exists(&self.post.path(reconcile::CLOSED)) {
            while self.upkeep()?.is_cut_short {}
        }
        Ok(())
    }

    fn upkeep(&mut self) -> Result<QueueSnapshot> {
        let mut look = reconcile::run(self.store(), &self.slurm)?;
        self.notifiers.append(&mut look.notifiers);
        Ok(look)
    }
}
