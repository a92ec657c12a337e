//! `labq status`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use jiff::Timestamp;
use labq_core::job::COMMAND_PREFIX;
use labq_core::provenance::Stale;
use labq_core::run::State;
use labq_core::text::{count, printable, thousands};
use labq_core::units::Seconds;
use labq_engine::client::{PollReport, SubmissionOnHost};
use labq_store::project_state::ProjectState;
use serde::{Serialize, Serializer};

use crate::alike_failures::{AlikeFailures, RunOutcome};
use crate::diagnostics::{self, Hints};
use crate::failure::{Outcome, Result};
use crate::labels::Labels;
use crate::run_status::{self, RunWithStaleness, note, status_row, with_staleness};
use crate::selection::{Selection, is_trial};
use crate::stores::{OpenStore, Stores};
use crate::{left_on_host, ui};
use labq_core::health::SetAside;

const MOST_ROWS: usize = 40;
const HOST_COLUMN: usize = 4;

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

/// The rows of some runs, each of which is made only as it is written.
struct Rows<'a> {
    store: &'a OpenStore,
    hints: &'a Hints,
    runs: Vec<RunWithStaleness<'a>>,
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let OpenStore { project_state, poll_report, .. } = self.store;
        let row = |run| status_row(project_state, poll_report, self.hints, run);
        serializer.collect_seq(self.runs.iter().map(row))
    }
}

#[derive(Default, Serialize)]
struct StatusReport<'a, R> {
    runs: R,
    trials: R,
    bad_inputs: BTreeSet<&'a Path>,
    /// The reasons why queued runs cannot start.
    held_back: BTreeSet<String>,
    /// The resources that queued runs wait for.
    waiting: BTreeSet<String>,
    set_aside: Vec<SetAside>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let stores = Stores::find()?;
        // Only the reports of two stores are gathered, since that takes much memory.
        let mut joined =
            stores.are_two().then(|| serde_json::json!(StatusReport::<[(); 0]>::default()));
        stores.for_each(&self.selection.names, |store| {
            stores.introduce(store);
            let part =
                joined.as_mut().map(|all| if store.is_second { &mut all["on_drive"] } else { all });
            self.show(store, part)
        })?;
        if self.json
            && let Some(joined) = joined
        {
            ui::json(&joined)?;
        }
        Ok(Outcome::Success)
    }

    /// Prints the runs of one store, or with `--json` puts them into `part` if there is one.
    fn show(&self, store: &OpenStore, part: Option<&mut serde_json::Value>) -> Result<Outcome> {
        let OpenStore { workspace, project_state, poll_report, .. } = store;
        let (runs, changes) = with_staleness(project_state, self.selection.apply(project_state)?);
        let hints =
            diagnostics::hints(workspace, project_state, runs.iter().map(|&(found, _)| found));
        let distinct = |texts: &BTreeMap<SubmissionOnHost, String>| {
            texts.iter().map(ui::at_place).collect::<BTreeSet<_>>()
        };
        let held_back = distinct(&poll_report.held_back);
        let waiting = distinct(&poll_report.resource_waits);
        let set_aside = run_status::set_aside(project_state, &runs);
        if self.json {
            let (trials, runs): (Vec<_>, Vec<_>) =
                runs.iter().partition(|(it, _)| is_trial(it.job));
            let bad_inputs = runs.iter().flat_map(|(found, _)| found.run.progress.bad_inputs());
            let bad_inputs = bad_inputs.map(|bad| bad.path.as_path()).collect();
            let [runs, trials] = [runs, trials].map(|runs| Rows { store, hints: &hints, runs });
            let report = StatusReport { runs, trials, bad_inputs, held_back, waiting, set_aside };
            match part {
                Some(part) => *part = serde_json::to_value(report).map_err(std::io::Error::from)?,
                None => ui::json(&report)?,
            }
            return Ok(Outcome::Success);
        }

        if runs.is_empty() {
            if self.selection.is_everything() {
                let root = project_state.store.root().display();
                ui::say(format_args!("{root} has no runs; `labq run` starts some."));
            } else {
                ui::say("No run is in that state.");
            }
            return Ok(Outcome::Success);
        }
        let failures = alike_failures(&runs);
        ui::result(self.table(project_state, poll_report, &hints, &failures, &runs))?;
        for of_job in runs.chunk_by(|(a, _), (b, _)| a.job == b.job) {
            ui::result(summary(project_state, of_job))?;
        }
        failures.iter().try_for_each(ui::result)?;
        if runs.iter().any(|(_, stale)| stale.is_some()) {
            changes.iter().for_each(ui::say);
            ui::say("To redo finished runs, add `--rerun stale` to the `labq run` that made them.");
            ui::say("If the change does not matter, `labq accept` keeps them.");
        }
        if let Some((id, causes)) = hints.first_key_value() {
            ui::hint(id, causes);
        }
        let shown: Vec<_> = runs.iter().map(|&(found, _)| found).collect();
        run_status::mention_unpicked_winners(project_state, &shown);
        warn_of_purge(project_state);
        left_on_host::report(project_state, runs.iter().map(|&(found, _)| found));
        for wait in waiting {
            ui::say(format_args!("Queued runs: {wait}"));
        }
        set_aside.iter().for_each(ui::warn);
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
        failures: &[AlikeFailures],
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
                State::Stopped => 5,
            });
            shown.truncate(MOST_ROWS);
            shown.sort_by_key(|(found, _)| found.id());
        }
        let mut labels = HashMap::new();
        let cells = |&&(found, stale): &&RunWithStaleness<'_>| {
            let labels = labels
                .entry(found.job.to_owned())
                .or_insert_with(|| Labels::of_job(&project_state.inventory, found.job));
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
                match failures.iter().find(|group| group.runs.contains(&found.id())) {
                    Some(group) => {
                        format!("failed like {}; see below", count(group.runs.len() - 1, "other"))
                    }
                    None => note(project_state, poll_report, hints, &found, stale),
                },
            ]
        };
        let header =
            ["RUN", "STATE", "TIME", "PARAMETERS", "HOST", "NOTE"].map(str::to_owned).to_vec();
        let mut rows: Vec<Vec<String>> =
            [header].into_iter().chain(shown.iter().map(cells)).collect();
        if project_state.submissions.values().all(|submission| submission.remote.is_none()) {
            for row in &mut rows {
                row.remove(HOST_COLUMN);
            }
        }
        let header = rows.remove(0);
        let table = ui::table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows);
        match runs.len() - shown.len() {
            0 => format!("{table}\n"),
            more => format!("{table}\nand {}; --all lists them\n", count(more, "other run")),
        }
    }
}

fn alike_failures(runs: &[RunWithStaleness<'_>]) -> Vec<AlikeFailures> {
    if runs.iter().all(|(found, _)| found.run.state() != State::Failed) {
        return Vec::new();
    }
    let outcomes = runs.iter().map(|(found, _)| RunOutcome {
        id: found.id(),
        params: &found.config.params,
        progress: &found.run.progress,
    });
    AlikeFailures::among(&outcomes.collect::<Vec<_>>())
}

/// Warns of results that could not be downloaded just now, and that a scratch purge may delete.
fn warn_of_purge(project_state: &ProjectState) {
    let not_downloaded = project_state.inventory.runs().filter(|found| found.run.awaits_download);
    let mut at_risk = not_downloaded.filter_map(|found| {
        let submission = project_state.submission_of(found.run)?;
        Some((found.id(), &submission.owner.target, submission.cluster()?.purge.as_ref()?))
    });
    if let Some((id, target, purge)) = at_risk.next() {
        let others = match at_risk.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        ui::warn(format_args!(
            "the only copy of {id}{others} is on {target}, whose scratch {purge}; \
             `labq fetch` downloads it"
        ));
    }
}

/// Returns the line that sums up the runs of one job.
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
    if !bad.is_empty() {
        line += &format!("; partial, without {}", count(bad.len(), "bad file"));
    }
    let submitted = runs.iter().find_map(|(found, _)| project_state.job_of(found.run));
    // The generated name of such a job says nothing, so its command is shown.
    if job.starts_with(COMMAND_PREFIX)
        && let Some(submitted) = submitted
    {
        line = format!("{line}  {}", ui::dim(printable(&submitted.command().join(" "))));
    }
    line
}
