//! The values of a metric over the steps of one run.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use regex::bytes::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::UserError;
use crate::goal::Goal;

/// The names under which a line may give its step. The first that it has counts.
pub const STEP_KEYS: [&str; 4] = ["step", "global_step", "iteration", "epoch"];

/// How the name of a curve begins, if its values may also be the scores of folds.
pub const LAST_PREFIX: &str = "last/";
/// How the name of the mean of such values begins.
pub const MEAN_PREFIX: &str = "mean/";

/// The curves of one run, by metric.
pub type Curves = BTreeMap<String, Curve>;

/// The (step, value) points of one metric. Steps are finite and rise. A value may be NaN or
/// infinite.
#[derive(Debug, Clone, Default)]
pub struct Curve {
    /// The points, apart from the strays.
    rising: Vec<(f64, f64)>,
    strays: Option<Box<Strays>>,
    /// The point that was written last, which need not have the highest step.
    latest: Option<(f64, f64)>,
    pub steps: Steps,
}

/// The points that came after one with a higher step. To put each in its place at once would take
/// quadratic time.
#[derive(Debug, Clone, Default)]
struct Strays {
    /// The values, by the bits of their steps.
    values: BTreeMap<u64, f64>,
    /// All points of the curve in order, once somebody has asked for them.
    merged: OnceLock<Vec<(f64, f64)>>,
}

impl PartialEq for Curve {
    fn eq(&self, other: &Self) -> bool {
        (self.points(), self.latest, self.steps) == (other.points(), other.latest, other.steps)
    }
}

/// Where a curve's steps come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Steps {
    /// Each attempt's values are numbered as they come.
    #[default]
    Counted,
    /// The values are numbered by their place in files that later attempts take over.
    Rows,
    /// The program gave them.
    Given,
}

impl Curve {
    /// Adds a value, which follows the last one if it has no step. Returns whether it replaced a
    /// different value at its step.
    pub fn record(&mut self, step: Option<f64>, value: f64) -> bool {
        let given = step.filter(|step| step.is_finite());
        let last = self.rising.last().map(|point| point.0);
        let step = given.unwrap_or(last.map_or(1.0, |at| at + 1.0));
        self.latest = Some((step, value));
        if given.is_some() {
            self.steps = Steps::Given;
        }
        if let Some(strays) = &mut self.strays {
            strays.merged.take();
        }
        if last.is_none_or(|last| step > last) {
            self.rising.push((step, value));
            return false;
        }
        let at = self.rising.partition_point(|&(known, _)| known < step);
        let replaced = match self.rising.get_mut(at).filter(|(known, _)| *known == step) {
            Some(point) => Some(std::mem::replace(&mut point.1, value)),
            // Adding zero makes one step of 0 and -0.
            None => {
                self.strays.get_or_insert_default().values.insert((step + 0.0).to_bits(), value)
            }
        };
        replaced.is_some_and(|old| old.to_bits() != value.to_bits())
    }

    /// Appends the curve of a later attempt. That attempt starts from a checkpoint, so the points
    /// after the checkpoint are dropped. Without steps nobody knows which those are, and all stay.
    pub fn resume_with(&mut self, later: &Self) {
        if later.steps != Steps::Counted
            && let Some(&(first, _)) = later.points().first()
        {
            self.truncate(self.points().partition_point(|&(step, _)| step < first));
            self.rising.extend(later.points());
            self.latest = later.latest;
            self.steps = later.steps;
        } else {
            for &(_, value) in later.points() {
                self.record(None, value);
            }
        }
    }

    /// Whether [`Self::resume_with`] would drop all of this curve for one that starts differently.
    pub fn is_replaced_by(&self, later: &Self) -> bool {
        let firsts = self.points().first().zip(later.points().first());
        later.steps == Steps::Given
            && firsts.is_some_and(|(own, other)| other.0 <= own.0 && other != own)
    }

    /// If the curve has got past a step, drops the points from that step on, and returns true.
    pub fn rewind_to(&mut self, step: f64) -> bool {
        let has_later = self.rising.last().is_some_and(|&(last, _)| last > step);
        if has_later {
            self.truncate(self.points().partition_point(|&(known, _)| known < step));
        }
        has_later
    }

    /// Keeps only the first points.
    pub fn truncate(&mut self, length: usize) {
        if self.strays.is_some() {
            (self.rising, self.strays) = (self.points().to_vec(), None);
        }
        self.rising.truncate(length);
        self.latest = self.rising.last().copied();
    }

    /// Keeps only the point that was written last.
    pub fn keep_last(&mut self) {
        (self.rising, self.strays) = (self.latest.into_iter().collect(), None);
    }

    pub fn points(&self) -> &[(f64, f64)] {
        let Some(strays) = &self.strays else { return &self.rising };
        strays.merged.get_or_init(|| {
            let others = strays.values.iter().map(|(&step, &value)| (f64::from_bits(step), value));
            let mut all: Vec<_> = self.rising.iter().copied().chain(others).collect();
            all.sort_by(|a, b| a.0.total_cmp(&b.0));
            all
        })
    }

    /// Returns the points whose values are finite.
    pub fn finite(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points().iter().copied().filter(|(_, value)| value.is_finite())
    }

    /// Returns the value that was written last.
    pub fn last(&self) -> Option<f64> {
        self.latest.map(|(_, value)| value)
    }

    /// Returns the first point with the best finite value.
    pub fn best(&self, goal: Goal) -> Option<(f64, f64)> {
        self.finite().min_by(|a, b| goal.order(a.1, b.1))
    }

    /// Whether a step means the same in both curves. Values that are merely numbered match only if
    /// there are equally many.
    pub fn shares_steps_with(&self, other: &Self) -> bool {
        match (self.steps == Steps::Given, other.steps == Steps::Given) {
            (false, false) => self.points().len() == other.points().len(),
            (own, others) => own && others,
        }
    }

    /// Returns the value at exactly this step.
    pub fn at(&self, step: f64) -> Option<f64> {
        let position = self.points().partition_point(|&(known, _)| known < step);
        self.points().get(position).filter(|(known, _)| *known == step).map(|&(_, value)| value)
    }

    /// Returns the step since which the curve has had no finite value. A gap that it recovered from
    /// does not count.
    pub fn diverged_at(&self) -> Option<f64> {
        let (end, _) = self.latest?;
        let up_to_end = self.points().iter().rev().skip_while(|&&(step, _)| step > end);
        up_to_end.take_while(|(_, value)| !value.is_finite()).last().map(|&(step, _)| step)
    }
}

/// A regular expression that finds metrics in the log of a program that knows nothing of labq.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pattern {
    #[serde(serialize_with = "write_regex", deserialize_with = "read_regex")]
    pub regex: Regex,
    /// Each metric, with the number of its group.
    pub metrics: Vec<(String, usize)>,
    /// The number of the group that holds the step.
    pub step: Option<usize>,
}

impl Pattern {
    /// Compiles a pattern. `name` names the metric in its first unnamed group. Named groups are
    /// metrics too. A pattern may also find only the step, for the values on later lines.
    pub fn new(name: Option<&str>, pattern: &str) -> Result<Self, UserError> {
        let regex = Regex::new(pattern).map_err(|error| {
            let error = error.to_string();
            UserError::new(
                format!("this is no regular expression ({})", error.lines().last().unwrap_or("")),
                "put a backslash before each of ( ) [ ] . * + ? that stands for itself, inside '…'",
            )
        })?;
        let groups: Vec<Option<&str>> = regex.capture_names().collect();
        let unnamed = (1..groups.len()).find(|&at| groups[at].is_none());
        let named = groups.iter().enumerate().filter_map(|(at, name)| Some(((*name)?, at)));
        let all: Vec<(&str, usize)> = named.chain(name.zip(unnamed)).collect();
        let group_of = |key: &&str| all.iter().find(|(name, _)| name == key).map(|&(_, at)| at);
        let step = STEP_KEYS.iter().find_map(group_of);
        let metrics = all.iter().filter(|(name, _)| !STEP_KEYS.contains(name));
        let metrics: Vec<_> = metrics.map(|&(name, at)| (name.to_owned(), at)).collect();
        if metrics.is_empty() && step.is_none() {
            let help = match name {
                Some(_) => r"put the value in a group, as in 'loss: (\S+)'",
                None => r"name a group after its metric, as in 'loss: (?<loss>\S+)'",
            };
            return Err(UserError::new("this pattern has no group for a value", help));
        }
        Ok(Self { regex, metrics, step })
    }
}

fn write_regex<S: Serializer>(regex: &Regex, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(regex.as_str())
}

fn read_regex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.regex.as_str(), &self.metrics) == (other.regex.as_str(), &other.metrics)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(points: &[(f64, f64)]) -> Curve {
        let mut curve = Curve::default();
        for &(step, value) in points {
            curve.record(Some(step), value);
        }
        curve
    }

    #[test]
    fn a_repeated_step_counts_once_and_a_resumed_attempt_voids_what_it_redoes() {
        let mut first = curve(&[(1.0, 9.0), (3.0, 7.0), (2.0, 8.0), (3.0, 6.0), (4.0, 5.0)]);
        assert_eq!(first.points(), [(1.0, 9.0), (2.0, 8.0), (3.0, 6.0), (4.0, 5.0)]);
        first.resume_with(&curve(&[(3.0, 0.5)]));
        assert_eq!(first.points(), [(1.0, 9.0), (2.0, 8.0), (3.0, 0.5)]);
    }

    #[test]
    fn values_without_steps_go_on_and_the_last_is_the_one_written_last() {
        let mut numbered = Curve::default();
        numbered.record(None, 5.0);
        numbered.resume_with(&numbered.clone());
        assert_eq!(numbered.points(), [(1.0, 5.0), (2.0, 5.0)]);
        assert_eq!(curve(&[(1.0, 5.0), (2.0, 5.0), (1.0, f64::NAN)]).diverged_at(), Some(1.0));
    }

    #[test]
    fn only_a_curve_that_stays_away_has_diverged() {
        assert_eq!(curve(&[(1.0, f64::NAN), (2.0, 1.0)]).diverged_at(), None);
        assert_eq!(
            curve(&[(1.0, 1.0), (2.0, f64::INFINITY), (3.0, f64::NAN)]).diverged_at(),
            Some(2.0)
        );
    }
}
