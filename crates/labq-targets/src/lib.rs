//! The places where runs go, behind one trait.
//!
//! A target never numbers or plans anything. It is handed whole submissions, and answers for
//! many runs at once, since a question may cost a round trip or a call to a scheduler.

mod inspection;
mod local;
pub mod ssh;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use inspection::Inspection;
use jiff::Timestamp;
use labq_core::Refusal;
use labq_core::inventory::Doubt;
use labq_core::remote::Sharing;
use labq_core::run::Ticket;
use labq_core::slurm::Delay;
use labq_core::submission::Submission;
use labq_store::ledger::Draft;
use labq_store::survey::{Survey, Unrecorded};
use labq_store::{Result, Tree};
pub use local::Local;
pub use ssh::Ssh;

/// What a target knows beyond the ledger and the tree.
#[derive(Debug, Clone, Default)]
pub struct News {
    pub unrecorded: Unrecorded,
    /// Why queued runs do not start until somebody steps in, and what to do.
    pub halts: BTreeMap<Place, String>,
    /// What queued runs wait for, where that is other people.
    pub waits: BTreeMap<Place, String>,
    /// By submission: why Slurm has not started its queued runs.
    pub delays: BTreeMap<u32, Vec<Delay>>,
    /// How many runs this user has going on a machine besides those of the submission.
    pub neighbours: BTreeMap<Place, u32>,
    /// By host.
    pub silences: BTreeMap<String, Silence>,
    pub warnings: Vec<String>,
    /// After [`Target::wait`]: the submissions can get no further.
    pub is_final: bool,
}

/// A submission's number, and one of its hosts if it has any.
pub type Place = (u32, Option<String>);

/// A host that cannot be asked.
#[derive(Debug, Clone)]
pub struct Silence {
    pub cause: Refusal,
    pub heard: Option<Timestamp>,
    /// The tokens of the submissions that it is silent about. It may have lost only one of them.
    pub about: BTreeSet<String>,
}

impl News {
    fn merge(&mut self, other: Self) {
        self.unrecorded.extend(other.unrecorded);
        self.halts.extend(other.halts);
        self.waits.extend(other.waits);
        self.neighbours.extend(other.neighbours);
        self.delays.extend(other.delays);
        self.silences.extend(other.silences);
        self.warnings.extend(other.warnings);
    }

    pub fn delay_of(&self, ticket: Ticket) -> Option<&Delay> {
        self.delays.get(&ticket.submission)?.iter().find(|delay| delay.runs.contains(&ticket.index))
    }

    /// The silence that leaves a live run in doubt. `host` is the one that has the run.
    fn silence_over(&self, submission: &Submission, host: Option<&str>) -> Option<&Silence> {
        let remote = submission.remote.as_ref()?;
        let of =
            |host: &str| self.silences.get(host).filter(|s| s.about.contains(&submission.token));
        match host {
            Some(host) => of(host),
            None if remote.sharing == Sharing::Nothing => None,
            // Any host that answers can tell what has been claimed on the drive.
            None => {
                let all = remote.stations.iter().map(|station| of(station.name()));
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

/// When a method gives [`News`], the tree's journals are up to date too.
pub trait Target {
    /// Whether a submission is in this user's care, on this kind of target.
    fn owns(&self, tree: &Tree, submission: &Submission) -> bool;

    /// Takes what a submission needs in order to run with no client, before it is committed.
    /// Nothing starts unless it is committed.
    fn stage(&self, number: u32, submission: &Submission) -> Result<()>;

    /// Whether an unfinished submission is still staged.
    fn has(&self, submission: &Submission) -> bool;

    /// Drops a staged submission that lost its number to another.
    fn withdraw(&self, submission: &Submission);

    /// Also sets going whatever is committed and not yet under way.
    fn poll(&self, tree: &Tree, fetch: Fetch) -> Result<News>;

    /// Returns once the request is recorded. Running attempts end a little later.
    fn cancel(&self, tree: &Tree, tickets: &[Ticket]) -> Result<()>;

    /// Waits for about `timeout`, or until these submissions can get no further. Gives news then,
    /// and from time to time before.
    fn wait(&self, tree: &Tree, submissions: &[u32], timeout: Duration) -> Result<Option<News>>;

    /// Brings the log in the folder of a run's latest attempt up to date.
    fn refresh_log(&self, tree: &Tree, ticket: Ticket) -> Result<()>;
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
        tree: &Tree,
        draft: Draft<'_>,
        number: u32,
        submission: &Submission,
    ) -> Result<Option<News>> {
        let target = self.of(submission.remote.is_some());
        if !draft.commit_after(|| target.stage(number, submission), number)? {
            target.withdraw(submission);
            return Ok(None);
        }
        target.poll(tree, Fetch::Quick).map(Some)
    }

    /// The state of every run in a tree, as well as it can be known from here.
    pub fn survey(&self, tree: &Tree, fetch: Fetch) -> Result<(Survey, News)> {
        let is_owned =
            |submission: &Submission| self.of(submission.remote.is_some()).owns(tree, submission);
        let take = || -> Result<(Survey, News)> {
            let mut news = News::default();
            for target in self.all() {
                news.merge(target.poll(tree, fetch)?);
            }
            let mut survey = Survey::take(tree, &news.unrecorded)?;
            survey.doubt(|submission, host| match is_owned(submission) {
                true => news
                    .silence_over(submission, host)
                    .map(|s| Doubt::Unreachable { heard: s.heard }),
                false => Some(Doubt::Foreign),
            });
            Ok((survey, news))
        };
        let (survey, news) = take()?;
        // The target may have lost its own state, as when LABQ_HOME was deleted.
        let mut has_restaged = false;
        for (number, submission) in
            survey.unfinished().filter(|(_, submission)| is_owned(submission))
        {
            let target = self.of(submission.remote.is_some());
            if !target.has(submission) {
                target.stage(number, submission)?;
                has_restaged = true;
            }
        }
        if has_restaged { take() } else { Ok((survey, news)) }
    }
}
