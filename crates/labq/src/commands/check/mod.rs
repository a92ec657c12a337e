mod preflight;
mod project;
mod report;
pub mod script;
mod torch;

use crate::failure::{Outcome, Result};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    script: script::Args,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    project: project::Args,
    #[command(flatten)]
    torch: torch::Args,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let mut checked = self.script.check()?;
        match self.torch.check(&self.project)? {
            Some(torch) => checked.push(torch),
            None if checked.is_empty() || self.project.is_given() => {
                checked.push(self.project.check()?)
            }
            None => {}
        }
        report::show(&checked, self.json)
    }
}
