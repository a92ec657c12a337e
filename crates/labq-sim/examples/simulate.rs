//! Runs many schedules, or shows one. As an example it is never installed, or taken for labq.

#![allow(clippy::print_stdout, clippy::print_stderr)]

use std::process::ExitCode;

use labq_sim::{Bug, Violation, explore, replay};

const USAGE: &str = "usage: simulate [--schedules N] [--from SEED] [--seed SEED] [--plant BUG]";

struct Args {
    schedules: u64,
    from: u64,
    seed: Option<u64>,
    bug: Option<Bug>,
}

fn read_args() -> Option<Args> {
    let mut args = Args { schedules: 100_000, from: 0, seed: None, bug: None };
    let mut words = std::env::args().skip(1);
    while let Some(option) = words.next() {
        let value = words.next()?;
        match option.as_str() {
            "--schedules" => args.schedules = value.parse().ok()?,
            "--from" => args.from = value.parse().ok()?,
            "--seed" => args.seed = Some(value.parse().ok()?),
            "--plant" => args.bug = Some(*Bug::ALL.iter().find(|bug| format!("{bug:?}") == value)?),
            _ => return None,
        }
    }
    Some(args)
}

fn main() -> ExitCode {
    let Some(Args { schedules, from, seed, bug }) = read_args() else {
        eprintln!("{USAGE}\nThe bugs are {:?}.", Bug::ALL);
        return ExitCode::from(2);
    };
    if let Some(seed) = seed {
        let (trace, violation) = replay(seed, bug);
        println!("{}", trace.join("\n"));
        let Some(Violation { promise, what }) = violation else { return ExitCode::SUCCESS };
        println!("\nSeed {seed} breaks promise {promise}: {what}");
        return ExitCode::FAILURE;
    }
    match explore(from..from.saturating_add(schedules), bug) {
        Ok(tally) => {
            tally.counts().for_each(|(name, count)| println!("{count:>10}  {name}"));
            println!(
                "{schedules} schedules, with {} steps in all, keep the promises.",
                tally.steps
            );
            ExitCode::SUCCESS
        }
        Err(failure) => {
            println!("{failure}");
            ExitCode::FAILURE
        }
    }
}
