//! What the ledger says of one run: its command, and its attempts.

use labq_core::inventory::RunRef;
use labq_core::launch;
use labq_core::run::{EventKind, LedgerRef, RunProgress, State};
use labq_store::attempt::AttemptName;
use labq_store::journal;
use labq_store::ledger::RunList;
use labq_store::project_state::ProjectState;
use labq_web::Attempt;

use crate::failure::Result;

/// Returns the run's command with its values, or `None` for a result that this ledger did not make.
pub fn command(project_state: &ProjectState, found: &RunRef<'_>) -> Result<Option<String>> {
    let Some(LedgerRef { submission, index }) = found.run.ledger_ref() else { return Ok(None) };
    let job = project_state.submission_of(found.run).and_then(|it| it.job_of(index));
    let planned = RunList::open(&project_state.store, submission)?.get(index)?;
    Ok(job.map(|job| launch::preview(job, &planned)))
}

/// Returns the run's attempts under all of its submissions, oldest first.
pub fn attempts(project_state: &ProjectState, found: &RunRef<'_>) -> Result<Vec<Attempt>> {
    let mut all = Vec::new();
    for &ledger_ref in &found.run.ledger_refs {
        let mut attempts = attempts_under(project_state, found, ledger_ref)?;
        if Some(ledger_ref) == found.run.ledger_ref() {
            // The journal may be ahead of the state that the page shows.
            attempts.truncate(found.run.progress.attempts as usize);
            if let Some(latest) = attempts.last_mut() {
                latest.is_current = true;
            }
        }
        all.extend(attempts);
    }
    for (attempt, number) in all.iter_mut().zip(1..) {
        attempt.number = number;
    }
    Ok(all)
}

/// Replays one submission's journal, which also has the attempts that left no record of their own.
fn attempts_under(
    project_state: &ProjectState,
    found: &RunRef<'_>,
    LedgerRef { submission, index }: LedgerRef,
) -> Result<Vec<Attempt>> {
    let store = &project_state.store;
    let (mut attempts, mut progress) = (Vec::new(), RunProgress::default());
    let events = journal::Reader::new(store, submission).read_new()?;
    for event in events.iter().filter(|event| event.run == index) {
        let was_running = progress.state == State::Running;
        progress.apply(event);
        attempts.resize_with(progress.attempts as usize, Attempt::default);
        let Some(attempt) = attempts.last_mut() else { continue };
        let has_ended = was_running && progress.state != State::Running;
        if has_ended && !matches!(event.kind, EventKind::NeverBegan { .. }) {
            attempt.ending = progress.exit.as_ref().map(|exit| exit.kind);
            attempt.cause = progress.exit.as_ref().and_then(|exit| exit.cause.clone());
            attempt.seconds = progress.started.map(|at| event.at.duration_since(at).as_secs_f64());
        }
        if attempt.host.is_none() {
            attempt.host = progress.allocation.as_ref().map(|allocation| allocation.node.clone());
        }
    }
    for (attempt, number) in attempts.iter_mut().zip(1..) {
        // A run that has had an attempt stays with its host.
        attempt.host = attempt.host.take().or_else(|| progress.host.clone());
        let name = AttemptName { id: found.id(), submission, attempt: number };
        attempt.folder = name.folder(store).into_path();
    }
    Ok(attempts)
}
