//! The state shared by the threads that poll targets and those that answer the browser.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::run::{ExitKind, RunId};
use labq_core::usage::Usage;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::project_view::{ProjectView, RunLine};
use crate::results;

const MOST_DETAILS: usize = 32;
/// How long after its last request a page counts as still open. An open page asks every second.
const PAGE_TIMEOUT: Duration = Duration::from_secs(3);

/// What an open page wants of the thread that owns the workspace.
#[derive(Debug)]
pub enum UiRequest {
    /// Refresh the project's runs and curves.
    Refresh,
    /// Gather the [`RunDetail`] of a run.
    Explain(RunId),
    /// Cancel a run, and send back the result.
    Cancel(RunId, Sender<Result<(), UserError>>),
}

/// The details of one run, which are too costly to gather for every run.
#[derive(Debug, Serialize)]
pub struct RunDetail {
    /// The run's `attempt_key` when these details were gathered.
    #[serde(skip)]
    pub attempt_key: String,
    /// The explanation of the run, as `labq why --json` gives it.
    #[serde(rename = "account")]
    pub explanation: Json,
    /// Whether the run has been measured for long enough to be judged.
    pub is_judged: bool,
    pub usage: Option<Usage>,
    /// The command, with the values that are known before it starts.
    pub command: Option<String>,
    /// The run's attempts, oldest first.
    pub attempts: Vec<Attempt>,
}

/// One attempt of a run.
#[derive(Debug, Default, Serialize)]
pub struct Attempt {
    /// The attempt's number, counted over all of the run's submissions.
    pub number: u32,
    /// How the attempt ended, or `None` if no end is known.
    pub ending: Option<ExitKind>,
    pub cause: Option<String>,
    pub host: Option<String>,
    pub seconds: Option<f64>,
    /// Whether the attempt's files are the ones that the run's page shows.
    pub is_current: bool,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// A group of machines that are polled together, and so wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Local,
    Lab,
    Clusters,
}

/// The latest data for the page, and the channel for the page's requests.
#[derive(Debug)]
pub struct SharedState {
    project: String,
    requests: Sender<UiRequest>,
    posted: Mutex<Posted>,
    hosts_wanted: Condvar,
}

/// The data that the polling threads have posted.
#[derive(Debug, Default)]
struct Posted {
    view: Arc<ProjectView>,
    jobs: Vec<Json>,
    /// A counter that rises when the runs or curves change. It is 0 before the first view.
    edition: u64,
    busy_since: Option<Instant>,
    error: Option<String>,
    /// The details of the runs that were asked for most recently, the newest first.
    details: VecDeque<(RunId, Arc<RunDetail>)>,
    hosts: BTreeMap<Section, Json>,
    hosts_asked: Option<Instant>,
}

impl SharedState {
    /// Returns an empty state, and the receiver of the page's requests.
    pub fn new(project: String) -> (Arc<Self>, Receiver<UiRequest>) {
        let (requests, receiver) = mpsc::channel();
        let posted = Mutex::default();
        let hosts_wanted = Condvar::new();
        (Arc::new(Self { project, requests, posted, hosts_wanted }), receiver)
    }

    fn posted(&self) -> MutexGuard<'_, Posted> {
        self.posted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work`. If it takes long, the page says that what it shows is getting old.
    pub fn busy_with<T>(&self, work: impl FnOnce() -> T) -> T {
        self.posted().busy_since = Some(Instant::now());
        let result = work();
        self.posted().busy_since = None;
        result
    }

    /// Replaces the view of the project, and clears any error.
    pub fn post(&self, view: ProjectView) {
        let has_changed = !self.view().shows_the_same_as(&view);
        let jobs = view.studies.iter().map(results::outline).collect();
        let mut posted = self.posted();
        if has_changed || posted.edition == 0 {
            posted.edition += 1;
        }
        posted.view = Arc::new(view);
        posted.jobs = jobs;
        posted.error = None;
    }

    /// Shows an error on the page. The last view stays.
    pub fn post_error(&self, error: String) {
        self.posted().error = Some(error);
    }

    /// Stores the details of a run, and forgets the oldest if there are too many.
    pub fn post_detail(&self, id: RunId, detail: RunDetail) {
        let details = &mut self.posted().details;
        details.retain(|(known, _)| *known != id);
        details.push_front((id, Arc::new(detail)));
        details.truncate(MOST_DETAILS);
    }

    /// Stores a section's rows as `labq hosts --json` gives them, or the reason why there are none.
    pub fn post_hosts(&self, section: Section, rows: Result<Vec<Json>, String>) {
        let rows = rows.map_or_else(|why| json!({"trouble": why}), |rows| json!({"rows": rows}));
        self.posted().hosts.insert(section, rows);
    }

    /// Blocks until a page shows the hosts.
    pub fn wait_for_interest_in_hosts(&self) {
        let is_idle =
            |posted: &mut Posted| posted.hosts_asked.is_none_or(|at| at.elapsed() > PAGE_TIMEOUT);
        drop(self.hosts_wanted.wait_while(self.posted(), is_idle));
    }

    pub(crate) fn send(&self, request: UiRequest) {
        // Without a receiver, the process is about to end.
        let _ = self.requests.send(request);
    }

    pub(crate) fn view(&self) -> Arc<ProjectView> {
        Arc::clone(&self.posted().view)
    }

    /// Returns the project's overview, and asks for a refresh.
    pub(crate) fn overview(&self) -> Json {
        self.send(UiRequest::Refresh);
        let posted = self.posted();
        json!({
            "title": self.project,
            "edition": posted.edition,
            "busy_seconds": posted.busy_since.map(|since| since.elapsed().as_secs()),
            "notices": posted.error.iter().chain(&posted.view.warnings).collect::<Vec<_>>(),
            "changes": posted.view.changes,
            "jobs": posted.jobs,
        })
    }

    /// Returns the details that are known of a run, unless they are of an earlier attempt.
    pub(crate) fn detail(&self, line: &RunLine) -> Option<Arc<RunDetail>> {
        let posted = self.posted();
        let (_, detail) = posted.details.iter().find(|(id, _)| *id == line.id)?;
        (detail.attempt_key == line.attempt_key).then(|| Arc::clone(detail))
    }

    /// Returns the known hosts, and wakes the threads that poll them.
    pub(crate) fn hosts(&self) -> Json {
        let mut posted = self.posted();
        posted.hosts_asked = Some(Instant::now());
        self.hosts_wanted.notify_all();
        json!(posted.hosts)
    }
}
