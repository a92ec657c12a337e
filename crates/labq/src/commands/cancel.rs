use labq_core::inventory::Located;
use labq_core::run::{State, Ticket};
use labq_core::submission::Entry;
use labq_core::text::{count, first_few};
use labq_store::ledger::Draft;

use crate::failure::{Outcome, Result};
use crate::follow::{Show, Tracked, follow};
use crate::selection::Selection;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["names", "states", "all"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Every unfinished run of this project
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Also give up runs whose state is unknown, so that they can be started again
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::around_here()?;
        if self.force {
            self.abandon(&workspace)?;
        }
        let survey = workspace.survey()?;
        let chosen = self.selection.apply(&survey)?;
        let (unknown, own): (Vec<Tracked>, Vec<Tracked>) = (chosen.iter())
            .filter_map(Tracked::if_live)
            .partition(|run| run.progress.state == State::Unknown);
        if own.is_empty() && unknown.is_empty() && !self.force {
            ui::say("Nothing to cancel: no such run is queued or running.");
        }
        let outcome = cancel(&workspace, own)?;
        if unknown.is_empty() {
            return Ok(outcome);
        }
        let ids = first_few(unknown.iter().map(|run| &run.id), 5);
        ui::error(
            format_args!(
                "cannot reach {ids}, submitted on another machine, by another user or from another folder"
            ),
            "cancel there; if that queue is gone for good, add --force",
        );
        Ok(Outcome::Unsuccessful)
    }

    fn abandon(&self, workspace: &Workspace) -> Result<()> {
        loop {
            let survey = workspace.complete_survey()?;
            let is_unknown = |found: &Located<'_>| found.run.state() == State::Unknown;
            let chosen = self.selection.apply(&survey)?.into_iter().filter(is_unknown);
            let tickets: Vec<Ticket> = chosen.filter_map(|found| found.run.ticket()).collect();
            if tickets.is_empty() {
                return Ok(());
            }
            let given_up = count(tickets.len(), "run");
            if Draft::new(&workspace.tree, &Entry::Abandon { tickets })?
                .commit(survey.next_entry)?
            {
                ui::say(format_args!("Gave up {given_up} of another queue."));
                return Ok(());
            }
        }
    }
}

/// Returns once every process of these runs is gone.
pub fn cancel(workspace: &Workspace, runs: Vec<Tracked>) -> Result<Outcome> {
    if runs.is_empty() {
        return Ok(Outcome::Success);
    }
    let tickets: Vec<Ticket> = runs.iter().map(|run| run.ticket).collect();
    workspace.target.cancel(&workspace.tree, &tickets)?;
    let followed = follow(workspace, runs, Show::Nothing)?;
    if followed.was_interrupted {
        ui::say("\nStopped waiting. The runs are being cancelled all the same.");
        return Ok(Outcome::Interrupted);
    }
    ui::say(format_args!("{}.", ui::tally(followed.runs.iter().map(|run| run.progress.state))));
    Ok(Outcome::Success)
}
