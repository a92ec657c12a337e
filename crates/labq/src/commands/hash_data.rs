use std::path::PathBuf;

use labq_core::provenance::DataFingerprint;
use labq_store::Tree;

use crate::failure::{Outcome, Result};
use crate::provenance;

/// Started by a submission, to hash the data that it did not wait for.
#[derive(Debug, clap::Args)]
pub struct Args {
    tree: PathBuf,
    #[arg(value_parser = |json: &str| serde_json::from_str::<DataFingerprint>(json))]
    due: Vec<DataFingerprint>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        provenance::hash_data(&Tree::open(&self.tree)?, &self.due)?;
        Ok(Outcome::Success)
    }
}
