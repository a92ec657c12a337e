use crate::failure::{Outcome, Result};

/// Started by an agent or a Slurm job, to give one notice.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        labq_node::notifier::serve()?;
        Ok(Outcome::Success)
    }
}
