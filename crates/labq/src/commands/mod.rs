//! The command line. Each verb has a file or a folder that parses its arguments, calls the library
//! and prints. No verb uses another; only `reference` reads the definitions of others.

mod accept;
mod agent;
mod build_for;
mod cancel;
mod check;
mod completions;
mod data;
mod diff;
mod du;
mod fetch;
mod forward;
mod gc;
mod hash_data;
mod help;
mod hosts;
mod import;
mod init;
mod keep_log;
mod login;
mod logs;
mod ludwig;
mod notifier;
mod notify;
mod part;
mod plot;
mod reference;
mod relay;
mod replay;
mod report;
mod restore;
mod results;
mod rm;
mod run;
mod scale;
mod schema;

mod shell;
mod status;
mod supervise;
mod top;
mod trash;
mod tunnel;
mod wait;
mod web;
mod why;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use labq_core::UserError;

use crate::failure::{Outcome, Result};
use crate::{provenance, stores};

/// Run parameter sweeps from one labq.toml, and keep their results tidy.
#[derive(Debug, Parser)]
#[command(name = "labq", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    /// Act as if labq was started in this folder
    #[arg(short = 'C', global = true, value_name = "DIR", display_order = 1000)]
    directory: Option<PathBuf>,
    /// Show each request to a host or to Slurm, and how long it takes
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

/// Runs the verb that the process's arguments name, and returns the exit code.
pub fn main() -> ExitCode {
    labq_node::sys::keep_to_local_users();
    let mut definition = help::group_verbs(Cli::command());
    let cli = Cli::from_arg_matches_mut(&mut definition.get_matches_mut())
        .unwrap_or_else(|error| error.format(&mut definition).exit());
    match run(cli) {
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

// The verbs are deferred, so that a start builds the flags of one verb only.
#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start the runs that are missing or have failed, and follow them to the end
    Run(Box<run::Args>),
    /// Show this project's runs
    Status(status::Args),
    /// Follow unfinished runs to the end
    Wait(wait::Args),
    /// Show what a run printed
    Logs(logs::Args),
    /// Compare configurations by their metrics
    Results(results::Args),
    /// Draw a metric's mean curves, with their intervals
    Plot(Box<plot::Args>),
    /// Show what differs between two runs
    Diff(diff::Args),
    /// Keep stale results, since the change does not matter
    Accept(accept::Args),
    /// Watch machines, runs, curves and logs in the terminal
    Top(top::Args),
    /// Watch runs and compare results in a browser
    Web(web::Args),
    /// Bring a port of a running run, such as TensorBoard's, to this machine
    Forward(forward::Args),
    /// Write the results as one static page, to share
    Report(report::Args),
    /// Stop running runs, and drop queued ones
    Cancel(cancel::Args),
    /// Find mistakes in a batch script, a torch build or this project, before they queue
    Check(Box<check::Args>),
    /// Say why a run waits, has failed or is slow
    Why(why::Args),
    /// Try a job with several numbers of cores and GPUs, and recommend one
    Scale(scale::Args),
    /// Show how you are told that a sweep has ended or failed, or try that
    Notify(notify::Args),
    /// Download finished runs from other machines
    Fetch(fetch::Args),
    /// Send, fetch, check and list data sets
    #[command(subcommand)]
    Data(data::Args),
    /// Show the space that this project takes on each target
    Du(du::Args),
    /// Remove what can be built or sent again
    Gc(gc::Args),
    /// Show the machines, and who holds their GPUs
    Hosts(hosts::Args),
    /// Sign in to a target's hosts, once for all later commands
    Login(login::Args),
    /// Open a shell that holds a GPU, or a Slurm allocation
    Shell(shell::Args),
    /// Move runs to the trash
    Rm(rm::Args),
    /// Bring runs back from the trash
    Restore(restore::Args),
    /// List the trash, or empty it
    Trash(trash::Args),
    /// Repeat a run by hand, in a fresh copy of its code, without recording it
    Replay(replay::Args),
    /// Write a labq.toml for this folder's training script, or an example
    Init(init::Args),
    /// Turn a Slurm batch script into a job in labq.toml
    Import(import::Args),
    /// Ludwig's command line
    Ludwig(ludwig::Args),
    /// Show Ludwig's workers
    LudwigStatus(ludwig::StatusArgs),
    /// This machine's agent, which keeps the queue
    #[command(subcommand)]
    Agent(agent::Args),
    /// Print the JSON Schema of labq.toml, for an editor
    Schema(schema::Args),
    /// Build labq for Linux hosts on which this one cannot run
    BuildFor(build_for::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[command(hide = true)]
    Supervise(supervise::Args),
    #[command(hide = true)]
    KeepLog(keep_log::Args),
    #[command(hide = true)]
    Part(part::Args),
    #[command(hide = true)]
    Relay(relay::Args),
    #[command(hide = true)]
    Work(work::Args),
    #[command(hide = true)]
    Tunnel(tunnel::Args),
    #[command(hide = true)]
    #[command(name = "herald")]
    Notifier(notifier::Args),
    #[command(hide = true)]
    HashData(hash_data::Args),
    #[command(hide = true)]
    LudwigDrive(ludwig::ShowDrive),
    #[command(hide = true, subcommand)]
    Reference(reference::Args),
}

impl Command {
    fn run(self) -> Result<Outcome> {
        if let Self::Results(_) | Self::Plot(_) | Self::Status(_) | Self::Diff(_) | Self::Why(_) =
            self
        {
            // The output may go to a file in the project, as with `labq results > table.txt`.
            provenance::note_export("/dev/stdout".as_ref());
        }
        if let Self::Logs(_)
        | Self::Why(_)
        | Self::Results(_)
        | Self::Plot(_)
        | Self::Diff(_)
        | Self::Report(_)
        | Self::Web(_)
        | Self::Replay(_)
        | Self::Forward(_) = self
        {
            stores::mention_drive();
        }
        if let Self::Rm(_) | Self::Restore(_) | Self::Trash(_) | Self::Accept(_) = self {
            stores::mention_untouched_drive();
        }
        match self {
            Self::Diff(args) => args.run(),
            Self::Accept(args) => args.run(),
            Self::HashData(args) => args.run(),
            Self::Run(args) => args.run(),
            Self::Status(args) => args.run(),
            Self::Wait(args) => args.run(),
            Self::Logs(args) => args.run(),
            Self::Results(args) => args.run(),
            Self::Plot(args) => args.run(),
            Self::Top(args) => args.run(),
            Self::Web(args) => args.run(),
            Self::Forward(args) => args.run(),
            Self::Tunnel(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Cancel(args) => args.run(),
            Self::Check(args) => args.run(),
            Self::Why(args) => args.run(),
            Self::Scale(args) => args.run(),
            Self::Fetch(args) => args.run(),
            Self::Data(args) => args.run(),
            Self::Du(args) => args.run(),
            Self::Gc(args) => args.run(),
            Self::Hosts(args) => args.run(),
            Self::Login(args) => args.run(),
            Self::Shell(args) => args.run(),
            Self::LudwigStatus(args) => args.run(),
            Self::Relay(args) => args.run(),
            Self::Work(args) => args.run(),
            Self::Notify(args) => args.run(),
            Self::Notifier(args) => args.run(),
            Self::Rm(args) => args.run(),
            Self::Restore(args) => args.run(),
            Self::Trash(args) => args.run(),
            Self::Replay(args) => args.run(),
            Self::Init(args) => args.run(),
            Self::Import(args) => args.run(),
            Self::Ludwig(args) => args.run(),
            Self::Agent(args) => args.run(),
            Self::Schema(args) => args.run(),
            Self::BuildFor(args) => args.run(),
            Self::Reference(args) => args.run(Cli::command()),
            Self::Completions(args) => args.run(&Cli::command()),
            Self::Supervise(args) => args.run(),
            Self::KeepLog(args) => args.run(),
            Self::Part(args) => args.run(),
            Self::LudwigDrive(args) => args.run(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_visible_verb_is_in_exactly_one_group() {
        let command = Cli::command();
        let visible = command.get_subcommands().filter(|verb| !verb.is_hide_set());
        let mut visible: Vec<&str> = visible.map(clap::Command::get_name).collect();
        let mut grouped = help::GROUPS.map(|(_, names)| names).concat();
        visible.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, visible);
    }

    #[test]
    fn the_help_has_each_verb_once_with_its_text() {
        let text = help::group_verbs(Cli::command()).term_width(0).render_help().to_string();
        for verb in Cli::command().get_subcommands().filter(|verb| !verb.is_hide_set()) {
            let start = format!("  {}  ", verb.get_name());
            let lines: Vec<&str> = text.lines().filter(|line| line.starts_with(&start)).collect();
            assert_eq!(lines.len(), 1, "{start}");
            assert!(lines[0].ends_with(&verb.get_about().unwrap().to_string()), "{start}");
        }
    }
}
