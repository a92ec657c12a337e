//! `labq data`.

use std::path::PathBuf;

use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;
use serde_json::json;

use crate::data_ops::{Action, DataReport, DataRequest, DataRow};
use crate::failure::{Outcome, Result};
use crate::project::Project;
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Subcommand)]
pub enum Args {
    /// Show where each data set is, and whether it is up to date there
    Ls(Choice),
    /// Send what a target lacks, as `labq run` does by itself
    Push(Choice),
    /// Download what jobs have written, or what is only on a target
    Pull {
        #[command(flatten)]
        choice: Choice,
        /// The folder for it [default: its `path`]
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
    /// Read every byte here and on a target, and name the files that differ
    Verify {
        #[command(flatten)]
        choice: Choice,
        /// Send those files again
        #[arg(long)]
        repair: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct Choice {
    /// Data sets from labq.toml [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// A target, or TARGET:HOST [default: the only one; for `ls`, all]
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::from_current_dir()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let (request, json) = self.into_request();
        let DataReport { rows, unreachable } = request.run(&project, &workspace)?;
        if json {
            ui::json(&json!({"data": rows, "unreachable": unreachable}))?;
        } else if matches!(request.action, Action::List | Action::Verify { .. }) {
            print_table(&rows)?;
        } else {
            print_transfers(&rows)?;
        }
        let is_flawed = |row: &DataRow| {
            matches!(request.action, Action::Verify { .. })
                && ["absent", "differs"].contains(&row.state)
        };
        if let Some(row) = rows.iter().find(|row| is_flawed(row)) {
            let help = if row.is_sent {
                "--repair sends those files again"
            } else {
                "labq did not send it, and leaves it alone; put it right there, or move it away"
            };
            ui::error(format_args!("{} on {} is not what is here", row.name, row.host), help);
            return Ok(Outcome::Unsuccessful);
        }
        Ok(if unreachable.is_empty() { Outcome::Success } else { Outcome::Unsuccessful })
    }

    /// Returns the request, and whether to print JSON.
    fn into_request(self) -> (DataRequest, bool) {
        let (action, Choice { names, on, json }) = match self {
            Self::Ls(choice) => (Action::List, choice),
            Self::Push(choice) => (Action::Push, choice),
            Self::Pull { choice, into } => (Action::Pull { into }, choice),
            Self::Verify { choice, repair } => (Action::Verify { repair }, choice),
        };
        (DataRequest { action, names, on }, json)
    }
}

fn print_table(rows: &[DataRow]) -> Result<()> {
    let cells = |row: &DataRow| {
        let size = if row.state == "absent" {
            String::new()
        } else {
            format!("{}, {}", count(row.files, "file"), Size(row.bytes))
        };
        vec![
            row.name.clone(),
            row.host.clone(),
            row.state.to_owned(),
            size,
            printable(&ui::path(&row.path)),
            differences(row),
        ]
    };
    Ok(ui::result(ui::table(
        &["DATA", "HOST", "STATE", "SIZE", "PATH", "NOTE"],
        rows.iter().map(cells),
    ))?)
}

fn print_transfers(rows: &[DataRow]) -> Result<()> {
    for row @ DataRow { name, host, .. } in rows {
        let amount = format!("{} ({})", count(row.files, "file"), Size(row.bytes));
        let path = ui::path(&row.path);
        ui::result(match (row.state, row.files) {
            ("not sent", _) => format!("{name}: {host} has its own, in {path}"),
            ("sent", 0) => format!("{name}: {host} is up to date"),
            ("sent", _) => format!("{name}: sent {amount} to {host}"),
            _ => format!("{name}: fetched {amount} from {host} into {path}"),
        })?;
        if !row.different.is_empty() {
            let kept = printable(&first_few(&row.different, 5));
            ui::warn(format_args!(
                "kept your {kept}, of which {host} has another version; --into \
                     fetches to another folder"
            ));
        }
    }
    Ok(())
}

fn differences(row: &DataRow) -> String {
    let lists =
        [(&row.different, "different"), (&row.missing, "missing"), (&row.extra, "only there")];
    let part = |(paths, what): (&Vec<String>, &str)| {
        format!("{what}: {}", printable(&first_few(paths, 3)))
    };
    lists
        .into_iter()
        .filter(|(paths, _)| !paths.is_empty() && row.state != "absent")
        .map(part)
        .collect::<Vec<_>>()
        .join("; ")
}
