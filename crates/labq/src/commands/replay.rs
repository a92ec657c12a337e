//! `labq replay`.

use std::path::PathBuf;
use std::process::Command;

use labq_core::inventory::RunRef;
use labq_core::text::first_few;

use crate::failure::{Outcome, Result, refuse};
use crate::replay::{self, Replay};
use crate::workspace::Workspace;
use crate::{selection, ui};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The run, such as train.3.0
    #[arg(value_name = "RUN")]
    name: String,
    /// A new folder for the code, the output and run.sh [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Only write the folder, and print the path of its run.sh
    #[arg(long)]
    prepare: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project_state = Workspace::from_current_dir()?.project_state()?;
        let runs = selection::named(&project_state, std::slice::from_ref(&self.name))?;
        let [found] = runs.as_slice() else {
            let ids = first_few(runs.iter().map(RunRef::id), 5);
            return refuse("replay takes one run", format!("name one of {ids}"));
        };
        let replay = Replay::load(&project_state, *found)?;

        if let Some(path) = replay.shared_checkpoint()
            && !self.prepare
        {
            return refuse(
                format!("a replay would write to the run's own checkpoint, {path}"),
                "add --prepare, and edit that copy to save elsewhere",
            );
        }
        let place = replay::create_folder(self.into.as_deref())?;
        let script = replay.write(&place)?;
        if self.prepare {
            ui::result(script.display())?;
            return Ok(Outcome::Success);
        }
        ui::say(ui::dim(format_args!("Running {}", script.display())));
        let status = Command::new("sh").arg(&script).status()?;
        ui::say(ui::dim(format_args!(
            "It ended with {status}; its files are in {}",
            place.display()
        )));
        Ok(if status.success() { Outcome::Success } else { Outcome::Unsuccessful })
    }
}
