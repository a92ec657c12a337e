//! Where the threads that ask targets meet those that answer the browser.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::run::RunId;
use labq_core::usage::Usage;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::project_view::ProjectView;
use crate::results;

const MOST_INSIGHTS: usize = 32;
/// An open page asks every second.
const ATTENTION: Duration = Duration::from_secs(3);

/// What an open page wants of the thread that owns the workspace.
#[derive(Debug)]
pub enum UiRequest {
    Look,
    Explain(RunId),
    Cancel(RunId, Sender<Result<(), UserError>>),
}

/// What is too costly to gather for every run.
#[derive(Debug, Serialize)]
pub struct RunDetail {
    /// As `labq why --json` gives it.
    pub account: Json,
    pub is_judged: bool,
    pub usage: Option<Usage>,
    pub command: Option<String>,
}

/// Machines that are asked together, and so wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    Local,
    Lab,
    Clusters,
}

#[derive(Debug)]
pub struct SharedState {
    project: String,
    wishes: Sender<UiRequest>,
    posted: Mutex<Posted>,
    hosts_wanted: Condvar,
}

#[derive(Debug, Default)]
struct Posted {
    picture: Arc<ProjectView>,
    jobs: Vec<Json>,
    /// Rises when the runs or curves change. 0 before the first picture.
    edition: u64,
    busy_since: Option<Instant>,
    trouble: Option<String>,
    insights: VecDeque<(RunId, Arc<RunDetail>)>,
    hosts: BTreeMap<Section, Json>,
    hosts_asked: Option<Instant>,
}

impl SharedState {
    pub fn new(project: String) -> (Arc<Self>, Receiver<UiRequest>) {
        let (wishes, received) = mpsc::channel();
        let (posted, hosts_wanted) = Default::default();
        (Arc::new(Self { project, wishes, posted, hosts_wanted }), received)
    }

    fn posted(&self) -> MutexGuard<'_, Posted> {
        self.posted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// While `work` takes long, the page says that what it shows is getting old.
    pub fn busy_with<T>(&self, work: impl FnOnce() -> T) -> T {
        self.posted().busy_since = Some(Instant::now());
        let result = work();
        self.posted().busy_since = None;
        result
    }

    pub fn post(&self, picture: ProjectView) {
        let is_news = !self.picture().shows_the_same_as(&picture);
        let jobs = picture.studies.iter().map(results::outline).collect();
        let mut posted = self.posted();
        posted.edition += u64::from(is_news || posted.edition == 0);
        (posted.picture, posted.jobs, posted.trouble) = (Arc::new(picture), jobs, None);
    }

    /// The last picture stays.
    pub fn post_trouble(&self, trouble: String) {
        self.posted().trouble = Some(trouble);
    }

    pub fn post_insight(&self, id: RunId, insight: RunDetail) {
        let insights = &mut self.posted().insights;
        insights.retain(|(known, _)| *known != id);
        insights.push_front((id, Arc::new(insight)));
        insights.truncate(MOST_INSIGHTS);
    }

    /// Rows as `labq hosts --json` gives them, or why there are none.
    pub fn post_hosts(&self, section: Section, rows: Result<Vec<Json>, String>) {
        let rows = rows.map_or_else(|why| json!({"trouble": why}), |rows| json!({"rows": rows}));
        self.posted().hosts.insert(section, rows);
    }

    /// Returns when a page shows the hosts.
    pub fn wait_for_interest_in_hosts(&self) {
        let is_idle =
            |posted: &mut Posted| posted.hosts_asked.is_none_or(|at| at.elapsed() > ATTENTION);
        drop(self.hosts_wanted.wait_while(self.posted(), is_idle));
    }

    pub(crate) fn wish(&self, wish: UiRequest) {
        // Without a receiver, the process is about to end.
        let _ = self.wishes.send(wish);
    }

    pub(crate) fn picture(&self) -> Arc<ProjectView> {
        Arc::clone(&self.posted().picture)
    }

    pub(crate) fn overview(&self) -> Json {
        self.wish(UiRequest::Look);
        let posted = self.posted();
        json!({
            "title": self.project,
            "edition": posted.edition,
            "busy_seconds": posted.busy_since.map(|since| since.elapsed().as_secs()),
            "notices": posted.trouble.iter().chain(&posted.picture.notifications).collect::<Vec<_>>(),
            "jobs": posted.jobs,
        })
    }

    pub(crate) fn insight(&self, id: &RunId) -> Option<Arc<RunDetail>> {
        self.wish(UiRequest::Explain(id.clone()));
        self.posted().insights.iter().find(|(known, _)| known == id).map(|(_, it)| Arc::clone(it))
    }

    pub(crate) fn hosts(&self) -> Json {
        let mut posted = self.posted();
        posted.hosts_asked = Some(Instant::now());
        self.hosts_wanted.notify_all();
        json!(posted.hosts)
    }
}
