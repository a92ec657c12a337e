//! The hidden verb `labq ludwig-drive`.

use crate::failure::{Outcome, Result};
use crate::ludwig::drive;
use crate::project::Project;
use crate::ui;

/// Prints the configured drive, if there is one, for `ludwig.results`: older Pythons read no TOML.
#[derive(Debug, clap::Args)]
pub struct ShowDrive {}

impl ShowDrive {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::from_current_dir()?;
        if let Some(path) = drive::configured(&project, drive::target_in(&project.settings)) {
            ui::result(path.display())?;
        }
        Ok(Outcome::Success)
    }
}
