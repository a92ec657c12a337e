//! The places where runs go, behind one trait.
//!
//! A target never numbers or plans anything. It is handed whole submissions, and answers for
//! many runs at once, since a question may cost a round trip or a call to a scheduler.

mod local;
mod preflight;
pub mod ssh;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::inventory::UnknownReason;
use labq_core::remote::SharedFs;
use labq_core::run::LedgerRef;
use labq_core::slurm::Delay;
use labq_core::submission::Submission;
use labq_store::ledger::Draft;
use labq_store::project_state::{ProjectState, Unrecorded};
use labq_store::{Result, Store};
pub use local::Local;
pub use preflight::PreflightReport;
pub use ssh::Ssh;

/// What a target knows beyond the ledger and the tree.
#[derive(Debug, Clone, Default)]
pub struct PollReport {
    pub unrecorded: Unrecorded,
    /// Why queued runs do not start until somebody steps in, and what to do.
    pub halts: BTreeMap<SubmissionOnHost, String>,
    /// What queued runs wait for, where that is other people.
    pub waits: BTreeMap<SubmissionOnHost, String>,
    /// By submission: why Slurm has not started its queued runs.
    pub delays: BTreeMap<u32, Vec<Delay>>,
    /// How many runs this user has going on a machine besides those of the submission.
    pub other_running: BTreeMap<SubmissionOnHost, u32>,
    /// By host.
    pub unreachable: BTreeMap<String, Unreachable>,
    pub warnings: Vec<String>,
    /// After [`Target::wait`]: the submissions can get no further.
    pub is_final: bool,
}

/// A submission's number, and one of its hosts if it has any.
pub type SubmissionOnHost = (u32, Option<String>);

/// A host that cannot be asked.
#[derive(Debug, Clone)]
pub struct Unreachable {
    pub cause: UserError,
    pub heard: Option<Timestamp>,
    /// The tokens of the submissions that it is silent about. It may have lost only one of them.
    pub about: BTreeSet<String>,
}

impl PollReport {
    fn merge(&mut self, other: Self) {
        self.unrecorded.extend(other.unrecorded);
        self.halts.extend(other.halts);
        self.waits.extend(other.waits);
        self.other_running.extend(other.other_running);
        self.delays.extend(other.delays);
        self.unreachable.extend(other.unreachable);
        self.warnings.extend(other.warnings);
    }

    pub fn delay_of(&self, ledger_ref: LedgerRef) -> Option<&Delay> {
        self.delays
            .get(&ledger_ref.submission)?
            .iter()
            .find(|delay| delay.runs.contains(&ledger_ref.index))
    }

    /// The silence that leaves a live run in doubt. `host` is the one that has the run.
    fn unreachable_for(&self, submission: &Submission, host: Option<&str>) -> Option<&Unreachable> {
        let remote = submission.remote.as_ref()?;
        let of =
            |host: &str| self.unreachable.get(host).filter(|s| s.about.contains(&submission.token));
        match host {
            Some(host) => of(host),
            None if remote.shared_fs == SharedFs::None => None,
            // Any host that answers can tell what has been claimed on the drive.
            None => {
                let all = remote.host_setups.iter().map(|host_setup| of(host_setup.name()));
                all.collect::<Option<Vec<_>>>()?.into_iter().max_by_key(|silence| silence.heard)
            }
        }
    }
}

/// How much of what has finished elsewhere a poll brings home.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    /// What takes about a second.
    Quick,
    Everything,
    /// Also from hosts that were declared gone.
    Late,
}

/// When a method gives [`PollReport`], the tree's journals are up to date too.
pub trait Target {
    /// Whether a submission is in this user's care, on this kind of target.
    fn owns(&self, store: &Store, submission: &Submission) -> bool;

    /// Takes what a submission needs in order to run with no client, before it is committed.
    /// Nothing starts unless it is committed.
    fn stage(&self, number: u32, submission: &Submission) -> Result<()>;

    /// Whether an unfinished submission is still staged.
    fn has(&self, submission: &Submission) -> bool;

    /// Drops a staged submission that lost its number to another.
    fn withdraw(&self, submission: &Submission);

    /// Also sets going whatever is committed and not yet under way.
    fn poll(&self, store: &Store, fetch: Fetch) -> Result<PollReport>;

    /// Returns once the request is recorded. Running attempts end a little later.
    fn cancel(&self, store: &Store, ledger_refs: &[LedgerRef]) -> Result<()>;

    /// Waits for about `timeout`, or until these submissions can get no further. Gives news then,
    /// and from time to time before.
    fn wait(
        &self,
        store: &Store,
        submissions: &[u32],
        timeout: Duration,
    ) -> Result<Option<PollReport>>;

    /// Brings the log in the folder of a run's latest attempt up to date.
    fn refresh_log(&self, store: &Store, ledger_ref: LedgerRef) -> Result<()>;
}

/// Every kind of target, since one project's runs may be on all of them.
#[derive(Debug)]
pub struct Targets {
    pub local: Local,
    pub ssh: Ssh,
}

impl Targets {
    fn all(&self) -> [&dyn Target; 2] {
        [&self.local, &self.ssh]
    }

    pub fn of(&self, is_remote: bool) -> &dyn Target {
        if is_remote { &self.ssh } else { &self.local }
    }

    /// Commits a submission and sets it going. `None` if another entry took the number first.
    pub fn submit(
        &self,
        store: &Store,
        draft: Draft<'_>,
        number: u32,
        submission: &Submission,
    ) -> Result<Option<PollReport>> {
        let target = self.of(submission.remote.is_some());
        if !draft.commit_after(|| target.stage(number, submission), number)? {
            target.withdraw(submission);
            return Ok(None);
        }
        target.poll(store, Fetch::Quick).map(Some)
    }

    /// The state of every run in a tree, as well as it can be known from here.
    pub fn project_state(&self, store: &Store, fetch: Fetch) -> Result<(ProjectState, PollReport)> {
        let is_owned =
            |submission: &Submission| self.of(submission.remote.is_some()).owns(store, submission);
        let take = || -> Result<(ProjectState, PollReport)> {
            let mut poll_report = PollReport::default();
            for target in self.all() {
                poll_report.merge(target.poll(store, fetch)?);
            }
            let mut project_state = ProjectState::read(store, &poll_report.unrecorded)?;
            project_state.mark_unknown(|submission, host| match is_owned(submission) {
                true => poll_report
                    .unreachable_for(submission, host)
                    .map(|s| UnknownReason::Unreachable { heard: s.heard }),
                false => Some(UnknownReason::Foreign),
            });
            Ok((project_state, poll_report))
        };
        let (project_state, poll_report) = take()?;
        // The target may have lost its own state, as when LABQ_HOME was deleted.
        let mut has_restaged = false;
        for (number, submission) in
            project_state.unfinished().filter(|(_, submission)| is_owned(submission))
        {
            let target = self.of(submission.remote.is_some());
            if !target.has(submission) {
                target.stage(number, submission)?;
                has_restaged = true;
            }
        }
        if has_restaged { take() } else { Ok((project_state, poll_report)) }
    }
}
