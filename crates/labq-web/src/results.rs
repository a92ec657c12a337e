//! A study in the form that the page draws, the same for the server and the report.

use std::collections::{BTreeMap, HashSet};

use labq_core::UserError;
use labq_core::curve::Curves;
use labq_core::goal::Goal;
use labq_core::run::State;
use labq_core::value::Params;
use labq_view::chart::{Line, Point};
use labq_view::comparison::Comparison;
use labq_view::study::{Group, Study, has_versions};
use labq_view::summary::{Options, Pick, Row};
use labq_view::verdict::Verdict;
use serde::Serialize;
use serde_json::{Value as Json, json};

/// The most points of a curve, which is about one for every three pixels.
const MOST_POINTS: usize = 250;

/// The 95% interval of two values is this many times as wide as the distance between them.
const WIDTH_FOR_TWO: f64 = 12.706_204_736;

/// The results table for one metric of a job.
#[derive(Debug, Serialize)]
pub struct Table {
    goal: Option<Goal>,
    columns: Vec<String>,
    has_versions: bool,
    /// The folds, seeds and the like over which its rows are pooled.
    pooled: Vec<String>,
    /// The rows, with the newest version first, and within each version the best row first.
    pub rows: Vec<TableRow>,
    /// The sentence about the first row, if that has won.
    winner: Option<String>,
    /// The sentence that says why no row has won.
    no_winner: Option<String>,
}

/// The statistics of one group of runs.
#[derive(Debug, Serialize)]
pub struct TableRow {
    pub key: String,
    version: u32,
    configurations: Vec<u32>,
    /// The parameter values by column. They are text, since JavaScript would round a large seed.
    values: Vec<Option<String>>,
    n: usize,
    mean: Option<f64>,
    sd: Option<f64>,
    ci95: Option<(f64, f64)>,
    /// The mean, the deviation and the interval's ends, as `labq results` prints them.
    shown: [Option<String>; 4],
    diverged: usize,
    note: String,
}

/// One curve of a chart.
#[derive(Debug, Serialize)]
pub struct Trace {
    label: String,
    points: Vec<TracePoint>,
    diverged_at: Vec<f64>,
}

/// A point's step, number of runs, mean and band. Single precision is plenty for pixels, and
/// takes half the text.
type TracePoint = (f64, usize, f32, Option<(f32, f32)>);

/// Describes a study for the page: the metrics and groupings to choose from, its fixed parameters
/// and its runs' states.
pub fn outline(study: &Study) -> Json {
    let mut states: BTreeMap<State, usize> = BTreeMap::new();
    for run in study.runs() {
        *states.entry(run.state).or_default() += 1;
    }
    let varying = study.varying();
    let mut fixed = study.configurations.first().map(|c| c.params.clone()).unwrap_or_default();
    fixed.retain(|name| !varying.contains(&name));
    // If only one parameter varies, grouping by it would just give the configurations.
    let mut groupings: Vec<String> = Vec::new();
    if varying.len() > 1 {
        groupings.extend(varying.iter().map(|&name| name.to_owned()));
    }
    // Grouping by all parameters gives each fold or seed a row of its own.
    let groups = study.groups(&[], &[]).unwrap_or_default();
    if groups.first().is_some_and(|group| !group.pooled.is_empty()) {
        groupings.push(varying.join(","));
    }
    // Pooling over the only column would leave a single row.
    let has_column = |name: &&str| groups.iter().any(|group| group.params.get(name).is_some());
    let columns: Vec<&str> = varying.iter().copied().filter(has_column).collect();
    let has_choice = columns.len() > 1 && study.configurations.len() > 1;
    let poolings = if has_choice { columns } else { Vec::new() };
    let metrics = study.metrics_in_order();
    let goals: BTreeMap<&str, Goal> =
        metrics.iter().filter_map(|&metric| Some((metric, study.goal(metric)?))).collect();
    json!({
        "name": study.job,
        "metrics": metrics,
        "goals": goals,
        "groupings": groupings,
        "poolings": poolings,
        "fixed": as_text(&fixed),
        "states": states,
    })
}

pub fn as_text(params: &Params) -> Vec<(&str, String)> {
    params.iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// Groups a study's runs. `by` and `over` are empty, or name parameters with commas between them.
pub fn groups<'a>(study: &'a Study, by: &str, over: &str) -> Result<Vec<Group<'a>>, UserError> {
    let names = |list: &str| match study.check_parameter(list) {
        Ok(()) => vec![list.to_owned()],
        Err(_) => list.split_terminator(',').map(str::to_owned).collect(),
    };
    study.groups_over(&[], &names(by), &names(over))
}

/// Returns the options for a metric. Without a goal, each run's last value stands in for its best.
pub fn options(pick: Pick, goal: Option<Goal>, is_live: bool) -> Options {
    let pick = if pick == Pick::Best && goal.is_none() { Pick::Last } else { pick };
    Options { pick, is_live, goal }
}

/// Builds the table for one metric. The page joins several of these by their rows' keys.
pub fn table(
    study: &Study,
    metric: &str,
    groups: &[Group<'_>],
    options: &Options,
) -> Result<Table, UserError> {
    let comparison = Comparison::new(study, &[metric], groups, options)
        .ok_or_else(|| UserError::new("a table has no metric", "report this bug"))?;
    let summary = comparison.first();
    let style = summary.style();
    let columns = summary.columns();
    let row = |row: &Row| {
        let mean = row.stats.map(|stats| stats.mean);
        let sd = row.stats.and_then(|stats| stats.sd);
        let ci95 = row.stats.and_then(|stats| stats.ci95());
        let (low, high) = ci95.unzip();
        TableRow {
            key: key(row.configurations.first().copied(), row.version),
            version: row.version,
            configurations: row.configurations.clone(),
            values: columns.iter().map(|name| Some(row.params.get(name)?.to_string())).collect(),
            n: row.n(),
            mean,
            sd,
            ci95,
            shown: [mean, sd, low, high].map(|figure| figure.map(|figure| style.show(figure))),
            diverged: row.diverged,
            note: row.note(),
        }
    };
    let (winner, no_winner) = match comparison.verdict.clone() {
        Some(Verdict::Winner(text)) => (Some(text), None),
        Some(Verdict::NoWinner(text)) => (None, Some(text)),
        None => (None, None),
    };
    Ok(Table {
        goal: summary.goal,
        has_versions: summary.has_versions(),
        pooled: summary.pooled.clone(),
        rows: summary.rows.iter().map(row).collect(),
        winner,
        no_winner,
        columns: columns.into_iter().map(str::to_owned).collect(),
    })
}

/// Names a row by its first configuration, and by its version if that is not the first: `3`, `3v2`.
fn key(configuration: Option<u32>, version: u32) -> String {
    let number = configuration.unwrap_or_default();
    if version > 1 { format!("{number}v{version}") } else { number.to_string() }
}

/// Returns the curves of the groups with these keys, leaving out groups that have none.
pub fn traces(metric: &str, groups: &[Group<'_>], keys: &HashSet<&str>) -> BTreeMap<String, Trace> {
    let mut traces = BTreeMap::new();
    let has_versions = has_versions(groups);
    for group in groups {
        let key = key(group.configurations.first().map(|first| first.number), group.version);
        if keys.contains(key.as_str())
            && let Some(line) = Line::of(group, metric, MOST_POINTS)
        {
            let line = if has_versions { line.of_version(group.version) } else { line };
            traces.insert(key, line.into());
        }
    }
    traces
}

/// Returns one curve for each metric of a single run.
pub fn run_traces(curves: &Curves) -> Vec<Trace> {
    curves
        .iter()
        .map(|(metric, curve)| Line::through(metric, &[curve], MOST_POINTS).into())
        .collect()
}

impl From<Line> for Trace {
    fn from(Line { label, points, diverged_at, .. }: Line) -> Self {
        let narrow = |value: f64| (value as f32).clamp(f32::MIN, f32::MAX);
        // The interval of two runs would fill the chart, so their band just spans their values.
        let point = |Point { step, n, mean, ci95 }| {
            let shrinkage = if n == 2 { WIDTH_FOR_TWO } else { 1.0 };
            let end = |end: f64| narrow(mean + (end - mean) / shrinkage);
            (step, n, narrow(mean), ci95.map(|(low, high)| (end(low), end(high))))
        };
        Self { label, points: points.into_iter().map(point).collect(), diverged_at }
    }
}
