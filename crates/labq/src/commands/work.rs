//! The hidden verb `labq work`.

use std::path::PathBuf;

use labq_engine::cluster::worker::{WorkerArguments, WorkerOutcome};

use crate::failure::{Outcome, Result};

/// Started by a batch script, from the binary that wrote it.
#[derive(Debug, clap::Args)]
pub struct Args {
    store: PathBuf,
    number: u32,
    group: usize,
    array: u32,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let Self { store, number, group, array } = self;
        let arguments = WorkerArguments { store: &store, number, group, array };
        Ok(match labq_node::worker::serve(arguments)? {
            WorkerOutcome::NoFailure => Outcome::Success,
            WorkerOutcome::RunFailed => Outcome::Unsuccessful,
        })
    }
}
