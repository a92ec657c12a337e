//! Makes a request's plan, and checks that its runs could work.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use labq_core::run::RunId;
use labq_core::shared_reads::SharedRead;
use labq_core::submission::{PlannedRun, Submission};
use labq_core::{launch, nodes};
use labq_engine::client::awaited_parents;
use labq_store::files;
use labq_store::project_state::ProjectState;

use super::entry::waits_for;
use super::plan::SubmitPlan;
use super::{SubmitRequest, false_options, paths, remade_data, report, search};
use crate::failure::Result;
use crate::old_state::{self, Clearing, Starting};
use crate::provenance::{CurrentInputs, JobCode};

/// What must be done about the files that a submission's jobs use.
pub(super) struct CheckedFiles {
    /// The files that must go to the trash first.
    pub clearing: Clearing,
    /// The paths that runs must watch, by job.
    pub watched: HashMap<String, Vec<SharedRead>>,
}

impl SubmitRequest<'_> {
    /// Plans, and refuses whatever could not run.
    pub(super) fn make_plan(
        &self,
        project_state: &ProjectState,
        trashed: &BTreeSet<RunId>,
        current: &CurrentInputs<'_>,
    ) -> Result<SubmitPlan> {
        let project = self.source.project;
        let data_names: Vec<&str> = project.config.data.keys().map(String::as_str).collect();
        for warning in self.parts.iter().flat_map(|requested| requested.sweep.warnings(&data_names))
        {
            self.workspace.warnings.once(&warning);
        }
        for path in self.source.missing_links() {
            self.workspace.warnings.once(&format!("`link` names {path}, which does not exist"));
        }
        let mut submit_plan = SubmitPlan::new(self, project_state, trashed, current)?;
        self.pace_searches(&mut submit_plan);
        for planned in &submit_plan.jobs {
            for warning in &planned.plan.warnings {
                self.workspace.warnings.once(warning);
            }
            let runs = planned.plan.possible_runs(&planned.job);
            for run in runs.iter() {
                launch::check(&planned.job, run)?;
            }
            search::check_space(&planned.job)?;
            false_options::check(project, &planned.job, &runs)?;
            false_options::check_none(project, &planned.job, &runs)?;
        }
        if let Some(warning) = report::vanished(project_state, &submit_plan) {
            self.workspace.warnings.once(&warning);
        }
        let datasets = project.datasets(&submit_plan.starting(), &[], self.target_name())?;
        for warning in project.data_warnings(&submit_plan.starting(), &datasets)? {
            self.workspace.warnings.once(&warning);
        }
        let is_cluster = self.target.as_ref().is_some_and(|target| target.cluster.is_some());
        for job in submit_plan.starting() {
            let folder = project.root.join(&job.directory);
            let read = |script: &Path| files::read_script(&folder.join(script));
            nodes::check(job, self.target_name(), is_cluster, &datasets, &read)?;
            if let Some(warning) =
                report::writable_elsewhere(project_state, job, &datasets, self.target_name())
            {
                self.workspace.warnings.once(&warning);
            }
            waits_for(project_state, &submit_plan, job, self.target_name())?;
        }
        let runs: Vec<&PlannedRun> = submit_plan.runs().collect();
        awaited_parents(&project_state.inventory, &runs, 0..runs.len() as u32, self.target_name())?;
        Ok(submit_plan)
    }

    /// Refuses jobs that would go wrong with the files that they use.
    pub(super) fn check_files(
        &self,
        project_state: &ProjectState,
        current: &CurrentInputs<'_>,
        starting: &Starting<'_>,
        submission: &Submission,
        runs: &[&PlannedRun],
    ) -> Result<CheckedFiles> {
        let (workspace, store) = (self.workspace, &self.workspace.store);
        let codes = JobCode::read_all(project_state, submission, runs);
        let checks_paths =
            submission.code.snapshot.is_some() && !self.is_on_drive && !self.skips_path_checks;
        if checks_paths {
            codes.iter().try_for_each(|code| paths::check(store, submission, code))?;
        }
        let clearing = if self.wishes.keeps_data {
            Clearing::default()
        } else {
            old_state::find_old_state(
                workspace,
                project_state,
                current,
                starting,
                submission,
                &codes,
            )?
        };
        if checks_paths {
            remade_data::check(store, submission, &codes, &clearing)?;
        }
        let mut watched = HashMap::new();
        if !self.skips_path_checks {
            for code in &codes {
                let reads = paths::to_watch(store, submission, code)?;
                watched.insert(code.submitted.job.name.clone(), reads);
            }
        }
        Ok(CheckedFiles { clearing, watched })
    }
}
