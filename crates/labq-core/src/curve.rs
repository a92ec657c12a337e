//! The values of a metric over the steps of one run.

use std::collections::BTreeMap;

use regex::bytes::Regex;

use crate::Refusal;

/// The names under which a line may give its step. The first that it has counts.
pub const STEP_KEYS: [&str; 4] = ["step", "global_step", "iteration", "epoch"];

/// By metric.
pub type Curves = BTreeMap<String, Curve>;

/// Steps are finite and rise. A value may be NaN or infinite.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Curve(Vec<(f64, f64)>);

impl Curve {
    /// A step that comes again takes its new value. Without a step, the value follows the last.
    pub fn record(&mut self, step: Option<f64>, value: f64) {
        let last = self.0.last().map(|&(step, _)| step);
        let step = step.filter(|step| step.is_finite()).unwrap_or(last.map_or(1.0, |at| at + 1.0));
        if last.is_none_or(|last| step > last) {
            return self.0.push((step, value));
        }
        let at = self.0.partition_point(|&(known, _)| known < step);
        match self.0.get_mut(at).filter(|(known, _)| *known == step) {
            Some(point) => point.1 = value,
            None => self.0.insert(at, (step, value)),
        }
    }

    /// A later attempt goes on from a checkpoint, so what came after that is void.
    pub fn resume_with(&mut self, later: &Self) {
        if let Some(&(first, _)) = later.0.first() {
            self.0.truncate(self.0.partition_point(|&(step, _)| step < first));
            self.0.extend(&later.0);
        }
    }

    pub fn points(&self) -> &[(f64, f64)] {
        &self.0
    }

    pub fn finite(&self) -> impl Iterator<Item = (f64, f64)> {
        self.0.iter().copied().filter(|(_, value)| value.is_finite())
    }

    pub fn last(&self) -> Option<f64> {
        self.0.last().map(|&(_, value)| value)
    }

    /// The step from which it has had no finite value. A gap that it came back from is none.
    pub fn diverged_at(&self) -> Option<f64> {
        let tail = self.0.iter().rev().take_while(|(_, value)| !value.is_finite());
        tail.last().map(|&(step, _)| step)
    }
}

/// Finds metrics in the log of a program that knows nothing of labq.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub regex: Regex,
    /// Each metric, with the number of its group.
    pub metrics: Vec<(String, usize)>,
    pub step: Option<usize>,
}

impl Pattern {
    /// With `name`, that is the metric in its first plain group. Named groups are metrics too.
    pub fn new(name: Option<&str>, pattern: &str) -> Result<Self, Refusal> {
        let regex = Regex::new(pattern).map_err(|error| {
            let error = error.to_string();
            Refusal::new(
                format!("this is no regular expression ({})", error.lines().last().unwrap_or("")),
                "put a backslash before each of ( ) [ ] . * + ? that stands for itself, inside '…'",
            )
        })?;
        let groups: Vec<Option<&str>> = regex.capture_names().collect();
        let step = STEP_KEYS.iter().find_map(|key| groups.iter().position(|g| *g == Some(key)));
        let plain = (1..groups.len()).find(|&at| groups[at].is_none());
        let named = groups.iter().enumerate().filter_map(|(at, name)| Some(((*name)?, at)));
        let metrics = name.zip(plain).into_iter().chain(named);
        let metrics = metrics.filter(|(name, _)| !STEP_KEYS.contains(name));
        let metrics: Vec<_> = metrics.map(|(name, at)| (name.to_owned(), at)).collect();
        if metrics.is_empty() {
            let help = match name {
                Some(_) => r"put the value in a group, as in 'loss: (\S+)'",
                None => r"name a group after its metric, as in 'loss: (?<loss>\S+)'",
            };
            return Err(Refusal::new("this pattern has no group for a value", help));
        }
        Ok(Self { regex, metrics, step })
    }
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
        points.iter().for_each(|&(step, value)| curve.record(Some(step), value));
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
    fn only_a_curve_that_stays_away_has_diverged() {
        assert_eq!(curve(&[(1.0, f64::NAN), (2.0, 1.0)]).diverged_at(), None);
        assert_eq!(
            curve(&[(1.0, 1.0), (2.0, f64::INFINITY), (3.0, f64::NAN)]).diverged_at(),
            Some(2.0)
        );
    }
}
