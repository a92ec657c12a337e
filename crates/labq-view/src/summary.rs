//! One metric over the groups of a study, and the order of its rows.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, HashSet};

use labq_core::curve::{Curve, Curves};
use labq_core::goal::Goal;
use labq_core::run::State;
use labq_core::text::first_few;
use labq_core::value::{Params, Value};
use serde_json::json;

use crate::number::Style;
use crate::samples::Sample;
use crate::stats::Stats;
use crate::study::{Group, compare};

/// Which of a run's values stands for the run.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Pick {
    #[default]
    Last,
    /// The best value. Without a goal, no value is the best.
    Best,
    /// The value at the first step where another metric, with this goal, was best.
    At { metric: String, goal: Goal },
}

/// The settings that say which values count in a summary, and how its rows are ranked.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub pick: Pick,
    /// Whether runs that are under way count, with what they have so far.
    pub is_live: bool,
    /// The metric's direction, or `None` if that is not known, and then nothing is ranked.
    pub goal: Option<Goal>,
}

/// A table of one metric of one job, with a row for each group of runs.
#[derive(Debug, Clone)]
pub struct Summary {
    pub job: String,
    pub metric: String,
    pub goal: Option<Goal>,
    pub pick: Pick,
    /// The folds, seeds and the like over which its rows are pooled.
    pub pooled: Vec<String>,
    /// The versions of the rows, including those of rows that are cut off later.
    versions: BTreeSet<u32>,
    pub rows: Vec<Row>,
}

/// The results of one group of runs.
#[derive(Debug, Clone, Default)]
pub struct Row {
    /// The position of the row's group among those that the summary was made from.
    pub group: usize,
    pub params: Params,
    pub version: u32,
    pub configurations: Vec<u32>,
    /// The statistics of the finite values.
    pub stats: Option<Stats>,
    /// The number of runs that count, and have not diverged.
    pub sound: usize,
    /// The number of runs whose last value is NaN or infinite.
    pub diverged: usize,
    /// The number of runs that failed without diverging.
    pub failed: usize,
    pub unfinished: usize,
    /// The number of runs that a search has stopped, and that had not diverged. They never count.
    pub stopped: usize,
    /// The number of runs that have ended and give no value, without having failed or diverged.
    pub without: usize,
    /// The number of cancelled runs that have this metric, whether or not they count.
    pub cancelled: usize,
    /// The number of those that do not count, and so are also in `without`.
    pub cancelled_left_out: usize,
    /// The folds or splits on which the row has an outcome, as in `fold=3`.
    parts: BTreeSet<String>,
    /// The folds or splits that the row lacks, and that another row of its version has.
    pub missing: Vec<String>,
    /// The row's values, by the parameters that it is pooled over, apart from seeds.
    cells: BTreeMap<String, Vec<f64>>,
}

/// How far a row's mean can be trusted. Means are compared only within each of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reliability {
    Sound,
    /// Most of the row's runs diverged, so the mean of the others flatters it.
    Unstable,
    /// The row lacks some of the folds, which may be the hard ones.
    Partial,
    /// The row has no value.
    Empty,
}

impl Pick {
    /// Returns the metric that chooses the step, if another one does.
    pub fn metric(&self) -> Option<&str> {
        match self {
            Self::At { metric, .. } => Some(metric),
            Self::Last | Self::Best => None,
        }
    }
}

impl Summary {
    /// Summarises a metric, with the rows in the order of the groups.
    pub fn new(job: &str, metric: &str, groups: &[Group<'_>], options: &Options) -> Self {
        let row = |(position, group)| Row { group: position, ..Row::new(group, metric, options) };
        let mut rows: Vec<Row> = groups.iter().enumerate().map(row).collect();
        let mut parts: BTreeMap<u32, BTreeSet<String>> = BTreeMap::new();
        for row in &rows {
            parts.entry(row.version).or_default().extend(row.parts.iter().cloned());
        }
        for row in rows.iter_mut().filter(|row| !row.parts.is_empty()) {
            row.missing = parts[&row.version].difference(&row.parts).cloned().collect();
        }
        Self {
            job: job.to_owned(),
            metric: metric.to_owned(),
            goal: options.goal,
            pick: options.pick.clone(),
            pooled: groups.first().map(|group| group.pooled.clone()).unwrap_or_default(),
            versions: parts.into_keys().collect(),
            rows,
        }
    }

    /// Returns whether there is more than one version, so that each row must show its own.
    pub fn has_versions(&self) -> bool {
        self.versions.len() > 1
    }

    /// Sorts the newest version first, and within each version the best row, if there is a goal.
    pub fn sort_best_first(&mut self) {
        let goal = self.goal;
        self.rows.sort_by(|a, b| Row::rank(a, b, goal));
    }

    /// Sorts the rows by `mean`, `sd`, `n`, `version` or a parameter. Rows without it stay last.
    pub fn sort_by(&mut self, key: &str, is_descending: bool) {
        let is_parameter = self.columns().contains(&key);
        let sort_value = |row: &Row| match key {
            _ if is_parameter => row.params.get(key).cloned(),
            "mean" => row.stats.map(|stats| Value::Float(stats.mean)),
            "sd" => row.stats.and_then(|stats| stats.sd).map(Value::Float),
            "n" => Some(Value::Int(row.n() as i64)),
            "version" => Some(Value::Int(row.version.into())),
            _ => None,
        };
        self.rows.sort_by(|a, b| {
            let (a, b) = (sort_value(a), sort_value(b));
            let order = compare(a.as_ref(), b.as_ref());
            if is_descending && a.is_some() && b.is_some() { order.reverse() } else { order }
        });
        if key == "mean" && !is_parameter {
            self.rows.sort_by_key(|row| Reverse(row.version));
        }
    }

    /// Returns the names of the parameters in the rows.
    pub fn columns(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.rows
            .iter()
            .flat_map(|row| row.params.names())
            .filter(|name| seen.insert(*name))
            .collect()
    }

    /// Returns the number format that suits the means and their spread.
    pub fn style(&self) -> Style {
        let stats = || self.rows.iter().filter_map(|row| row.stats);
        let mut spreads: Vec<f64> = stats().filter_map(|stats| stats.sd).collect();
        spreads.sort_by(f64::total_cmp);
        Style::for_values(stats().map(|stats| stats.mean), spreads.get(spreads.len() / 2).copied())
    }

    pub fn json_rows(&self) -> impl Iterator<Item = serde_json::Value> {
        self.rows.iter().map(|row| {
            json!({
                "job": self.job,
                "params": row.params.to_plain_json(),
                "version": row.version,
                "metric": self.metric,
                "goal": self.goal,
                "at": self.pick.metric(),
                "n": row.n(),
                "mean": row.stats.map(|stats| stats.mean),
                "sd": row.stats.and_then(|stats| stats.sd),
                "ci95": row.stats.and_then(|stats| stats.ci95()),
                "diverged": row.diverged,
                "failed": row.failed,
                "unfinished": row.unfinished,
                "stopped": row.stopped,
                "without": row.without,
                "cancelled": row.cancelled,
                // Scripts read this key, though no row mixes versions.
                "mixed": false,
                "pooled": self.pooled,
                "missing": row.missing,
                "configurations": row.configurations,
            })
        })
    }
}

/// Returns the groups that have a curve, in the order of their ranking. Each has its position among
/// `groups`, and its row. Runs that are under way count.
pub fn ranking(groups: &[Group<'_>], metric: &str, goal: Option<Goal>) -> Vec<(usize, Row)> {
    let options = Options { is_live: true, goal, ..Options::default() };
    let rows = Summary::new("", metric, groups, &options).rows;
    let mut ranked: Vec<(usize, Row)> = rows.into_iter().enumerate().collect();
    ranked.retain(|(at, _)| groups[*at].runs().any(|run| run.curves.contains_key(metric)));
    ranked.sort_by(|(_, a), (_, b)| Row::rank(a, b, goal));
    ranked
}

impl Row {
    fn new(group: &Group<'_>, metric: &str, options: &Options) -> Self {
        let mut row = Self {
            params: group.params.clone(),
            version: group.version,
            configurations: group.configurations.iter().map(|c| c.number).collect(),
            ..Self::default()
        };
        let is_part = |name: &&String| Sample::named(name) != Some(Sample::Seed);
        let part_names: Vec<&String> = group.pooled.iter().filter(is_part).collect();
        let mut values = Vec::new();
        for (configuration, run) in group.members() {
            let curve = run.curves.get(metric);
            let has_diverged = curve.and_then(Curve::diverged_at).is_some();
            let counts = group.counts_ended(run) || (options.is_live && run.state.is_live());
            let value = if counts { value_of(&run.curves, metric, options) } else { None };
            if let Some(value) = value {
                values.push(value);
                let mut cell = configuration.params.clone();
                cell.retain(|name| {
                    row.params.get(name).is_none() && Sample::named(name) != Some(Sample::Seed)
                });
                row.cells.entry(cell.identity()).or_default().push(value);
            }
            row.unfinished += usize::from(run.state.is_live());
            if run.state == State::Cancelled && curve.is_some() && !has_diverged {
                row.cancelled += 1;
                row.cancelled_left_out += usize::from(value.is_none());
            }
            match run.state {
                _ if has_diverged => row.diverged += 1,
                _ if value.is_some() => row.sound += 1,
                State::Stopped => row.stopped += 1,
                State::Failed | State::Lost => row.failed += 1,
                State::Done | State::Cancelled | State::Blocked => row.without += 1,
                State::Queued | State::Running | State::Unknown => {}
            }
            if !part_names.is_empty() && (has_diverged || value.is_some()) {
                let mut part = configuration.params.clone();
                part.retain(|name| part_names.iter().any(|known| *known == name));
                if !part.is_empty() && part.names().any(|name| row.params.get(name).is_none()) {
                    row.parts.insert(part.to_string());
                }
            }
        }
        row.stats = Stats::of(&values);
        row
    }

    /// Returns the number of values in the mean.
    pub fn n(&self) -> usize {
        self.stats.map_or(0, |stats| stats.n)
    }

    /// Returns whether this row is better than the other on the folds and settings that both have,
    /// when each of those counts once.
    pub fn leads_like_for_like(&self, other: &Self, goal: Goal) -> bool {
        let mean = |values: &[f64]| Stats::of(values).map_or(0.0, |stats| stats.mean);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for (cell, values) in &self.cells {
            if let Some(others) = other.cells.get(cell) {
                ours.push(mean(values));
                theirs.push(mean(others));
            }
        }
        let (ours, theirs) = (mean(&ours), mean(&theirs));
        let is_rounding = (ours - theirs).abs() <= 1e-12 * ours.abs();
        !is_rounding && goal.order(ours, theirs).is_lt()
    }

    /// Returns how far the row's mean can be trusted.
    pub fn reliability(&self) -> Reliability {
        if self.stats.is_none() {
            Reliability::Empty
        } else if !self.missing.is_empty() {
            Reliability::Partial
        } else if self.diverged > self.sound {
            Reliability::Unstable
        } else {
            Reliability::Sound
        }
    }

    /// Orders two rows: the newer version first, and within a version the better row.
    pub fn rank(a: &Self, b: &Self, goal: Option<Goal>) -> Ordering {
        let order = b.version.cmp(&a.version).then(a.reliability().cmp(&b.reliability()));
        let Some(goal) = goal else { return order };
        let mean = |row: &Self| row.stats.map_or(0.0, |stats| stats.mean);
        order.then(goal.order(mean(a), mean(b)))
    }

    /// Describes what is wrong with the row's runs, as in `1 diverged, 2 unfinished`.
    pub fn note(&self) -> String {
        let counts = [
            (self.diverged, "diverged"),
            (self.failed, "failed"),
            (self.unfinished, "unfinished"),
            (self.stopped, "stopped"),
            (self.cancelled, "cancelled"),
            (self.without - self.cancelled_left_out, "without a value"),
        ];
        let counts = counts.iter().filter(|(n, _)| *n > 0);
        let mut parts: Vec<String> = counts.map(|(n, what)| format!("{n} {what}")).collect();
        if !self.missing.is_empty() {
            parts.push(format!("lacks {}", first_few(&self.missing, 3)));
        }
        parts.join(", ")
    }
}

fn value_of(curves: &Curves, metric: &str, options: &Options) -> Option<f64> {
    let curve = curves.get(metric)?;
    let value = match &options.pick {
        Pick::Last => curve.last()?,
        Pick::Best => curve.best(options.goal?)?.1,
        // A value from a step nearby would belong to other weights.
        Pick::At { metric, goal } => {
            let chooser = curves.get(metric).filter(|other| curve.shares_steps_with(other))?;
            curve.at(chooser.best(*goal)?.0)?
        }
    };
    value.is_finite().then_some(value)
}
