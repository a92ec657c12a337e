//! A seeded simulation of faults, in which the real engine must keep labq's promises.
//!
//! Every command, agent, relay, worker and supervisor runs the code of `labq-engine` on a coroutine
//! of its own. Only the [`ports`] are fake. At each call of one, another process may get its turn,
//! and the caller may stall, crash or lose its machine's power.

// All input is the simulation's own, so what cannot happen is a mistake in it.
#![allow(clippy::expect_used)]

mod checker;
mod coverage;
mod observe;
mod ports;
mod report;
mod scenario;
mod submit;
mod user;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

pub use checker::Violation;
pub use coverage::Coverage;
pub use report::Failure;
pub use scenario::Focus;

/// Runs one schedule, and returns all that happened in it.
pub fn replay(seed: u64, focus: &Focus) -> (Vec<String>, Option<Violation>) {
    let world = world::simulate(seed, focus, Some(Vec::new()), user::live);
    (world.trace.unwrap_or_default(), world.checker.violation)
}

/// Runs the schedules of these seeds on all cores. A failure is that of the lowest seed.
pub fn explore(seeds: Range<u64>, focus: &Focus) -> Result<Coverage, Failure> {
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let work = || {
        let mut coverage = Coverage::default();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= end.load(Ordering::Relaxed) {
                return coverage;
            }
            let world = world::simulate(seed, focus, None, user::live);
            coverage.add(&world.coverage);
            if world.checker.violation.is_some() {
                end.fetch_min(seed, Ordering::Relaxed);
            }
        }
    };
    let mut coverage = Coverage::default();
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for thread in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            coverage.add(&thread.join().expect("no panic"));
        }
    });
    let seed = end.into_inner();
    if seed == seeds.end {
        return Ok(coverage);
    }
    let (trace, violation) = replay(seed, focus);
    Err(Failure { seed, violation: violation.expect("a seed to repeat itself"), trace })
}
