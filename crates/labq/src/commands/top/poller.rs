//! Keeps the dashboard's runs up to date, and does what its user asks of them.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::inventory::RunRef;
use labq_core::run::RunId;
use labq_core::text::printable;
use labq_core::units::Seconds;
use labq_engine::client::{Fetch, PollReport};
use labq_store::project_state::ProjectState;
use labq_view::chart::{Chart, Line, PALETTE};
use labq_view::dashboard::{Detail, Focus, Run};
use labq_view::study::Study;
use labq_view::{summary, table};

use super::update::Update;
use crate::failure::Result;
use crate::labels::Labels;
use crate::metrics_cache::MetricsCache;
use crate::workspace::Workspace;
use crate::{cancellation, diagnostics, explanation, run_status, ui};

const LOG_BYTES: u64 = 128 << 10;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const MOST_POINTS: usize = 300;

/// What the screen asks of the poller.
pub enum PollerRequest {
    Focus(Focus),
    Cancel(RunId),
}

/// The runs as one poll found them. Its SSH channels close with it, as a host may allow only one.
struct Poll {
    workspace: Workspace,
    project_state: ProjectState,
    poll_report: PollReport,
}

/// Polls the runs and answers requests, until the screen is gone.
pub fn serve(requests: &Receiver<PollerRequest>, screen: &Sender<Update>) {
    let mut metrics_cache = MetricsCache::default();
    let mut focus = Focus::default();
    let mut last_problem = None;
    let show = |update: Result<Update>| {
        drop(screen.send(update.unwrap_or_else(|failure| Update::Message(failure.message()))));
    };
    loop {
        let began = Instant::now();
        let poll = match Poll::take() {
            Ok(poll) => Some(poll),
            Err(failure) => {
                show(Err(failure));
                None
            }
        };
        if let Some(poll) = &poll {
            show(Ok(Update::Runs(poll.runs())));
            show(poll.detail(&focus, &mut metrics_cache).map(Update::Detail));
            let problem = poll.problem();
            if problem != last_problem
                && let Some(text) = &problem
            {
                show(Ok(Update::Message(text.clone())));
            }
            last_problem = problem;
        }
        // A large project gets a longer rest.
        let end = Instant::now() + SHORTEST_REST.max(3 * began.elapsed());
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let first = match requests.recv_timeout(left) {
                Ok(request) => request,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            for request in [first].into_iter().chain(requests.try_iter()) {
                match (request, &poll) {
                    (PollerRequest::Focus(latest), _) => focus = latest,
                    (PollerRequest::Cancel(id), Some(poll)) => {
                        show(poll.cancel(&id).map(Update::Message))
                    }
                    (PollerRequest::Cancel(id), None) => {
                        show(Ok(Update::Message(format!("{id} was not cancelled"))))
                    }
                }
            }
            if let Some(poll) = &poll {
                show(poll.detail(&focus, &mut metrics_cache).map(Update::Detail));
            }
        }
    }
}

impl Poll {
    fn take() -> Result<Self> {
        let workspace = Workspace::from_current_dir()?;
        // This bypasses the workspace, whose warnings would be written over the screen.
        let (project_state, poll_report) = workspace.client.project_state(Fetch::Quick)?;
        Ok(Self { workspace, project_state, poll_report })
    }

    /// Returns the first halt, unreachable host or warning.
    fn problem(&self) -> Option<String> {
        let unreachable = self
            .poll_report
            .unreachable
            .iter()
            .map(|(host, silence)| ui::unreachable_warning(host, silence));
        let warnings =
            self.poll_report.warnings.iter().chain(&self.project_state.warnings).cloned();
        self.poll_report
            .held_back
            .iter()
            .map(ui::at_place)
            .chain(unreachable)
            .chain(warnings)
            .next()
    }

    fn runs(&self) -> Vec<Run> {
        let Self { workspace, project_state, poll_report } = self;
        let hints = diagnostics::hints(workspace, project_state, project_state.inventory.runs());
        let now = Timestamp::now();
        let mut labels: HashMap<&str, Labels> = HashMap::new();
        let mut runs = Vec::new();
        for found in project_state.inventory.runs() {
            let labels = labels.entry(found.job).or_insert_with(|| {
                Labels::among(
                    &project_state
                        .inventory
                        .runs_of(found.job)
                        .map(|run| run.params())
                        .collect::<Vec<_>>(),
                )
            });
            let is_remote =
                project_state.submission_of(found.run).is_some_and(|s| s.remote.is_some());
            let host = if is_remote { found.run.origin.host.as_deref() } else { None };
            runs.push(Run {
                id: found.id(),
                state: found.run.state(),
                time: found
                    .run
                    .progress
                    .total_seconds(now)
                    .map(|took| Seconds(took).to_string())
                    .unwrap_or_default(),
                params: labels.of(&found.params()),
                host: host.map(printable).unwrap_or_default(),
                note: run_status::note(project_state, poll_report, &hints, &found, None),
            });
        }
        runs
    }

    fn detail(&self, focus: &Focus, metrics_cache: &mut MetricsCache) -> Result<Detail> {
        let mut detail = Detail { focus: focus.clone(), ..Detail::default() };
        let Some(found) = focus.run.as_ref().and_then(|id| self.project_state.inventory.get(id))
        else {
            return Ok(detail);
        };
        let text = if focus.shows_explanation {
            let explanations = explanation::explain(
                &self.workspace,
                &self.project_state,
                &self.poll_report,
                &[found],
            )?;
            explanation::describe(&explanations.iter().collect::<Vec<_>>())
        } else {
            diagnostics::read_log(&self.workspace, &self.project_state, &found, |log| {
                labq_node::log_lines::end_of(log, LOG_BYTES)
            })?
        };
        detail.lines = ui::plain_lines(text.as_bytes());

        let is_shown = |other: &RunRef<'_>| focus.shows_whole_job || other.number == found.number;
        let runs: Vec<RunRef<'_>> =
            self.project_state.inventory.runs_of(found.job).filter(is_shown).collect();
        let studies = metrics_cache.studies(&self.workspace, &self.project_state, &runs)?;
        detail.chart = studies.first().and_then(|study| chart(study, focus));
        Ok(detail)
    }

    fn cancel(&self, id: &RunId) -> Result<String> {
        cancellation::cancel_without_waiting(&self.workspace, &self.project_state, id)?;
        Ok(format!("Cancelling {id}"))
    }
}

fn chart(study: &Study, focus: &Focus) -> Option<Chart> {
    let metrics = study.metrics_in_order();
    let metric = *metrics.get(focus.metric.checked_rem(metrics.len())?)?;
    let goal = study.goal(metric);
    let mut lines: Vec<(Line, u32)> = Vec::new();
    if focus.shows_whole_job {
        let groups = study.groups(&[], &[]).ok()?;
        let ranking = summary::ranking(&groups, metric, goal);
        let mut best: Vec<usize> = ranking.iter().take(PALETTE.len()).map(|(at, _)| *at).collect();
        best.sort_unstable();
        for group in best.into_iter().map(|at| &groups[at]) {
            lines.extend(Line::of(group, metric, MOST_POINTS).map(|line| (line, group.version)));
        }
    } else {
        let mut runs: Vec<_> = study.runs().filter(|run| run.curves.contains_key(metric)).collect();
        runs.sort_by_key(|run| Some(&run.id) != focus.run.as_ref());
        for run in runs.into_iter().take(PALETTE.len()) {
            let line = Line::through(&run.id.to_string(), &[&run.curves[metric]], MOST_POINTS);
            lines.push((line, run.version));
        }
    }
    let has_versions = lines.iter().any(|(_, version)| *version != lines[0].1);
    let labelled =
        |(line, version): (Line, u32)| if has_versions { line.of_version(version) } else { line };
    let lines = lines.into_iter().map(labelled).collect();
    let title = format!("{metric} by step; {}", table::direction(goal));
    Some(Chart { title: Some(title), lines, is_log: focus.is_log_scale, ..Chart::default() })
}
