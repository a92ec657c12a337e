//! `labq scale`.

mod report;

use labq_core::gpu::GpuAmount;
use labq_core::grid::ParamOption;
use labq_core::units::Seconds;

use crate::failure::{Outcome, Result};
use crate::project::Project;
use crate::scaling::{self, ScaleOptions, Staging};
use crate::value_parsers::{positive, with_help};
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A job from labq.toml
    job: String,
    /// The core counts to try [default: 1,2,4,8, and on to twice the job's own]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = positive())]
    cpus: Vec<u32>,
    /// The GPU counts or shares to try, such as 1,0.25 [default: 1,2,4 and so on, up to the job's own]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = with_help::<GpuAmount>)]
    gpus: Vec<GpuAmount>,
    /// Whether its data is copied to the fast disk first
    #[arg(long, value_name = "WHICH", default_value = "both")]
    stage: Staging,
    /// Stop each trial after this long
    #[arg(long, default_value = "2m", value_parser = with_help::<Seconds>)]
    time: Seconds,
    /// How often to try each request; the median counts
    #[arg(short, long, default_value = "1", value_parser = positive())]
    reps: u32,
    /// A pattern in the log whose group counts the work done, such as 'epoch (\d+)'
    #[arg(long, value_name = "REGEX", value_parser = progress_pattern)]
    progress: Option<String>,
    /// A value in place of the first configuration's
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = with_help::<ParamOption>)]
    params: Vec<ParamOption>,
    /// A target, or one of its hosts as TARGET:HOST [default: the job's, or this machine]
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// Try a job that can write outside its own folders, as to a writable data set or a link
    #[arg(long)]
    allow_writes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn progress_pattern(pattern: &str) -> Result<String, String> {
    match regex::Regex::new(pattern).map_err(|error| error.to_string())?.captures_len() {
        2 => Ok(pattern.to_owned()),
        _ => Err(r"put the count in one group, as in 'epoch (\d+)'".to_owned()),
    }
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::from_current_dir()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let Self { job, cpus, gpus, stage, time, reps, progress, params, on, allow_writes, json } =
            self;
        let options =
            ScaleOptions { job, cpus, gpus, stage, time, reps, progress, params, on, allow_writes };
        match scaling::run_trials(&options, &project, &workspace)? {
            Some(results) => report::show(results, &options.job, time, json),
            None => Ok(Outcome::Interrupted),
        }
    }
}
