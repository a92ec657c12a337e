//! `labq rm`.

use labq_core::text::count;
use labq_engine::client::Fetch;
use labq_store::ports::Commit;
use labq_store::trash;

use crate::failure::{Outcome, Result, refuse};
use crate::selection::Selection;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["names", "states"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::of_project_folder()?;
        loop {
            let project_state = workspace.complete_project_state(Fetch::Everything)?;
            let runs = self.selection.apply(&project_state)?;
            if let Some(live) = runs.iter().find(|found| found.run.state().is_live()) {
                let (id, state) = (live.id(), live.run.state());
                return refuse(
                    format!("{id} is {state}, so nothing was removed"),
                    format!("wait for it, or stop it with `labq cancel {id}`"),
                );
            }
            if runs.is_empty() {
                ui::say("Nothing to remove: no run is in that state.");
                return Ok(Outcome::Success);
            }
            if trash::remove(&project_state, &runs)? == Commit::Won {
                let moved = count(runs.len(), "run");
                ui::say(format_args!("Moved {moved} to the trash; `labq restore` undoes that."));
                return Ok(Outcome::Success);
            }
        }
    }
}
