//! Gathers what there is to know of runs' latest attempts, wherever those are.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use labq_advice::why::{AttemptFacts, Cause, HINT_AFTER};
use labq_core::gpu::Gpu;
use labq_core::inventory::RunRef;
use labq_core::job::{Job, Program};
use labq_core::run::{RunId, State};
use labq_core::units::Seconds;
use labq_core::usage::Usage;
use labq_node::log_lines;
use labq_store::attempt::AttemptName;
use labq_store::project_state::ProjectState;
use labq_store::{Error, Store};

use crate::failure::Result;
use crate::ui;
use crate::workspace::Workspace;

const LOG_BYTES: u64 = 128 << 10;

#[derive(Debug)]
pub struct RunDiagnostics<'a> {
    pub found: RunRef<'a>,
    pub usage: Option<Usage>,
    job: Cow<'a, Job>,
    gpus: Vec<Gpu>,
}

impl<'a> RunDiagnostics<'a> {
    /// Each host is asked once, for all of its runs.
    pub fn gather(
        workspace: &Workspace,
        project_state: &'a ProjectState,
        runs: &[RunRef<'a>],
    ) -> Vec<Self> {
        let mut all: Vec<Self> =
            runs.iter().map(|found| Self::here(workspace, project_state, *found)).collect();
        let away = |(position, found): (usize, &RunRef<'_>)| {
            let (progress, submission) = (&found.run.progress, found.run.ledger_ref()?.submission);
            let host_setup =
                project_state.submission_of(found.run)?.host_setup(progress.host.as_ref()?)?;
            let (store, attempt) = (Store::elsewhere(&host_setup.store), progress.attempts);
            let folder = match found.run.state() {
                State::Unknown => return None,
                _ if attempt <= progress.fetched => return None,
                State::Done => store.run_folder(found.job, &found.config.folder, &found.run.name),
                _ => AttemptName { id: found.id(), submission, attempt }.folder(&store).into_path(),
            };
            Some((position, (&host_setup.host, folder)))
        };
        let (positions, folders): (Vec<_>, Vec<_>) =
            runs.iter().enumerate().filter_map(away).unzip();
        for (position, usage) in positions.into_iter().zip(workspace.ssh.samples(&folders)) {
            all[position].usage = usage.or(all[position].usage.take());
        }
        all
    }

    fn here(workspace: &Workspace, project_state: &'a ProjectState, found: RunRef<'a>) -> Self {
        let mention = |error: Error| {
            if error.is_newer() {
                workspace.warnings.once(&error.in_one_line());
            }
        };
        let folder = project_state.folder_of(&found);
        let usage = folder.as_ref().and_then(|folder| folder.read_usage().map_err(mention).ok());
        let record = folder.and_then(|folder| folder.read_record().map_err(mention).ok());
        let submitted =
            || project_state.submission_of(found.run)?.job_of(found.run.ledger_ref()?.index);
        let unknown = || Cow::Owned(Job::new(found.job, Program::Arguments(Vec::new())));
        let job = submitted().map_or_else(unknown, Cow::Borrowed);
        Self { found, usage, job, gpus: record.map(|record| record.gpus).unwrap_or_default() }
    }

    pub fn case(&self) -> AttemptFacts<'_> {
        let (state, progress) = (self.found.run.state(), &self.found.run.progress);
        AttemptFacts {
            job: &self.job,
            usage: self.usage.as_ref(),
            gpus: &self.gpus,
            is_running: state == State::Running,
            took: progress
                .total_seconds(Timestamp::now())
                .filter(|_| state == State::Done)
                .map(Seconds),
        }
    }
}

/// Of its latest attempt. Empty if it has none.
pub fn end_of_log(
    workspace: &Workspace,
    project_state: &ProjectState,
    found: &RunRef<'_>,
) -> Result<String> {
    if let Some(ledger_ref) = found.run.ledger_ref().filter(|_| found.run.is_elsewhere()) {
        workspace.client.remote.refresh_log(ledger_ref)?;
    }
    let log = project_state
        .files_of(found)
        .and_then(|folder| log_lines::end_of(&folder.log(), LOG_BYTES).ok());
    Ok(log.unwrap_or_default())
}

pub type Hints = BTreeMap<RunId, Vec<Cause>>;

/// What is amiss with the running runs that are past their start-up.
pub fn hints<'a>(
    workspace: &Workspace,
    project_state: &'a ProjectState,
    runs: impl Iterator<Item = RunRef<'a>>,
) -> Hints {
    let is_ripe = |found: &RunRef<'_>| {
        let age = found.run.progress.started.map(ui::age);
        found.run.state() == State::Running && age.is_some_and(|age| age.0 >= HINT_AFTER.0)
    };
    let all =
        RunDiagnostics::gather(workspace, project_state, &runs.filter(is_ripe).collect::<Vec<_>>());
    let judged = all.iter().map(|evidence| (evidence.found.id(), evidence.case().causes()));
    judged.filter(|(_, causes)| !causes.is_empty()).collect()
}
