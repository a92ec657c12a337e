//! Submits a Ludwig job as Ludwig would: a new submission replaces unfinished runs.

use std::collections::HashSet;

use labq_core::inventory::RunRef;
use labq_core::job::{LUDWIG_JOB, Sweep};
use labq_core::run::State;
use labq_core::text::count;
use labq_engine::client::Fetch;
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;
use labq_store::trash;

use crate::cancellation::{cancel_and_wait, is_own};
use crate::failure::{Outcome, Result};
use crate::follow::{Show, Tracked, follow};
use crate::provenance::{CurrentInputs, Staleness};
use crate::submit::{Mode, SubmitRequest};
use crate::ui;
use crate::workspace::Workspace;

/// Does the runs on this machine, and shows their output. Ctrl-C cancels them.
pub fn run_here(request: &SubmitRequest<'_>) -> Result<Outcome> {
    let workspace = request.workspace;
    let submitted = request.submit()?;
    let mut followed = follow(workspace, submitted.runs, Show::Output)?;
    if !followed.was_interrupted {
        return Ok(followed.conclude(&workspace.store));
    }
    // Ludwig runs these jobs in its own process, so its users expect Ctrl-C to end them.
    followed.runs.retain(|run| {
        Some(run.ledger_ref.submission) == submitted.number && run.progress.state.is_live()
    });
    ui::say("\nCancelling the runs that this command started.");
    cancel_and_wait(workspace, followed.runs)?;
    Ok(Outcome::Interrupted)
}

/// Cancels the unfinished runs that the request replaces, and submits it. With [`Mode::Add`], which
/// stands for Ludwig's `-x`, it replaces all runs.
pub fn send_to_workers(request: &SubmitRequest<'_>, sweep: &Sweep) -> Result<Outcome> {
    let workspace = request.workspace;
    let clears = request.mode == Mode::Add;
    let project_state = workspace.project_state()?;
    let requested: HashSet<String> =
        sweep.grid.configurations(sweep.reps)?.map(|params| params.identity()).collect();
    let current = CurrentInputs::new(&request.source, &workspace.store);
    let staleness = Staleness::new(&current, &project_state, sweep.clone(), Default::default());
    let superseded = cancellable_runs(workspace, &project_state, |found| {
        clears
            || !requested.contains(&found.params().identity())
            || staleness.of(found.into()).is_some()
    });
    if !superseded.is_empty() {
        ui::say(format_args!(
            "Cancelling {} that this submission replaces.",
            count(superseded.len(), "unfinished run")
        ));
        if cancel_and_wait(workspace, superseded)? == Outcome::Interrupted {
            return Ok(Outcome::Interrupted);
        }
    }
    if clears {
        trash_ended_runs(workspace)?;
    }
    if !request.submit()?.runs.is_empty() {
        ui::say("`ludwig-status` shows the workers, and `labq status` the runs.");
    }
    Ok(Outcome::Success)
}

/// Returns this person's unfinished runs that `is_chosen` picks. Warns of unreachable ones.
pub fn cancellable_runs(
    workspace: &Workspace,
    project_state: &ProjectState,
    is_chosen: impl Fn(&RunRef<'_>) -> bool,
) -> Vec<Tracked> {
    let live =
        project_state.inventory.runs_of(LUDWIG_JOB).filter(|found| found.run.state().is_live());
    let chosen = live.filter(|found| is_own(workspace, project_state, found) && is_chosen(found));
    let (unknown, known): (Vec<_>, Vec<_>) =
        chosen.partition(|found| found.run.state() == State::Unknown);
    if !unknown.is_empty() {
        let runs = count(unknown.len(), "run");
        let path = workspace.store.root().display();
        ui::warn(format_args!(
            "cannot reach {runs} to cancel; `labq -C {path} cancel --all --force` gives those up"
        ));
    }
    known.iter().filter_map(|found| Tracked::of(project_state, found)).collect()
}

fn trash_ended_runs(workspace: &Workspace) -> Result<()> {
    loop {
        let project_state = workspace.complete_project_state(Fetch::Quick)?;
        let ended = project_state
            .inventory
            .runs_of(LUDWIG_JOB)
            .filter(|found| !found.run.state().is_live());
        let runs: Vec<RunRef<'_>> = ended.collect();
        if runs.is_empty() {
            return Ok(());
        }
        if trash::remove(&project_state, &runs)? == Commit::Won {
            let moved = count(runs.len(), "run");
            let path = workspace.store.root().display();
            ui::say(format_args!("Moved {moved} to the trash; see `labq -C {path} trash`."));
            return Ok(());
        }
    }
}
