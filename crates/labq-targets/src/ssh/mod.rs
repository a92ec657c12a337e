//! Lab machines and Slurm clusters, over OpenSSH.
//!
//! Each lab machine runs its share with its own agent, as if it had been submitted there, and a
//! login node hands all of it to Slurm. The client only delivers, copies events and fetches, and
//! any later command can take over where it stopped.

mod bootstrap;
mod cluster;
mod data;
mod exchange;
mod fetch;
mod filtered_disk;
mod hosts;
mod left_files;
mod link;
mod mirror;
mod old_state;
mod openssh;
mod ownership;
mod preflight;
mod prepare;
mod privacy;
mod remote_submission;
mod samples;
mod session;
mod sync;

use std::cell::{Cell, RefCell, RefMut};
use std::fs::File;
use std::time::{Duration, Instant};

use labq_core::host::Host;
use labq_core::remote::Remote;
use labq_core::run::{EventKind, Exit, ExitKind, LedgerRef};
use labq_core::submission::{Entry, Submission};
use labq_node::home::Home;
use labq_store::{Result, Store, ledger};

use crate::{Fetch, PollReport, Target};
pub use cluster::Preview;
pub use data::{Comparison, DataSync, Pulled};
pub use hosts::{LogoutProbe, login};
pub use mirror::TailedFile;
use ownership::Ownership;
pub use prepare::{PrepareRequest, ProgressSink};
use remote_submission::RemoteSubmission;
use sync::{RemoteSync, SyncOptions};

/// Hosts are asked often while things happen, and ever less often while nothing does.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Each round lists a folder, on a file system that thousands share.
const CLUSTER_SLOWNESS: u32 = 3;
const QUICK_FETCH: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Ssh {
    person: String,
    home: Home,
    /// Takes on what was submitted from another copy of the project.
    adopts: Cell<bool>,
    remote_sync: RefCell<RemoteSync>,
    /// The last ledger entry that has been looked at.
    seen: Cell<u32>,
    /// The token of the submission that this command is making.
    staged: RefCell<Option<String>>,
    /// The locks that keep other commands from changing a submission's data on its hosts, from
    /// when that is sent until the submission is in the ledger.
    push_locks: RefCell<Vec<File>>,
    /// When the last round ended, and how long to wait for the next.
    pace: Cell<(Instant, Duration)>,
}

impl Ssh {
    pub fn new(person: String) -> Result<Self> {
        let pace = Cell::new((Instant::now(), SHORTEST_PAUSE));
        let (home, adopts) = (Home::locate()?, Cell::new(false));
        Ok(Self {
            person,
            home,
            adopts,
            remote_sync: RefCell::default(),
            seen: Cell::new(0),
            staged: RefCell::default(),
            push_locks: RefCell::default(),
            pace,
        })
    }

    pub fn adopt(&self) {
        self.adopts.set(true);
    }

    /// Accepts the key of a host that has none on record. A changed key is never accepted.
    pub fn trust_new_keys(&self) {
        self.remote_sync.borrow_mut().links.trusts_new_keys = true;
    }

    /// Lets other commands have the channels that they wait for. Call it while idle.
    pub fn give_way(&self) {
        self.remote_sync.borrow_mut().links.all().for_each(link::Link::give_way);
    }

    /// Begins to connect, so that this overlaps with taking the snapshot.
    pub fn anticipate(&self, hosts: &[Host]) {
        hosts.iter().for_each(|host| self.remote_sync.borrow_mut().links.to(host).anticipate());
    }

    /// Finds the hosts that can take the jobs, and sends them the code.
    pub fn prepare(&self, store: &Store, order: &PrepareRequest<'_>) -> Result<Remote> {
        self.push_locks.take();
        self.push_locks.replace(data::lock(store, order, &order.target.hosts)?);
        let (links, client) = (&mut self.remote_sync.borrow_mut().links, self.home.identity()?);
        let remote = match order.target.login_node() {
            Some((host, rules)) => cluster::prepare(links.to(host), store, order, rules, client),
            None => prepare::prepare(links, store, order, client),
        }?;
        Ok(Remote { origin: ownership::identify(store), ..remote })
    }

    /// What a cluster would be asked for. `None` for lab machines.
    pub fn preview(&self, order: &PrepareRequest<'_>) -> Result<Option<Preview>> {
        let links = &mut self.remote_sync.borrow_mut().links;
        let preview = |(host, rules)| cluster::preview(links.to(host), order, rules);
        order.target.login_node().map(preview).transpose()
    }

    /// With every submission of this user's that is not closed, and those that they come after.
    fn sync(&self, store: &Store) -> Result<RefMut<'_, RemoteSync>> {
        let mut remote_sync = self.remote_sync.borrow_mut();
        for number in ledger::numbers(store)?.into_iter().filter(|&number| number > self.seen.get())
        {
            self.seen.set(number);
            let Some(watch) = self.remote_submission(store, number, false) else { continue };
            for earlier in watch.submission.awaited() {
                if !remote_sync.watches.contains_key(&earlier) {
                    remote_sync
                        .watches
                        .extend(self.remote_submission(store, earlier, true).map(|w| (earlier, w)));
                }
            }
            remote_sync.watches.insert(number, watch);
        }
        Ok(remote_sync)
    }

    fn remote_submission(
        &self,
        store: &Store,
        number: u32,
        is_awaited: bool,
    ) -> Option<RemoteSubmission> {
        // The survey says so if an entry cannot be read.
        let Ok(Entry::Submit(submission)) = ledger::read_entry(store, number) else { return None };
        let ownership = self.ownership(store, &submission);
        if ownership == Ownership::Foreign {
            return None;
        }
        let mut watch = RemoteSubmission::open(store, number, *submission, is_awaited).ok()??;
        watch.may_delete = ownership == Ownership::Original;
        watch.is_fresh = self.staged.borrow().as_ref() == Some(&watch.submission.token);
        Some(watch)
    }

    /// Gives up what a host has, so that it can be run again. Returns how many runs that was, or
    /// `None` if no unfinished submission has this host.
    pub fn declare_gone(&self, store: &Store, host: &str) -> Result<Option<usize>> {
        let mut remote_sync = self.sync(store)?;
        while remote_sync.sync_once(store, SyncOptions::default())?.has_more {}
        let members = || {
            remote_sync
                .watches
                .values()
                .filter(|watch| watch.is_pending())
                .filter_map(|watch| watch.members.get(host))
        };
        if members().next().is_some() && members().all(|member| member.standing.is_some()) {
            let help = "`labq cancel` stops its runs, and `labq run --on TARGET:HOST` starts them elsewhere";
            return Err(labq_core::UserError::new(
                format!("{host} answers, so it is not gone"),
                help,
            )
            .into());
        }
        let exit = Exit::because(
            ExitKind::Lost,
            format!("{host} was declared gone; `labq run` starts it again"),
        );
        let mut given_up = None;
        let is_silent = |watch: &&mut RemoteSubmission| {
            watch.is_open() && watch.members.get(host).is_some_and(|m| m.standing.is_none())
        };
        for watch in remote_sync.watches.values_mut().filter(is_silent) {
            let is_last = watch.members.iter().all(|(name, m)| name == host || m.contact.is_gone);
            let takes_results_along = watch.remote.loses_results(is_last);
            loop {
                let lost = (0..).zip(&watch.progress).filter(|&(run, p)| {
                    let has_no_host_left =
                        p.host.is_none() && watch.hosts_for(run).all(|(name, _)| name == host);
                    (is_last || has_no_host_left || p.host.as_deref() == Some(host))
                        && (p.state.is_live() || (p.is_away() && takes_results_along))
                });
                let changes: Vec<_> = lost
                    .map(|(run, _)| (run, EventKind::Abandoned { exit: exit.clone() }))
                    .collect();
                let count = changes.len();
                if watch.amend(changes)? {
                    *given_up.get_or_insert(0) += count;
                    break;
                }
            }
            // Last, or a crash would leave results that are neither fetched nor given up.
            watch.note(host, |contact| contact.is_gone = true);
        }
        remote_sync.sync_once(store, SyncOptions::default())?;
        Ok(given_up)
    }
}

impl Target for Ssh {
    /// Not from a copy of the project, which would take the original's results away.
    fn owns(&self, store: &Store, submission: &Submission) -> bool {
        self.ownership(store, submission) != Ownership::Foreign
    }

    /// The ledger entry says all, and each poll delivers what is undelivered.
    fn stage(&self, _: u32, submission: &Submission) -> Result<()> {
        self.staged.replace(Some(submission.token.clone()));
        Ok(())
    }

    fn has(&self, _: &Submission) -> bool {
        true
    }

    fn withdraw(&self, _: &Submission) {}

    fn poll(&self, store: &Store, fetch: Fetch) -> Result<PollReport> {
        self.push_locks.take();
        let (mut remote_sync, began) = (self.sync(store)?, Instant::now());
        let purpose =
            SyncOptions { calls_everyone: fetch == Fetch::Late, ..SyncOptions::default() };
        while (remote_sync.sync_once(store, purpose)?.has_more
            && (fetch != Fetch::Quick || began.elapsed() < QUICK_FETCH))
            || remote_sync.watches.values().any(RemoteSubmission::is_submitting)
        {}
        self.pace.set((Instant::now(), SHORTEST_PAUSE));
        Ok(remote_sync.poll_report())
    }

    fn cancel(&self, store: &Store, ledger_refs: &[LedgerRef]) -> Result<()> {
        let mut remote_sync = self.sync(store)?;
        for ledger_ref in ledger_refs {
            remote_sync
                .watches
                .entry(ledger_ref.submission)
                .and_modify(|watch| watch.cancelling.extend([ledger_ref.index]));
        }
        remote_sync.sync_once(store, SyncOptions::default()).map(drop)
    }

    fn wait(
        &self,
        store: &Store,
        submissions: &[u32],
        timeout: Duration,
    ) -> Result<Option<PollReport>> {
        let (last, pause) = self.pace.get();
        let is_on_cluster =
            |watch: &RemoteSubmission| watch.remote.cluster.is_some() && watch.is_pending();
        let slowness = if self.remote_sync.borrow().watches.values().any(is_on_cluster) {
            CLUSTER_SLOWNESS
        } else {
            1
        };
        if let Some(left) = (pause * slowness).checked_sub(last.elapsed()) {
            self.give_way();
            std::thread::sleep(left.min(timeout));
            if left > timeout {
                return Ok(None);
            }
        }
        let mut remote_sync = self.sync(store)?;
        let round = remote_sync
            .sync_once(store, SyncOptions { moves_runs: true, ..SyncOptions::default() })?;
        let pause = match (round.has_more, round.has_changed) {
            (true, _) => Duration::ZERO,
            (false, true) => SHORTEST_PAUSE,
            (false, false) => (pause * 5 / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        self.pace.set((Instant::now(), pause));
        let is_final = submissions
            .iter()
            .all(|number| remote_sync.watches.get(number).is_none_or(RemoteSubmission::is_stuck));
        Ok(Some(PollReport { is_final, ..remote_sync.poll_report() }))
    }

    fn refresh_log(&self, store: &Store, ledger_ref: LedgerRef) -> Result<()> {
        self.mirror(store, &[(ledger_ref, TailedFile::Log)])
    }
}
