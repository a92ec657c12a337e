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
        clap_complete::generate(self.shell, &mut for_people(), "labq", &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(Outcome::Success)
    }
}

/// The generator would also offer the hidden verbs, by which labq calls itself.
fn for_people() -> clap::Command {
    let all = crate::Cli::command();
    let verbs = all.get_subcommands().filter(|verb| !verb.is_hide_set());
    let top = clap::Command::new("labq").version(labq_node::VERSION);
    top.args(all.get_arguments()).subcommands(verbs)
}
