//! Reads the other runs that the explanation of a queued or blocked run names.

use labq_core::inventory::RunRef;
use labq_core::run::{RunId, State};
use labq_core::select::Selector;
use labq_engine::client::PollReport;
use labq_store::project_state::ProjectState;

use crate::failure::Result;
use crate::selection;
use crate::workspace::Workspace;

/// Widens a state's focus by all that the named runs may wait for, or may have been blocked by.
pub fn with_related(
    workspace: &Workspace,
    mut project_state: ProjectState,
    poll_report: &PollReport,
    names: &[String],
) -> Result<ProjectState> {
    let Some(mut focus) = project_state.focus.clone() else { return Ok(project_state) };
    let mut waiting = selection::named(&project_state, names)?;
    waiting.retain(|found| matches!(found.run.state(), State::Queued | State::Blocked));
    if waiting.is_empty() {
        return Ok(project_state);
    }
    focus.extend(workspace.client.maybe_running(poll_report)?.iter().map(configuration_of));
    focus.extend(waiting.iter().flat_map(|found| earlier_jobs(&project_state, found)));
    // Each round finds one more generation of ancestors.
    loop {
        let parents = project_state.inventory.runs().filter_map(|it| it.run.origin.parent.as_ref());
        focus.extend(parents.map(|parent| configuration_of(&parent.id)));
        if project_state.focus.as_ref() == Some(&focus) {
            return Ok(project_state);
        }
        project_state = workspace.client.read_state(poll_report, Some(&focus))?;
    }
}

fn configuration_of(id: &RunId) -> Selector {
    Selector { job: id.job.clone(), config: Some(id.config), rep: None }
}

/// Returns the jobs that a run comes after.
fn earlier_jobs(project_state: &ProjectState, found: &RunRef<'_>) -> Vec<Selector> {
    let job = || project_state.submission_of(found.run)?.job_of(found.run.ledger_ref()?.index);
    let names = job().into_iter().flat_map(|job| &job.after);
    names.map(|name| Selector { job: name.clone(), config: None, rep: None }).collect()
}
