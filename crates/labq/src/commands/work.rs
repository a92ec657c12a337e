use std::path::PathBuf;

use crate::failure::{Outcome, Result};

/// Started by a batch script, from the binary that wrote it.
#[derive(Debug, clap::Args)]
pub struct Args {
    store: PathBuf,
    number: u32,
    group: usize,
    hire: u32,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let went_well =
            labq_node::cluster::worker::serve(&self.store, self.number, self.group, self.hire)?;
        Ok(if went_well { Outcome::Success } else { Outcome::Unsuccessful })
    }
}
