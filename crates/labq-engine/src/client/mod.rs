//! The client: what a labq command does with a store's submissions, on every kind of target.
//!
//! It commits submissions, and then only delivers, copies events and fetches. So any later command
//! can take over where one has stopped.

mod abandon;
mod closing;
mod exchange;
mod fetch;
mod filtered_disk;
mod idle_entries;
mod inputs;
mod left_files;
mod left_files_ops;
mod local;
mod mirror;
mod ownership;
mod poll_report;
mod remote;
mod remote_submission;
mod revise;
mod running;
mod submit;
mod sync;

use std::time::Duration;

use labq_core::host::LOCAL_TARGET;
use labq_core::inventory::UnknownReason;
use labq_core::run::LedgerRef;
use labq_core::submission::{Owner, Submission};
use labq_store::project_state::{Focus, ProjectState};
use labq_store::{Result, Store};

use crate::agent_client::AgentClient;
use crate::link::SharedLinks;
use crate::ports::Ports;
pub use exchange::send_code;
use local::LocalQueue;
pub use mirror::TailedFile;
use ownership::Ownership;
pub use ownership::folder_identity;
pub use poll_report::{PollReport, SubmissionOnHost, Unreachable};
pub use remote::{Fetch, RemoteTargets};
pub use remote_submission::RemoteSubmission;
pub use submit::{avoided_hosts, awaited_parents, parent_results, waits_for};

/// Whether a submission's runs are on this machine or on others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Local,
    Remote,
}

impl Side {
    pub fn of(submission: &Submission) -> Self {
        if submission.remote.is_some() { Self::Remote } else { Self::Local }
    }
}

/// One command's view of one store. When a method gives a [`PollReport`], the store's journals are
/// up to date too.
#[derive(Debug)]
pub struct Client {
    ports: Ports,
    store: Store,
    local: LocalQueue,
    pub remote: RemoteTargets,
}

impl Client {
    /// `person` is the user's name, since a lab may share one account.
    pub fn new(
        ports: Ports,
        store: Store,
        person: String,
        agent: AgentClient,
        links: SharedLinks,
    ) -> Self {
        let remote = RemoteTargets::new(ports, store.clone(), person, agent.home.clone(), links);
        Self { ports, local: LocalQueue::new(ports, store.clone(), agent), store, remote }
    }

    /// Whom a submission that is made here belongs to.
    pub fn owner(&self, target: &str) -> Owner {
        Owner {
            target: target.to_owned(),
            host: self.ports.machine.host_name(),
            uid: self.ports.machine.user_id(),
            home: self.local.agent.home.root().to_owned(),
            store: self.store.root().to_owned(),
            folder: folder_identity(&self.store),
        }
    }

    /// Whether this very folder made a submission, under whatever name.
    fn is_folder_of(&self, owner: &Owner) -> bool {
        let identities = owner.folder.zip(folder_identity(&self.store));
        identities.is_some_and(|(then, now)| then.is_same_folder(&now))
    }

    /// Whether a submission is in this user's care. It is not in a copy of the project, which would
    /// take the original's results away.
    pub fn owns(&self, submission: &Submission) -> bool {
        match Side::of(submission) {
            Side::Local => {
                let (owner, machine) = (&submission.owner, self.ports.machine);
                (owner.target == LOCAL_TARGET && owner.host == machine.host_name())
                    && (owner.uid == machine.user_id()
                        && owner.home == self.local.agent.home.root())
                    && (owner.store == self.store.root() || self.is_folder_of(owner))
            }
            Side::Remote => self.remote.ownership(submission) != Ownership::Foreign,
        }
    }

    /// Sets going whatever is committed and not yet under way, and reports how it stands.
    pub fn poll(&self, side: Side, fetch: Fetch) -> Result<PollReport> {
        match side {
            Side::Local => self.local.poll(),
            Side::Remote => self.remote.poll(fetch),
        }
    }

    /// Cancels runs, and returns once that is recorded. Running attempts end a little later.
    pub fn cancel(&self, side: Side, runs: &[LedgerRef]) -> Result<()> {
        match side {
            Side::Local => self.local.cancel(runs),
            Side::Remote => self.remote.cancel(runs),
        }
    }

    /// Waits for about `timeout`, or until these submissions can get no further. It reports then,
    /// and from time to time before.
    pub fn wait(
        &self,
        side: Side,
        numbers: &[u32],
        timeout: Duration,
    ) -> Result<Option<PollReport>> {
        match side {
            Side::Local => self.local.wait(numbers, timeout),
            Side::Remote => self.remote.wait(numbers, timeout),
        }
    }

    /// The state of every run in the store, as well as it can be known from here.
    pub fn project_state(&self, fetch: Fetch) -> Result<(ProjectState, PollReport)> {
        self.part_of_state(fetch, None)
    }

    /// Works like [`Self::project_state`], but may read only the runs of a focus.
    pub fn part_of_state(
        &self,
        fetch: Fetch,
        focus: Option<&Focus>,
    ) -> Result<(ProjectState, PollReport)> {
        let report = self.poll_both_sides(fetch)?;
        let state = self.read_state(&report, focus)?;
        let (spool, mut has_respooled) = (&self.local.agent.spool, false);
        for (number, submission) in state.unfinished() {
            if Side::of(submission) != Side::Local || !self.owns(submission) {
                continue;
            }
            if !spool.contains(&submission.token) {
                // The spool may be lost, as when LABQ_HOME was deleted.
                self.local.add_to_spool(number, submission)?;
                has_respooled = true;
            } else if self.is_folder_of(&submission.owner) {
                // The project may have been renamed while no agent ran.
                has_respooled |= spool.redirect(&submission.token, self.store.root())?;
            }
        }
        if !has_respooled {
            return Ok((state, report));
        }
        if focus.is_some() {
            // The same has likely happened to the submissions outside of the focus.
            return self.project_state(fetch);
        }
        let report = self.poll_both_sides(fetch)?;
        Ok((self.read_state(&report, None)?, report))
    }

    fn poll_both_sides(&self, fetch: Fetch) -> Result<PollReport> {
        let mut report = self.local.poll()?;
        report.merge(self.remote.poll(fetch)?);
        Ok(report)
    }

    /// Reads the state after a poll, and asks nobody.
    pub fn read_state(&self, report: &PollReport, focus: Option<&Focus>) -> Result<ProjectState> {
        let mut state = ProjectState::read_part(&self.store, &report.unrecorded, focus)?;
        state.mark_unknown(|submission, host| {
            if !self.owns(submission) {
                return Some(UnknownReason::Foreign);
            }
            let unreachable = report.unreachable_for(submission, host)?;
            Some(UnknownReason::Unreachable { heard: unreachable.heard })
        });
        Ok(state)
    }
}
