//! A study in the form that the page draws, the same for the server and the report.

use std::collections::{BTreeMap, HashMap};

use labq_core::Refusal;
use labq_core::curve::Curves;
use labq_core::run::State;
use labq_core::value::Params;
use labq_view::chart::{Line, Point};
use labq_view::study::{Group, Study};
use labq_view::summary::{Goal, Options, Row, Summary};
use serde::Serialize;
use serde_json::{Value as Json, json};

/// About one for every three pixels.
const MOST_POINTS: usize = 250;

#[derive(Debug, Serialize)]
pub struct Table {
    goal: Goal,
    columns: Vec<String>,
    /// The best first.
    pub rows: Vec<TableRow>,
    winner: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct TableRow {
    /// The number of its first configuration.
    pub key: u32,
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
    let groupings = if varying.len() > 1 { varying } else { Vec::new() };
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
pub fn groups<'a>(study: &'a Study, by: &str) -> Result<Vec<Group<'a>>, Refusal> {
    let by: Vec<String> = match study.check_parameter(by) {
        Ok(()) => vec![by.to_owned()],
        Err(_) => by.split_terminator(',').map(str::to_owned).collect(),
    };
    study.groups(&[], &by)
}

pub fn table(job: &str, metric: &str, groups: &[Group<'_>], options: Options) -> Table {
    let mut summary = Summary::new(job, metric, groups, options);
    summary.sort_best_first();
    let (style, columns) = (summary.style(), summary.columns());
    let row = |row: &Row| {
        let (mean, sd) = (row.stats.map(|stats| stats.mean), row.stats.and_then(|stats| stats.sd));
        let ci95 = row.stats.and_then(|stats| stats.ci95());
        let (low, high) = ci95.unzip();
        TableRow {
            key: row.configurations.first().copied().unwrap_or_default(),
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
    Table {
        goal: summary.goal,
        rows: summary.rows.iter().map(row).collect(),
        winner: summary.winner().map(|winner| winner.sentence(style)),
        columns: columns.into_iter().map(str::to_owned).collect(),
    }
}

/// Of the groups with these keys, as far as they have a curve.
pub fn traces(metric: &str, groups: &[Group<'_>], keys: &[u32]) -> BTreeMap<u32, Trace> {
    let by_key: HashMap<u32, &Group<'_>> =
        groups.iter().filter_map(|g| Some((g.configurations.first()?.number, g))).collect();
    let trace = |key: &u32| Some((*key, Line::of(by_key.get(key)?, metric, MOST_POINTS)?.into()));
    keys.iter().filter_map(trace).collect()
}

/// One for each metric of a run.
pub fn own_traces(curves: &Curves) -> Vec<Trace> {
    curves
        .iter()
        .map(|(metric, curve)| Line::through(metric, &[curve], MOST_POINTS).into())
        .collect()
}

impl From<Line> for Trace {
    fn from(Line { label, points, diverged_at }: Line) -> Self {
        let narrow = |value: f64| (value as f32).clamp(f32::MIN, f32::MAX);
        let point = |Point { step, n, mean, ci95 }| {
            (step, n, narrow(mean), ci95.map(|(low, high)| (narrow(low), narrow(high))))
        };
        Self { label, points: points.into_iter().map(point).collect(), diverged_at }
    }
}
