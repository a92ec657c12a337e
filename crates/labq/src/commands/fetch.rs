//! `labq fetch`.

use labq_core::inventory::UnknownReason;
use labq_core::text::{count, first_few};
use labq_engine::client::Fetch;

use crate::failure::{Outcome, Result};
use crate::workspace::Workspace;
use crate::{left_on_host, selection, ui};

const FETCHING: &str = "Fetching. Ctrl-C stops, and the next fetch goes on from there.";
const MOST_ERRORS: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Of the files that a job's `fetch` has left on hosts, download only those of these runs
    #[arg(value_name = "RUN")]
    names: Vec<String>,
    /// Also fetch what you submitted from another copy of the project, which then goes without
    #[arg(long)]
    adopt: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let workspace = Workspace::from_current_dir()?;
        if self.adopt {
            workspace.client.remote.adopt();
        }
        let spinner = ui::spinner(FETCHING);
        let polled = workspace.client.project_state(Fetch::Late);
        spinner.finish_and_clear();
        let (project_state, poll_report) = polled?;
        workspace.mention(&poll_report);

        let lacking =
            left_on_host::folders(&project_state, &selection::named(&project_state, &self.names)?)?;
        let spinner = ui::spinner(FETCHING);
        let errors = workspace.client.remote.fetch_left_files(&lacking);
        spinner.finish_and_clear();
        for error in errors.iter().take(MOST_ERRORS) {
            ui::error(format_args!("cannot fetch {error}"), error.help());
        }
        if errors.len() > MOST_ERRORS {
            ui::say(format_args!("And so for {} more.", errors.len() - MOST_ERRORS));
        }

        let mut not_downloaded = Vec::new();
        let mut unfinished = 0;
        let mut has_unreachable = false;
        for found in project_state.inventory.runs() {
            if found.run.awaits_download {
                not_downloaded.push(found.id());
            }
            unfinished += usize::from(found.run.state().is_live());
            has_unreachable |=
                matches!(found.run.unknown_reason, Some(UnknownReason::Unreachable { .. }));
        }
        if !not_downloaded.is_empty() {
            ui::error(
                format_args!("{} could not be downloaded", first_few(not_downloaded, 5)),
                "try again; for runs that you submitted from another copy of the project, add --adopt",
            );
            return Ok(Outcome::Unsuccessful);
        } else if !errors.is_empty() {
            return Ok(Outcome::Unsuccessful);
        }
        let rest = match unfinished {
            0 => String::new(),
            _ => format!(" {} yet to finish.", count(unfinished, "run")),
        };
        let of = if self.names.is_empty() { "All" } else { "Of those runs, all" };
        ui::say(format_args!("{of} that is known to be done is here.{rest}"));
        left_on_host::report(&project_state, project_state.inventory.runs());
        Ok(if has_unreachable { Outcome::Unsuccessful } else { Outcome::Success })
    }
}
