//! The status of each run: whether it is stale, its note in a table, and its row in JSON.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::health::SetAside;
use labq_core::inputs::BadInput;
use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::provenance::Stale;
use labq_core::run::{ExitKind, RunId, State};
use labq_core::slurm::Delay;
use labq_core::text::{first_few, printable};
use labq_engine::client::PollReport;
use labq_store::attempt::RunFolder;
use labq_store::project_state::ProjectState;
use serde::Serialize;

use crate::diagnostics::Hints;
use crate::left_on_host::LeftOnHostSummary;
use crate::project::{CodeSource, Project};
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::selection::is_trial;
use crate::ui;

/// A run, and why it is out of date, if it is.
pub type RunWithStaleness<'a> = (RunRef<'a>, Option<Stale>);

/// One run in `labq status --json`.
#[derive(Debug, Serialize)]
pub struct StatusRow<'a> {
    id: RunId,
    job: &'a str,
    params: serde_json::Value,
    rep: u32,
    /// The run that it comes from, in a pipeline.
    from: Option<&'a RunId>,
    state: State,
    target: Option<&'a str>,
    host: Option<&'a str>,
    attempts: u32,
    exit_code: Option<i32>,
    dir: Option<PathBuf>,
    left_on_host: Option<LeftOnHostSummary>,
    stale: Option<Stale>,
    cause: Option<&'a str>,
    warning: Option<&'a str>,
    /// Whether the run is done without its `bad_inputs`.
    partial: bool,
    bad_inputs: &'a [BadInput],
    started: Option<Timestamp>,
    ended: Option<Timestamp>,
    /// For a run whose host cannot be reached, this and `last_heard` give its last known state.
    last_state: Option<State>,
    last_heard: Option<Timestamp>,
    /// The Slurm job of the latest attempt. The next two say why a queued run waits, and until
    /// when.
    slurm_job: Option<&'a str>,
    reason: Option<&'a str>,
    estimated_start: Option<&'a str>,
    /// The codes of the causes that `labq why` finds for a running run.
    hints: Vec<&'static str>,
}

/// Finds out which runs are stale. Also returns lines that name what has changed.
pub fn with_staleness<'a>(
    project_state: &'a ProjectState,
    runs: Vec<RunRef<'a>>,
) -> (Vec<RunWithStaleness<'a>>, Vec<String>) {
    let project = match Project::at(project_state.store.root().to_owned()) {
        Ok(project) => project,
        Err(failure) => {
            ui::warn(format_args!("cannot tell which runs are stale: {}", failure.message()));
            return (runs.into_iter().map(|found| (found, None)).collect(), Vec::new());
        }
    };
    let source = CodeSource { project: &project, links: Vec::new(), in_place: false };
    let current = CurrentInputs::new(&source, &project_state.store);
    let (mut checked, mut changes) = (Vec::with_capacity(runs.len()), Vec::new());
    for of_job in runs.chunk_by(|a, b| a.job == b.job) {
        let job = of_job[0].job;
        let first = checked.len();
        if is_trial(job) {
            checked.extend(of_job.iter().map(|&found| (found, None)));
            continue;
        }
        let staleness = Staleness::against_config(&current, project_state, job);
        checked.extend(of_job.iter().map(|found| (*found, staleness.of(found.into()))));
        let stale =
            checked[first..].iter().filter_map(|(run, why)| Some((Subject::from(run), (*why)?)));
        changes.extend(staleness.changes(stale).filter(|line| !changes.contains(line)));
    }
    (checked, changes)
}

/// Returns the hosts that are set aside for the jobs of these runs.
pub fn set_aside(project_state: &ProjectState, shown: &[RunWithStaleness<'_>]) -> Vec<SetAside> {
    let troubled = shown.iter().filter(|(found, _)| found.run.progress.errors().next().is_some());
    let jobs: BTreeSet<&str> = troubled.map(|(found, _)| found.job).collect();
    jobs.iter().flat_map(|job| SetAside::for_job(&project_state.inventory, job)).collect()
}

/// Names the jobs that take the winners of some of these runs, and have no runs of their own yet.
pub fn mention_unpicked_winners(project_state: &ProjectState, shown: &[RunRef<'_>]) {
    let Ok(project) = Project::at(project_state.store.root().to_owned()) else { return };
    for sweep in project.config.sweeps.iter().filter(|sweep| sweep.best.is_some()) {
        if let (name, Some(from)) = (&sweep.job.name, &sweep.job.from)
            && project_state.inventory.runs_of(name).next().is_none()
            && shown.iter().any(|found| found.job == from && !found.run.state().is_unsuccessful())
        {
            ui::say(format_args!(
                "{name} has not started: once {from} has ended, `labq run {name}` runs its winners."
            ));
        }
    }
}

/// Returns a run's row for the JSON output.
pub fn status_row<'a>(
    project_state: &ProjectState,
    poll_report: &'a PollReport,
    hints: &Hints,
    &(found, stale): &RunWithStaleness<'a>,
) -> StatusRow<'a> {
    let delay = slurm_delay(poll_report, &found);
    let (progress, origin) = (&found.run.progress, &found.run.origin);
    StatusRow {
        id: found.id(),
        job: found.job,
        params: found.params().to_plain_json(),
        rep: found.rep,
        from: origin.parent.as_ref().map(|parent| &parent.id),
        state: found.run.state(),
        target: origin.target.as_deref(),
        host: origin.host.as_deref(),
        attempts: found.run.attempts,
        exit_code: progress.exit.as_ref().and_then(|exit| exit.code),
        dir: project_state.folder_of(&found).map(RunFolder::into_path),
        left_on_host: LeftOnHostSummary::of(project_state, &found),
        stale,
        cause: progress.exit.as_ref().and_then(|exit| exit.cause.as_deref()),
        warning: progress.exit.as_ref().and_then(|exit| exit.warning.as_deref()),
        partial: progress.is_partial(),
        bad_inputs: progress.bad_inputs(),
        started: progress.started,
        ended: progress.ended,
        last_state: found.run.unknown_reason.as_ref().map(|_| progress.state),
        last_heard: match found.run.unknown_reason {
            Some(UnknownReason::Unreachable { heard }) => heard,
            _ => None,
        },
        slurm_job: progress.allocation.as_ref().map(|allocation| allocation.id.as_str()),
        reason: delay.map(|delay| delay.reason.as_str()),
        estimated_start: delay.and_then(|delay| delay.start.as_deref()),
        hints: hint_codes(hints, &found),
    }
}

/// Returns the text of a run's NOTE column.
pub fn note(
    project_state: &ProjectState,
    poll_report: &PollReport,
    hints: &Hints,
    found: &RunRef<'_>,
    stale: Option<Stale>,
) -> String {
    let run = found.run;
    let mut notes = Vec::new();
    let verb = if run.state() == State::Done { "made" } else { "submitted" };
    notes.extend(stale.map(|stale| format!("{verb} with {}", stale.phrase())));
    if run.attempts > 1 {
        notes.push(format!("attempt {}", run.attempts));
    }
    if run.awaits_download {
        notes.push("not here yet; `labq fetch` downloads it".to_owned());
    }
    notes.extend(LeftOnHostSummary::of(project_state, found).as_ref().map(LeftOnHostSummary::note));
    match (run.state(), &run.unknown_reason, &run.progress.exit) {
        (_, Some(UnknownReason::Foreign), _) => {
            notes.extend(project_state.submission_of(run).map(|submission| {
                format!(
                    "{} in the queue of {} on {}",
                    run.progress.state, submission.user, submission.owner.host
                )
            }))
        }
        (_, Some(UnknownReason::Unreachable { heard }), _) => notes.push(match heard {
            Some(heard) => {
                format!("{} when last heard of, {} ago", run.progress.state, ui::age(*heard))
            }
            None => "not heard of since it was submitted".to_owned(),
        }),
        (State::Running, ..) if run.progress.cancel_requested => notes.push("stopping".to_owned()),
        (State::Running, ..) => {
            notes.extend(run.progress.allocation.as_ref().map(|a| format!("Slurm job {}", a.id)))
        }
        (State::Cancelled, _, Some(exit))
            if run.progress.cancel_requested || exit.kind != ExitKind::Cancelled => {}
        (_, _, None) => {}
        (_, _, Some(exit)) => notes.extend(exit.cause.clone()),
    }
    let bad = run.progress.bad_inputs();
    if !bad.is_empty() {
        notes.push(format!("partial, without {}", first_few(bad.iter().map(|bad| &bad.name), 3)));
    }
    notes.extend(run.progress.exit.as_ref().and_then(|exit| exit.warning.clone()));
    notes.extend(hint_codes(hints, found).into_iter().map(str::to_owned));
    notes.extend(slurm_delay(poll_report, found).map(Delay::to_string));
    printable(&notes.join("; "))
}

fn slurm_delay<'a>(poll_report: &'a PollReport, found: &RunRef<'_>) -> Option<&'a Delay> {
    if found.run.state() != State::Queued {
        return None;
    }
    poll_report.slurm_delay_of(found.run.ledger_ref()?)
}

fn hint_codes(hints: &Hints, found: &RunRef<'_>) -> Vec<&'static str> {
    if found.run.state() != State::Running {
        return Vec::new();
    }
    hints.get(&found.id()).into_iter().flatten().map(|cause| cause.code).collect()
}
