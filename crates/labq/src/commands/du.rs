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
        let stock = DiskUsage::take(&self.targets, Scope::default())?;
        if self.json {
            ui::json(&stock)?;
            return Ok(stock.outcome());
        }
        let (mut rows, mut total, mut spare) = (Vec::new(), 0, 0);
        for share in &stock.machines {
            for usage in share.usage.iter().filter(|usage| usage.bytes > 0) {
                let reclaimed = Some(Size(usage.spare).to_string()).filter(|_| usage.spare > 0);
                let what = label(usage.kind).to_owned();
                rows.push(vec![
                    share.target.clone(),
                    share.host.clone(),
                    what,
                    Size(usage.bytes).to_string(),
                    reclaimed.unwrap_or_default(),
                ]);
                (total, spare) = (total + usage.bytes, spare + usage.spare);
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
        Ok(stock.outcome())
    }
}
