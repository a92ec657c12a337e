//! The hidden verb `labq tunnel`.

use crate::failure::{Outcome, Result};
use crate::{forward, hex_json};

/// Started by a client, to carry connections to this machine's loopback.
#[derive(Debug, clap::Args)]
pub struct Args {
    request: String,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        forward::serve_far_end(hex_json::decode(&self.request)?)
    }
}
