//! Prints the table, the plot and the recommendation of `labq scale`.

use labq_advice::scaling::{self, Point, Scaling, Trial};
use labq_core::text::printable;
use labq_core::units::Seconds;
use serde_json::json;

use crate::failure::{Outcome, Result};
use crate::scaling::{LeftOut, TrialResults, describe};
use crate::ui;

const BAR_WIDTH: f64 = 24.0;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Prints the results of a job's trials, each of which had `length` to run.
pub fn show(
    mut results: TrialResults,
    job: &str,
    length: Seconds,
    as_json: bool,
) -> Result<Outcome> {
    let trials: Vec<Trial> = results.trials.iter().map(|(_, trial)| trial.clone()).collect();
    let scaling = scaling::compare(&trials);
    let points = scaling.as_ref().map_or(&[][..], |scaling| &scaling.points);
    let no_speed = format!("it neither finished in {length} nor counted its work");
    for (id, Trial { request, .. }) in std::mem::take(&mut results.trials) {
        if points.iter().all(|point| point.request != request) {
            results.leave_out(request, Some(&id), &no_speed);
        }
    }
    results.left_out.sort_by_key(|left_out| left_out.request);
    for LeftOut { request, run, reason } in &results.left_out {
        let run = run.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        ui::warn(format_args!("there is no figure for {}{run}: {reason}", describe(*request)));
    }
    if as_json {
        ui::json(&json!({
            "job": job,
            "unit": scaling.as_ref().map(|scaling| &scaling.unit),
            "trials": points,
            "left_out": results.left_out,
            "recommended": scaling.as_ref().map(|scaling| scaling.best),
        }))?;
    }
    match &scaling {
        Some(_) if as_json => {}
        Some(scaling) => ui::result(format_args!("\n{}\n\n{}", table(scaling), advice(scaling)))?,
        None => {
            let help = if trials.is_empty() {
                "`labq why` says why the last one failed"
            } else {
                "shorten the job with -p, raise --time, name its count with --progress, \
                         or have it write {\"step\": N} lines to $LABQ_METRICS"
            };
            ui::error("no trial has a speed", help);
            return Ok(Outcome::Unsuccessful);
        }
    }
    Ok(Outcome::Success)
}

fn table(Scaling { unit, points, best }: &Scaling) -> String {
    let fastest = points.iter().map(|point| point.speed).fold(0.0, f64::max);
    let has_gpus = points.iter().any(|point| point.request.gpus > 0);
    let (period, seconds) = [("S", 1.0), ("MIN", 60.0)]
        .into_iter()
        .find(|(_, seconds)| fastest * seconds >= 2.0)
        .unwrap_or(("H", 3600.0));
    let unit = printable(unit).to_uppercase();
    let mut header = vec!["REQUEST".to_owned(), format!("{unit}S/{period}"), "SPEED-UP".to_owned()];
    header.push(format!("CORE-S/{unit}"));
    if has_gpus {
        header.push(format!("GPU-S/{unit}"));
    }
    header.push(String::new());
    let row = |point: &Point| {
        let eighths = (point.speed / fastest * BAR_WIDTH * 8.0).round() as usize;
        let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        let mut cells = vec![describe(point.request), figure(point.speed * seconds)];
        cells.extend([format!("{:.2}×", point.speedup), figure(point.core_seconds)]);
        if has_gpus {
            cells.push(figure(point.gpu_seconds));
        }
        cells.push(if point.request == *best { format!("{bar} ◀") } else { ui::dim(bar) });
        cells
    };
    ui::table(&header.iter().map(String::as_str).collect::<Vec<_>>(), points.iter().map(row))
}

/// Formats a value to three significant digits.
fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 9.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

fn advice(Scaling { points, best, .. }: &Scaling) -> String {
    let Some(chosen) = points.iter().find(|point| point.request == *best) else {
        return String::new();
    };
    let mut keys = vec![format!("cpus = {}", best.cpus)];
    if points.iter().any(|point| point.request.gpus > 0) {
        keys.push(format!("gpus = {}", best.gpu_amount()));
    }
    if best.staged {
        keys.push("stage = true on its data".to_owned());
    }
    let mut lines = vec![format!("{} {}", ui::paint(ui::BOLD, "Recommended:"), keys.join(", "))];

    if let Some(first) = points.first().filter(|first| first.request != *best) {
        let than = describe(first.request);
        lines.push(format!("That is {:.1} times as fast as with {than}.", chosen.speedup));
    }
    let size =
        |point: &&Point| (point.request.gpus, point.request.runs_per_gpu, point.request.cpus);
    lines.push(
        match points.iter().max_by_key(size).filter(|largest| size(largest) > size(&chosen)) {
            Some(largest) => format!(
                "With {} it is {:.1} times as fast as that, which is not worth the cost.",
                describe(largest.request),
                largest.speed / chosen.speed
            ),
            None => "Nothing larger has a figure, so more may be faster still.".to_owned(),
        },
    );
    lines.join("\n")
}
