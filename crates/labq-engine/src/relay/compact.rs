//! Compacting: a finished submission keeps only a few files on a cluster, however many runs it had.

use std::time::Duration;

use labq_core::env::Vars;
use labq_core::slurm::listing::ListedJob;
use labq_store::Result;
use labq_store::cluster::{self, Sweeper};
use labq_store::ports::OpenMode;

use super::{Relay, deliver};
use crate::cluster::{ClusterSubmission, Milestone, reconcile};
use crate::wire::{Compacted, SubmissionRef};

/// How long one request may spend on deleting. A later command asks again for the rest.
const SWEEP_FOR: Duration = Duration::from_secs(20);

impl Relay<'_> {
    /// Folds the steps into the client's `lines` of events, and deletes what is then spare.
    pub(super) fn compact(&mut self, wanted: &SubmissionRef, lines: &[u8]) -> Result<Compacted> {
        let (ports, fs, number) = (self.ports, self.ports.fs(), wanted.number);
        if deliver::find_delivered(ports, wanted)?.is_none() {
            return Ok(Compacted { is_complete: true, ..Compacted::default() });
        }
        let store = &ports.open_store(&wanted.host_setup.store)?;
        cluster::create_folders(store, number)?;
        let submission = ClusterSubmission::open(ports, store, number)?;
        let scheduler = self.host.scheduler(submission.plan.cluster.as_deref(), &Vars::new())?;
        // Closing cancels the spare workers, and sends the notification.
        if !Milestone::Closed.is_reached(store, number) {
            reconcile(ports, &submission, &*scheduler)?;
        }
        // The logs are listed first, so that the queue shows the worker of each, unless it has ended.
        let mut logs = fs.text_names(&submission.logs())?;
        let listing = scheduler.list_jobs()?;
        let live: Vec<&ListedJob> = submission.live_jobs(&listing).collect();
        let may_fold = Milestone::Closed.is_reached(store, number)
            && (submission.plan.reads_folded || live.is_empty());
        if !may_fold || !cluster::fold(store, number, submission.all_runs().end, lines)? {
            return Ok(Compacted::default());
        }
        // Without this mark nobody else reconciles it, whatever a purge takes.
        Milestone::Reconciled.undo(store, number)?;

        let is_live = |id: &str| live.iter().any(|job| job.array() == id);
        let live_arrays: Vec<_> =
            submission.arrays.all().iter().filter(|it| is_live(&it.id)).collect();
        let mut sweeper =
            Sweeper { store, deadline: ports.deadline(SWEEP_FOR), is_cut_short: false };
        sweeper.sweep_records(number, &live_arrays)?;
        sweeper.sweep_configs()?;

        logs.retain(|name| live.iter().all(|job| !may_write(job, name)));
        for name in &logs {
            // Opening a file makes an NFS client ask for its size again.
            let _ = fs.open(&submission.logs().join(name), OpenMode::Read);
        }
        Ok(Compacted { logs, is_complete: live.is_empty() && !sweeper.is_cut_short })
    }
}

/// Whether a worker may write to a file among the logs. One that is named by the user's own options
/// can be anybody's.
fn may_write(job: &ListedJob, name: &str) -> bool {
    let is_id = |stem: &&str| stem.split('_').map(|part| part.parse::<u64>().is_ok()).eq([true; 2]);
    name.strip_suffix(".log").filter(is_id).is_none_or(|id| id == job.id)
}
