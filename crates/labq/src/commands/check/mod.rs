mod project;
mod report;
pub mod script;
mod torch;

use crate::failure::{Outcome, Result};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    script: script::Args,
    #[command(flatten)]
    project: project::Args,
    #[command(flatten)]
    torch: torch::Args,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let mut checked = self.script.check()?;
        checked.extend(self.torch.check()?);
        if checked.is_empty() {
            checked.push(self.project.check()?);
        }
        report::show(&checked, self.json)
    }
}
