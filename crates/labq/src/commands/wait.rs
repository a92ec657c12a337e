//! `labq wait`.

use labq_core::text::first_few;

use crate::failure::{Outcome, Result};
use crate::follow::{Show, Tracked, follow, mention_offline_logs};
use crate::stores::{OpenStore, Stores};
use crate::{bad_inputs, run_status, selection, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Runs, configurations or jobs [default: all]
    #[arg(value_name = "RUN")]
    names: Vec<String>,
}

impl Args {
    /// Follows the runs. The exit code is the same whether they ended before the call or during it.
    pub fn run(self) -> Result<Outcome> {
        let stores = Stores::find()?;
        stores.for_each(&self.names, |store| {
            stores.introduce(store);
            self.wait_in(store)
        })
    }

    fn wait_in(&self, OpenStore { workspace, project_state, .. }: &OpenStore) -> Result<Outcome> {
        let mut runs = selection::named(project_state, &self.names)?;
        runs.retain(|found| {
            !self.names.is_empty() || !selection::is_trial(found.job) || found.run.state().is_live()
        });
        let live: Vec<Tracked> =
            runs.iter().filter_map(|found| Tracked::if_unfinished(project_state, found)).collect();
        if runs.is_empty() {
            ui::say("There are no runs to wait for.");
        } else if live.is_empty() {
            let tally = ui::tally(runs.iter().map(|found| found.run.state()));
            ui::say(format_args!("Nothing is under way: {tally}."));
            let ended: Vec<Tracked> =
                runs.iter().filter_map(|found| Tracked::of(project_state, found)).collect();
            mention_offline_logs(ended.iter(), &workspace.store);
        }
        let outcome = follow(workspace, live, Show::Progress)?.conclude(&workspace.store);
        run_status::mention_unpicked_winners(project_state, &runs);
        let ended = runs.iter().filter(|found| !found.run.awaits_download);
        let is_partial = bad_inputs::report(ended.map(|found| (found.id(), &found.run.progress)));
        let outcome =
            if is_partial && outcome == Outcome::Success { Outcome::Unsuccessful } else { outcome };

        runs.retain(|found| found.run.state().is_unsuccessful());
        if runs.is_empty() || outcome == Outcome::Interrupted {
            return Ok(outcome);
        }
        let ids = first_few(runs.iter().map(|found| found.id()), 5);
        ui::say(format_args!("{ids} did not finish well; `labq status` says why."));
        Ok(Outcome::Unsuccessful)
    }
}
