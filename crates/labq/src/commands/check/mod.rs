//! `labq check`.

mod project;
mod report;
mod script;
mod torch;

use crate::check::ProjectCheck;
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
        let project = ProjectCheck::from(self.project);
        match self.torch.check(&project)? {
            Some(torch) => checked.push(torch),
            None if checked.is_empty() || project.is_narrowed() => {
                checked.push(project.check()?.into())
            }
            None => {}
        }
        report::show(&checked, self.json)
    }
}
