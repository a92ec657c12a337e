//! The relay on a login node. There is no agent: it reconciles, and reads what the workers write.

use std::time::Duration;

use labq_core::run::{Event, EventKind};
use labq_core::slurm::Delay;
use labq_store::{Error, Result, Store, client_log, cluster, events};

use super::Relay;
use crate::cluster::{ClusterSubmission, ClusterSubmissions, Milestone, QueueSnapshot, reconcile};
use crate::wire::{HostStatus, SyncRequest};

/// How long one request may spend on cancelling. The client asks again for the rest.
const CANCEL_FOR: Duration = Duration::from_secs(5);

impl Relay<'_> {
    /// Cancels, reconciles if that is due, and returns the status with the events that the client
    /// lacks.
    pub(super) fn sync_cluster(
        &mut self,
        request: &SyncRequest,
        store: &Store,
    ) -> Result<(HostStatus, Vec<u8>)> {
        let (ports, number) = (self.ports, request.submission.number);
        cluster::create_folders(store, number)?;
        let missing = || Error::damaged(&cluster::folder(store, number), "it is not there");
        let mut all = ClusterSubmissions::open(ports, store, &[number])?;
        let submission = all.0.get_mut(&number).ok_or_else(missing)?;
        let cluster = submission.plan.cluster.clone();
        let mut scheduler = || self.host.scheduler(cluster.as_deref(), &request.secrets);
        submission.repair(&request.steps, || scheduler()?.list_jobs())?;
        let stopping = self.cancel(submission, &request.cancel)?;

        let is_reconciled = Milestone::Reconciled.is_reached(store, number);
        let is_closed = Milestone::Closed.is_reached(store, number);
        let mut snapshot = QueueSnapshot::latest(store, cluster.as_deref());
        let is_urgent = !request.cancel.is_empty()
            || request.decisions.iter().any(|it| client_log::revisions(it).next().is_some())
            || submission.is_finished()
            || (!is_reconciled && !snapshot.warnings.contains_key(&number));
        if !is_closed && (is_urgent || snapshot.is_old(submission.plan.poll, ports.now())) {
            ports.machine.copy_binary(&submission.plan.binary)?;
            let scheduler = self.host.scheduler(cluster.as_deref(), &request.secrets)?;
            snapshot = reconcile(ports, submission, &*scheduler)?;
            all = ClusterSubmissions::open(ports, store, &[number])?;
        }

        let submission = all.0.get(&number).ok_or_else(missing)?;
        let mut lines = Vec::new();
        for (runs, step) in &request.steps {
            for run in runs.start..runs.end.min(submission.all_runs().end) {
                events::write_lines(&mut lines, &submission.run_log.events(run, *step)?)?;
            }
        }
        events::write_lines(&mut lines, &stopping)?;
        let mut status = HostStatus {
            delays: all.delays(submission, &snapshot.listing),
            warning: snapshot.warnings.remove(&number),
            is_submitting: snapshot.is_cut_short && !is_closed,
            ..HostStatus::default()
        };
        status.report.halt = snapshot.refusals.remove(&number);
        report_hopeless(&mut status);
        Ok((status, lines))
    }

    /// Cancels runs, and returns an event for each that is running and has been told to stop.
    fn cancel(&self, submission: &mut ClusterSubmission, runs: &[u32]) -> Result<Vec<Event>> {
        let deadline = self.ports.deadline(CANCEL_FOR);
        let mut stopping = Vec::new();
        for &run in runs.iter().take_while(|_| !deadline.has_passed()) {
            submission.run_log.cancel(run)?;
            if submission.run_log.get(run).is_some_and(|progress| progress.placement.is_some()) {
                stopping.push(Event { run, at: self.ports.now(), kind: EventKind::Stopping });
            }
        }
        Ok(stopping)
    }

    /// Cancels the runs that a decision abandons. That comes before the decision is stored.
    pub(super) fn cancel_abandoned(
        &self,
        store: &Store,
        number: u32,
        decision: &str,
    ) -> Result<()> {
        let runs: Vec<u32> = client_log::abandoned(decision).collect();
        if runs.is_empty() {
            return Ok(());
        }
        cluster::create_folders(store, number)?;
        let mut submission = ClusterSubmission::open(self.ports, store, number)?;
        runs.into_iter().try_for_each(|run| submission.run_log.cancel(run))
    }
}

/// Tells of a job that can never start. If no other may yet, the client stops waiting.
fn report_hopeless(status: &mut HostStatus) {
    let Some(hopeless) = status.delays.iter().find(|delay| delay.is_hopeless) else { return };
    let message = format!(
        "{}; `labq cancel` its runs, and ask for less or for another partition, QOS or account",
        hopeless.reason
    );
    let may_start = |delay: &Delay| {
        !delay.is_hopeless && delay.pending.as_ref().is_some_and(|(_, why)| why != "Dependency")
    };
    if status.delays.iter().any(may_start) {
        status.warning.get_or_insert(message);
    } else {
        status.report.halt.get_or_insert(message);
    }
}
