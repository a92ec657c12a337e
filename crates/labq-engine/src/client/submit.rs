//! Committing a submission.
//!
//! Planning holds no lock. A plan is committed under the ledger's next number, and if another
//! command has taken that number first, it must be made again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use labq_core::UserError;
use labq_core::health::Health;
use labq_core::inventory::{Inventory, RunRef};
use labq_core::pipeline::{AwaitedParent, PARENT_LINKS};
use labq_core::run::{LedgerRef, RunId, State};
use labq_core::submission::{Entry, PlannedRun, Submission};
use labq_store::ledger::Draft;
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;
use labq_store::{Result, Store, durable};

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
        let parents = parent_results(&self.store, runs);
        if !parents.is_empty() {
            draft.link_outputs(PARENT_LINKS, &parents)?;
        }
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

/// Those of one job's runs that have failed on a host of `target` that was set aside, each with that
/// host. The runs are given with their indexes in the new submission.
pub fn avoided_hosts<'a>(
    state: &ProjectState,
    target: &str,
    runs: impl Iterator<Item = (u32, &'a PlannedRun)>,
) -> BTreeMap<u32, String> {
    let mut set_aside: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    let mut avoided_by = |run: &PlannedRun| {
        let found = state.inventory.get(&run.id)?;
        let (host, _) = found.run.progress.errors().last()?;
        let number = found.run.ledger_ref()?.submission;
        let hosts = set_aside.entry(number).or_insert_with(|| {
            let all = state.inventory.runs_of(found.job).map(|other| other.run);
            let own = all.filter(|run| run.ledger_ref().is_some_and(|it| it.submission == number));
            Health::of(own.map(|run| &run.progress)).set_aside().map(str::to_owned).collect()
        });
        let is_here = found.run.origin.target.as_deref() == Some(target);
        (is_here && hosts.iter().any(|other| other == host)).then(|| host.to_owned())
    };
    runs.filter_map(|(index, run)| Some((index, avoided_by(run)?))).collect()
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
        if let Some(ledger_ref) = unfinished(&found, job, target)? {
            awaited.entry(found.job.to_owned()).or_default().push(ledger_ref);
        }
    }
    Ok(awaited)
}

/// The parents that the runs with these indexes must wait for on `target`. `all` has every run of
/// the submission. It refuses parents whose end that target would not learn of.
pub fn awaited_parents(
    inventory: &Inventory,
    all: &[&PlannedRun],
    indexes: Range<u32>,
    target: &str,
) -> Result<BTreeMap<u32, AwaitedParent>, UserError> {
    let children = indexes.filter_map(|index| {
        let run = all.get(index as usize)?;
        Some((index, run, run.parent_id()?))
    });
    let mut own: Option<BTreeMap<&RunId, u32>> = None;
    let mut awaited = BTreeMap::new();
    for (child, run, id) in children {
        let own = own.get_or_insert_with(|| all.iter().map(|run| &run.id).zip(0..).collect());
        let place = match (own.get(id), inventory.get(id)) {
            (Some(&index), _) => Some((None, index)),
            (None, Some(found)) => {
                unfinished(&found, &run.id.job, target)?.map(|it| (Some(it.submission), it.index))
            }
            (None, None) => None,
        };
        if let Some((submission, index)) = place {
            awaited.insert(child, AwaitedParent { id: id.clone(), submission, index });
        }
    }
    Ok(awaited)
}

/// Where the results of these runs' parents lie, or will lie.
pub fn parent_results(store: &Store, runs: &[&PlannedRun]) -> Vec<(RunId, PathBuf)> {
    let parents = runs.iter().filter_map(|run| run.parent.as_ref());
    let folders: BTreeMap<_, _> = parents.map(|it| (it.id.clone(), store.result_of(it))).collect();
    folders.into_iter().collect()
}

/// The place of a run that `job` comes after, if it must be waited for.
fn unfinished(found: &RunRef<'_>, job: &str, target: &str) -> Result<Option<LedgerRef>, UserError> {
    let (id, origin) = (found.id(), &found.run.origin);
    let place = origin.host.as_deref().or(origin.target.as_deref()).unwrap_or("another machine");
    let refuse = |what: &str, help: String| {
        Err(UserError::new(format!("{job} comes after {id}, which {what} {place}"), help))
    };
    match found.run.state() {
        State::Unknown => {
            let help = format!("wait for that, or give it up with `labq cancel --force {id}`");
            refuse("is unknown on", help)
        }
        State::Done if found.run.awaits_download => {
            refuse("has its result on", "download it with `labq fetch`".to_owned())
        }
        state if state.is_live() && origin.target.as_deref() != Some(target) => {
            let help = format!("run both on one target, or first `labq wait {}`", found.job);
            refuse("is unfinished on", help)
        }
        state if state.is_live() => Ok(found.run.ledger_ref()),
        _ => Ok(None),
    }
}
