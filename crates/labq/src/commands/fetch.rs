use labq_core::text::{count, first_few};
use labq_engine::client::Fetch;

use crate::failure::{Outcome, Result};
use crate::workspace::Workspace;
use crate::{left_on_host, selection, ui};

const FETCHING: &str = "Fetching. Ctrl-C stops, and the next fetch goes on from there.";
const MOST_TROUBLES: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Of the files that a job's `fetch` has left on hosts, bring only those of these runs
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Also fetch what you submitted from another copy of the project, which then goes without
    #[arg(long)]
    adopt: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::around_here()?;
        if self.adopt {
            workspace.client.remote.adopt();
        }
        let spinner = ui::spinner(FETCHING);
        let surveyed = workspace.client.project_state(Fetch::Late);
        spinner.finish_and_clear();
        let (project_state, poll_report) = surveyed?;
        workspace.mention(&poll_report);

        let lacking =
            left_on_host::folders(&project_state, &selection::named(&project_state, &self.names)?)?;
        let spinner = ui::spinner(FETCHING);
        let troubles = workspace.client.remote.fetch_rest(&lacking);
        spinner.finish_and_clear();
        for trouble in troubles.iter().take(MOST_TROUBLES) {
            ui::error(format_args!("cannot fetch {trouble}"), trouble.help());
        }
        if troubles.len() > MOST_TROUBLES {
            ui::say(format_args!("And so for {} more.", troubles.len() - MOST_TROUBLES));
        }

        let (mut away, mut unfinished, mut has_doubts) = (Vec::new(), 0, false);
        for found in project_state.inventory.runs() {
            away.extend(found.run.awaits_download.then(|| found.id()));
            unfinished += usize::from(found.run.state().is_live());
            has_doubts |= matches!(
                found.run.unknown_reason,
                Some(labq_core::inventory::UnknownReason::Unreachable { .. })
            );
        }
        if !away.is_empty() {
            ui::error(
                format_args!("{} could not be brought home", first_few(away, 5)),
                "try again; for runs that you submitted from another copy of the project, add --adopt",
            );
            return Ok(Outcome::Unsuccessful);
        } else if !troubles.is_empty() {
            return Ok(Outcome::Unsuccessful);
        }
        let rest = Some(format!(" {} yet to finish.", count(unfinished, "run")))
            .filter(|_| unfinished > 0);
        let of = if self.names.is_empty() { "All" } else { "Of those runs, all" };
        ui::say(format_args!("{of} that is known to be done is here.{}", rest.unwrap_or_default()));
        left_on_host::report(&project_state, project_state.inventory.runs());
        Ok(if has_doubts { Outcome::Unsuccessful } else { Outcome::Success })
    }
}
