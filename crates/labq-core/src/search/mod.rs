//! Searching a space for the configuration with the best value of a metric.
//!
//! The client plans `budget` numbered runs without their parameters. The supervisor that first
//! starts a run draws them, going by the [`Observation`]s of the other runs. So a search needs no
//! process of its own.

mod halving;
mod observation;
mod plan;
mod space;
#[cfg(test)]
mod tests;
mod tpe;

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::curve::Pattern;
use crate::goal::Goal;
use crate::run::LedgerRef;
use crate::text::{closest, count, first_few, printable};
use crate::value::Params;
pub use observation::{Observation, Outcome};
pub use plan::plan;
pub use space::{Distribution, Space};

/// The largest budget. Each draw looks at all earlier runs.
pub const MAX_BUDGET: u32 = 10_000;
/// A search ends if this many runs have finished, and none has reported its metric.
const MAX_SILENT_SUCCESSES: usize = 3;
/// The same, counting failed runs too. Many configurations of a sound space may fail.
const MAX_SILENT_RUNS: usize = 10;
/// A search that learns from its runs does them in this many rounds or more.
const MIN_ROUNDS: u32 = 4;
/// It may always do this many runs at once.
const FEW_AT_ONCE: u32 = 4;
/// How many random points are tried in the search for one that is not taken.
const MAX_REDRAWS: usize = 100_000;

/// How the next configuration is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The tree-structured Parzen estimator, which draws near the good configurations so far.
    #[default]
    Tpe,
    Random,
}

/// A job's `space` and `search`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub space: Space,
    pub metric: String,
    pub goal: Goal,
    /// How many configurations the job should have.
    pub budget: u32,
    pub method: Method,
    pub stop_early: bool,
    /// How many values of the metric a run reports before it can first be stopped, if the user says.
    pub stop_after: Option<u32>,
    pub seed: u32,
    /// The job's patterns for metrics in the log.
    pub patterns: Vec<Pattern>,
    /// How many of its runs may go at once on one host or cluster. It is set for each submission.
    pub at_once: Option<u32>,
    /// What was known when it was submitted.
    pub history: History,
}

/// What a search takes over from the job's earlier runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// How many configurations counted towards the budget already.
    pub spent: u32,
    /// The observations of the runs that are of today's version, by configuration.
    pub observations: BTreeMap<u32, Observation>,
    /// The runs of today's version that were under way. Their own submissions have the news.
    pub under_way: Vec<LedgerRef>,
}

impl Search {
    pub fn new(space: Space, metric: impl Into<String>, goal: Goal, budget: u32) -> Self {
        Self {
            space,
            metric: metric.into(),
            goal,
            budget,
            method: Method::default(),
            stop_early: false,
            stop_after: None,
            seed: 0,
            patterns: Vec::new(),
            at_once: None,
            history: History::default(),
        }
    }

    /// Whether the observations that one search has made mean the same in the other.
    pub fn observes_like(&self, other: &Self) -> bool {
        (&self.metric, self.goal, self.stop_after, &self.patterns)
            == (&other.metric, other.goal, other.stop_after, &other.patterns)
    }

    /// Returns how many runs should go at once, or `None` if they learn nothing from each other.
    pub fn most_at_once(&self) -> Option<u32> {
        let learns = self.method == Method::Tpe || self.stop_early;
        learns.then(|| (self.budget / MIN_ROUNDS).max(FEW_AT_ONCE))
    }

    /// Draws the values of the search's configuration at a position, counted from zero.
    ///
    /// It repeats no configuration that is among `known`, or that `claim` refuses, while the space
    /// has another. The same arguments always give the same values.
    pub fn draw(
        &self,
        position: u32,
        known: &[&Observation],
        mut claim: impl FnMut(&Params) -> bool,
    ) -> Params {
        let hash = blake3::hash(format!("{}.{position}", self.seed).as_bytes());
        let [a, b, c, d, e, f, g, h, ..] = *hash.as_bytes();
        let mut rng = Rng::with_seed(u64::from_le_bytes([a, b, c, d, e, f, g, h]));
        let located = |it: &&'_ Observation| self.space.locate(&it.params);
        let points: Vec<_> = known.iter().filter_map(|it| Some((located(it)?, *it))).collect();
        let key = |point: &[f64]| point.iter().map(|it| it.to_bits()).collect::<Vec<u64>>();
        let mut taken: HashSet<Vec<u64>> = points.iter().map(|(point, _)| key(point)).collect();

        let favoured = match self.method {
            Method::Tpe => tpe::propose(&self.space, self.goal, points, &mut rng),
            Method::Random => Vec::new(),
        };
        let mut random = || self.space.iter().map(|_| rng.f64()).collect::<Vec<f64>>();
        let fallback = self.space.values_at(&random());
        for point in favoured.into_iter().chain(std::iter::repeat_with(random).take(MAX_REDRAWS)) {
            if self.space.size().is_some_and(|size| taken.len() as u128 >= size) {
                break;
            }
            let values = self.space.values_at(&point);
            let is_new = self.space.locate(&values).is_some_and(|it| taken.insert(key(&it)));
            if is_new && claim(&values) {
                return values;
            }
        }
        fallback
    }

    /// Refuses to go on if enough runs have ended, and none has reported the metric.
    pub fn check_metric(&self, job: &str, known: &[&Observation]) -> Result<(), UserError> {
        let with = |outcome| known.iter().filter(|it| it.outcome == outcome).count();
        let (finished, failed) = (with(Outcome::Finished), with(Outcome::Failed));
        let has_waited = finished >= MAX_SILENT_SUCCESSES || finished + failed >= MAX_SILENT_RUNS;
        if !has_waited || known.iter().any(|it| it.length > 0) {
            return Ok(());
        }
        let metric = printable(&self.metric);
        if finished == 0 {
            return Err(UserError::new(
                format!("the first runs of {job} have all failed before they reported `{metric}`"),
                format!("`labq why {job}` looks for the cause, and `labq run` then goes on"),
            ));
        }
        Err(UserError::new(
            format!("no run of {job} has reported `{metric}`"),
            self.advice_on_metric(known),
        ))
    }

    /// Says what to do about runs that lack the metric, and names the metrics that they have.
    pub fn advice_on_metric(&self, silent: &[&Observation]) -> String {
        let mut names: Vec<&str> =
            silent.iter().flat_map(|it| &it.other_metrics).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            return "there are no metrics at all, so give the job `metrics` or `metric_files` that \
                    find it"
                .to_owned();
        }
        let meant = closest(&self.metric, names.iter().copied());
        let example = meant.map(|name| format!(", such as `{name}`")).unwrap_or_default();
        printable(&format!(
            "set the search's `metric` to one that is reported{example}; there {} {}: {}",
            if names.len() == 1 { "is" } else { "are" },
            count(names.len(), "metric"),
            first_few(&names, observation::MAX_OTHER_METRICS)
        ))
    }
}
