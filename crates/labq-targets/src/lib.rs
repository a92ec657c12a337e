//! The places where runs go, behind one trait.
//!
//! A target never numbers or plans anything. It is handed whole submissions, and answers for
//! many runs at once, since a question may cost a round trip or a call to a scheduler.

mod local;

use std::collections::BTreeMap;
use std::time::Duration;

use labq_core::budget::Capacity;
use labq_core::run::Ticket;
use labq_core::submission::{Owner, Submission};
use labq_store::ledger::Draft;
use labq_store::survey::{Survey, Unrecorded};
use labq_store::{Result, Tree};
pub use local::Local;

/// What a target knows beyond the ledger and the tree.
#[derive(Debug, Clone, Default)]
pub struct News {
    pub unrecorded: Unrecorded,
    /// By submission: why its queued runs do not start, and what to do.
    pub halts: BTreeMap<u32, String>,
}

/// When a method gives [`News`], the tree's journals and results are up to date too.
pub trait Target {
    /// Who a submission from this tree would belong to.
    fn owner(&self, tree: &Tree) -> Owner;

    fn capacity(&self) -> Capacity;

    /// Takes what a submission needs in order to run with no client, before it is committed.
    /// Nothing starts unless it is committed.
    fn stage(&self, number: u32, submission: &Submission) -> Result<()>;

    /// Whether a submission is staged and not yet finished.
    fn has(&self, submission: &Submission) -> bool;

    /// Drops a staged submission that lost its number to another.
    fn withdraw(&self, submission: &Submission);

    /// Also sets going whatever is committed and not yet under way.
    fn poll(&self, tree: &Tree) -> Result<News>;

    /// Returns once the request is recorded. Running attempts end a little later.
    fn cancel(&self, tree: &Tree, tickets: &[Ticket]) -> Result<News>;

    /// Gives news as soon as these submissions can get no further, and `None` at the timeout.
    fn wait(&self, tree: &Tree, submissions: &[u32], timeout: Duration) -> Result<Option<News>>;
}

/// Commits a submission and sets it going. False if another entry took the number first.
pub fn submit(
    target: &dyn Target,
    tree: &Tree,
    draft: Draft<'_>,
    number: u32,
    submission: &Submission,
) -> Result<bool> {
    target.stage(number, submission)?;
    let is_committed = draft.commit(number)?;
    if is_committed {
        target.poll(tree)?;
    } else {
        target.withdraw(submission);
    }
    Ok(is_committed)
}

/// The state of every run in a tree, as well as it can be known from here.
pub fn survey(target: &dyn Target, tree: &Tree) -> Result<(Survey, News)> {
    let owner = target.owner(tree);
    let take = || -> Result<(Survey, News)> {
        let news = target.poll(tree)?;
        let mut survey = Survey::take(tree, &news.unrecorded)?;
        survey.doubt(|other| *other == owner);
        Ok((survey, news))
    };
    let (survey, news) = take()?;
    // The target may have lost its own state, as when LABQ_HOME was deleted.
    let mut has_restaged = false;
    for (number, submission) in survey.unfinished().filter(|(_, s)| s.owner == owner) {
        if !target.has(submission) {
            target.stage(number, submission)?;
            has_restaged = true;
        }
    }
    if has_restaged { take() } else { Ok((survey, news)) }
}
