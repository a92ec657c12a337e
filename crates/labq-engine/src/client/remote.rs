//! The submissions to other machines: lab machines and clusters.

use std::cell::{Cell, RefCell, RefMut};
use std::time::{Duration, Instant};

use labq_core::remote::TargetKind;
use labq_core::run::LedgerRef;
use labq_core::submission::{Entry, Submission};
use labq_store::{Result, Store, ledger};

use super::idle_entries::without_idle;
use super::ownership::{Identity, Ownership};
use super::poll_report::PollReport;
use super::remote_submission::RemoteSubmission;
use super::sync::{RemoteSync, SyncOptions};
use crate::HomePaths;
use crate::link::SharedLinks;
use crate::ports::Ports;

/// Hosts are asked often while things happen, and ever less often while nothing does.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A cluster is asked less often, since that lists a folder on a file system that thousands share.
const CLUSTER_SLOWNESS: u32 = 3;
const QUICK_FETCH: Duration = Duration::from_secs(1);

/// How much of what has finished on other machines a poll downloads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    /// What takes about a second.
    Quick,
    Everything,
    /// Also from hosts that were declared gone.
    Late,
}

/// A store's submissions to other machines.
#[derive(Debug)]
pub struct RemoteTargets {
    pub(super) ports: Ports,
    pub(super) store: Store,
    pub(super) links: SharedLinks,
    identity: Identity,
    sync: RefCell<RemoteSync>,
    /// The last ledger entry that has been looked at.
    last_seen: Cell<u32>,
    /// The token of the submission that this command has made.
    fresh: RefCell<Option<String>>,
    /// When the last sync ended, and how long to wait for the next.
    pace: Cell<(Instant, Duration)>,
}

impl RemoteTargets {
    pub(super) fn new(
        ports: Ports,
        store: Store,
        person: String,
        home: HomePaths,
        links: SharedLinks,
    ) -> Self {
        Self {
            ports,
            identity: Identity { ports, person, home, adopts: Cell::new(false) },
            sync: RefCell::new(RemoteSync::new(ports, store.clone(), links.clone())),
            store,
            links,
            last_seen: Cell::new(0),
            fresh: RefCell::new(None),
            pace: Cell::new((ports.clock().instant(), SHORTEST_PAUSE)),
        }
    }

    /// From now on, takes on what was submitted from another copy of the project.
    pub fn adopt(&self) {
        self.identity.adopts.set(true);
    }

    pub(super) fn ownership(&self, submission: &Submission) -> Ownership {
        self.identity.ownership(&self.store, submission)
    }

    /// Notes that this command has just made a submission, and has sent its code.
    pub(super) fn note_fresh(&self, token: &str) {
        self.fresh.replace(Some(token.to_owned()));
    }

    /// Loads the new submissions of this user's that are not closed, and those that they come after.
    pub(super) fn load_new(&self) -> Result<RefMut<'_, RemoteSync>> {
        let mut sync = self.sync.borrow_mut();
        let mut numbers = ledger::numbers(&self.store)?;
        numbers.retain(|&number| number > self.last_seen.get());
        self.last_seen.set(numbers.last().copied().unwrap_or(self.last_seen.get()));
        for number in without_idle(&self.store, numbers) {
            let Some(submission) = self.load(number, RemoteSubmission::open) else { continue };
            for earlier in submission.submission.awaited() {
                if !sync.submissions.contains_key(&earlier)
                    && let Some(awaited) = self.load(earlier, RemoteSubmission::open_even_if_closed)
                {
                    sync.submissions.insert(earlier, awaited);
                }
            }
            sync.submissions.insert(number, submission);
        }
        Ok(sync)
    }

    fn load(
        &self,
        number: u32,
        open: fn(&Store, u32, Submission) -> Result<Option<RemoteSubmission>>,
    ) -> Option<RemoteSubmission> {
        // The project's state says so if an entry cannot be read.
        let Ok(Entry::Submit(submission)) = ledger::read_entry(&self.store, number) else {
            return None;
        };
        let ownership = self.ownership(&submission);
        if ownership == Ownership::Foreign {
            return None;
        }
        let mut loaded = open(&self.store, number, *submission).ok()??;
        loaded.may_delete = ownership == Ownership::Original;
        loaded.is_fresh = self.fresh.borrow().as_ref() == Some(&loaded.submission.token);
        Some(loaded)
    }

    pub(super) fn poll(&self, fetch: Fetch) -> Result<PollReport> {
        let mut sync = self.load_new()?;
        let quick = self.ports.deadline(QUICK_FETCH);
        let options = SyncOptions { calls_everyone: fetch == Fetch::Late, ..Default::default() };
        loop {
            let has_more = sync.sync_once(options)?.has_more;
            let fetches_on = has_more && (fetch != Fetch::Quick || !quick.has_passed());
            if !fetches_on && !sync.submissions.values().any(RemoteSubmission::is_submitting) {
                break;
            }
        }
        self.pace.set((self.ports.clock().instant(), SHORTEST_PAUSE));
        Ok(sync.poll_report())
    }

    pub(super) fn cancel(&self, runs: &[LedgerRef]) -> Result<()> {
        let mut sync = self.load_new()?;
        for run in runs {
            if let Some(submission) = sync.submissions.get_mut(&run.submission) {
                submission.cancelling.insert(run.index);
            }
        }
        sync.sync_once(SyncOptions::default()).map(drop)
    }

    pub(super) fn wait(&self, numbers: &[u32], timeout: Duration) -> Result<Option<PollReport>> {
        let (clock, (last, pause)) = (self.ports.clock(), self.pace.get());
        let is_on_cluster =
            |it: &RemoteSubmission| it.kind() == TargetKind::Cluster && it.is_pending();
        let is_slow = self.sync.borrow().submissions.values().any(is_on_cluster);
        let slowness = if is_slow { CLUSTER_SLOWNESS } else { 1 };
        if let Some(left) = (pause * slowness).checked_sub(clock.elapsed(last)) {
            self.links.lock().yield_channels();
            clock.sleep(left.min(timeout));
            if left > timeout {
                return Ok(None);
            }
        }
        let mut sync = self.load_new()?;
        let outcome = sync.sync_once(SyncOptions { moves_runs: true, ..Default::default() })?;
        let pause = if outcome.has_more {
            Duration::ZERO
        } else if outcome.has_changed {
            SHORTEST_PAUSE
        } else {
            (pause * 5 / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        self.pace.set((clock.instant(), pause));
        let is_stuck = |number| sync.submissions.get(number).is_none_or(RemoteSubmission::is_stuck);
        let is_final = numbers.iter().all(is_stuck);
        Ok(Some(PollReport { is_final, ..sync.poll_report() }))
    }
}
