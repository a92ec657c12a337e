//! `labq accept`.

use std::collections::BTreeMap;

use labq_core::run::State;
use labq_core::text::count;
use labq_engine::client::Fetch;
use labq_store::fingerprints::accepted::{self, Acceptance};

use crate::failure::{Outcome, Result};
use crate::project::{CodeSource, Project};
use crate::provenance::{CurrentInputs, Staleness, Subject, hash_in_background};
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
            found.run.state() == State::Done && !found.run.awaits_download && !is_trial(found.job)
        });
        let mut has_accepted = false;
        for of_job in runs.chunk_by(|a, b| a.job == b.job) {
            let job = of_job[0].job;
            let staleness = Staleness::against_config(&current, &project_state, job);
            let subjects = of_job.iter().map(Subject::from);
            let stale: Vec<_> =
                subjects.filter_map(|own| Some((own, staleness.of(own)?))).collect();
            if stale.is_empty() {
                continue;
            }
            let changes = staleness.changes(stale.iter().copied()).unwrap_or_default();

            // Runs of one provenance and place are compared with the same current inputs.
            let mut groups: BTreeMap<_, Vec<Subject<'_>>> = BTreeMap::new();
            for &(subject, _) in &stale {
                let provenance = subject.run.origin.provenance.as_ref().map(std::sync::Arc::as_ptr);
                groups.entry((provenance, subject.place())).or_default().push(subject);
            }
            let mut acceptances = Vec::new();
            for group in groups.values() {
                let Some(provenance) = staleness.store_today(group)? else { continue };
                hash_in_background(&project_state.store, [&provenance.fingerprints]);
                let runs = group.iter().map(|own| accepted::key(&own.config.folder, own.run));
                acceptances.push(Acceptance { runs: runs.collect(), provenance });
            }
            accepted::add(&project_state.store, job, acceptances)?;
            ui::say(format_args!(
                "{job}: accepted {} as made from the current project. {changes}",
                count(stale.len(), "finished run")
            ));
            has_accepted = true;
        }
        if !has_accepted {
            ui::say("Nothing to accept: no finished run is stale.");
        }
        Ok(Outcome::Success)
    }
}
