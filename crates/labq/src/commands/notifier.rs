//! The hidden verb `labq herald`.

use crate::failure::{Outcome, Result};

/// Started by an agent or a Slurm job, to send one notification.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        labq_node::notifier::serve()?;
        Ok(Outcome::Success)
    }
}
