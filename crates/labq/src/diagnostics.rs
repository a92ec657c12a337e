//! Gathers the usage and logs of runs' latest attempts, from this machine or from their hosts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use jiff::Timestamp;
use labq_advice::why::{self, AttemptFacts, Cause, HINT_AFTER, SegmentOutput};
use labq_core::gpu::Gpu;
use labq_core::inventory::RunRef;
use labq_core::job::{Job, Program};
use labq_core::run::{RunId, State};
use labq_core::units::Seconds;
use labq_core::usage::Usage;
use labq_node::log_lines;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::project_state::ProjectState;
use labq_store::{Error, Store};

use crate::failure::Result;
use crate::ui;
use crate::workspace::Workspace;

/// What is known of a run's latest attempt, from which its problems are diagnosed.
#[derive(Debug)]
pub struct RunDiagnostics<'a> {
    pub found: RunRef<'a>,
    /// The samples of each node, by its rank.
    usages: Vec<Option<Usage>>,
    job: Cow<'a, Job>,
    gpus: Vec<Gpu>,
    is_on_cluster: bool,
}

impl<'a> RunDiagnostics<'a> {
    /// Gathers the diagnostics of these runs. Each host is asked once, for all of its runs.
    pub fn gather(
        workspace: &Workspace,
        project_state: &'a ProjectState,
        runs: &[RunRef<'a>],
    ) -> Vec<Self> {
        let mut all: Vec<Self> =
            runs.iter().map(|found| Self::read_local(workspace, project_state, *found)).collect();
        let remote_folder = |(position, found): (usize, &RunRef<'_>)| {
            let progress = &found.run.progress;
            let submission = found.run.ledger_ref()?.submission;
            let host_setup =
                project_state.submission_of(found.run)?.host_setup(progress.host.as_ref()?)?;
            let store = Store::unchecked_at(&host_setup.store);
            let attempt = progress.attempts;
            let folder = match found.run.state() {
                State::Unknown => return None,
                _ if attempt <= progress.fetched => return None,
                State::Done => store.run_folder(found.job, &found.config.folder, &found.run.name),
                _ => AttemptName { id: found.id(), submission, attempt }.folder(&store).into_path(),
            };
            Some((position, &host_setup.host, RunFolder::on_disk(folder)))
        };
        let (mut places, mut folders) = (Vec::new(), Vec::new());
        for (position, host, folder) in runs.iter().enumerate().filter_map(remote_folder) {
            for rank in 0..all[position].job.node_count() {
                places.push((position, rank as usize));
                folders.push((host, folder.of_node(rank).into_path()));
            }
        }
        for ((position, rank), usage) in places.into_iter().zip(workspace.ssh.samples(&folders)) {
            if usage.is_some() {
                all[position].usages[rank] = usage;
            }
        }
        all
    }

    /// Reads what this machine has of a run.
    fn read_local(
        workspace: &Workspace,
        project_state: &'a ProjectState,
        found: RunRef<'a>,
    ) -> Self {
        let warn_if_newer = |error: Error| {
            if error.is_newer() {
                workspace.warnings.once(&error.in_one_line());
            }
        };
        let folder = project_state.folder_of(&found);
        let record =
            folder.as_ref().and_then(|folder| folder.read_record().map_err(warn_if_newer).ok());
        let submitted = || {
            project_state
                .submission_of(found.run)?
                .job_for(found.run.ledger_ref()?.index, &found.run.progress)
        };
        let unknown = || Cow::Owned(Job::new(found.job, Program::Arguments(Vec::new())));
        let job = submitted().unwrap_or_else(unknown);
        let is_on_cluster =
            project_state.submission_of(found.run).is_some_and(|it| it.cluster().is_some());
        let usage_of =
            |rank| folder.as_ref()?.of_node(rank).read_usage().map_err(warn_if_newer).ok();
        let usages = (0..job.node_count()).map(usage_of).collect();
        Self {
            found,
            usages,
            job,
            is_on_cluster,
            gpus: record.map(|record| record.gpus).unwrap_or_default(),
        }
    }

    /// Returns the facts of each node, by its rank.
    pub fn nodes(&self) -> Vec<AttemptFacts<'_>> {
        (0..self.job.node_count()).map(|rank| self.node(rank)).collect()
    }

    /// Returns the facts of one node in the form that `labq_advice` takes.
    pub fn node(&self, rank: u32) -> AttemptFacts<'_> {
        let state = self.found.run.state();
        let took = if state == State::Done {
            self.found.run.progress.total_seconds(Timestamp::now()).map(Seconds)
        } else {
            None
        };
        AttemptFacts {
            job: &self.job,
            usage: self.usages.get(rank as usize).and_then(Option::as_ref),
            gpus: &self.gpus,
            is_running: state == State::Running,
            is_on_cluster: self.is_on_cluster,
            took,
        }
    }
}

/// Reads the log of a run's latest attempt with `read`. The text is empty if there is no log.
pub fn read_log(
    workspace: &Workspace,
    project_state: &ProjectState,
    found: &RunRef<'_>,
    read: impl Fn(&Path) -> io::Result<String>,
) -> Result<String> {
    if found.run.is_elsewhere()
        && let Some(ledger_ref) = found.run.ledger_ref()
    {
        workspace.client.remote.refresh_log(ledger_ref)?;
    }
    let log = project_state.files_of(found).and_then(|folder| read(&folder.log()).ok());
    Ok(log.unwrap_or_default())
}

/// Returns the verdict on a run that should resume, if its last two segments did the same work.
pub fn restarts(project_state: &ProjectState, found: &RunRef<'_>) -> Result<Option<Cause>> {
    let read = |folder: &RunFolder| SegmentOutput {
        metrics: log_lines::searched_parts(&folder.metrics()).unwrap_or_default(),
        log: log_lines::searched_parts(&folder.log()).unwrap_or_default(),
    };
    // An earlier submission may have been started afresh on purpose.
    let latest = found.run.ledger_refs.last_chunk::<1>().map_or(&[][..], |last| last);
    let folders = project_state.kept_attempts()?.of(&found.id(), latest);
    // The last segment may have been too short to report anything.
    let mut pairs = folders.windows(2).rev().take(2);
    Ok(pairs.find_map(|pair| why::restarts(&read(&pair[0]), &read(&pair[1]))))
}

/// The causes of each run's problems.
pub type Hints = BTreeMap<RunId, Vec<Cause>>;

/// Returns what is wrong with the running runs that are past their start-up.
pub fn hints<'a>(
    workspace: &Workspace,
    project_state: &'a ProjectState,
    runs: impl Iterator<Item = RunRef<'a>>,
) -> Hints {
    let is_past_startup = |found: &RunRef<'_>| {
        let age = found.run.progress.started.map(ui::age);
        found.run.state() == State::Running && age.is_some_and(|age| age.0 >= HINT_AFTER.0)
    };
    let all = RunDiagnostics::gather(
        workspace,
        project_state,
        &runs.filter(is_past_startup).collect::<Vec<_>>(),
    );
    let causes_by_run = all
        .iter()
        .map(|diagnostics| (diagnostics.found.id(), why::nodes::causes(&diagnostics.nodes())));
    causes_by_run.filter(|(_, causes)| !causes.is_empty()).collect()
}
