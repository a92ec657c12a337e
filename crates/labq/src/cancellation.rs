//! Cancels runs, and abandons those that cannot be cancelled.

use labq_core::inventory::RunRef;
use labq_core::run::{LedgerRef, RunId, State};
use labq_core::text::count;
use labq_engine::client::Side;
use labq_store::project_state::ProjectState;

use crate::failure::{Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::ui;
use crate::workspace::Workspace;

/// Whether this person submitted the run. It goes by name, since a lab may share one account.
pub fn is_own(workspace: &Workspace, project_state: &ProjectState, found: &RunRef<'_>) -> bool {
    project_state
        .submission_of(found.run)
        .is_some_and(|submission| submission.user == workspace.person)
}

/// Asks for one run to be stopped, and returns at once.
pub fn cancel_without_waiting(
    workspace: &Workspace,
    project_state: &ProjectState,
    id: &RunId,
) -> Result<()> {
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

/// Abandons runs for good, without waiting for their hosts to answer.
pub fn abandon(workspace: &Workspace, runs: &[RunRef<'_>]) -> Result<()> {
    let ledger_refs: Vec<LedgerRef> =
        runs.iter().filter_map(|found| found.run.ledger_ref()).collect();
    workspace.client.abandon(&ledger_refs)?;
    ui::say(format_args!("Gave up {} unheard.", count(runs.len(), "run")));
    // Hosts that wait for those runs must learn of it.
    workspace.project_state().map(drop)
}

/// Cancels runs, and returns once all their processes are gone.
pub fn cancel_and_wait(workspace: &Workspace, runs: Vec<Tracked>) -> Result<Outcome> {
    if runs.is_empty() {
        return Ok(Outcome::Success);
    }
    for side in [Side::Local, Side::Remote] {
        let on_side = runs.iter().filter(|run| run.side == side);
        let ledger_refs: Vec<LedgerRef> = on_side.map(|run| run.ledger_ref).collect();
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
