//! Early stopping by asynchronous successive halving.
//!
//! Runs are compared at *rungs*: their 1st, 3rd, 9th, 27th value of the metric, and so on. A run
//! goes on only if it is among the best third of those that have reached its rung so far.

use std::cmp::Ordering;

use super::{Observation, Outcome, Search};
use crate::run::{Exit, ExitKind};
use crate::text::{count, printable};

/// Each rung is this many times as far as the last, and one in this many runs passes it.
const FACTOR: u32 = 3;
/// A value from before this part of a whole run says too little to stop it.
const EARLIEST_PART: f64 = 0.02;
/// Stopping after this part of a whole run saves too little.
const LATEST_PART: f64 = 0.5;

impl Search {
    /// Returns how many values a run has reported at the rung with this index.
    pub(super) fn rung(&self, index: usize) -> u32 {
        self.stop_after.unwrap_or(1).saturating_mul(FACTOR.saturating_pow(index as u32))
    }

    /// Takes a run past the rungs that it has reached, or stops it at one and returns its exit.
    pub fn judge(&self, own: &mut Observation, others: &[&Observation]) -> Option<Exit> {
        // A run that led and then broke down sets no standard.
        let peers: Vec<&Observation> = others
            .iter()
            .copied()
            .filter(|it| it.outcome == Outcome::Stopped || !it.is_bad())
            .collect();
        let finished = peers.iter().filter(|it| it.outcome == Outcome::Finished);
        let whole = finished.map(|it| f64::from(it.length)).reduce(f64::max);
        while let Some(&value) = own.rungs.get(own.passed) {
            let (index, rung) = (own.passed, self.rung(own.passed));
            let part = whole.map(|whole| f64::from(rung) / whole);
            let applies = match (part, self.stop_after) {
                _ if !self.stop_early => false,
                (Some(part), None) => (EARLIEST_PART..=LATEST_PART).contains(&part),
                (Some(part), Some(_)) => part <= LATEST_PART || (index == 0 && part < 1.0),
                // Nobody knows yet how long a whole run is.
                (None, None) => false,
                // This value may be its last, and the next will tell.
                (None, Some(_)) if own.length == rung => return None,
                (None, Some(_)) => true,
            };
            let rivals: Vec<Option<f64>> =
                peers.iter().filter_map(|it| it.rungs.get(index).copied()).collect();
            let ahead = rivals.iter().filter(|rival| self.order(**rival, value).is_lt()).count();
            if applies && ahead >= ((rivals.len() + 1) / FACTOR as usize).max(1) {
                own.rungs.truncate(index + 1);
                (own.outcome, own.length, own.last) = (Outcome::Stopped, rung, value);
                own.last_step = None;
                let cause = format!(
                    "after {} of {}, it was behind {ahead} of {}",
                    count(rung, "value"),
                    printable(&self.metric),
                    count(rivals.len(), "other run")
                );
                return Some(Exit::because(ExitKind::Stopped, cause));
            }
            own.passed += 1;
        }
        None
    }

    /// Orders two values so that the better comes first. Any number beats none.
    fn order(&self, a: Option<f64>, b: Option<f64>) -> Ordering {
        match (a, b) {
            (Some(a), Some(b)) => self.goal.order(a, b),
            _ => b.is_some().cmp(&a.is_some()),
        }
    }
}
