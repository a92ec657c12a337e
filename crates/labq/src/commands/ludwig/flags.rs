//! Ludwig's flags, read as Python's argparse reads them.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

/// Run a project that is in Ludwig's layout, from its root.
#[derive(Debug, Parser)]
#[command(name = "ludwig", version, infer_long_args = true, args_override_self = true)]
#[command(disable_version_flag = true, max_term_width = 100)]
pub struct Flags {
    /// How many runs each configuration should have in all; 0 cancels unfinished ones
    #[arg(short, long, default_value_t = 1, value_name = "N")]
    pub reps: u32,
    /// Run here, one at a time, and store the results in ./runs
    #[arg(short, long, conflicts_with_all = ["local", "extra_paths"])]
    pub isolated: bool,
    /// Run here, one at a time, and store the results on the drive
    #[arg(short, long)]
    pub local: bool,
    /// Run one configuration: the defaults, overlaid with param2debug
    #[arg(short, long)]
    pub minimal: bool,
    /// Run the first configuration only
    #[arg(short, long = "first_only")]
    pub first_only: bool,
    /// Move all the project's runs to the trash, and run N; with -i or -l, only run N more
    #[arg(short = 'x', long = "clear_runs")]
    pub clear_runs: bool,
    /// Show what would run, and start nothing
    #[arg(short, long = "no-upload", alias = "no_upload")]
    pub no_upload: bool,
    /// Folders to merge into the project's folder on the drive
    #[arg(short, long = "extra_paths", value_name = "DIR", num_args = 0..)]
    pub extra_paths: Vec<PathBuf>,
    /// Where the drive is (also -mnt)
    #[arg(long = "ludwig_data", alias = "research_data", value_name = "DIR")]
    pub ludwig_data: Option<PathBuf>,
    /// The package with params.py and job.py (also -src)
    #[arg(long, value_name = "NAME")]
    pub src: Option<String>,
    /// Use only this worker
    #[arg(short, long, value_name = "NAME")]
    pub worker: Option<String>,
    /// Use only this group of workers
    #[arg(short, long, value_name = "NAME")]
    pub group: Option<String>,
    /// Accept the key of a worker that has none on record; never a changed one
    #[arg(short, long = "skip-hostkey")]
    pub skip_hostkey: bool,
    /// Print the version
    #[arg(short, long, action = clap::ArgAction::Version)]
    version: (),
}

/// Show one line for each of Ludwig's workers.
#[derive(Debug, Parser)]
#[command(name = "ludwig-status", infer_long_args = true, args_override_self = true)]
pub struct StatusFlags {
    /// Only this worker
    #[arg(short, long, value_name = "NAME")]
    pub worker: Option<String>,
    /// Where the drive is (also -mnt)
    #[arg(long = "ludwig_data", alias = "research_data", value_name = "DIR")]
    pub ludwig_data: Option<PathBuf>,
}

/// Returns the definitions of `ludwig` and `ludwig-status`, for the command reference.
pub fn parsers() -> [clap::Command; 2] {
    [Flags::command(), StatusFlags::command()]
}

/// Parses `words`. Exits on a usage error, and after `--help` or `--version`.
pub fn read<T: Parser>(program: &str, words: Vec<OsString>) -> T {
    T::parse_from([program.into()].into_iter().chain(words.into_iter().map(with_two_dashes)))
}

/// Respells `-mnt` and `-src`, which clap would read as three short flags each.
fn with_two_dashes(word: OsString) -> OsString {
    let long = |(short, long): (&str, &str)| {
        let rest = word.to_str()?.strip_prefix(short)?;
        if rest.is_empty() || rest.starts_with('=') {
            Some(format!("{long}{rest}").into())
        } else {
            None
        }
    };
    [("-mnt", "--ludwig_data"), ("-src", "--src")].into_iter().find_map(long).unwrap_or(word)
}
