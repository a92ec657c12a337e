//! Explains why a run waits, has failed or is slow. The rules are in `labq_advice::why`.

mod figures;
mod related;
mod startup;
mod waiting;

use std::collections::BTreeMap;

use labq_advice::why::{self, AttemptFacts, Cause, HINT_AFTER};
use labq_core::inventory::RunRef;
use labq_core::nodes::output::Node;
use labq_core::run::{RunId, State};
use labq_core::text::{count, first_few, printable};
use labq_engine::client::PollReport;
use labq_node::log_lines::searched_parts;
use labq_store::project_state::ProjectState;
use serde::Serialize;

use crate::diagnostics::{self, RunDiagnostics};
use crate::failure::Result;
use crate::ui;
use crate::workspace::Workspace;
use figures::Figures;
pub use related::with_related;

/// What labq can tell about the state and the speed of one run.
#[derive(Debug, Serialize)]
pub struct Explanation {
    pub id: RunId,
    state: State,
    pub causes: Vec<Cause>,
    /// Remarks on what limits the verdict, or is not the job's fault.
    notes: Vec<String>,
    /// The figures of its only node, or of the first.
    usage: Option<Figures>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    other_nodes: Vec<Option<Figures>>,
    /// Whether there are enough samples for a verdict.
    #[serde(skip)]
    is_judged: bool,
}

struct Explainer<'a> {
    workspace: &'a Workspace,
    project_state: &'a ProjectState,
    poll_report: &'a PollReport,
    queue: waiting::Queue<'a>,
}

impl Explainer<'_> {
    fn explain(&mut self, diagnostics: &RunDiagnostics<'_>) -> Result<Explanation> {
        let found = &diagnostics.found;
        let (facts, nodes) = (diagnostics.node(0), diagnostics.nodes());
        let state = found.run.state();
        let exit = found.run.progress.exit.as_deref();
        let mut causes = match (state, exit) {
            (State::Queued, _) => self.queue.causes(found),
            (State::Unknown, _) => {
                vec![waiting::unknown(self.project_state, self.poll_report, found)]
            }
            (State::Stopped, Some(exit)) => {
                let advice = "the search does that to runs that fall behind; if this one only starts \
                              slowly, raise the search's `stop_after`";
                vec![Cause::new(
                    "stopped",
                    printable(exit.cause.as_deref().unwrap_or_default()),
                    advice,
                )]
            }
            (State::Blocked, _) => vec![waiting::blocked(self.project_state, found)],
            (State::Cancelled, _) => {
                vec![Cause::new("cancelled", "it was cancelled", "`labq run` starts it again")]
            }
            (State::Failed | State::Lost, Some(exit)) => {
                let log = diagnostics::read_log(
                    self.workspace,
                    self.project_state,
                    found,
                    searched_parts,
                )?;
                let blamed = exit.cause.as_deref().and_then(Node::blamed_in);
                let facts = diagnostics.node(blamed.map_or(0, |(node, _)| node.rank));
                vec![why::failure(&facts, exit, &log)]
            }
            _ => Vec::new(),
        };
        let may_be_repeating = state == State::Running
            || causes.iter().any(|cause| ["time-limit", "no-progress"].contains(&cause.code));
        if may_be_repeating
            && facts.job.resume.is_some()
            && found.run.progress.attempts > 1
            && let Some(cause) = diagnostics::restarts(self.project_state, found)?
        {
            causes = vec![cause];
        }
        // A run that died of something else was idle for that reason.
        let is_speed_relevant =
            causes.iter().all(|cause| ["time-limit", "cancelled"].contains(&cause.code));
        let mut notes = Vec::new();
        let window = if state == State::Queued { None } else { facts.window() };
        if is_speed_relevant {
            causes.extend(why::nodes::causes(&nodes));
            notes.extend(nodes.iter().enumerate().find_map(|(rank, node)| {
                let note = node.contention_note()?;
                Some(if nodes.len() > 1 { format!("Node {rank}: {note}") } else { note })
            }));
            // More time does not help a run that has stopped working.
            causes.sort_by_key(|cause| cause.code != "stalled");
            let is_young = window.as_ref().is_some_and(|window| window.length().0 < HINT_AFTER.0);
            if facts.is_running && is_young && !causes.is_empty() {
                notes
                    .push("It has run for under a minute, so this may be its start-up.".to_owned());
            }
            if !facts.gpus.is_empty()
                && facts.has_enough_samples()
                && window.iter().flat_map(|window| &window.gpus).all(|gpu| gpu.samples < 2)
            {
                notes.push("nvidia-smi has not said how busy its GPUs are.".to_owned());
            }
        }
        let figures = |node: &AttemptFacts<'_>| {
            window.as_ref()?;
            Some(Figures::new(node.usage?, &node.window()?, node.gpus))
        };
        let unsampled: Vec<usize> =
            (0..nodes.len()).filter(|&at| nodes[at].usage.is_none()).collect();
        if facts.has_enough_samples() && !unsampled.is_empty() {
            notes.push(format!(
                "There are no samples of {}. labq cannot see the processes that a command starts \
                 with its own `srun` or `mpirun`.",
                why::nodes::named(&unsampled)
            ));
        }
        Ok(Explanation {
            id: found.id(),
            state,
            causes,
            notes,
            usage: figures(&facts),
            other_nodes: nodes.iter().skip(1).map(figures).collect(),
            is_judged: facts.has_enough_samples(),
        })
    }
}

/// Returns an explanation for each of the runs, in their order.
pub fn explain(
    workspace: &Workspace,
    project_state: &ProjectState,
    poll_report: &PollReport,
    runs: &[RunRef<'_>],
) -> Result<Vec<Explanation>> {
    let mut explainer = Explainer {
        workspace,
        project_state,
        poll_report,
        queue: waiting::Queue::new(workspace, project_state, poll_report),
    };
    RunDiagnostics::gather(workspace, project_state, runs)
        .iter()
        .map(|diagnostics| explainer.explain(diagnostics))
        .collect()
}

/// Adds slow imports to the causes, where `preload` would help. This starts a Python interpreter.
pub fn add_startup_causes(
    explanations: &mut [Explanation],
    project_state: &ProjectState,
    runs: &[RunRef<'_>],
) {
    let mut timer = startup::ImportTimer::default();
    for (explanation, found) in explanations.iter_mut().zip(runs) {
        explanation.causes.extend(timer.cause(project_state, found));
    }
}

/// Groups runs with the same state and causes, so that a sweep takes a few paragraphs.
pub fn group_alike(explanations: &[Explanation]) -> Vec<Vec<&Explanation>> {
    let mut groups: Vec<Vec<&Explanation>> = Vec::new();
    let kind = |explanation: &Explanation| {
        let of = |Cause { code, evidence, advice }: &Cause| {
            (*code, if *code == "failed" { evidence } else { advice }.clone())
        };
        let causes: Vec<_> = explanation.causes.iter().map(of).collect();
        (explanation.id.job.clone(), explanation.state, explanation.is_judged, causes)
    };
    let mut positions = BTreeMap::new();
    for explanation in explanations {
        let position = *positions.entry(kind(explanation)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(explanation);
    }
    groups
}

/// Returns the paragraph about a group of runs, of which the first stands for all.
pub fn describe(group: &[&Explanation]) -> String {
    let Some((Explanation { id, state, causes, notes, usage, other_nodes, is_judged }, others)) =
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
    for (rank, figures) in [usage].into_iter().chain(other_nodes).enumerate() {
        let node = (!other_nodes.is_empty()).then_some(rank);
        lines.extend(figures.iter().flat_map(|figures| figures.lines(node)));
    }
    if !others.is_empty() {
        let ids = first_few(others.iter().map(|other| &other.id), 5);
        lines.push(format!("Likewise {}: {ids}", count(others.len(), "other run")));
    }
    lines.join("\n")
}
