use super::report::Checked;
use crate::failure::Result;

#[derive(Debug, clap::Args)]
#[group(id = "project")]
pub struct Args {}

impl Args {
    pub fn check(&self) -> Result<Checked> {
        Ok(Checked::default())
    }
}
