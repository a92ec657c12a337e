//! One metric over the groups of a study: which is best, and by how much.

use std::cmp::Ordering;
use std::collections::HashSet;

use labq_core::curve::Curve;
use labq_core::run::State;
use labq_core::value::{Params, Value};
use serde_json::json;

use crate::number::Style;
use crate::stats::Stats;
use crate::study::{Group, compare};

/// A metric with one of these in its name is better when it is lower.
const COSTS: [&str; 21] = [
    "loss",
    "err",
    "error",
    "mse",
    "rmse",
    "mae",
    "nll",
    "ppl",
    "perplexity",
    "pp",
    "wer",
    "cer",
    "fid",
    "time",
    "seconds",
    "cost",
    "eer",
    "distance",
    "hausdorff",
    "latency",
    "regret",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Min,
    Max,
}

impl Goal {
    pub fn guess(metric: &str) -> Self {
        let (mut name, mut before) = (String::new(), ' ');
        for letter in metric.chars() {
            // As in valMSE.
            name.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
            name.extend(letter.to_lowercase());
            before = letter;
        }
        let mut words = name.split(|c: char| !c.is_alphabetic());
        if name.contains("loss") || words.any(|word| COSTS.contains(&word)) {
            Self::Min
        } else {
            Self::Max
        }
    }

    /// The better comes first.
    fn order(self, a: f64, b: f64) -> Ordering {
        if self == Self::Min { a.total_cmp(&b) } else { b.total_cmp(&a) }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Each run's best value counts, and not its last.
    pub takes_best: bool,
    /// Runs that are under way count with what they have so far.
    pub is_live: bool,
    pub goal: Option<Goal>,
}

#[derive(Debug, Clone)]
pub struct Summary {
    pub job: String,
    pub metric: String,
    pub goal: Goal,
    pub takes_best: bool,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone, Default)]
pub struct Row {
    pub params: Params,
    pub configurations: Vec<u32>,
    /// Over the finite values.
    pub stats: Option<Stats>,
    /// Runs whose last value is NaN or infinite, and those that failed otherwise.
    pub diverged: usize,
    pub failed: usize,
    pub unfinished: usize,
    /// Runs that are done without this metric, or were cancelled or blocked.
    pub without: usize,
    /// The runs that count were made with different code or commands.
    pub is_mixed: bool,
}

/// The best row, and the interval of its lead over the next.
#[derive(Debug, Clone, Copy)]
pub struct Winner<'a> {
    pub row: &'a Row,
    pub next: &'a Row,
    pub lead: f64,
    pub ci95: Option<(f64, f64)>,
}

impl Summary {
    /// In the order of the groups.
    pub fn new(job: &str, metric: &str, groups: &[Group<'_>], options: Options) -> Self {
        let goal = options.goal.unwrap_or_else(|| Goal::guess(metric));
        let value = |curve: &Curve| match options.takes_best {
            true => curve.finite().map(|(_, value)| value).min_by(|&a, &b| goal.order(a, b)),
            false => curve.last().filter(|last| last.is_finite()),
        };
        let row = |group: &Group<'_>| {
            let configurations = group.configurations.iter().map(|c| c.number).collect();
            let mut row = Row { params: group.params.clone(), configurations, ..Row::default() };
            let (mut values, mut versions) = (Vec::new(), HashSet::new());
            for run in group.runs() {
                let curve = run.curves.get(metric);
                let has_diverged = curve.and_then(Curve::diverged_at).is_some();
                row.diverged += usize::from(has_diverged);
                row.failed +=
                    usize::from(!has_diverged && matches!(run.state, State::Failed | State::Lost));
                row.unfinished += usize::from(run.state.is_live());
                let counts = run.state == State::Done || (options.is_live && run.state.is_live());
                let is_dropped =
                    !has_diverged && matches!(run.state, State::Cancelled | State::Blocked);
                row.without +=
                    usize::from(is_dropped || (run.state == State::Done && curve.is_none()));
                versions.extend(run.made_with.as_ref().filter(|_| counts && curve.is_some()));
                values.extend(curve.filter(|_| counts).and_then(value));
            }
            Row { stats: Stats::of(&values), is_mixed: versions.len() > 1, ..row }
        };
        let (job, metric, rows) =
            (job.to_owned(), metric.to_owned(), groups.iter().map(row).collect());
        Self { job, metric, goal, takes_best: options.takes_best, rows }
    }

    /// A mean over the runs that survived flatters its row, so those that diverged come later.
    fn rank(&self) -> impl Fn(&Row, &Row) -> Ordering + use<> {
        let goal = self.goal;
        move |a, b| {
            let class = |row: &Row| (row.stats.is_none(), row.diverged > 0);
            let mean = |row: &Row| row.stats.map_or(0.0, |stats| stats.mean);
            class(a).cmp(&class(b)).then(goal.order(mean(a), mean(b)))
        }
    }

    pub fn sort_best_first(&mut self) {
        let rank = self.rank();
        self.rows.sort_by(rank);
    }

    /// By `mean`, `sd`, `n` or a parameter. Rows without it stay last.
    pub fn sort_by(&mut self, key: &str, is_descending: bool) {
        let figure = |row: &Row| match key {
            _ if row.params.get(key).is_some() => row.params.get(key).cloned(),
            "mean" => row.stats.map(|stats| Value::Float(stats.mean)),
            "sd" => row.stats.and_then(|stats| stats.sd).map(Value::Float),
            "n" => Some(Value::Int(row.n() as i64)),
            _ => None,
        };
        self.rows.sort_by(|a, b| {
            let (a, b) = (figure(a), figure(b));
            let order = compare(a.as_ref(), b.as_ref());
            if is_descending && a.is_some() && b.is_some() { order.reverse() } else { order }
        });
    }

    pub fn winner(&self) -> Option<Winner<'_>> {
        let (mut ranked, rank) = (self.rows.iter().collect::<Vec<_>>(), self.rank());
        ranked.sort_by(|a, b| rank(a, b));
        let [row, next, ..] = ranked[..] else { return None };
        let (mut ours, mut theirs) = (row.stats?, next.stats?);
        if self.goal == Goal::Min {
            std::mem::swap(&mut ours, &mut theirs);
        }
        Some(Winner { row, next, lead: ours.mean - theirs.mean, ci95: ours.ci95_of_lead(&theirs) })
    }

    /// The names of the parameters in its rows.
    pub fn columns(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        self.rows
            .iter()
            .flat_map(|row| row.params.names())
            .filter(|name| seen.insert(*name))
            .collect()
    }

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
                "metric": self.metric,
                "n": row.n(),
                "mean": row.stats.map(|stats| stats.mean),
                "sd": row.stats.and_then(|stats| stats.sd),
                "ci95": row.stats.and_then(|stats| stats.ci95()),
                "diverged": row.diverged,
                "failed": row.failed,
                "unfinished": row.unfinished,
                "without": row.without,
                "mixed": row.is_mixed,
                "configurations": row.configurations,
            })
        })
    }
}

/// The best of the groups in their own order, and the rows of the others.
pub fn best<'a>(
    mut groups: Vec<Group<'a>>,
    metric: &str,
    options: Options,
    most: usize,
) -> (Vec<Group<'a>>, Vec<Row>) {
    let mut summary = Summary::new("", metric, &groups, options);
    summary.sort_best_first();
    let others = summary.rows.split_off(most.min(groups.len()));
    let kept: HashSet<String> = summary.rows.iter().map(|row| row.params.identity()).collect();
    groups.retain(|group| kept.contains(&group.params.identity()));
    (groups, others)
}

impl Row {
    pub fn n(&self) -> usize {
        self.stats.map_or(0, |stats| stats.n)
    }

    /// `1 diverged, 2 unfinished`.
    pub fn note(&self) -> String {
        let counts = [
            (self.diverged, "diverged"),
            (self.failed, "failed"),
            (self.unfinished, "unfinished"),
            (self.without, "without a value"),
        ];
        let parts = counts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}"));
        parts
            .chain(self.is_mixed.then(|| "made with different code".to_owned()))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Winner<'_> {
    /// With parameters that are safe in a terminal.
    pub fn sentence(&self, style: Style) -> String {
        let Self { row, next, lead, ci95 } = self;
        let (best, other) = (&row.params, &next.params);
        if *lead < 0.0 {
            return format!("Best without diverging: {best}.");
        } else if *lead == 0.0 {
            return format!("Best: {best}, level with {other}.");
        }
        let sureness = match ci95 {
            None => "; a single run cannot tell how sure that is".to_owned(),
            Some((low, high)) => {
                let doubt = if *low <= 0.0 { ", so that may be chance" } else { "" };
                format!(" (95% interval {} to {}{doubt})", style.show(*low), style.show(*high))
            }
        };
        format!("Best: {best}, ahead of {other} by {}{sureness}.", style.show(*lead))
    }
}
