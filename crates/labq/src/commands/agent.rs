//! `labq agent`.

use labq_core::text::thousands;
use labq_engine::messages::{AgentReport, SubmissionReport};
use labq_node::home::Home;
use labq_node::os;
use serde_json::json;

use crate::failure::{Outcome, Result};
use crate::ui;

#[derive(Debug, clap::Subcommand)]
pub enum Args {
    /// Show whether it runs, and what it has queued for all your projects
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop it. Running runs finish, and queued ones wait for the next labq command
    Stop {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    Serve,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let home = Home::locate()?;
        match self {
            Self::Serve => labq_node::agent::serve(&home)?,
            Self::Status { json: true } => print_json(&home, os::agent_status(&home)?.as_ref())?,
            Self::Status { json: false } => print(&home, os::agent_status(&home)?.as_ref())?,
            Self::Stop { json } => match os::stop_agent(&home)? {
                pid if json => ui::json(&json!({"pid": pid}))?,
                Some(pid) => ui::say(format_args!("Stopped the agent (pid {pid}).")),
                None => ui::say("No agent is running."),
            },
        }
        Ok(Outcome::Success)
    }
}

fn print_json(home: &Home, report: Option<&AgentReport>) -> std::io::Result<()> {
    let describe = |SubmissionReport { store, number, queued, running, halt, .. }: &_| {
        json!({"project": store, "number": number, "queued": queued, "running": running,
               "held_back": halt})
    };
    let submissions: Vec<_> = report.iter().flat_map(|r| &r.submissions).map(describe).collect();
    ui::json(&json!({
        "running": report.is_some(),
        "pid": report.map(|report| report.pid),
        "version": report.map(|report| &report.version),
        "log": home.log().to_string_lossy(),
        "submissions": submissions,
    }))
}

fn print(home: &Home, report: Option<&AgentReport>) -> std::io::Result<()> {
    let Some(AgentReport { pid, version, submissions, .. }) = report else {
        return ui::result("No agent is running. One starts when there is work.");
    };
    ui::result(format_args!("The agent runs as pid {pid}, version {version}."))?;
    ui::result(format_args!("Its log is {}", home.log().display()))?;
    let row = |SubmissionReport { store, queued, running, halt, .. }: &_| {
        let [running, queued] = [running, queued].map(|&number: &u32| thousands(number.into()));
        vec![store.display().to_string(), running, queued, halt.clone().unwrap_or_default()]
    };
    if submissions.is_empty() {
        return ui::result("It has nothing to do, and will exit soon.");
    }
    ui::result(ui::table(
        &["PROJECT", "RUNNING", "QUEUED", "HELD BACK"],
        submissions.iter().map(row),
    ))
}
