//! The hidden verb `labq supervise`.

use std::path::PathBuf;

use crate::failure::{Outcome, Result};

/// Started by the agent, which may be of a later release, so these must not change.
#[derive(Debug, clap::Args)]
pub struct Args {
    store: PathBuf,
    number: u32,
    token: String,
    umask: u32,
    host_setup: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        labq_node::supervisor::serve(
            &self.store,
            self.number,
            &self.token,
            self.umask,
            self.host_setup.as_deref(),
        )?;
        Ok(Outcome::Success)
    }
}
