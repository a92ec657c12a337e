//! The rows in the page's list of runs.

use std::collections::HashMap;

use jiff::Timestamp;
use labq_core::curve::Curves;
use labq_core::inventory::Run;
use labq_core::text::first_few;
use labq_engine::client::PollReport;
use labq_store::attempt::RunFolder;
use labq_store::project_state::ProjectState;
use labq_view::study::Study;
use labq_web::RunLine;

use super::stale_runs::StaleRuns;
use crate::diagnostics::Hints;
use crate::labels::Labels;
use crate::run_status;

/// Returns a row for each run of the project, in the order of their ids.
pub fn all(
    project_state: &ProjectState,
    poll_report: &PollReport,
    hints: &Hints,
    studies: &[Study],
    stale_runs: &StaleRuns,
) -> Vec<RunLine> {
    let curves: HashMap<_, _> =
        studies.iter().flat_map(Study::runs).map(|run| (&run.id, &run.curves)).collect();
    let (mut lines, now) = (Vec::new(), Timestamp::now());
    for (job, runs) in &project_state.inventory.jobs {
        let labels = Labels::among(runs.configs.values().map(|config| &config.params));
        let study = studies.iter().find(|study| study.job == *job);
        let varying = study.map(Study::varying).unwrap_or_default();
        lines.extend(project_state.inventory.runs_of(job).map(|found| {
            let (id, run, params) = (found.id(), found.run, found.params());
            let value = |&name: &&str| Some((name.to_owned(), params.get(name)?.to_string()));
            // The run may finish between two polls.
            let result = project_state.store.run_folder(job, &found.config.folder, &run.name);
            let latest = project_state.files_of(&found);
            RunLine {
                attempt_key: attempt_key(run),
                state: run.state(),
                is_stopping: run.progress.cancel_requested && run.state().is_live(),
                stale: stale_runs.reason(&id),
                divergence: curves.get(&id).and_then(|curves| divergence(curves)),
                label: labels.of(&params),
                varying: varying.iter().filter_map(value).collect(),
                host: run.origin.host.as_deref().map(String::from),
                attempts: run.attempts,
                seconds: run.progress.total_seconds(now),
                note: run_status::note(project_state, poll_report, hints, &found, None),
                folders: latest.map(RunFolder::into_path).into_iter().chain([result]).collect(),
                id,
            }
        }));
    }
    lines
}

/// Returns a text that changes with each new attempt, also when a rerun counts from 1 again.
pub fn attempt_key(run: &Run) -> String {
    let submission = run.ledger_ref().map_or(0, |ledger_ref| ledger_ref.submission);
    format!("{submission}.{}", run.attempts)
}

/// Describes which metrics diverged, as in `loss diverged at step 3`.
fn divergence(curves: &Curves) -> Option<String> {
    let (metrics, steps): (Vec<&String>, Vec<f64>) =
        curves.iter().filter_map(|(metric, curve)| Some((metric, curve.diverged_at()?))).unzip();
    let step = steps.into_iter().reduce(f64::min)?;
    Some(format!("{} diverged at step {step}", first_few(metrics, 3)))
}
