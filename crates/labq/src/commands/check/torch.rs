use super::report::Checked;
use crate::failure::Result;

#[derive(Debug, clap::Args)]
#[group(id = "torch")]
pub struct Args {}

impl Args {
    pub fn check(&self) -> Result<Option<Checked>> {
        Ok(None)
    }
}
