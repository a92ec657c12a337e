//! Committing a submission.
//!
//! Planning holds no lock. A plan is committed under the ledger's next number, and if another
//! command has taken that number first, it must be made again.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::UserError;
use labq_core::inventory::Inventory;
use labq_core::run::{LedgerRef, State};
use labq_core::submission::{Entry, PlannedRun, Submission};
use labq_store::ledger::Draft;
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;
use labq_store::{Result, durable};

use super::{Client, Side};

impl Client {
    /// Writes a submission and its runs down, without a number yet. `state` is what it was planned
    /// against.
    pub fn draft(
        &self,
        state: &ProjectState,
        submission: &Submission,
        runs: &[&PlannedRun],
    ) -> Result<Draft<'_>> {
        let mut draft = Draft::new(&self.store, &Entry::Submit(Box::new(submission.clone())))?;
        draft.set_runs(runs.iter().copied())?;
        // The journals that say that these runs have ended must outlast a power cut. Otherwise
        // their old submissions could start them too.
        let earlier = runs.iter().filter_map(|run| state.inventory.get(&run.id)?.run.ledger_ref());
        for number in earlier.map(|earlier| earlier.submission).collect::<BTreeSet<_>>() {
            durable::flush_journal(&self.store, number, None)?;
        }
        Ok(draft)
    }

    /// Commits a submission under a number. Its runs start at the next [`Self::poll`].
    pub fn commit(&self, draft: Draft<'_>, number: u32, submission: &Submission) -> Result<Commit> {
        let side = Side::of(submission);
        // The spool entry comes first, so that no crash leaves a submission that no agent knows of.
        let announce = || match side {
            Side::Local => self.local.add_to_spool(number, submission),
            Side::Remote => Ok(()),
        };
        let commit = draft.commit_after(announce, number)?;
        match (side, commit) {
            (Side::Local, Commit::Lost) => self.local.agent.spool.remove(&submission.token),
            (Side::Remote, Commit::Won) => self.remote.note_fresh(&submission.token),
            (Side::Local, Commit::Won) | (Side::Remote, Commit::Lost) => {}
        }
        Ok(commit)
    }
}

/// The live runs that `job` must wait for on `target`, among those of the jobs that it comes after.
/// It refuses runs whose end that target would not learn of.
pub fn waits_for<'a>(
    inventory: &Inventory,
    job: &str,
    after: impl Iterator<Item = &'a String>,
    target: &str,
) -> Result<BTreeMap<String, Vec<LedgerRef>>, UserError> {
    let mut awaited: BTreeMap<String, Vec<LedgerRef>> = BTreeMap::new();
    for found in after.flat_map(|name| inventory.runs_of(name)) {
        let (id, origin) = (found.id(), &found.run.origin);
        let place =
            origin.host.as_deref().or(origin.target.as_deref()).unwrap_or("another machine");
        let refuse = |what: &str, help: String| {
            Err(UserError::new(format!("{job} comes after {id}, which {what} {place}"), help))
        };
        match found.run.state() {
            State::Unknown => {
                let help = format!("wait for that, or give it up with `labq cancel --force {id}`");
                return refuse("is unknown on", help);
            }
            State::Done if found.run.awaits_download => {
                return refuse("has its result on", "download it with `labq fetch`".to_owned());
            }
            state if state.is_live() && origin.target.as_deref() != Some(target) => {
                let help = format!("run both on one target, or first `labq wait {}`", found.job);
                return refuse("is unfinished on", help);
            }
            state if state.is_live() => {
                awaited.entry(found.job.to_owned()).or_default().extend(found.run.ledger_ref());
            }
            _ => {}
        }
    }
    Ok(awaited)
}
