//! A project's runs and curves at one moment.

use std::path::PathBuf;
use std::sync::Arc;

use labq_core::run::{RunId, State};
use labq_view::study::{Configuration, Replication, Study};
use serde::Serialize;

#[derive(Debug, Default)]
pub struct ProjectView {
    /// Both in the order of their ids.
    pub studies: Vec<Study>,
    pub runs: Vec<RunLine>,
    /// What holds runs back, and what could not be read or reached.
    pub notifications: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct RunLine {
    pub id: RunId,
    pub state: State,
    /// The parameters that tell it from the others.
    pub label: String,
    pub host: Option<String>,
    pub attempts: u32,
    pub seconds: Option<f64>,
    pub note: String,
    /// Where its files may be, in the order in which they are there.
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

    /// Curves that have not changed are shared between pictures.
    pub(crate) fn shows_the_same_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|picture| {
            let runs = picture.studies.iter().flat_map(Study::runs);
            runs.map(|run| (Arc::as_ptr(&run.curves), run.version))
        });
        let [our_goals, their_goals] =
            [self, other].map(|picture| picture.studies.iter().map(|study| &study.goals));
        self.runs == other.runs && ours.eq(theirs) && our_goals.eq(their_goals)
    }
}
