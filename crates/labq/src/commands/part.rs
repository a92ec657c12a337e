//! The hidden verb `labq part`.

use labq_node::supervisor::nodes;

use crate::failure::{Outcome, Result};

/// Started by a supervisor of the same binary, on each node of a run that spans nodes.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Be the process that runs the program, and not the one that guards it
    #[arg(long)]
    inner: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if self.inner {
            nodes::run_part()?;
        } else {
            nodes::guard_part()?;
        }
        Ok(Outcome::Success)
    }
}
