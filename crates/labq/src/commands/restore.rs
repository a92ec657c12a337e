//! `labq restore`.

use std::collections::BTreeMap;

use labq_core::inventory::RunRef;
use labq_core::run::{RunId, State};
use labq_core::text::count;
use labq_engine::client::Fetch;
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;
use labq_store::trash::{self, Trashed};

use crate::failure::{Outcome, Result, refuse};
use crate::selection::Ids;
use crate::workspace::Workspace;
use crate::{old_state, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Runs, configurations or jobs [default: those that were removed last]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Take them from this removal, as `labq trash` numbers it [default: the latest]
    #[arg(long, value_name = "REMOVAL")]
    from: Option<u32>,
    /// Move finished runs that have taken their places to the trash
    #[arg(long)]
    replace: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::of_project_folder()?;
        let mut project_state = workspace.complete_project_state(Fetch::Everything)?;
        // The runs are chosen once, since making room adds to the trash.
        let chosen: BTreeMap<RunId, u32> = match self.choose(&project_state) {
            Err(_) if old_state::restore_caches(&workspace, &self.names)? => {
                return Ok(Outcome::Success);
            }
            chosen => chosen?,
        };
        loop {
            let mut runs = trash::contents(&project_state);
            runs.retain(|trashed| chosen.get(&trashed.run.id) == Some(&trashed.entry));
            let in_the_way = self.newer_runs_with_same_ids(&project_state, &runs)?;
            old_state::check_restorable(&project_state, &runs)?;
            if !in_the_way.is_empty() {
                if trash::remove(&project_state, &in_the_way)? == Commit::Won {
                    let moved = count(in_the_way.len(), "newer run");
                    ui::say(format_args!("Moved {moved} to the trash, to make room."));
                }
            } else {
                // This comes first, since it can be repeated until the runs have left the trash.
                old_state::restore(&workspace, &project_state, &runs)?;
                if trash::restore(&project_state, &runs)? == Commit::Won {
                    ui::say(format_args!("Restored {}.", count(runs.len(), "run")));
                    return Ok(Outcome::Success);
                }
            }
            project_state = workspace.complete_project_state(Fetch::Everything)?;
        }
    }

    /// Returns the runs to restore, each with the removal to take it from.
    fn choose(&self, project_state: &ProjectState) -> Result<BTreeMap<RunId, u32>> {
        let mut contents = trash::contents(project_state);
        let latest =
            if self.names.is_empty() { contents.last().map(|trashed| trashed.entry) } else { None };
        contents.retain(|trashed| self.from.or(latest).is_none_or(|entry| entry == trashed.entry));
        if contents.is_empty() {
            return refuse("the trash has nothing to restore", "`labq trash` lists what it holds");
        }
        let ids = contents.iter().map(|trashed| trashed.run.id.clone());
        let ids = Ids::new(ids, "`labq trash` lists what it holds");
        let mut positions: Vec<usize> =
            if self.names.is_empty() { (0..contents.len()).collect() } else { Vec::new() };
        for name in &self.names {
            positions.extend(ids.find(name)?);
        }
        // The oldest come first, so the latest removal of a run wins.
        positions.sort_unstable();
        Ok(positions
            .into_iter()
            .map(|at| (contents[at].run.id.clone(), contents[at].entry))
            .collect())
    }

    /// Returns the newer runs with the same ids. Refuses if one of them may not be replaced.
    fn newer_runs_with_same_ids<'a>(
        &self,
        project_state: &'a ProjectState,
        runs: &[Trashed<'_>],
    ) -> Result<Vec<RunRef<'a>>> {
        let taken: Vec<RunRef<'a>> = runs
            .iter()
            .filter_map(|trashed| project_state.inventory.get(&trashed.run.id))
            .collect();
        for (id, state) in taken.iter().map(|found| (found.id(), found.run.state())) {
            if state.is_live() {
                let help = format!("stop it with `labq cancel {id}`, then restore");
                return refuse(format!("a newer {id} is {state}"), help);
            }
            if state == State::Done && !self.replace {
                let help = "add --replace to move the newer runs to the trash";
                return refuse(format!("{id} has been done again since"), help);
            }
        }
        Ok(taken)
    }
}
