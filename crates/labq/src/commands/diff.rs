//! `labq diff`.

use std::collections::BTreeSet;

use labq_core::text::printable;

use crate::failure::{Outcome, Result};
use crate::run_diff::{ComparedRun, Differences, Values};
use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Two runs, such as train.1.0 train.2.0
    #[arg(value_name = "RUN", num_args = 2, required = true)]
    runs: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project_state = Workspace::from_current_dir()?.project_state()?;
        let sides = [
            ComparedRun::find(&project_state, &self.runs[0])?,
            ComparedRun::find(&project_state, &self.runs[1])?,
        ];
        let differences = Differences::between(&project_state, &sides);
        if self.json {
            ui::json(&differences)?;
            return Ok(Outcome::Success);
        }
        let rows = rows(&differences);
        let [one, other] = &differences.runs;
        if rows.is_empty() {
            ui::result(format_args!("{one} and {other} differ in nothing that labq knows of."))?;
        } else {
            ui::result(ui::table(&["PART", "WHAT", one, other], rows))?;
        }
        for side in sides.iter().filter(|side| side.record.is_none()) {
            ui::say(format_args!(
                "{} has no run.json here, so less is known of it.",
                side.found.id()
            ));
        }
        if !differences.code.is_empty()
            && let [Some(one), Some(other)] =
                sides.each_ref().map(|side| side.snapshot(&project_state))
            && one != other
        {
            ui::say(format_args!("To see the changes: diff -ru {one} {other}"));
        }
        Ok(Outcome::Success)
    }
}

fn rows(differences: &Differences) -> Vec<Vec<String>> {
    let with_values = |part: &str, values: &Values| -> Vec<Vec<String>> {
        let row = |(name, [one, other]): (&String, &[Option<String>; 2])| {
            let cells = [Some(part), Some(name), one.as_deref(), other.as_deref()];
            cells.map(|cell| printable(cell.unwrap_or("-"))).to_vec()
        };
        values.iter().map(row).collect()
    };
    let with_names = |part: &str, names: &BTreeSet<String>| -> Vec<Vec<String>> {
        names.iter().map(|name| [part, name, "", ""].map(printable).to_vec()).collect()
    };
    [
        with_values("parameters", &differences.parameters),
        with_values("command", &differences.command),
        with_names("code", &differences.code),
        with_names("data", &differences.data),
        with_names("environment", &differences.environment),
        with_names("inputs", &differences.inputs),
        with_values("packages", &differences.packages),
        with_values("machine", &differences.machine),
    ]
    .concat()
}
