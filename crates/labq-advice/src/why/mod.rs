//! Explains why a run is slow, has failed or is waiting.

mod bottleneck;
pub mod failure;
pub mod nodes;
mod restarts;
mod sharing;
pub mod startup;
#[cfg(test)]
mod tests;
pub mod waiting;
mod waste;

use labq_core::gpu::Gpu;
use labq_core::job::Job;
use labq_core::units::{Seconds, Size};
use labq_core::usage::{Slice, Usage};
use serde::Serialize;

pub use failure::failure;
pub use restarts::{SegmentOutput, restarts};

/// The latest period by which a running run is judged, so that its start does not count.
pub const RECENT: Seconds = Seconds(600.0);
/// The age from which a run is judged when somebody asks.
pub const MIN_JUDGED_AGE: Seconds = Seconds(2.5);
/// The age from which a run is judged when nobody has asked.
pub const HINT_AFTER: Seconds = Seconds(60.0);

/// A run that has done nothing for this long is stalled.
pub const STALLED_AFTER: Seconds = Seconds(90.0);

/// One diagnosis, with its evidence and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Cause {
    pub code: &'static str,
    pub evidence: String,
    pub advice: String,
}

impl Cause {
    pub fn new(code: &'static str, evidence: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { code, evidence: evidence.into(), advice: advice.into() }
    }
}

/// What is known of one attempt.
#[derive(Debug, Clone, Copy)]
pub struct AttemptFacts<'a> {
    pub job: &'a Job,
    pub usage: Option<&'a Usage>,
    pub gpus: &'a [Gpu],
    pub is_running: bool,
    pub is_on_cluster: bool,
    /// How long a finished run took, over all of its segments.
    pub took: Option<Seconds>,
}

impl AttemptFacts<'_> {
    /// Returns the usage over the period by which the attempt is judged.
    pub fn window(&self) -> Option<Slice> {
        self.usage.map(|usage| if self.is_running { usage.latest(RECENT) } else { usage.total() })
    }

    /// Returns whether the attempt has been measured for long enough to be judged.
    pub fn has_enough_samples(&self) -> bool {
        self.window().is_some_and(|window| window.length().0 >= MIN_JUDGED_AGE.0)
    }

    /// Returns what slows the attempt down, and then what it holds without using it. A healthy run
    /// has no causes.
    pub fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::new();
        if let Some((usage, window)) = self.usage.zip(self.window())
            && self.has_enough_samples()
        {
            let slowdown = bottleneck::stall(self, usage)
                .or_else(|| bottleneck::find(self.job, usage, &window));
            let idle_gpus = bottleneck::idle_gpus(self, usage, &window, slowdown.as_ref());
            let idle_cores = if slowdown.is_none() { waste::cores(self, usage) } else { None };
            // A run that has stopped working says nothing of what the others need.
            let is_stalled = slowdown.as_ref().is_some_and(|cause| cause.code == "stalled");
            let spare_gpu = if is_stalled { None } else { sharing::spare_gpu(self, &window) };
            causes.extend([slowdown, idle_gpus, spare_gpu, idle_cores].into_iter().flatten());
        }
        causes.extend(waste::memory(self));
        causes.extend(waste::time(self));
        causes
    }

    /// Describes a slowdown from other processes, which no change to the job would mend.
    pub fn contention_note(&self) -> Option<String> {
        if !self.has_enough_samples() {
            return None;
        }
        let (due, used) = self.usage?.core_shortfall(&self.window()?)?;
        Some(format!(
            "It had work for {due:.1} of its cores and got {used:.1}, since other processes ran \
             on them too. `labq hosts` shows each machine's load."
        ))
    }

    fn peak_memory(&self) -> Option<Size> {
        self.usage.map(|usage| usage.total().memory).filter(|peak| peak.0 > 0)
    }
}

/// Says how to set a job's key, both in `labq.toml` and on the command line.
fn how_to_set(key: &str, value: impl std::fmt::Display) -> String {
    let value = value.to_string().replace(' ', "");
    let quote = if value.bytes().all(|byte| byte.is_ascii_digit()) { "" } else { "\"" };
    format!("set {key} = {quote}{value}{quote} (--{key} {value})")
}

/// Rounds up to whole gigabytes, and to at least one.
fn whole_gigabytes(bytes: f64) -> Size {
    Size(((bytes / (1u64 << 30) as f64).ceil() as u64).max(1).saturating_mul(1 << 30))
}

/// Rounds up to a multiple of five minutes, or above two hours, to whole hours.
fn round_time(seconds: f64) -> Seconds {
    let step = if seconds > 7200.0 { 3600.0 } else { 300.0 };
    Seconds((seconds / step).ceil().max(1.0) * step)
}
