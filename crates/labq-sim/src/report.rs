//! What schedules have reached, and how one that failed is shown.

use std::fmt;

use crate::catalogue::{Bug, Seen, Step};
use crate::truth::Violation;

/// The end of a trace has the violation, and mostly its cause.
const SHOWN_LINES: usize = 150;

#[derive(Debug, Clone, PartialEq)]
pub struct Tally {
    pub steps: u64,
    /// In the order of [`Seen::ALL`].
    pub seen: Vec<u64>,
    /// In the order of [`Step::ALL`].
    pub crashes: Vec<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { steps: 0, seen: vec![0; Seen::ALL.len()], crashes: vec![0; Step::ALL.len()] }
    }
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.steps += other.steps;
        let theirs = other.seen.iter().chain(&other.crashes);
        self.seen.iter_mut().chain(&mut self.crashes).zip(theirs).for_each(|(sum, n)| *sum += n);
    }

    /// Each fault, recovery and crash by name, with how often it happened.
    pub fn counts(&self) -> impl Iterator<Item = (String, u64)> {
        let seen = Seen::ALL.iter().map(|seen| format!("{seen:?}"));
        let crashes = Step::ALL.iter().map(|step| format!("crash before {step:?}"));
        seen.chain(crashes).zip(self.seen.iter().chain(&self.crashes).copied())
    }
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub bug: Option<Bug>,
    pub violation: Violation,
    pub trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, bug, violation: Violation { promise, what }, trace } = self;
        let last = &trace[trace.len().saturating_sub(SHOWN_LINES)..];
        last.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        writeln!(f, "\nSeed {seed} breaks promise {promise}: {what}")?;
        let plant = bug.map(|bug| format!(" --plant {bug:?}")).unwrap_or_default();
        write!(
            f,
            "Replay it in full: cargo run -p labq-sim --example simulate -- --seed {seed}{plant}"
        )
    }
}
