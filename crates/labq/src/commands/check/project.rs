//! The options of `labq check` that choose jobs and a target.

use crate::check::ProjectCheck;

#[derive(Debug, clap::Args)]
#[group(id = "project")]
#[command(next_help_heading = "Project")]
pub struct Args {
    /// A target, or some of its hosts as TARGET:HOST,HOST [default: each job's own]
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// Only this job, and those that it comes after [default: all]
    #[arg(long, value_name = "JOB")]
    job: Vec<String>,
}

impl From<Args> for ProjectCheck {
    fn from(Args { on, job }: Args) -> Self {
        Self { on, jobs: job }
    }
}
