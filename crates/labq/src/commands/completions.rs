//! `labq completions`.

use std::io::Write;

use crate::failure::{Outcome, Result};

#[derive(Debug, clap::Args)]
#[command(after_help = "For bash, add this line to ~/.bashrc:\n  source <(labq completions bash)")]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    /// Prints the script for `definition`, which is the whole command line.
    pub fn run(self, definition: &clap::Command) -> Result<Outcome> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut without_hidden_verbs(definition),
            "labq",
            &mut script,
        );
        std::io::stdout().write_all(&script)?;
        Ok(Outcome::Success)
    }
}

/// Leaves out the verbs by which labq calls itself, which the generator would offer too.
fn without_hidden_verbs(all: &clap::Command) -> clap::Command {
    let verbs = all.get_subcommands().filter(|verb| !verb.is_hide_set());
    let top = clap::Command::new("labq").version(labq_node::VERSION);
    top.args(all.get_arguments()).subcommands(verbs)
}
