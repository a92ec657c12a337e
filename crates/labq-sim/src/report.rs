//! How a schedule that failed is shown.

use std::fmt;

use crate::checker::Violation;

/// The end of a trace has the violation, and mostly its cause.
const SHOWN_LINES: usize = 150;

/// A schedule that breaks a promise.
#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
    pub trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, violation, trace } = self;
        for line in &trace[trace.len().saturating_sub(SHOWN_LINES)..] {
            writeln!(f, "{line}")?;
        }
        writeln!(f, "\nSeed {seed}: {violation}")?;
        write!(f, "Replay it in full with the same options: scripts/simulate --seed {seed}")
    }
}
