//! The hidden verb `labq relay`.

use labq_engine::wire;
use labq_node::relay;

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
            Some(wire::OLDEST_PROTOCOL..=wire::PROTOCOL) => {}
            Some(asked) => {
                let (version, known) = (labq_node::VERSION, wire::PROTOCOL);
                let message = format!(
                    "the labq there is version {version}, which speaks protocols {} to {known}, not {asked}",
                    wire::OLDEST_PROTOCOL
                );
                return refuse(message, "upgrade it");
            }
            None if self.canary => relay::run_canary(),
            None => relay::serve()?,
        }
        Ok(Outcome::Success)
    }
}
