//! `labq gc`.

use labq_core::units::Size;

use crate::disk_usage::{DiskUsage, Scope, label};
use crate::failure::{Outcome, Result};
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Targets, or TARGET:HOST [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Also remove current environments and images, and sent data that is the same here
    #[arg(long)]
    all: bool,
    /// Show what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let disk_usage =
            DiskUsage::take(&self.targets, Scope { takes_all: self.all, deletes: !self.dry_run })?;
        if self.json {
            ui::json(&disk_usage)?;
            return Ok(disk_usage.outcome());
        }
        let verb = if self.dry_run { "would remove" } else { "removed" };
        for machine in &disk_usage.machines {
            let spare = machine.usage.iter().filter(|usage| usage.spare > 0);
            let parts: Vec<String> = spare
                .map(|usage| format!("{} of {}", Size(usage.spare), label(usage.kind)))
                .collect();
            let what = if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") };
            let rest = if machine.busy { "; unfinished runs may need the rest" } else { "" };
            ui::result(format_args!("{}: {verb} {what}{rest}", machine.host))?;
        }
        Ok(disk_usage.outcome())
    }
}
