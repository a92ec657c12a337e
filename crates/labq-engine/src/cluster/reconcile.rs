//! Reconciling: bringing the scheduler's queue in line with the records, for all of a store's
//! submissions at once.
//!
//! It concludes the attempts of workers that are gone, blocks what comes after a failure, cancels
//! spare workers and submits missing ones. Anybody may do it at any time, also together.

use std::collections::BTreeSet;
use std::time::Duration;

use labq_core::run::{EventKind, Exit, ExitKind};
use labq_core::slurm::listing::{JobListing, JobState, array_of};
use labq_core::slurm::priority;
use labq_core::slurm::scaling::{MOST_FALSE_STARTS, ScaleAction, Upstream};
use labq_core::slurm::slots::ArrayOrder;
use labq_core::text::one_line;
use labq_store::cluster::ArrayFlag;
use labq_store::ports::{Commit, Deadline};
use labq_store::{Result, ledger};

use super::notifications::{self, Sender};
use super::queue_snapshot::QueueSnapshot;
use super::submission::{ClusterSubmission, Milestone};
use super::submissions::ClusterSubmissions;
use super::submit::{self, ArraySubmitter, SubmitOutcome};
use crate::ports::{Ports, Scheduler};

/// A client that waits for the answer gives up after a while.
const TIME_ALLOWED: Duration = Duration::from_secs(10);
const CANCEL_PATIENCE: Duration = Duration::from_secs(45);
/// How many of the groups ahead of it in line a group waits for. Each adds an id to `sbatch`.
const MOST_GROUPS_AHEAD: usize = 100;

/// Reconciles a submission, and the other open ones of its store and cluster. Returns what it found.
pub fn reconcile(
    ports: Ports,
    own: &ClusterSubmission,
    scheduler: &dyn Scheduler,
) -> Result<QueueSnapshot> {
    let (store, cluster) = (own.store(), own.plan.cluster.as_deref());
    let mut open = ledger::numbers(store)?;
    // A purge takes the mark of a closed submission too. What is left of that one must not start again.
    open.retain(|&number| {
        (number == own.number() || Milestone::Reconciled.is_reached(store, number))
            && !Milestone::Closed.is_reached(store, number)
            && ledger::is_whole(store, number)
    });
    let QueueSnapshot { last_submitted, room, .. } = QueueSnapshot::latest(store, cluster);
    // The records come first. A claim that is newer than the listing would pass for a dead worker's.
    let submissions = ClusterSubmissions::open(ports, store, &open)?;
    open.retain(|number| {
        submissions.0.get(number).is_some_and(|it| it.plan.cluster == own.plan.cluster)
    });
    let mut snapshot =
        QueueSnapshot { at: ports.now(), last_submitted, room, ..Default::default() };
    match scheduler.list_jobs() {
        Ok(listing) => {
            let reconciler = Reconciler {
                ports,
                scheduler,
                submitter: ArraySubmitter::new(scheduler),
                submissions,
                snapshot: QueueSnapshot { listing, ..snapshot },
                deadline: ports.deadline(TIME_ALLOWED),
                has_acted: false,
                spare_arrays: Vec::new(),
                unresponsive: BTreeSet::new(),
            };
            snapshot = reconciler.run(&open)?;
        }
        Err(error) => {
            let warning =
                format!("Slurm does not answer ({error}); runs go on, and labq asks again");
            snapshot.warnings.extend(open.iter().map(|&number| (number, warning.clone())));
        }
    }
    snapshot.save(store, cluster);
    Ok(snapshot)
}

/// How far a part of the reconciling has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pass {
    Complete,
    /// The records turned out to be newer than the listing, or time is up.
    Incomplete,
}

impl From<Commit> for Pass {
    fn from(commit: Commit) -> Self {
        match commit {
            Commit::Won => Self::Complete,
            Commit::Lost => Self::Incomplete,
        }
    }
}

struct Reconciler<'a> {
    ports: Ports,
    scheduler: &'a dyn Scheduler,
    submitter: ArraySubmitter<'a>,
    submissions: ClusterSubmissions,
    snapshot: QueueSnapshot,
    deadline: Deadline,
    has_acted: bool,
    /// Arrays whose pending workers are to be cancelled.
    spare_arrays: Vec<String>,
    /// Workers that do not heed a cancel, and are to be ended through the scheduler.
    unresponsive: BTreeSet<String>,
}

impl Reconciler<'_> {
    fn run(mut self, numbers: &[u32]) -> Result<QueueSnapshot> {
        for submission in self.submissions.0.values_mut() {
            submission.arrays.refresh_flags()?;
        }
        query_accounting(&self.submissions, self.scheduler, &mut self.snapshot.listing);
        self.deadline = self.ports.deadline(TIME_ALLOWED);
        let outcome = numbers.iter().try_for_each(|&number| self.reconcile_submission(number));
        self.scheduler.cancel_pending(&self.spare_arrays);
        self.scheduler.cancel(&Vec::from_iter(self.unresponsive));
        if priority::is_contested(&self.snapshot.listing) {
            self.scheduler.order_by_priority();
        }
        outcome?;
        // Callers repeat a reconciling that was cut short, and would otherwise never stop.
        self.snapshot.is_cut_short &= self.has_acted;
        Ok(self.snapshot)
    }

    fn reconcile_submission(&mut self, number: u32) -> Result<()> {
        // It is taken out while it changes. It never waits for itself through the others.
        let Some(mut submission) = self.submissions.0.remove(&number) else { return Ok(()) };
        let is_complete = self.recover_and_scale(&mut submission)? == Pass::Complete;
        self.snapshot.is_unsettled |= !is_complete;
        self.snapshot.is_cut_short |= self.deadline.has_passed();
        if is_complete && !self.snapshot.is_cut_short {
            Milestone::Reconciled.record(submission.store(), number)?;
        }
        notifications::send_if_due(self.ports, &submission, self.scheduler, Sender::Staying);
        if is_complete && submission.is_finished() {
            Milestone::Closed.record(submission.store(), number)?;
        }
        self.submissions.0.insert(number, submission);
        Ok(())
    }

    /// Concludes the attempts of a submission's dead workers, and then scales each of its groups.
    fn recover_and_scale(&mut self, submission: &mut ClusterSubmission) -> Result<Pass> {
        // Only a client's relay can tell what became of such a run.
        if submission.all_runs().any(|run| submission.run_log.has_gap(run)) {
            return Ok(Pass::Incomplete);
        }
        for (run, holder) in submission.claims() {
            match self.snapshot.listing.state_of(&holder) {
                JobState::Running => {}
                JobState::Ending => self.snapshot.is_unsettled = true,
                gone => match submission.take_over(run, &holder, &gone)? {
                    Commit::Won => self.has_acted = true,
                    Commit::Lost => return Ok(Pass::Incomplete),
                },
            }
        }
        self.enforce_cancels(submission)?;
        submission.steer_waiting_workers(self.scheduler, &self.snapshot.listing)?;
        for group in 0..submission.plan.groups.len() {
            if self.scale(submission, group)? == Pass::Incomplete {
                return Ok(Pass::Incomplete);
            }
        }
        Ok(Pass::Complete)
    }

    /// Ends a worker that does not heed a cancel through the scheduler, unless it has other runs.
    fn enforce_cancels(&mut self, submission: &mut ClusterSubmission) -> Result<()> {
        let claims = submission.claims();
        for run in submission.run_log.cancel_requests()? {
            let Some((_, holder)) = claims.iter().find(|(claimed, _)| *claimed == run) else {
                submission.run_log.cancel(run)?;
                continue;
            };
            let is_overdue =
                |run| submission.run_log.time_since_cancel(run) > Some(CANCEL_PATIENCE);
            let mut held = claims.iter().filter(|(_, other)| other == holder);
            if self.snapshot.listing.state_of(holder) == JobState::Running
                && held.all(|&(run, _)| is_overdue(run))
            {
                submission.arrays.mark_leaving(&holder.id)?;
                self.unresponsive.insert(holder.id.clone());
            }
        }
        Ok(())
    }

    /// Submits or cancels workers for a group, or ends its queued runs if none will ever start.
    fn scale(&mut self, submission: &mut ClusterSubmission, group: usize) -> Result<Pass> {
        if self.deadline.has_passed() {
            return Ok(Pass::Incomplete);
        }
        submit::adopt(submission, group, &self.snapshot)?;
        let (upstream, doomed) =
            self.submissions.upstream(submission, group, &self.snapshot.listing);
        for (run, ending) in doomed {
            if submission.end_child(run, ending)? == Commit::Lost {
                return Ok(Pass::Incomplete);
            }
        }
        if let Upstream::Failed(ending) = &upstream
            && self.end_queued(submission, group, ending)? == Pass::Incomplete
        {
            return Ok(Pass::Incomplete);
        }
        if let Some(exit) = submission.too_many_failures(group)
            && self.end_queued(submission, group, &EventKind::Dropped { exit })? == Pass::Incomplete
        {
            return Ok(Pass::Incomplete);
        }
        let listing = &self.snapshot.listing;
        // If a group in the middle of the line is revised or cancelled, the rest must still wait.
        let follows = |&group: &usize| submission.plan.groups[group].follows;
        let line = std::iter::successors(follows(&group), follows).take(MOST_GROUPS_AHEAD);
        let upstream =
            line.fold(upstream, |all, ahead| all.behind(&submission.group_state(ahead, listing)));
        let state = submission.group_state(group, listing);
        let is_pausing = submission.is_search_pausing(group);
        let action = if is_pausing { state.cancel_pending() } else { state.decide(&upstream) };
        let exit = match action {
            None => return Ok(Pass::Complete),
            Some(ScaleAction::Submit(order)) => {
                let others = (0..submission.plan.groups.len()).filter(|&other| other != group);
                let others = others.map(|other| submission.group_state(other, listing));
                let orders = state.fit_into_slots(order, others);
                return self.submit(submission, group, &orders);
            }
            Some(ScaleAction::CancelPending(arrays)) => {
                for array in arrays {
                    // It does not matter who sets the flag.
                    let _ = submission.arrays.set_flag(&array, ArrayFlag::CancelledByLabq)?;
                    self.snapshot
                        .listing
                        .0
                        .retain(|job| job.array() != array.id || !job.is_waiting());
                    self.spare_arrays.push(array.id);
                }
                return Ok(Pass::Complete);
            }
            Some(ScaleAction::Cancelled(array)) => {
                Exit::because(ExitKind::Cancelled, format!("its Slurm job {array} was cancelled"))
            }
            Some(ScaleAction::FailedToStart(array)) => {
                Exit::because(ExitKind::Error, self.startup_error(submission, &array))
            }
        };
        self.end_queued(submission, group, &EventKind::Dropped { exit })
    }

    /// Submits arrays for a group, up to the first that the scheduler does not take.
    fn submit(
        &mut self,
        submission: &mut ClusterSubmission,
        group: usize,
        orders: &[ArrayOrder],
    ) -> Result<Pass> {
        for order in orders {
            match self.submitter.submit(submission, group, order, &mut self.snapshot)? {
                SubmitOutcome::Submitted => self.has_acted = true,
                SubmitOutcome::NotSubmitted => return Ok(Pass::Complete),
                SubmitOutcome::Duplicate(array) => {
                    self.spare_arrays.push(array);
                    return Ok(Pass::Incomplete);
                }
            }
        }
        // The workers that an array has no room for go into another.
        if orders.iter().map(|order| order.workers).sum::<u32>() == submission.plan.max_array {
            return self.scale(submission, group);
        }
        Ok(Pass::Complete)
    }

    fn end_queued(
        &mut self,
        submission: &mut ClusterSubmission,
        group: usize,
        kind: &EventKind,
    ) -> Result<Pass> {
        let may_go_on = || {
            self.has_acted = true;
            !self.deadline.has_passed()
        };
        Ok(submission.end_queued(group, kind, may_go_on)?.into())
    }

    /// Says why an array ended before labq started in it, going by its log.
    fn startup_error(&self, submission: &ClusterSubmission, array: &str) -> String {
        let state =
            self.snapshot.listing.of_array(array).next().map(|it| format!(" as {}", it.state));
        let (state, earlier) = (state.unwrap_or_default(), MOST_FALSE_STARTS - 1);
        let what = format!("like {earlier} others, its Slurm job {array} ended{state}");
        let (fs, logs) = (self.ports.fs(), submission.logs());
        let names = fs.text_names(&logs).unwrap_or_default();
        if let Some(name) = names.iter().find(|name| name.starts_with(&format!("{array}_")))
            && let Ok(text) = fs.read(&logs.join(name))
        {
            let words = one_line(&String::from_utf8_lossy(&text));
            // The client downloads the log to the same place in the project.
            let log = logs.strip_prefix(submission.store().root()).unwrap_or(&logs).join(name);
            return format!("{what} before labq started: {words}; see {}", log.display());
        }
        format!(
            "{what} and left no log, as when a node cannot write to {} or to the folder of an \
             --output of yours; name a folder that jobs can write to in the target's `work`",
            logs.display()
        )
    }
}

/// Asks accounting about the arrays that still matter, and that the scheduler has forgotten.
fn query_accounting(
    submissions: &ClusterSubmissions,
    scheduler: &dyn Scheduler,
    listing: &mut JobListing,
) {
    let mut arrays = BTreeSet::new();
    for submission in submissions.0.values() {
        for (_, holder) in submission.claims() {
            if listing.state_of(&holder) == JobState::Ended(None) {
                arrays.insert(array_of(&holder.id).to_owned());
            }
        }
        for group in 0..submission.plan.groups.len() {
            let state = submission.group_state(group, listing);
            if state.has_live_runs() && state.live_array_ids().is_empty() {
                arrays.extend(state.arrays.last().map(|array| array.id.clone()));
            }
        }
    }
    if !arrays.is_empty() {
        let arrays: Vec<&str> = arrays.iter().map(String::as_str).collect();
        listing.explain_by(scheduler.accounting(&arrays));
    }
}
