//! `labq init`.

use std::io::{ErrorKind, Write};

use crate::failure::{Outcome, Result, refuse};
use crate::project::{self, DESCRIPTION_FILE};
use crate::{init, ui};

#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let here = project::here()?;
        let draft = init::draft(&here);
        match fs_err::File::create_new(here.join(DESCRIPTION_FILE)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return refuse("there is a labq.toml here already", "edit it, or move it away");
            }
            file => file?.write_all(draft.toml.as_bytes())?,
        }
        draft.noticed.iter().for_each(ui::say);
        draft.warnings.iter().for_each(ui::warn);
        ui::say("Wrote labq.toml. Edit it, look with `labq run --dry-run`, then `labq run`.");
        Ok(Outcome::Success)
    }
}
