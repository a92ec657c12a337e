//! Runs many schedules, or shows one. As an example it is never installed, or taken for labq.

#![allow(clippy::print_stdout)]

use std::process::ExitCode;

use clap::Parser;
use labq_sim::{Focus, explore, replay};

/// Run labq's engine through seeded schedules of faults.
#[derive(Parser)]
struct Args {
    /// How many schedules to run
    #[arg(long, default_value_t = 100_000)]
    schedules: u64,
    /// The first seed [default: a random one]
    #[arg(long)]
    from: Option<u64>,
    /// Show all that happens in the schedule of this seed
    #[arg(long, conflicts_with_all = ["schedules", "from"])]
    seed: Option<u64>,
    /// Settings that replace those of each seed, as in target=Cluster,lag=3000
    #[arg(long, default_value = "")]
    focus: Focus,
}

fn main() -> ExitCode {
    let Args { schedules, from, seed, focus } = Args::parse();
    if let Some(seed) = seed {
        let (trace, violation) = replay(seed, &focus);
        println!("{}", trace.join("\n"));
        let Some(violation) = violation else { return ExitCode::SUCCESS };
        println!("\nSeed {seed}: {violation}");
        return ExitCode::FAILURE;
    }
    let from = from.unwrap_or_else(|| fastrand::u64(..1 << 40));
    match explore(from..from.saturating_add(schedules), &focus) {
        Ok(coverage) => {
            for (name, count) in coverage.counts() {
                println!("{count:>10}  {name}");
            }
            let steps = coverage.steps;
            println!(
                "{schedules} schedules from seed {from}, with {steps} steps, keep the promises."
            );
            ExitCode::SUCCESS
        }
        Err(failure) => {
            println!("{failure}");
            ExitCode::FAILURE
        }
    }
}
