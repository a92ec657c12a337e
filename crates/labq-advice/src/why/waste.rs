//! Finds what a run asks for and does not use. That makes the run and other jobs wait longer.

use labq_core::text::count;
use labq_core::units::Size;
use labq_core::usage::Usage;

use super::{AttemptFacts, Cause, HINT_AFTER, how_to_set, round_time, whole_gigabytes};

/// A request is wasteful at this many times what was used, unless the excess is small.
const WASTE_FACTOR: f64 = 4.0;
const SMALL_MEMORY: Size = Size(4 << 30);
const SMALL_TIME: f64 = 2.0 * 3600.0;
const MARGIN: f64 = 1.5;

/// Reports a memory request that is far above the peak use.
pub fn memory(attempt: &AttemptFacts<'_>) -> Option<Cause> {
    let asked = attempt.job.resources.memory?;
    let peak = attempt.peak_memory()?;
    // An attempt that was cut short may not have reached its peak.
    let has_reached_peak = attempt.took.is_some()
        || (attempt.is_running && attempt.window()?.length().0 >= HINT_AFTER.0);
    let is_wasteful =
        asked.0 as f64 >= WASTE_FACTOR * peak.0 as f64 && asked.0 - peak.0 > SMALL_MEMORY.0;
    (has_reached_peak && is_wasteful).then(|| {
        let when = if attempt.is_running { " so far" } else { "" };
        let evidence = format!("it asked for {asked} of memory, and used at most {peak}{when}");
        let enough = whole_gigabytes(peak.0 as f64 * MARGIN);
        Cause::new("memory-unused", evidence, how_to_set("memory", enough))
    })
}

/// Reports a time limit that is far above what the run took.
pub fn time(attempt: &AttemptFacts<'_>) -> Option<Cause> {
    let asked = attempt.job.resources.time?;
    let took = attempt.took?;
    (asked.0 >= WASTE_FACTOR * took.0 && asked.0 - took.0 > SMALL_TIME).then(|| {
        let advice = format!(
            "if the job's other runs are alike, {}; Slurm starts short jobs sooner",
            how_to_set("time", round_time(2.0 * took.0))
        );
        Cause::new("time-unused", format!("it asked for {asked}, and took {took}"), advice)
    })
}

/// Reports a request for far more cores than the run had work for.
pub fn cores(attempt: &AttemptFacts<'_>, usage: &Usage) -> Option<Cause> {
    // Cores that come with a GPU cost nothing more.
    if !attempt.gpus.is_empty() || !usage.total().gpus.is_empty() {
        return None;
    }
    let asked = attempt.job.resources.cpus?;
    let wanted = usage.history.iter().map(|slice| slice.cores_wanted());
    let most = wanted.fold(1.0, f64::max).round() as u32;
    (f64::from(asked) >= WASTE_FACTOR * f64::from(most)).then(|| {
        let evidence = format!(
            "it asked for {}, used {:.1} on average, and never had work for more than {most}",
            count(asked, "core"),
            usage.total().cores_used()
        );
        let advice = format!("{}, or have it start {{cpus}} workers", how_to_set("cpus", most));
        Cause::new("cores-unused", evidence, advice)
    })
}
