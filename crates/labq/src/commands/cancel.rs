use labq_engine::client::Side;

use labq_core::inventory::RunRef;
use labq_core::run::{LedgerRef, RunId, State};
use labq_core::text::{count, first_few, printable};
use labq_store::project_state::ProjectState;

use crate::failure::{Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::selection::Selection;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["names", "states", "all"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// All your unfinished runs of this project
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Also give up runs whose state is unknown or that do not stop, so that they can be started again
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::around_here()?;
        let project_state = workspace.project_state()?;
        let mut chosen = self.selection.apply(&project_state)?;
        chosen.retain(|found| found.run.state().is_live());
        if chosen.is_empty() {
            ui::say("Nothing to cancel: no such run is queued or running.");
        }
        let (own, others): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|found| is_own(&workspace, &project_state, found));
        let (unknown, known): (Vec<_>, Vec<_>) = own.into_iter().partition(|found| {
            found.run.state() == State::Unknown
                || (self.force && found.run.progress.cancel_requested)
        });
        let mut outcome = cancel(
            &workspace,
            known.iter().filter_map(|found| Tracked::of(&project_state, found)).collect(),
        )?;

        let ids = |runs: &[RunRef<'_>]| first_few(runs.iter().map(RunRef::id), 5);
        if let Some(submission) =
            others.first().and_then(|found| project_state.submission_of(found.run))
        {
            ui::say(format_args!(
                "Left {} alone: only {} can cancel that.",
                ids(&others),
                printable(&submission.user)
            ));
            if !self.selection.names.is_empty() {
                outcome = Outcome::Unsuccessful;
            }
        }
        if !unknown.is_empty() && self.force {
            abandon(&workspace, &unknown)?;
        } else if !unknown.is_empty() {
            let help = "cancel where it was submitted, or when its host is back; to give runs up unheard, add --force, or use `labq hosts --gone HOST`";
            ui::error(format_args!("cannot reach the queue of {}", ids(&unknown)), help);
            outcome = Outcome::Unsuccessful;
        }
        Ok(outcome)
    }
}

/// By the submitter's name, since a lab may share one account.
pub fn is_own(workspace: &Workspace, project_state: &ProjectState, found: &RunRef<'_>) -> bool {
    project_state
        .submission_of(found.run)
        .is_some_and(|submission| submission.user == workspace.person)
}

/// Asks that one run is stopped, and does not wait for that.
pub fn request(workspace: &Workspace, project_state: &ProjectState, id: &RunId) -> Result<()> {
    let found = project_state.inventory.get(id).filter(|found| found.run.state().is_live());
    let Some((found, run)) =
        found.and_then(|found| Some((found, Tracked::of(project_state, &found)?)))
    else {
        return refuse(format!("{id} is not queued or running"), "there is nothing to cancel");
    };
    if !is_own(workspace, project_state, &found) {
        return refuse(format!("{id} is somebody else's"), "ask them to cancel it");
    }
    if found.run.state() == State::Unknown {
        let help = format!("try when its host is back, or `labq cancel --force {id}`");
        return refuse(format!("cannot reach the queue of {id}"), help);
    }
    Ok(workspace.client.cancel(run.side, &[run.ledger_ref])?)
}

fn abandon(workspace: &Workspace, runs: &[RunRef<'_>]) -> Result<()> {
    let ledger_refs: Vec<LedgerRef> =
        runs.iter().filter_map(|found| found.run.ledger_ref()).collect();
    workspace.client.abandon(&ledger_refs)?;
    ui::say(format_args!("Gave up {} unheard.", count(runs.len(), "run")));
    // Hosts that wait for those runs must learn of it.
    workspace.project_state().map(drop)
}

/// Returns once every process of these runs is gone.
pub fn cancel(workspace: &Workspace, runs: Vec<Tracked>) -> Result<Outcome> {
    if runs.is_empty() {
        return Ok(Outcome::Success);
    }
    for side in [Side::Local, Side::Remote] {
        let there = runs.iter().filter(|run| run.side == side);
        let ledger_refs: Vec<LedgerRef> = there.map(|run| run.ledger_ref).collect();
        if !ledger_refs.is_empty() {
            workspace.client.cancel(side, &ledger_refs)?;
        }
    }
    let followed = follow(workspace, runs, Show::Nothing)?;
    if followed.was_interrupted {
        ui::say(
            "\nStopped waiting. Runs that their machine has heard of are cancelled all the same.",
        );
        return Ok(Outcome::Interrupted);
    }
    ui::say(format_args!("{}.", ui::tally(followed.runs.iter().map(|run| run.progress.state))));
    Ok(Outcome::Success)
}
