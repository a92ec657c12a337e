//! The hidden verb `labq keep-log`.

use crate::failure::{Outcome, Result};

/// Started by a supervisor, to go on writing its run's log if the supervisor is killed.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        labq_node::log_pipe::stand_by()?;
        Ok(Outcome::Success)
    }
}
