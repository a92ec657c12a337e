use std::io::Write;

use clap::CommandFactory;

use crate::failure::{Outcome, Result};

#[derive(Debug, clap::Args)]
#[command(after_help = "For bash, add this line to ~/.bashrc:\n  source <(labq completions bash)")]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "labq", &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(Outcome::Success)
    }
}
