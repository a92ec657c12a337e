//! Works out which runs of an earlier job `{after.JOB}` holds.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use labq_core::inputs::grid_point;
use labq_core::pipeline::described_configurations;
use labq_core::plan::Plan;
use labq_core::provenance::{AfterFingerprint, runs_fingerprint};
use labq_core::run::RunId;
use labq_core::value::Params;
use labq_store::project_state::ProjectState;

use super::described;
use crate::project::Project;

/// The runs of an earlier job that are done, under way or about to start.
#[derive(Debug, Default)]
pub struct Upstream {
    /// Each run with the folder that has its result, or will have it.
    runs: BTreeMap<RunId, PathBuf>,
    /// The configurations that later jobs get.
    selected: BTreeSet<u32>,
    /// Whether `-p` chose those, and not the job's own grid.
    is_chosen: bool,
    /// The number of the job's latest submission, including the planned one.
    latest: u32,
}

impl Upstream {
    /// Collects the runs of the job as the project describes it, once `plan` is carried out.
    ///
    /// A `-p` that only narrows the grid, as to repeat one fold, leaves the other runs in. One that
    /// goes beyond the grid stands in its place.
    pub fn new(project_state: &ProjectState, project: &Project, job: &str, plan: &Plan) -> Self {
        let configured = described(project, job);
        let known = project_state.inventory.jobs.get(job);
        let mut earlier = known.map(|known| known.earlier.clone()).unwrap_or_default();
        if let Some(sweep) = &configured {
            earlier.overlay(&sweep.earlier);
        }
        let point = |params: &Params| {
            let mut filled = params.clone();
            filled.fill_from(&earlier);
            grid_point(&filled)
        };
        let searches = configured.as_ref().is_some_and(|sweep| sweep.job.search.is_some());
        let grid =
            configured.and_then(|sweep| described_configurations(&sweep, &project.config.sweeps));
        let points: HashSet<String> = grid.into_iter().flatten().map(|p| point(&p)).collect();

        let mut upstream = Self::default();
        let mut add = |id: RunId, folder: PathBuf, params: &Params| {
            if searches || points.contains(&point(params)) {
                upstream.selected.insert(id.config);
            }
            upstream.runs.insert(id, folder);
        };
        for found in project_state.inventory.runs_of(job) {
            if found.run.state().has_result_in_sight() && !plan.rebatched.contains(&found.id()) {
                let folder =
                    project_state.store.run_folder(job, &found.config.folder, &found.run.name);
                add(found.id(), folder, &found.config.params);
            }
        }
        for run in &plan.start {
            add(run.id.clone(), project_state.store.destination(run), &run.params);
        }

        let requested = plan.existing.iter().chain(plan.start.iter().map(|run| &run.id));
        let requested = requested.filter(|id| upstream.runs.contains_key(id));
        let requested: BTreeSet<u32> = requested.map(|id| id.config).collect();
        if !requested.is_subset(&upstream.selected) {
            upstream.selected = requested;
            upstream.is_chosen = true;
        }
        upstream.latest = if plan.start.is_empty() {
            project_state.inventory.latest_submission(job).unwrap_or_default()
        } else {
            project_state.next_entry
        };
        upstream
    }

    /// Collects only the runs that a trial starts.
    pub fn of_trial(project_state: &ProjectState, plan: &Plan) -> Self {
        let runs =
            plan.start.iter().map(|run| (run.id.clone(), project_state.store.destination(run)));
        let selected = plan.start.iter().map(|run| run.id.config).collect();
        Self { runs: runs.collect(), selected, ..Self::default() }
    }

    /// Returns the selected runs with their result folders.
    pub fn folders(&self) -> Vec<(RunId, PathBuf)> {
        let selected = self.runs.iter().filter(|(id, _)| self.selected.contains(&id.config));
        selected.map(|(id, folder)| (id.clone(), folder.clone())).collect()
    }

    /// Returns the fingerprint that a run gets if it is submitted now.
    pub fn fingerprint(&self) -> AfterFingerprint {
        self.fingerprint_of(&self.selected, self.is_chosen)
    }

    /// Returns what a run that had `then` is compared with. The configurations that `-p` chose for
    /// it stand until the earlier job has run again.
    pub fn fingerprint_for(&self, then: Option<&AfterFingerprint>) -> AfterFingerprint {
        match then {
            Some(AfterFingerprint { chosen: Some(chosen), latest, .. })
                if !self.is_chosen && self.latest <= *latest =>
            {
                self.fingerprint_of(chosen, true)
            }
            _ => self.fingerprint(),
        }
    }

    fn fingerprint_of(&self, configurations: &BTreeSet<u32>, is_chosen: bool) -> AfterFingerprint {
        let runs = self.runs.iter().filter(|(id, _)| configurations.contains(&id.config));
        AfterFingerprint {
            runs: runs_fingerprint(runs.map(|(id, folder)| (id, folder.as_path()))),
            latest: self.latest,
            chosen: if is_chosen { Some(configurations.clone()) } else { None },
        }
    }
}
