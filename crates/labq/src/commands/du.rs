//! `labq du`.

use labq_core::units::Size;

use crate::disk_usage::{DiskUsage, Scope, label};
use crate::failure::{Outcome, Result};
use crate::ui;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Targets, or TARGET:HOST [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let disk_usage = DiskUsage::take(&self.targets, Scope::default())?;
        if self.json {
            ui::json(&disk_usage)?;
            return Ok(disk_usage.outcome());
        }
        let (mut rows, mut total, mut spare) = (Vec::new(), 0, 0);
        for machine in &disk_usage.machines {
            for usage in machine.usage.iter().filter(|usage| usage.bytes > 0) {
                let reclaimed =
                    if usage.spare > 0 { Size(usage.spare).to_string() } else { String::new() };
                let what = label(usage.kind).to_owned();
                rows.push(vec![
                    machine.target.clone(),
                    machine.host.clone(),
                    what,
                    Size(usage.bytes).to_string(),
                    reclaimed,
                ]);
                total += usage.bytes;
                spare += usage.spare;
            }
        }
        if !rows.is_empty() {
            ui::result(ui::table(&["TARGET", "HOST", "WHAT", "SIZE", "SPARE"], rows))?;
        }
        ui::say(format_args!(
            "{} in all, of which `labq gc` would remove {}.",
            Size(total),
            Size(spare)
        ));
        Ok(disk_usage.outcome())
    }
}
