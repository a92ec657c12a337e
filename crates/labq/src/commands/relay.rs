use labq_node::relay::{self, wire};

use crate::failure::{Outcome, Result, refuse};

/// Started over SSH by clients of any release, so these must not change.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only says, by the exit code, whether it knows this protocol.
    #[arg(long)]
    speaks: Option<u32>,
    #[arg(long)]
    canary: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        match self.speaks {
            Some(1..=wire::PROTOCOL) => {}
            Some(_) => {
                return refuse(
                    format!("the labq there is version {}", labq_node::VERSION),
                    "upgrade it",
                );
            }
            None if self.canary => relay::be_canary(),
            None => relay::serve()?,
        }
        Ok(Outcome::Success)
    }
}
