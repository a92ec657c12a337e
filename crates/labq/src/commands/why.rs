//! `labq why`.

use labq_advice::why::Cause;
use labq_core::run::RunId;
use serde::Serialize;

use crate::explanation::{self, Explanation};
use crate::failure::{Outcome, Result, refuse};
use crate::workspace::Workspace;
use crate::{selection, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Runs, configurations or jobs [default: the run that started last]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct WhyReport<'a> {
    /// The causes of all the runs.
    causes: Vec<RunCause<'a>>,
    runs: &'a [Explanation],
}

#[derive(Debug, Serialize)]
struct RunCause<'a> {
    run: &'a RunId,
    #[serde(flatten)]
    cause: &'a Cause,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::from_current_dir()?;
        let (project_state, poll_report) = workspace.poll_named(&self.names)?;
        let project_state =
            explanation::with_related(&workspace, project_state, &poll_report, &self.names)?;
        let mut runs = selection::named(&project_state, &self.names)?;
        if self.names.is_empty() {
            let latest = runs.into_iter().rev().max_by_key(|found| found.run.progress.started);
            runs = latest.into_iter().collect();
        }
        if runs.is_empty() {
            return refuse("there are no runs here", "start some with `labq run`");
        }
        let mut explanations =
            explanation::explain(&workspace, &project_state, &poll_report, &runs)?;
        explanation::add_startup_causes(&mut explanations, &project_state, &runs);
        if self.json {
            let causes = explanations.iter().flat_map(|Explanation { id, causes, .. }| {
                causes.iter().map(move |cause| RunCause { run: id, cause })
            });
            ui::json(&WhyReport { causes: causes.collect(), runs: &explanations })?;
        } else {
            let groups = explanation::group_alike(&explanations);
            let paragraphs: Vec<String> =
                groups.iter().map(|group| explanation::describe(group)).collect();
            ui::result(paragraphs.join("\n\n"))?;
        }
        Ok(Outcome::Success)
    }
}
