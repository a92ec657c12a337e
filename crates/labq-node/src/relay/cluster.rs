//! The relay on a login node. There is no agent: it submits workers, and reads what they write.

use std::time::{Duration, Instant};

use labq_core::host::HostSettings;
use labq_core::run::{Event, EventKind};
use labq_core::slurm::ClusterInfo;
use labq_store::{Error, Result, Store, client_log, cluster, files, journal};

use super::Relay;
use super::wire::{ClusterInfoRequest, HostStatus, SyncRequest};
use crate::cluster::reconcile::{self, QueueSnapshot};
use crate::cluster::{ClusterSubmissions, Slurm};
use crate::{activation, home};

/// The client asks again for the rest.
const CANCEL_FOR: Duration = Duration::from_secs(5);

impl Relay {
    pub(super) fn slurm(&mut self) -> Result<Slurm> {
        let own = self.activations.environment(&HostSettings::default())?.0;
        let has_slurm = activation::find(&own, "sbatch").is_some();
        Ok(Slurm::new(if has_slurm { own } else { self.activations.of_login()? }))
    }

    pub(super) fn inquire(&mut self, inquiry: &ClusterInfoRequest) -> Result<ClusterInfo> {
        let ClusterInfoRequest { account, qos, work, wants_use } = inquiry;
        let mut facts =
            self.slurm()?.cluster_info(account.as_deref(), qos.as_deref(), *wants_use)?;
        for written in work {
            facts.work = self.activations.expand_if_set(written)?.filter(|path| path.is_dir());
            if facts.work.is_some() {
                break;
            }
        }
        Ok(facts)
    }

    /// Also gives the events that the client lacks, as lines.
    pub(super) fn sync_cluster(
        &mut self,
        sync: &SyncRequest,
        store: &Store,
    ) -> Result<(HostStatus, Vec<u8>)> {
        let number = sync.submission.number;
        cluster::create_folders(store, number)?;
        let open = || ClusterSubmissions::open(store, [number]);
        let missing = || Error::damaged(&cluster::folder(store, number), "it is not there");
        let mut desk = open()?;
        let post = desk.posts.get_mut(&number).ok_or_else(missing)?;

        let (began, mut events) = (Instant::now(), Vec::new());
        for &run in sync.cancel.iter().take_while(|_| began.elapsed() < CANCEL_FOR) {
            post.run_log.cancel(run)?;
            let is_stopping =
                post.run_log.get(run).is_some_and(|progress| progress.placement.is_some());
            let (at, change) = (jiff::Timestamp::now(), EventKind::Stopping);
            events.extend(is_stopping.then_some(Event { run, at, kind: change }));
        }
        let [is_seen, is_closed] =
            [reconcile::SEEN, reconcile::CLOSED].map(|name| files::exists(&post.path(name)));
        let mut look = QueueSnapshot::latest(store);
        let is_urgent = !sync.cancel.is_empty()
            || post.is_finished()
            || (!is_seen && !look.warnings.contains_key(&number));
        if !is_closed && (is_urgent || look.is_old(post.plan.poll)) {
            home::copy_binary(&post.plan.binary)?;
            look = reconcile::run(store, &self.slurm()?.with(&sync.secrets))?;
            desk = open()?;
        }

        let post = desk.posts.get(&number).ok_or_else(missing)?;
        let mut lines = Vec::new();
        for (runs, step) in &sync.steps {
            for run in runs.start..runs.end.min(post.all_runs().end) {
                journal::write_lines(&mut lines, &post.run_log.events(run, *step)?)?;
            }
        }
        journal::write_lines(&mut lines, &events)?;
        let mut standing = HostStatus {
            delays: desk.delays(post, &look.listing),
            warning: look.warnings.remove(&number),
            is_submitting: look.is_cut_short && !is_closed,
            ..HostStatus::default()
        };
        standing.report.halt = look.refusals.remove(&number);
        Ok((standing, lines))
    }
}

/// Stops the runs that the user has given up, before the amendment that says so is taken.
pub(super) fn heed(store: &Store, number: u32, decision: &str) -> Result<()> {
    let given_up: Vec<u32> = client_log::abandoned(decision).collect();
    if !given_up.is_empty() {
        cluster::create_folders(store, number)?;
        if let Some(post) = ClusterSubmissions::open(store, [number])?.posts.get_mut(&number) {
            given_up.iter().try_for_each(|&run| post.run_log.cancel(run))?;
        }
    }
    Ok(())
}
