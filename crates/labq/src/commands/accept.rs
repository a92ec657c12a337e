//! `labq accept`.

use labq_core::run::State;
use labq_core::text::count;
use labq_engine::client::Fetch;

use crate::failure::{Outcome, Result};
use crate::project::{CodeSource, Project};
use crate::provenance::{Accepted, CurrentInputs, accept};
use crate::selection::{self, is_trial};
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Jobs, configurations (train.3) or runs (train.3.0); all of them if none is named
    #[arg(value_name = "JOB")]
    names: Vec<String>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::from_current_dir()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let project_state = workspace.complete_project_state(Fetch::Everything)?;
        let source = CodeSource { project: &project, links: Vec::new(), in_place: false };
        let current = CurrentInputs::new(&source, &project_state.store);

        let mut runs = selection::named(&project_state, &self.names)?;
        runs.retain(|found| {
            let has_ended_well = matches!(found.run.state(), State::Done | State::Stopped);
            has_ended_well && !found.run.awaits_download && !is_trial(found.job)
        });
        let mut has_accepted = false;
        for of_job in runs.chunk_by(|a, b| a.job == b.job) {
            let job = of_job[0].job;
            let Some(Accepted { runs, changes }) = accept(&current, &project_state, job, of_job)?
            else {
                continue;
            };
            ui::say(format_args!(
                "{job}: accepted {} as made from the current project. {changes}",
                count(runs, "finished run")
            ));
            has_accepted = true;
        }
        if !has_accepted {
            ui::say("Nothing to accept: no finished run is stale.");
        }
        Ok(Outcome::Success)
    }
}
