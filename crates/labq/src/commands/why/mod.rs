mod figures;
mod startup;
mod waiting;

use labq_advice::why::{self, Cause, HINT_AFTER};
use labq_core::inventory::RunRef;
use labq_core::run::{RunId, State};
use labq_core::text::{count, first_few};
use labq_engine::client::{Fetch, PollReport};
use labq_store::project_state::ProjectState;
use serde::Serialize;

use crate::diagnostics::{self, RunDiagnostics};
use crate::failure::{Outcome, Result, refuse};
use crate::workspace::Workspace;
use crate::{selection, ui};
use figures::Figures;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Runs, configurations or jobs [default: the run that started last]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    id: RunId,
    state: State,
    causes: Vec<Cause>,
    /// What limits the verdict, or is no fault of the job's.
    notes: Vec<String>,
    usage: Option<Figures>,
    #[serde(skip)]
    is_judged: bool,
}

#[derive(Debug, Serialize)]
struct WhyReport<'a> {
    /// Those of all the runs.
    causes: Vec<RunCause<'a>>,
    runs: &'a [Explanation],
}

#[derive(Debug, Serialize)]
struct RunCause<'a> {
    run: &'a RunId,
    #[serde(flatten)]
    cause: &'a Cause,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::around_here()?;
        let (project_state, poll_report) = workspace.poll_project_state(Fetch::Quick)?;
        let mut runs = selection::named(&project_state, &self.names)?;
        if self.names.is_empty() {
            let latest = runs.into_iter().rev().max_by_key(|found| found.run.progress.started);
            runs = latest.into_iter().collect();
        }
        if runs.is_empty() {
            return refuse("there are no runs here", "start some with `labq run`");
        }
        let mut accounts = accounts(&workspace, &project_state, &poll_report, &runs)?;
        let mut stopwatch = startup::Stopwatch::default();
        for (account, found) in accounts.iter_mut().zip(&runs) {
            account.causes.extend(stopwatch.cause(&project_state, found));
        }
        if self.json {
            let causes = accounts.iter().flat_map(|account| {
                account.causes.iter().map(|cause| RunCause { run: &account.id, cause })
            });
            ui::json(&WhyReport { causes: causes.collect(), runs: &accounts })?;
        } else {
            ui::result(
                alike(&accounts).iter().map(|group| told(group)).collect::<Vec<_>>().join("\n\n"),
            )?;
        }
        Ok(Outcome::Success)
    }
}

pub fn accounts(
    workspace: &Workspace,
    project_state: &ProjectState,
    poll_report: &PollReport,
    runs: &[RunRef<'_>],
) -> Result<Vec<Explanation>> {
    let mut inquiry = Explainer {
        workspace,
        project_state,
        poll_report,
        queue: waiting::Queue::new(workspace, project_state, poll_report),
    };
    RunDiagnostics::gather(workspace, project_state, runs)
        .iter()
        .map(|evidence| inquiry.account(evidence))
        .collect()
}

struct Explainer<'a> {
    workspace: &'a Workspace,
    project_state: &'a ProjectState,
    poll_report: &'a PollReport,
    queue: waiting::Queue<'a>,
}

impl Explainer<'_> {
    fn account(&mut self, evidence: &RunDiagnostics<'_>) -> Result<Explanation> {
        let (found, case) = (&evidence.found, evidence.case());
        let (state, exit) = (found.run.state(), found.run.progress.exit.as_deref());
        let mut causes = match (state, exit) {
            (State::Queued, _) => self.queue.causes(found),
            (State::Unknown, _) => {
                vec![waiting::unknown(self.project_state, self.poll_report, found)]
            }
            (State::Blocked, _) => vec![waiting::blocked(self.project_state, found)],
            (State::Cancelled, _) => {
                vec![Cause::new("cancelled", "it was cancelled", "`labq run` starts it again")]
            }
            (State::Failed | State::Lost, Some(exit)) => {
                let log = diagnostics::end_of_log(self.workspace, self.project_state, found)?;
                // Colours would part the words of an error.
                vec![why::failure(&case, exit, &anstream::adapter::strip_str(&log).to_string())]
            }
            _ => Vec::new(),
        };
        // A run that died of something else was idle for that reason.
        let is_pace_telling =
            causes.iter().all(|cause| ["time-limit", "cancelled"].contains(&cause.code));
        let (mut notes, seen) = (Vec::new(), case.window().filter(|_| state != State::Queued));
        if is_pace_telling {
            causes.extend(case.causes());
            notes.extend(case.contention_note());
            let is_young = seen.as_ref().is_some_and(|seen| seen.length().0 < HINT_AFTER.0);
            if case.is_running && is_young && !causes.is_empty() {
                notes
                    .push("It has run for under a minute, so this may be its start-up.".to_owned());
            }
            if !case.gpus.is_empty()
                && case.has_enough_samples()
                && seen.iter().flat_map(|seen| &seen.gpus).all(|gpu| gpu.samples < 2)
            {
                notes.push("nvidia-smi has not said how busy its GPUs are.".to_owned());
            }
        }
        let usage = case.usage.zip(seen).map(|(usage, seen)| Figures::new(usage, &seen, case.gpus));
        Ok(Explanation {
            id: found.id(),
            state,
            causes,
            notes,
            usage,
            is_judged: case.has_enough_samples(),
        })
    }
}

/// Runs in the same state for the same reasons, so that a sweep takes a few paragraphs.
fn alike(accounts: &[Explanation]) -> Vec<Vec<&Explanation>> {
    let mut groups: Vec<Vec<&Explanation>> = Vec::new();
    let kind = |account: &Explanation| {
        let of = |Cause { code, evidence, advice }: &Cause| {
            (*code, if *code == "failed" { evidence } else { advice }.clone())
        };
        let causes: Vec<_> = account.causes.iter().map(of).collect();
        (account.id.job.clone(), account.state, account.is_judged, causes)
    };
    let mut positions = std::collections::BTreeMap::new();
    for account in accounts {
        let position = *positions.entry(kind(account)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(account);
    }
    groups
}

/// The first of a group stands for all.
pub fn told(group: &[&Explanation]) -> String {
    let Some((Explanation { id, state, causes, notes, usage, is_judged }, others)) =
        group.split_first()
    else {
        return String::new();
    };
    let verdict = match (causes.is_empty(), is_judged, state) {
        (false, ..) => "",
        (true, true, _) => ", and labq finds nothing amiss",
        (true, false, State::Running) => ", and too young to judge; ask again in a few seconds",
        (true, false, _) => ", and has too few samples to judge",
    };
    let verb = if *state == State::Failed { "has" } else { "is" };
    let (name, state) = (ui::paint(ui::BOLD, id), ui::paint(ui::state_style(*state), state));
    let mut lines = vec![format!("{name} {verb} {state}{verdict}.")];
    for Cause { code, evidence, advice } in causes {
        lines.push(format!("{}: {evidence}", ui::paint(ui::YELLOW, code)));
        lines.push(format!("  {}: {advice}", ui::paint(ui::BOLD, "help")));
    }
    lines.extend(notes.iter().cloned());
    lines.extend(usage.iter().flat_map(Figures::lines));
    if !others.is_empty() {
        let ids = first_few(others.iter().map(|other| &other.id), 5);
        lines.push(format!("Likewise {}: {ids}", count(others.len(), "other run")));
    }
    lines.join("\n")
}
