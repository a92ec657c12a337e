//! A seeded simulation of faults, which checks labq's promises 1 to 3.
//!
//! The decisions are those of `labq-core`. The code around it that reads, writes and sends is
//! modelled here, step for step, and each module names the code that it follows: a change to the
//! order of writes, flushes or messages there belongs here too.

// All input is the simulation's own, so what cannot happen is a mistake in the model.
#![allow(clippy::expect_used)]

mod catalogue;
mod client;
mod node;
mod report;
mod scenario;
mod slurm;
mod truth;
mod user;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

pub use catalogue::Bug;
pub use report::{Failure, Tally};
pub use truth::Violation;
use world::World;

/// One schedule, with all that happened in it.
pub fn replay(seed: u64, bug: Option<Bug>) -> (Vec<String>, Option<Violation>) {
    let world = World::new(seed, bug, true).run(user::live);
    (world.trace.unwrap_or_default(), world.truth.violation)
}

/// The schedule that was drawn to suit a bug, without that bug.
pub fn replay_without(seed: u64, bug: Bug) -> Option<Violation> {
    let mut world = World::new(seed, Some(bug), false);
    world.bug = None;
    world.run(user::live).truth.violation
}

/// Runs the schedules of these seeds on all cores. The failure is that of the lowest seed.
pub fn explore(seeds: Range<u64>, bug: Option<Bug>) -> Result<Tally, Failure> {
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let work = || {
        let mut tally = Tally::default();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= end.load(Ordering::Relaxed) {
                return tally;
            }
            let world = World::new(seed, bug, false).run(user::live);
            tally.add(&world.tally);
            if world.truth.violation.is_some() {
                end.fetch_min(seed, Ordering::Relaxed);
            }
        }
    };
    let mut tally = Tally::default();
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for thread in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            tally.add(&thread.join().expect("no panic"));
        }
    });
    let seed = end.into_inner();
    if seed == seeds.end {
        return Ok(tally);
    }
    let (trace, violation) = replay(seed, bug);
    Err(Failure { seed, bug, violation: violation.expect("a seed to repeat itself"), trace })
}
