//! Finds runs that spend most of their time importing Python modules.

use labq_core::units::Seconds;

use super::Cause;

/// The fewest runs for which imports are worth timing.
pub const FEWEST_RUNS: usize = 4;
/// The longest run for which imports are worth timing.
pub const LONGEST_RUN: Seconds = Seconds(60.0);
const LEAST_IMPORTING: Seconds = Seconds(0.05);

/// Reports a run that spent at least half of its time on imports. `imports` has the time that each
/// module adds to those before it.
pub fn cause(imports: &[(String, Seconds)], took: Seconds) -> Option<Cause> {
    let all: f64 = imports.iter().map(|(_, time)| time.0).sum();
    let heavy = imports.iter().filter(|(_, time)| time.0 >= all / 20.0);
    let names: Vec<&str> = heavy.map(|(name, _)| name.as_str()).collect();
    (all >= LEAST_IMPORTING.0 && all >= took.0 / 2.0 && !names.is_empty()).then(|| {
        let evidence =
            format!("it took {:.2} s, and importing {} takes {all:.2} s", took.0, names.join(", "));
        let advice = format!("set preload = {names:?} (--preload {})", names.join(","));
        Cause::new("slow-start", evidence, advice)
    })
}
