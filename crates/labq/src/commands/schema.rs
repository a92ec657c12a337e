//! `labq schema`.

use labq_core::config::keys::{self, CONFIG, PROJECT};

use crate::failure::{Outcome, Result};
use crate::ui;

const FOR_AN_EDITOR: &str = "\
For an editor that checks TOML with Taplo:
  labq schema > labq.schema.json
and start labq.toml with the line
  #:schema ./labq.schema.json";

#[derive(Debug, clap::Args)]
#[command(after_help = FOR_AN_EDITOR)]
pub struct Args {
    /// That of config.toml, the file with your targets
    #[arg(long)]
    config: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        ui::json(&keys::schema(if self.config { &CONFIG } else { &PROJECT }))?;
        Ok(Outcome::Success)
    }
}
