//! `labq cancel`.

use labq_core::inventory::RunRef;
use labq_core::job::LUDWIG_JOB;
use labq_core::run::State;
use labq_core::text::{first_few, printable};

use crate::cancellation::{abandon, cancel_and_wait, is_own};
use crate::failure::{Outcome, Result};
use crate::follow::Tracked;
use crate::selection::Selection;
use crate::stores::{OpenStore, Stores};
use crate::ui;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["names", "states", "all"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// All your unfinished runs of this project
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Also give up runs whose state is unknown or that do not stop, so that they can be started again
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let stores = Stores::find()?;
        let names = &self.selection.names;
        let mut has_found = false;
        let outcome = stores.for_named(names, |store| {
            let mut chosen = self.selection.apply(&store.project_state)?;
            chosen.retain(|found| found.run.state().is_live());
            if chosen.is_empty() {
                return Ok(Outcome::Success);
            }
            // Each store numbers its own runs, so one number means two different runs.
            if has_found && names.iter().any(|name| name != LUDWIG_JOB) {
                let path = store.workspace.store.root().display();
                ui::say(format_args!("Left Ludwig's drive alone; for its runs, add `-C {path}`."));
                return Ok(Outcome::Success);
            }
            has_found = true;
            stores.introduce(store);
            self.cancel(store, chosen)
        })?;
        if !has_found {
            ui::say("Nothing to cancel: no such run is queued or running.");
        }
        Ok(outcome)
    }

    fn cancel(&self, store: &OpenStore, chosen: Vec<RunRef<'_>>) -> Result<Outcome> {
        let OpenStore { workspace, project_state, .. } = store;
        let (own, others): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|found| is_own(workspace, project_state, found));
        let (unknown, known): (Vec<_>, Vec<_>) = own.into_iter().partition(|found| {
            found.run.state() == State::Unknown
                || (self.force && found.run.progress.cancel_requested)
        });
        let mut outcome = cancel_and_wait(
            workspace,
            known.iter().filter_map(|found| Tracked::of(project_state, found)).collect(),
        )?;

        let ids = |runs: &[RunRef<'_>]| first_few(runs.iter().map(RunRef::id), 5);
        if let Some(submission) =
            others.first().and_then(|found| project_state.submission_of(found.run))
        {
            ui::say(format_args!(
                "Left {} alone: only {} can cancel that.",
                ids(&others),
                printable(&submission.user)
            ));
            if !self.selection.names.is_empty() {
                outcome = Outcome::Unsuccessful;
            }
        }
        if !unknown.is_empty() && self.force {
            abandon(workspace, &unknown)?;
        } else if !unknown.is_empty() {
            let help = "cancel where it was submitted, or when its host is back; to give runs up unheard, add --force, or use `labq hosts --gone HOST`";
            ui::error(format_args!("cannot reach the queue of {}", ids(&unknown)), help);
            outcome = Outcome::Unsuccessful;
        }
        Ok(outcome)
    }
}
