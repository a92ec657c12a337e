//! A project's runs and curves at one moment.

use std::path::PathBuf;
use std::sync::Arc;

use labq_core::run::{RunId, State};
use labq_view::study::{Configuration, Replication, Study};
use serde::Serialize;

/// What the page shows of a project at one moment.
#[derive(Debug, Default)]
pub struct ProjectView {
    /// The studies, in the order of their ids.
    pub studies: Vec<Study>,
    /// The runs, in the order of their ids.
    pub runs: Vec<RunLine>,
    /// What holds runs back, and what could not be read or reached.
    pub warnings: Vec<String>,
    /// Sentences that name what has changed since the stale runs were submitted.
    pub changes: Vec<String>,
}

/// One row in the list of runs.
#[derive(Debug, PartialEq, Serialize)]
pub struct RunLine {
    pub id: RunId,
    /// A text that changes with each new attempt, also when a rerun counts from 1 again.
    pub attempt_key: String,
    pub state: State,
    /// Whether the run is to be cancelled, and has not ended yet.
    pub is_stopping: bool,
    /// Why the run is stale, in words that complete "made with …".
    pub stale: Option<&'static str>,
    /// Which of the run's metrics diverged, and when.
    pub divergence: Option<String>,
    /// The parameters that tell the run from the others.
    pub label: String,
    /// The parameters that vary in its job, for the filter. The label may be cut short.
    pub varying: Vec<(String, String)>,
    pub host: Option<String>,
    pub attempts: u32,
    pub seconds: Option<f64>,
    pub note: String,
    /// The folders where the run's files may be, in the order in which the files pass through them.
    #[serde(skip)]
    pub folders: Vec<PathBuf>,
}

impl ProjectView {
    pub(crate) fn line(&self, id: &RunId) -> Option<&RunLine> {
        self.runs.get(self.runs.binary_search_by(|line| line.id.cmp(id)).ok()?)
    }

    pub(crate) fn study(&self, job: &str) -> Option<&Study> {
        self.studies.iter().find(|study| study.job == job)
    }

    pub(crate) fn replication(&self, id: &RunId) -> Option<(&Configuration, &Replication)> {
        let all = &self.study(&id.job)?.configurations;
        let configuration = all.iter().find(|configuration| configuration.number == id.config)?;
        Some((configuration, configuration.runs.iter().find(|run| run.id == *id)?))
    }

    /// Returns whether both views show the same. Curves are compared by address, since views share
    /// those that have not changed.
    pub(crate) fn shows_the_same_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|view| {
            let runs = view.studies.iter().flat_map(Study::runs);
            runs.map(|run| (Arc::as_ptr(&run.curves), run.version))
        });
        let [our_goals, their_goals] =
            [self, other].map(|view| view.studies.iter().map(|study| &study.goals));
        self.runs == other.runs && ours.eq(theirs) && our_goals.eq(their_goals)
    }
}
