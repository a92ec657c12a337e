//! The command line. Each verb has its file in `commands/`.

mod bad_inputs;
mod clock;
mod commands;
mod diagnostics;
mod disk_usage;
mod failure;
mod follow;
mod interrupt;
mod labels;
mod left_on_host;
mod log_tail;
mod metrics_cache;
mod old_state;
mod project;
mod provenance;
mod selection;
mod submit;
mod target_ops;
mod terminal_progress;
mod ui;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use labq_core::UserError;

use crate::commands::Command;
use crate::failure::{Outcome, Result};

/// Run parameter sweeps from one description, and keep their results tidy.
#[derive(Debug, Parser)]
#[command(name = "labq", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    /// Act as if labq was started in this folder
    #[arg(short = 'C', global = true, value_name = "DIR", display_order = 1000)]
    directory: Option<PathBuf>,
    /// Show what is sent to hosts and to Slurm, and how long each step takes
    #[arg(short, long, global = true, display_order = 1001)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  labq run -p lr=0.1,0.01 -r 3 -- python train.py --lr {lr} --out {out}
  labq init && labq run
  labq logs -f train.1.0";

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(outcome) => outcome.into(),
        Err(failure) => failure.report(),
    }
}

fn run(cli: Cli) -> Result<Outcome> {
    labq_node::logging::install(cli.verbose);
    if let Some(directory) = &cli.directory {
        std::env::set_current_dir(directory).map_err(|error| {
            let message = format!("cannot go to {}: {error}", directory.display());
            UserError::new(message, "give -C a folder that exists")
        })?;
    }
    cli.command.run()
}
