//! Why a run is slow, has failed or waits.

mod bottleneck;
mod failure;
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

/// Of a run that goes on, what counts is how it does now, and not how it started.
pub const RECENT: Seconds = Seconds(600.0);
/// A run is judged from this age on when somebody asks, and from that age on when nobody has.
pub const LEAST_SEEN: Seconds = Seconds(2.5);
pub const HINT_AFTER: Seconds = Seconds(60.0);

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
    /// For a run that is done: how long it took, over all of its pieces.
    pub took: Option<Seconds>,
}

impl AttemptFacts<'_> {
    /// The stretch that it is judged by.
    pub fn window(&self) -> Option<Slice> {
        self.usage.map(|usage| if self.is_running { usage.latest(RECENT) } else { usage.total() })
    }

    pub fn is_judged(&self) -> bool {
        self.window().is_some_and(|seen| seen.length().0 >= LEAST_SEEN.0)
    }

    /// What slows it down, and then what it holds in vain. Empty for a healthy run.
    pub fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::new();
        if let Some((usage, seen)) = self.usage.zip(self.window()).filter(|_| self.is_judged()) {
            let brake = bottleneck::brake(self.job, usage, &seen);
            let idle_gpus = bottleneck::idle_gpus(self, usage, &seen, brake.as_ref());
            let idle_cores = waste::cores(self, usage).filter(|_| brake.is_none());
            causes.extend([brake, idle_gpus, idle_cores].into_iter().flatten());
        }
        causes.extend(waste::memory(self).into_iter().chain(waste::time(self)));
        causes
    }

    /// What slows it down that no change to the job would mend.
    pub fn remark(&self) -> Option<String> {
        let (due, used) = self.usage?.shortfall(&self.window().filter(|_| self.is_judged())?)?;
        Some(format!(
            "It had work for {due:.1} of its cores and got {used:.1}, since other processes ran \
             on them too. `labq hosts` shows each machine's load."
        ))
    }

    fn peak_memory(&self) -> Option<Size> {
        self.usage.map(|usage| usage.total().memory).filter(|peak| peak.0 > 0)
    }
}

/// How to give a job's key a value, whether the job is described or a command.
fn setting(key: &str, value: impl std::fmt::Display) -> String {
    let value = value.to_string().replace(' ', "");
    let quote = if value.bytes().all(|byte| byte.is_ascii_digit()) { "" } else { "\"" };
    format!("set {key} = {quote}{value}{quote} (--{key} {value})")
}

fn whole_gigabytes(bytes: f64) -> Size {
    Size(((bytes / (1u64 << 30) as f64).ceil() as u64).max(1).saturating_mul(1 << 30))
}

/// Up to five minutes, or above two hours, to an hour.
fn round_time(seconds: f64) -> Seconds {
    let step = if seconds > 7200.0 { 3600.0 } else { 300.0 };
    Seconds((seconds / step).ceil().max(1.0) * step)
}
