//! A study in the form that the page draws, the same for the server and the report.

use std::collections::{BTreeMap, HashSet};

use labq_core::UserError;
use labq_core::curve::Curves;
use labq_core::goal::Goal;
use labq_core::run::State;
use labq_core::value::Params;
use labq_view::chart::{Line, Point};
use labq_view::study::{Group, Study, has_versions};
use labq_view::summary::{Options, Row, Summary};
use labq_view::verdict::Verdict;
use serde::Serialize;
use serde_json::{Value as Json, json};

/// About one for every three pixels.
const MOST_POINTS: usize = 250;

#[derive(Debug, Serialize)]
pub struct Table {
    goal: Option<Goal>,
    columns: Vec<String>,
    has_versions: bool,
    /// The folds, seeds and the like over which its rows are pooled.
    pooled: Vec<String>,
    /// The newest version first, and within each the best row.
    pub rows: Vec<TableRow>,
    /// The sentence about the first row, if that has won.
    winner: Option<String>,
    /// The sentence that says why no row has won.
    no_winner: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct TableRow {
    pub key: String,
    version: u32,
    configurations: Vec<u32>,
    /// By column. As text, since JavaScript would round a large seed.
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

#[derive(Debug, Serialize)]
pub struct Trace {
    label: String,
    points: Vec<TracePoint>,
    diverged_at: Vec<f64>,
}

/// Step, runs, mean and interval. Single precision is plenty for pixels, and half the text.
type TracePoint = (f64, usize, f32, Option<(f32, f32)>);

/// What there is to choose from.
pub fn outline(study: &Study) -> Json {
    let mut states: BTreeMap<State, usize> = BTreeMap::new();
    study.runs().for_each(|run| *states.entry(run.state).or_default() += 1);
    let varying = study.varying();
    let mut fixed = study.configurations.first().map(|c| c.params.clone()).unwrap_or_default();
    fixed.retain(|name| !varying.contains(&name));
    // By the only parameter that varies, the groups would be the configurations.
    let mut groupings: Vec<String> = Vec::new();
    if varying.len() > 1 {
        groupings.extend(varying.iter().map(|&name| name.to_owned()));
    }
    // By all of them, each fold or seed has a row of its own.
    let groups = study.groups(&[], &[]).unwrap_or_default();
    if groups.first().is_some_and(|group| !group.pooled.is_empty()) {
        groupings.push(varying.join(","));
    }
    json!({
        "name": study.job,
        "metrics": study.metrics(),
        "groupings": groupings,
        "fixed": as_text(&fixed),
        "states": states,
    })
}

pub fn as_text(params: &Params) -> Vec<(&str, String)> {
    params.iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// `by` is empty, or names parameters with commas between them.
pub fn groups<'a>(study: &'a Study, by: &str) -> Result<Vec<Group<'a>>, UserError> {
    let by: Vec<String> = match study.check_parameter(by) {
        Ok(()) => vec![by.to_owned()],
        Err(_) => by.split_terminator(',').map(str::to_owned).collect(),
    };
    study.groups(&[], &by)
}

/// For a metric without a goal, it has each run's last value, since none is the best.
pub fn table(job: &str, metric: &str, groups: &[Group<'_>], mut options: Options) -> Table {
    options.takes_best &= options.goal.is_some();
    let mut summary = Summary::new(job, metric, groups, options);
    summary.sort_best_first();
    let (style, columns) = (summary.style(), summary.columns());
    let row = |row: &Row| {
        let (mean, sd) = (row.stats.map(|stats| stats.mean), row.stats.and_then(|stats| stats.sd));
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
    let (winner, no_winner) = match Verdict::of(&summary) {
        Some(Verdict::Winner(text)) => (Some(text), None),
        Some(Verdict::NoWinner(text)) => (None, Some(text)),
        None => (None, None),
    };
    Table {
        goal: summary.goal,
        has_versions: summary.has_versions(),
        pooled: summary.pooled.clone(),
        rows: summary.rows.iter().map(row).collect(),
        winner,
        no_winner,
        columns: columns.into_iter().map(str::to_owned).collect(),
    }
}

/// Names a row by its first configuration, and after the first version by that too: `3`, `3v2`.
fn key(configuration: Option<u32>, version: u32) -> String {
    let number = configuration.unwrap_or_default();
    if version > 1 { format!("{number}v{version}") } else { number.to_string() }
}

/// Of the groups with these keys, as far as they have a curve.
pub fn traces(metric: &str, groups: &[Group<'_>], keys: &HashSet<&str>) -> BTreeMap<String, Trace> {
    let (mut traces, has_versions) = (BTreeMap::new(), has_versions(groups));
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

/// One for each metric of a run.
pub fn own_traces(curves: &Curves) -> Vec<Trace> {
    curves
        .iter()
        .map(|(metric, curve)| Line::through(metric, &[curve], MOST_POINTS).into())
        .collect()
}

impl From<Line> for Trace {
    fn from(Line { label, points, diverged_at, .. }: Line) -> Self {
        let narrow = |value: f64| (value as f32).clamp(f32::MIN, f32::MAX);
        let point = |Point { step, n, mean, ci95 }| {
            (step, n, narrow(mean), ci95.map(|(low, high)| (narrow(low), narrow(high))))
        };
        Self { label, points: points.into_iter().map(point).collect(), diverged_at }
    }
}
