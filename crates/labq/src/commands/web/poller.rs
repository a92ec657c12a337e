//! The one thread that owns the workspace. It polls the targets only when a page asks for it.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::run::{RunId, State};
use labq_engine::client::{Fetch, PollReport};
use labq_store::project_state::{ProjectState, Unrecorded};
use labq_web::{ProjectView, RunDetail, SharedState, UiRequest};
use serde_json::json;

use super::stale_runs::StaleRuns;
use super::{history, run_lines};
use crate::diagnostics::{self, Hints, RunDiagnostics};
use crate::failure::Result;
use crate::metrics_cache::MetricsCache;
use crate::workspace::Workspace;
use crate::{cancellation, explanation, ui};

/// The least time between two polls. It is longer for other machines, to spare Slurm most of all.
const LOCAL_REST: Duration = Duration::from_millis(500);
const REMOTE_REST: Duration = Duration::from_secs(5);
/// After a long poll it rests this many times as long, which leaves the cores to the runs.
const REST_FACTOR: u32 = 4;
const MOST_REST: Duration = Duration::from_secs(20);
const MOST_COMPLAINTS: usize = 3;

/// Answers the requests of pages, and posts what they show.
pub struct Poller<'a> {
    workspace: &'a Workspace,
    state: &'a SharedState,
    metrics_cache: MetricsCache,
    stale_runs: StaleRuns,
    latest: Option<(ProjectState, PollReport)>,
    due: Instant,
    /// The runs that have been explained since the latest poll.
    explained: BTreeSet<RunId>,
}

impl<'a> Poller<'a> {
    pub fn new(workspace: &'a Workspace, state: &'a SharedState) -> Self {
        Self {
            workspace,
            state,
            metrics_cache: MetricsCache::default(),
            stale_runs: StaleRuns::default(),
            latest: None,
            due: Instant::now(),
            explained: BTreeSet::new(),
        }
    }

    /// Answers requests until `is_over` says that the server has ended.
    pub fn serve(mut self, requests: &Receiver<UiRequest>, is_over: impl Fn() -> bool) {
        self.report_errors(Self::post_first_view);
        while !is_over() {
            self.workspace.ssh.links.lock().yield_channels();
            if let Ok(first) = requests.recv_timeout(Duration::from_secs(1)) {
                self.report_errors(|poller| {
                    poller.answer([first].into_iter().chain(requests.try_iter()))
                });
            }
        }
    }

    /// Does some work while the page shows that it is busy, and posts any error.
    fn report_errors(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(failure) = self.state.busy_with(|| work(self)) {
            self.state.post_error(format!("{}; {}", failure.message(), failure.help()));
        }
    }

    /// Answers requests. However many have piled up, they cost one poll.
    fn answer(&mut self, requests: impl Iterator<Item = UiRequest>) -> Result<()> {
        let mut watched = BTreeSet::new();
        for request in requests {
            match request {
                UiRequest::Refresh => {}
                UiRequest::Explain(id) => {
                    watched.insert(id);
                }
                UiRequest::Cancel(id, reply) => {
                    let result = self
                        .cancel(&id)
                        .map_err(|error| UserError::new(error.message(), error.help()));
                    // The page may have stopped waiting.
                    let _ = reply.send(result);
                    self.due = Instant::now();
                }
            }
        }
        if Instant::now() >= self.due {
            self.refresh()?;
        }
        for id in watched {
            self.copy_log(&id)?;
            self.explain(id)?;
        }
        Ok(())
    }

    fn cancel(&self, id: &RunId) -> Result<()> {
        let project_state = self.workspace.project_state()?;
        cancellation::cancel_without_waiting(self.workspace, &project_state, id)
    }

    /// Posts a view from this disk alone, so that the page has one before any host has answered.
    fn post_first_view(&mut self) -> Result<()> {
        let mut project_state = ProjectState::read(&self.workspace.store, &Unrecorded::new())?;
        let unanswered = UnknownReason::Unreachable { heard: None };
        project_state
            .mark_unknown(|submission, _| submission.remote.as_ref().map(|_| unanswered.clone()));
        let needs_no_host = |found: &RunRef<'_>| !found.run.is_elsewhere();
        let runs: Vec<RunRef<'_>> = project_state.inventory.runs().filter(needs_no_host).collect();
        let studies = self.metrics_cache.studies(self.workspace, &project_state, &runs)?;
        let (poll_report, hints) = (PollReport::default(), Hints::new());
        let mut lines =
            run_lines::all(&project_state, &poll_report, &hints, &studies, &self.stale_runs);
        for line in lines.iter_mut().filter(|line| line.state == State::Unknown) {
            "its host has yet to answer".clone_into(&mut line.note);
        }
        self.state.post(ProjectView { studies, runs: lines, ..ProjectView::default() });
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        let began = Instant::now();
        let result = self.poll_and_post();
        let mut unfinished =
            self.latest.iter().flat_map(|(project_state, _)| project_state.unfinished());
        let is_remote = unfinished.any(|(_, submission)| submission.remote.is_some());
        let least = if is_remote || result.is_err() { REMOTE_REST } else { LOCAL_REST };
        self.due = Instant::now() + (began.elapsed() * REST_FACTOR).clamp(least, MOST_REST);
        result
    }

    fn poll_and_post(&mut self) -> Result<()> {
        let (project_state, poll_report) = self.workspace.client.project_state(Fetch::Quick)?;
        let runs: Vec<RunRef<'_>> = project_state.inventory.runs().collect();
        let studies = self.metrics_cache.studies(self.workspace, &project_state, &runs)?;
        let hints = diagnostics::hints(self.workspace, &project_state, runs.into_iter());
        self.stale_runs.update(&project_state);
        let runs = run_lines::all(&project_state, &poll_report, &hints, &studies, &self.stale_runs);
        let changes = self.stale_runs.changes.clone();
        let warnings = self.warnings(&project_state, &poll_report);
        self.state.post(ProjectView { studies, runs, warnings, changes });
        self.explained.clear();
        self.latest = Some((project_state, poll_report));
        Ok(())
    }

    fn warnings(&self, project_state: &ProjectState, poll_report: &PollReport) -> Vec<String> {
        let unreachable = poll_report
            .unreachable
            .iter()
            .map(|(host, silence)| ui::unreachable_warning(host, silence));
        let held_back = poll_report
            .held_back
            .iter()
            .map(|it| format!("runs are held back: {}", ui::at_place(it)));
        let waits = poll_report
            .resource_waits
            .iter()
            .map(|wait| format!("queued runs: {}", ui::at_place(wait)));
        let complaints = self.metrics_cache.complaints.iter().take(MOST_COMPLAINTS);
        let warnings =
            project_state.warnings.iter().chain(&poll_report.warnings).chain(complaints).cloned();
        let mut seen = BTreeSet::new();
        let all = unreachable.chain(held_back).chain(waits).chain(warnings);
        all.filter(|warning| seen.insert(warning.clone())).collect()
    }

    fn copy_log(&self, id: &RunId) -> Result<()> {
        let found =
            self.latest.as_ref().and_then(|(project_state, _)| project_state.inventory.get(id));
        if let Some(ledger_ref) =
            found.filter(|it| it.run.is_elsewhere()).and_then(|it| it.run.ledger_ref())
        {
            self.workspace.client.remote.refresh_log(ledger_ref)?;
        }
        Ok(())
    }

    fn explain(&mut self, id: RunId) -> Result<()> {
        let Some((project_state, poll_report)) = &self.latest else { return Ok(()) };
        let Some(found) = project_state.inventory.get(&id) else { return Ok(()) };
        if !self.explained.insert(id.clone()) {
            return Ok(());
        }
        let explanation =
            explanation::explain(self.workspace, project_state, poll_report, &[found])?.pop();
        let diagnostics = RunDiagnostics::gather(self.workspace, project_state, &[found]).pop();
        let facts = diagnostics.as_ref().map(|diagnostics| diagnostics.node(0));
        let detail = RunDetail {
            attempt_key: run_lines::attempt_key(found.run),
            explanation: json!(explanation),
            is_judged: facts.is_some_and(|facts| facts.has_enough_samples()),
            usage: facts.and_then(|facts| facts.usage.cloned()),
            command: history::command(project_state, &found)?,
            attempts: history::attempts(project_state, &found)?,
        };
        self.state.post_detail(id, detail);
        Ok(())
    }
}
