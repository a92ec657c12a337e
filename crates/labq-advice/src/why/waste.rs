//! What a run asks for and does not use. That costs it time in a queue, and others their turn.

use labq_core::text::count;
use labq_core::units::Size;
use labq_core::usage::Usage;

use super::{AttemptFacts, Cause, HINT_AFTER, round_time, setting, whole_gigabytes};

/// A request is far beyond use at this many times as much, unless the excess is small.
const FAR: f64 = 4.0;
const SMALL_MEMORY: Size = Size(4 << 30);
const SMALL_TIME: f64 = 2.0 * 3600.0;
const MARGIN: f64 = 1.5;

pub fn memory(case: &AttemptFacts<'_>) -> Option<Cause> {
    let (asked, peak) = (case.job.resources.memory?, case.peak_memory()?);
    // One that was cut short may not have come to its peak.
    let is_grown =
        case.took.is_some() || (case.is_running && case.window()?.length().0 >= HINT_AFTER.0);
    let is_far = asked.0 as f64 >= FAR * peak.0 as f64 && asked.0 - peak.0 > SMALL_MEMORY.0;
    (is_grown && is_far).then(|| {
        let when = if case.is_running { " so far" } else { "" };
        let evidence = format!("it asked for {asked} of memory, and used at most {peak}{when}");
        let enough = whole_gigabytes(peak.0 as f64 * MARGIN);
        Cause::new("memory-unused", evidence, setting("memory", enough))
    })
}

pub fn time(case: &AttemptFacts<'_>) -> Option<Cause> {
    let (asked, took) = (case.job.resources.time?, case.took?);
    (asked.0 >= FAR * took.0 && asked.0 - took.0 > SMALL_TIME).then(|| {
        let advice = format!(
            "if the job's other runs are alike, {}; Slurm starts short jobs sooner",
            setting("time", round_time(2.0 * took.0))
        );
        Cause::new("time-unused", format!("it asked for {asked}, and took {took}"), advice)
    })
}

/// Cores that come with a GPU cost nothing more.
pub fn cores(case: &AttemptFacts<'_>, usage: &Usage) -> Option<Cause> {
    let asked = case.job.resources.cpus.filter(|_| case.gpus.is_empty())?;
    let wants = usage.history.iter().map(|slice| slice.cores_wanted());
    let most = wants.fold(1.0, f64::max).round() as u32;
    (f64::from(asked) >= FAR * f64::from(most)).then(|| {
        let evidence = format!(
            "it asked for {}, used {:.1} on average, and never had work for more than {most}",
            count(asked, "core"),
            usage.total().cores_used()
        );
        let advice = format!("{}, or have it start {{cpus}} workers", setting("cpus", most));
        Cause::new("cores-unused", evidence, advice)
    })
}
