//! The hidden verb `labq hash-data`.

use std::path::PathBuf;

use labq_core::data_fingerprint::DataFingerprint;
use labq_store::Store;

use crate::failure::{Outcome, Result};
use crate::provenance;

/// Started by a submission, to hash the data that it did not wait for.
#[derive(Debug, clap::Args)]
pub struct Args {
    store: PathBuf,
    #[arg(value_parser = |json: &str| serde_json::from_str::<DataFingerprint>(json))]
    due: Vec<DataFingerprint>,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        provenance::hash_data(&Store::open(&self.store)?, &self.due)?;
        Ok(Outcome::Success)
    }
}
