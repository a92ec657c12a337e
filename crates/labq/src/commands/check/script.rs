use super::report::Checked;
use crate::failure::Result;

#[derive(Debug, clap::Args)]
#[group(id = "script")]
pub struct Args {}

impl Args {
    pub fn check(&self) -> Result<Vec<Checked>> {
        Ok(Vec::new())
    }
}
