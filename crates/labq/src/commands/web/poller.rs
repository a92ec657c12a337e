//! The one thread that owns the workspace. It asks the targets only when a page wishes it.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::run::{RunId, State};
use labq_engine::client::{Fetch, PollReport};
use labq_store::project_state::{ProjectState, Unrecorded};
use labq_web::{ProjectView, RunDetail, RunLine, SharedState, UiRequest};
use serde_json::json;

use crate::commands::{cancel, status, why};
use crate::diagnostics::{self, Hints, RunDiagnostics};
use crate::failure::{CliError, Result};
use crate::labels::Labels;
use crate::metrics_cache::MetricsCache;
use crate::ui;
use crate::workspace::Workspace;

/// The least time between two surveys. Other machines, and Slurm most of all, are spared.
const LOCAL_REST: Duration = Duration::from_millis(500);
const REMOTE_REST: Duration = Duration::from_secs(5);
/// After a long survey it rests this many times as long, which leaves the cores to the runs.
const REST_FACTOR: u32 = 4;
const MOST_REST: Duration = Duration::from_secs(20);
const MOST_COMPLAINTS: usize = 3;

pub struct Poller<'a> {
    workspace: &'a Workspace,
    board: &'a SharedState,
    metrics_cache: MetricsCache,
    latest: Option<(ProjectState, PollReport)>,
    due: Instant,
    /// Since the latest survey.
    explained: BTreeSet<RunId>,
}

impl<'a> Poller<'a> {
    pub fn new(workspace: &'a Workspace, board: &'a SharedState) -> Self {
        let (metrics_cache, latest, explained) = Default::default();
        Self { workspace, board, metrics_cache, latest, due: Instant::now(), explained }
    }

    pub fn serve(mut self, wishes: &Receiver<UiRequest>, is_over: impl Fn() -> bool) {
        self.attend(Self::glance);
        while !is_over() {
            self.workspace.ssh.links.lock().yield_channels();
            if let Ok(first) = wishes.recv_timeout(Duration::from_secs(1)) {
                self.attend(|keeper| keeper.grant([first].into_iter().chain(wishes.try_iter())));
            }
        }
    }

    fn attend(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(failure) = self.board.busy_with(|| work(self)) {
            self.board.post_error(format!("{}; {}", failure.message(), failure.help()));
        }
    }

    /// However many have piled up, they cost one survey.
    fn grant(&mut self, wishes: impl Iterator<Item = UiRequest>) -> Result<()> {
        let mut watched = BTreeSet::new();
        for wish in wishes {
            match wish {
                UiRequest::Refresh => {}
                UiRequest::Explain(id) => drop(watched.insert(id)),
                UiRequest::Cancel(id, reply) => {
                    let refusal =
                        |failure: CliError| UserError::new(failure.message(), failure.help());
                    // The page may have stopped waiting.
                    let _ = reply.send(
                        self.workspace
                            .project_state()
                            .and_then(|project_state| {
                                cancel::request(self.workspace, &project_state, &id)
                            })
                            .map_err(refusal),
                    );
                    self.due = Instant::now();
                }
            }
        }
        if Instant::now() >= self.due {
            self.refresh()?;
        }
        watched.into_iter().try_for_each(|id| self.copy_log(&id).and_then(|()| self.explain(id)))
    }

    /// The first picture. With runs elsewhere it is from this disk alone, so that it is there
    /// before any host has answered.
    fn glance(&mut self) -> Result<()> {
        let mut project_state = ProjectState::read(&self.workspace.store, &Unrecorded::new())?;
        let unheard = UnknownReason::Unreachable { heard: None };
        project_state
            .mark_unknown(|submission, _| submission.remote.as_ref().map(|_| unheard.clone()));
        let needs_no_host = |found: &RunRef<'_>| !found.run.is_elsewhere();
        let runs: Vec<RunRef<'_>> = project_state.inventory.runs().filter(needs_no_host).collect();
        let mut lines = lines(&project_state, &PollReport::default(), &Hints::new());
        for line in lines.iter_mut().filter(|line| line.state == State::Unknown) {
            "its host has yet to answer".clone_into(&mut line.note);
        }
        let studies = self.metrics_cache.studies(self.workspace, &project_state, &runs)?;
        self.board.post(ProjectView { studies, runs: lines, warnings: Vec::new() });
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        let began = Instant::now();
        let result = self.take_picture();
        let mut unfinished =
            self.latest.iter().flat_map(|(project_state, _)| project_state.unfinished());
        let is_remote = unfinished.any(|(_, submission)| submission.remote.is_some());
        let least = if is_remote || result.is_err() { REMOTE_REST } else { LOCAL_REST };
        self.due = Instant::now() + (began.elapsed() * REST_FACTOR).clamp(least, MOST_REST);
        result
    }

    fn take_picture(&mut self) -> Result<()> {
        let (project_state, poll_report) = self.workspace.client.project_state(Fetch::Quick)?;
        let runs: Vec<RunRef<'_>> = project_state.inventory.runs().collect();
        let studies = self.metrics_cache.studies(self.workspace, &project_state, &runs)?;
        let hints = diagnostics::hints(self.workspace, &project_state, runs.into_iter());
        let (runs, notifications) = (
            lines(&project_state, &poll_report, &hints),
            self.notifications(&project_state, &poll_report),
        );
        self.board.post(ProjectView { studies, runs, warnings: notifications });
        self.explained.clear();
        self.latest = Some((project_state, poll_report));
        Ok(())
    }

    fn notifications(&self, project_state: &ProjectState, poll_report: &PollReport) -> Vec<String> {
        let silences =
            poll_report.unreachable.iter().map(|(host, silence)| ui::silence(host, silence));
        let halts =
            poll_report.halts.iter().map(|it| format!("runs are held back: {}", ui::at_place(it)));
        let waits =
            poll_report.waits.iter().map(|wait| format!("queued runs: {}", ui::at_place(wait)));
        let complaints = self.metrics_cache.complaints.iter().take(MOST_COMPLAINTS);
        let warnings =
            project_state.warnings.iter().chain(&poll_report.warnings).chain(complaints).cloned();
        let mut seen = BTreeSet::new();
        let all = silences.chain(halts).chain(waits).chain(warnings);
        all.filter(|notification| seen.insert(notification.clone())).collect()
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
        let account = why::accounts(self.workspace, project_state, poll_report, &[found])?.pop();
        let evidence = RunDiagnostics::gather(self.workspace, project_state, &[found]).pop();
        let case = evidence.as_ref().map(RunDiagnostics::case);
        let insight = RunDetail {
            explanation: json!(account),
            is_judged: case.is_some_and(|case| case.has_enough_samples()),
            usage: case.and_then(|case| case.usage.cloned()),
            command: case.map(|case| case.job.command().join(" ")).filter(|text| !text.is_empty()),
        };
        self.board.post_detail(id, insight);
        Ok(())
    }
}

fn lines(project_state: &ProjectState, poll_report: &PollReport, hints: &Hints) -> Vec<RunLine> {
    let (mut lines, now) = (Vec::new(), Timestamp::now());
    for (job, runs) in &project_state.inventory.jobs {
        let labels = Labels::among(runs.configs.values().map(|config| &config.params));
        lines.extend(project_state.inventory.runs_of(job).map(|found| {
            let run = found.run;
            // It may finish between two surveys.
            let result = project_state.store.run_folder(job, &found.config.folder, &run.name);
            let latest = project_state.files_of(&found);
            RunLine {
                id: found.id(),
                state: run.state(),
                label: labels.of(&found.params()),
                host: run.origin.host.clone(),
                attempts: run.attempts,
                seconds: run.progress.total_seconds(now),
                note: status::note(project_state, poll_report, hints, &found, None),
                folders: latest
                    .map(labq_store::attempt::RunFolder::into_path)
                    .into_iter()
                    .chain([result])
                    .collect(),
            }
        }));
    }
    lines
}
