use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::inputs::BadInput;
use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::job::COMMAND_PREFIX;
use labq_core::provenance::Stale;
use labq_core::run::{ExitKind, RunId, State};
use labq_core::slurm::Delay;
use labq_core::text::{count, first_few, printable, thousands};
use labq_core::units::Seconds;
use labq_engine::client::{Fetch, PollReport, SubmissionOnHost};
use labq_store::project_state::ProjectState;
use serde::Serialize;

use super::ludwig::workers;
use crate::diagnostics::{self, Hints};
use crate::failure::{Outcome, Result};
use crate::labels::Labels;
use crate::left_on_host::{self, LeftOnHostSummary};
use crate::project::{CodeSource, Project};
use crate::provenance::{CurrentInputs, Staleness, Subject};
use crate::selection::{Selection, is_trial};
use crate::ui;
use crate::workspace::Workspace;

const MOST_ROWS: usize = 40;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// List every run, however many there are
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct StatusReport<'a> {
    runs: Vec<Row<'a>>,
    trials: Vec<Row<'a>>,
    bad_inputs: BTreeSet<&'a Path>,
    /// Why queued runs do not start.
    held_back: BTreeSet<String>,
    /// What queued runs wait for.
    waiting: BTreeSet<String>,
}

#[derive(Debug, Serialize)]
struct Row<'a> {
    id: RunId,
    job: &'a str,
    params: serde_json::Value,
    rep: u32,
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
    /// It is done, without its `bad_inputs`.
    partial: bool,
    bad_inputs: &'a [BadInput],
    started: Option<Timestamp>,
    ended: Option<Timestamp>,
    /// For a run whose host cannot be reached: what it last was, and when.
    last_state: Option<State>,
    last_heard: Option<Timestamp>,
    /// On a cluster: the job of its latest attempt, and why a queued run waits, and until when.
    slurm_job: Option<&'a str>,
    reason: Option<&'a str>,
    estimated_start: Option<&'a str>,
    /// For a running run: the codes of what `why` finds.
    hints: Vec<&'static str>,
}

/// A run, and why it is out of date.
type RunWithStaleness<'a> = (RunRef<'a>, Option<Stale>);

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::around_here()?;
        let (project_state, poll_report) = workspace.poll_project_state(Fetch::Quick)?;
        let (runs, changes) = judge(&project_state, self.selection.apply(&project_state)?);
        let hints =
            diagnostics::hints(&workspace, &project_state, runs.iter().map(|&(found, _)| found));
        let distinct = |texts: &BTreeMap<SubmissionOnHost, String>| {
            texts.iter().map(ui::at_place).collect::<BTreeSet<_>>()
        };
        let (held_back, waiting) = (distinct(&poll_report.halts), distinct(&poll_report.waits));
        if self.json {
            let rows = runs.iter().map(|judged| row(&project_state, &poll_report, &hints, judged));
            let (trials, runs): (Vec<_>, Vec<_>) = rows.partition(|row| is_trial(row.job));
            let bad_inputs =
                runs.iter().flat_map(|row| row.bad_inputs).map(|bad| bad.path.as_path()).collect();
            ui::json(&StatusReport { runs, trials, bad_inputs, held_back, waiting })?;
            return Ok(Outcome::Success);
        }

        if runs.is_empty() {
            let root = project_state.store.root();
            let on_drive = Project::at(root.to_owned())
                .ok()
                .and_then(|project| workers::used_folder(&project));
            ui::say(match (self.selection.is_everything(), on_drive.filter(|path| path != root)) {
                (false, _) => "No run is in that state.".to_owned(),
                (true, Some(path)) => {
                    format!("Its runs are on the drive: `labq -C {} status`.", path.display())
                }
                (true, None) => format!("{} has no runs; `labq run` starts some.", root.display()),
            });
            return Ok(Outcome::Success);
        }
        ui::result(self.table(&project_state, &poll_report, &hints, &runs))?;
        for of_job in runs.chunk_by(|(a, _), (b, _)| a.job == b.job) {
            ui::result(summary(&project_state, of_job))?;
        }
        if runs.iter().any(|(_, stale)| stale.is_some()) {
            changes.iter().for_each(ui::say);
            ui::say("To redo finished runs, add `--rerun stale` to the `labq run` that made them.");
            ui::say("If the change does not matter, `labq accept` keeps them.");
        }
        hints.iter().take(1).for_each(|(id, causes)| ui::hint(id, causes));
        warn_of_purge(&project_state);
        left_on_host::report(&project_state, runs.iter().map(|&(found, _)| found));
        waiting.iter().for_each(|wait| ui::say(format_args!("Queued runs: {wait}")));
        for halt in held_back {
            ui::warn(format_args!("queued runs cannot start: {halt}"));
        }
        Ok(Outcome::Success)
    }

    fn table(
        &self,
        project_state: &ProjectState,
        poll_report: &PollReport,
        hints: &Hints,
        runs: &[RunWithStaleness<'_>],
    ) -> String {
        let mut shown: Vec<&RunWithStaleness<'_>> = runs.iter().collect();
        if !self.all && shown.len() > MOST_ROWS {
            shown.sort_by_key(|(found, _)| match found.run.state() {
                State::Running => 0,
                State::Failed | State::Lost | State::Unknown => 1,
                State::Blocked | State::Cancelled => 2,
                State::Queued => 3,
                State::Done if found.run.progress.is_partial() => 1,
                State::Done => 4,
            });
            shown.truncate(MOST_ROWS);
            shown.sort_by_key(|(found, _)| found.id());
        }
        let mut labels = HashMap::new();
        let cells = |&&(found, stale): &&RunWithStaleness<'_>| {
            let labels = labels.entry(found.job.to_owned()).or_insert_with(|| {
                let params: Vec<_> =
                    project_state.inventory.runs_of(found.job).map(|l| l.params()).collect();
                Labels::among(&params)
            });
            let (state, progress) = (found.run.state(), &found.run.progress);
            vec![
                found.id().to_string(),
                ui::paint(ui::state_style(state), state),
                progress
                    .total_seconds(Timestamp::now())
                    .map(|took| Seconds(took).to_string())
                    .unwrap_or_default(),
                labels.of(&found.params()),
                found.run.origin.host.as_deref().map(printable).unwrap_or_default(),
                note(project_state, poll_report, hints, &found, stale),
            ]
        };
        let header =
            ["RUN", "STATE", "TIME", "PARAMETERS", "HOST", "NOTE"].map(str::to_owned).to_vec();
        let mut rows: Vec<Vec<String>> =
            [header].into_iter().chain(shown.iter().map(cells)).collect();
        if project_state.submissions.values().all(|submission| submission.remote.is_none()) {
            rows.iter_mut().for_each(|row| drop(row.remove(4)));
        }
        let header = rows.remove(0);
        let table = ui::table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows);
        match runs.len() - shown.len() {
            0 => format!("{table}\n"),
            more => format!("{table}\nand {}; --all lists them\n", count(more, "other run")),
        }
    }
}

/// Also names what has changed.
fn judge<'a>(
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
    let present = CurrentInputs::new(&source, &project_state.store);
    let (mut judged, mut changes) = (Vec::with_capacity(runs.len()), Vec::new());
    for of_job in runs.chunk_by(|a, b| a.job == b.job) {
        let (job, first) = (of_job[0].job, judged.len());
        if is_trial(job) {
            judged.extend(of_job.iter().map(|&found| (found, None)));
            continue;
        }
        let staleness = Staleness::as_described(&present, project_state, job);
        judged.extend(of_job.iter().map(|found| (*found, staleness.of(found.into()))));
        let stale =
            judged[first..].iter().filter_map(|(run, why)| Some((Subject::from(run), (*why)?)));
        changes.extend(staleness.changes(stale).filter(|line| !changes.contains(line)));
    }
    (judged, changes)
}

/// For results that could not be brought home just now.
fn warn_of_purge(project_state: &ProjectState) {
    let away = project_state.inventory.runs().filter(|found| found.run.awaits_download);
    let mut at_risk = away.filter_map(|found| {
        let submission = project_state.submission_of(found.run)?;
        Some((found.id(), &submission.owner.target, submission.cluster()?.purge.as_ref()?))
    });
    if let Some((id, target, purge)) = at_risk.next() {
        let others = Some(at_risk.count())
            .filter(|&n| n > 0)
            .map(|n| format!(" and {n} more"))
            .unwrap_or_default();
        ui::warn(format_args!(
            "the only copy of {id}{others} is on {target}, whose scratch {purge}; `labq fetch` brings it home"
        ));
    }
}

fn delay<'a>(poll_report: &'a PollReport, found: &RunRef<'_>) -> Option<&'a Delay> {
    poll_report.delay_of(found.run.ledger_ref().filter(|_| found.run.state() == State::Queued)?)
}

fn hints_of(hints: &Hints, found: &RunRef<'_>) -> Vec<&'static str> {
    let causes = (found.run.state() == State::Running).then(|| hints.get(&found.id())).flatten();
    causes.into_iter().flatten().map(|cause| cause.code).collect()
}

fn row<'a>(
    project_state: &ProjectState,
    poll_report: &'a PollReport,
    hints: &Hints,
    &(found, stale): &RunWithStaleness<'a>,
) -> Row<'a> {
    let delay = delay(poll_report, &found);
    let (progress, origin) = (&found.run.progress, &found.run.origin);
    Row {
        id: found.id(),
        job: found.job,
        params: found.params().to_plain_json(),
        rep: found.rep,
        state: found.run.state(),
        target: origin.target.as_deref(),
        host: origin.host.as_deref(),
        attempts: found.run.attempts,
        exit_code: progress.exit.as_ref().and_then(|exit| exit.code),
        dir: project_state.folder_of(&found).map(labq_store::attempt::RunFolder::into_path),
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
        hints: hints_of(hints, &found),
    }
}

pub fn note(
    project_state: &ProjectState,
    poll_report: &PollReport,
    hints: &Hints,
    found: &RunRef<'_>,
    stale: Option<Stale>,
) -> String {
    let (run, mut notes) = (found.run, Vec::new());
    let verb = if run.state() == State::Done { "made" } else { "submitted" };
    notes.extend(stale.map(|stale| format!("{verb} with {}", stale.phrase())));
    notes.extend((run.attempts > 1).then(|| format!("attempt {}", run.attempts)));
    notes.extend(run.awaits_download.then(|| "not here yet; `labq fetch` brings it".to_owned()));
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
    notes
        .extend((!bad.is_empty()).then(|| {
            format!("partial, without {}", first_few(bad.iter().map(|bad| &bad.name), 3))
        }));
    notes.extend(run.progress.exit.as_ref().and_then(|exit| exit.warning.clone()));
    notes.extend(hints_of(hints, found).into_iter().map(str::to_owned));
    notes.extend(delay(poll_report, found).map(Delay::to_string));
    printable(&notes.join("; "))
}

fn summary(project_state: &ProjectState, runs: &[RunWithStaleness<'_>]) -> String {
    let job = runs.first().map_or("", |(found, _)| found.job);
    let tally = ui::tally(runs.iter().map(|(found, _)| found.run.state()));
    let mut stale: BTreeMap<Stale, u128> = BTreeMap::new();
    for reason in runs.iter().filter_map(|&(_, stale)| stale) {
        *stale.entry(reason).or_default() += 1;
    }
    let stale = stale.iter().map(|(why, &n)| format!("; {} with {}", thousands(n), why.phrase()));
    let mut line = format!("{}: {tally}{}", ui::paint(ui::BOLD, job), stale.collect::<String>());
    let bad: BTreeSet<&Path> = runs
        .iter()
        .flat_map(|(found, _)| found.run.progress.bad_inputs())
        .map(|bad| bad.path.as_path())
        .collect();
    line.extend(
        (!bad.is_empty()).then(|| format!("; partial, without {}", count(bad.len(), "bad file"))),
    );
    let submitted = runs.iter().find_map(|(found, _)| {
        project_state.submission_of(found.run)?.job_of(found.run.ledger_ref()?.index)
    });
    // Its name says nothing.
    if let Some(submitted) = submitted.filter(|_| job.starts_with(COMMAND_PREFIX)) {
        line = format!("{line}  {}", ui::dim(printable(&submitted.command().join(" "))));
    }
    line
}
