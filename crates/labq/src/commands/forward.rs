//! `labq forward`.

use std::num::NonZeroU16;

use crate::failure::{Outcome, Result};
use crate::forward::forward_run;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A running run (train.3.0), or a job that has only one
    run: String,
    /// The port on the run's machine, such as 6006 [default: the run's own {port}]
    port: Option<NonZeroU16>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        forward_run(&Workspace::from_current_dir()?, &self.run, self.port.map(Into::into))
    }
}
