//! The course of a search: the best value so far, and the metric against each parameter.

use std::collections::BTreeSet;

use labq_core::goal::Goal;
use labq_core::run::{RunId, State};
use labq_core::search::Search;
use labq_core::text::printable;
use labq_core::value::{Params, Value};
use serde_json::json;

use crate::chart::{Chart, Line, Mark, Point};
use crate::number::{Style, as_number};
use crate::study::{Configuration, Group, Study, compare};

/// A parameter with more numbers than this is summarised in so many ranges.
const MAX_LEVELS: usize = 4;

/// What the views need to know of a job's search.
#[derive(Debug, Clone)]
pub struct SearchOutline {
    pub metric: String,
    /// The searched parameters, each with whether its scale is logarithmic.
    pub parameters: Vec<(String, bool)>,
}

impl From<&Search> for SearchOutline {
    fn from(search: &Search) -> Self {
        let parameters = search.space.iter().map(|(name, it)| (name.into(), it.is_logarithmic()));
        Self { metric: search.metric.clone(), parameters: parameters.collect() }
    }
}

/// Says why the winner of a search cannot be taken at its word, and what to do about that.
pub fn how_to_confirm(job: &str) -> String {
    printable(&format!(
        "The best of many runs is partly the luckiest, so its value flatters it. To confirm it on \
         fresh seeds, add a job with from = {{ job = \"{job}\", best = 3 }} and reps = 5."
    ))
}

/// The last values of one metric in the runs of a job's newest version, in the runs' order.
#[derive(Debug)]
pub struct Course<'a> {
    pub study: &'a Study,
    metric: &'a str,
    goal: Option<Goal>,
    runs: Vec<Visit<'a>>,
    /// The values outside the space that all of its runs have, and that others of the job lack.
    pub fixed: Params,
}

/// One run of a course.
#[derive(Debug)]
struct Visit<'a> {
    id: &'a RunId,
    params: &'a Params,
    state: State,
    /// Its last value, if that is finite.
    value: Option<f64>,
    /// The best value of the finished runs up to this one.
    best: Option<f64>,
}

impl Visit<'_> {
    /// Returns its value, if the run is in this state.
    fn value_if(&self, state: State) -> Option<f64> {
        self.value.filter(|_| self.state == state)
    }

    /// Whether it has failed, or has ended without a finite value.
    fn is_bad(&self) -> bool {
        let has_ended = matches!(self.state, State::Done | State::Stopped);
        self.state == State::Failed || (has_ended && self.value.is_none())
    }
}

impl<'a> Course<'a> {
    /// Follows any metric through the runs of these groups.
    pub fn new(study: &'a Study, groups: &[Group<'a>], metric: &'a str) -> Self {
        let has_begun = |group: &&Group<'_>| group.runs().any(|run| !run.curves.is_empty());
        let newest = groups.iter().filter(has_begun).map(|group| group.version).max();
        let groups = groups.iter().filter(|group| Some(group.version) == newest);
        let mut members: Vec<_> = groups.flat_map(Group::members).collect();
        members.sort_by_key(|(_, run)| &run.id);
        let (goal, mut best, mut runs) = (study.goal(metric), None, Vec::new());
        for (configuration, run) in members {
            let value = run.curves.get(metric).and_then(|it| it.last()).filter(|it| it.is_finite());
            if run.state == State::Done {
                best = best_of(best.into_iter().chain(value), goal);
            }
            let params = &configuration.params;
            runs.push(Visit { id: &run.id, params, state: run.state, value, best });
        }
        Self { study, metric, goal, runs, fixed: Params::default() }
    }

    /// Follows the metric of the job's search, if it has one. Runs with other values outside the
    /// space than the newest has belong to another search, and are left out.
    pub fn of_search(study: &'a Study, groups: &[Group<'a>]) -> Option<Self> {
        let SearchOutline { metric, parameters } = study.search.as_ref()?;
        let mut outside = study.varying();
        outside.retain(|name| parameters.iter().all(|(searched, _)| searched != name));
        let fixed_of = |configuration: &Configuration| {
            let mut fixed = configuration.params.clone();
            fixed.retain(|name| outside.contains(&name));
            fixed
        };
        let begun =
            groups.iter().flat_map(Group::members).filter(|(_, run)| !run.curves.is_empty());
        let newest = begun.max_by_key(|(configuration, run)| (run.version, configuration.number));
        let Some((newest, _)) = newest.filter(|_| study.configurations.len() > 1) else {
            return Some(Self::new(study, groups, metric));
        };
        let (fixed, mut groups) = (fixed_of(newest), groups.to_vec());
        for group in &mut groups {
            group.configurations.retain(|it| fixed_of(it).identity() == fixed.identity());
        }
        Some(Self { fixed, ..Self::new(study, &groups, metric) })
    }

    pub fn metric(&self) -> &str {
        self.metric
    }

    fn searched(&self) -> impl Iterator<Item = &'a (String, bool)> {
        self.study.search.iter().flat_map(|search| &search.parameters)
    }

    pub fn json(&self) -> serde_json::Value {
        let run = |Visit { id, params, state, value, best }: &Visit<'_>| {
            json!({"run": id, "params": params.to_plain_json(), "state": state, "value": value,
                   "best": best})
        };
        let runs: Vec<_> = self.runs.iter().map(run).collect();
        json!({"job": self.study.job, "metric": self.metric, "goal": self.goal, "runs": runs})
    }

    /// Returns the chart of the best so far, and then one for each searched parameter.
    pub fn charts(&self) -> Vec<Chart> {
        let mut progress = self.scatter("configuration", |run| Some(run.id.config.into()));
        let mut stairs: Vec<(f64, f64)> = Vec::new();
        for run in self.runs.iter().filter(|run| run.value.is_some()) {
            let at = f64::from(run.id.config);
            let before = stairs.last().map(|&(_, best)| best).filter(|it| Some(*it) != run.best);
            stairs.extend(before.into_iter().chain(run.best).map(|best| (at, best)));
        }
        progress.lines.push(line("best so far", Mark::Curve, stairs));
        [progress].into_iter().chain(self.searched().map(|(name, _)| self.against(name))).collect()
    }

    /// Returns the chart of the metric against a parameter.
    pub fn against(&self, name: &str) -> Chart {
        let values = self.values_of(name);
        if values.iter().all(|value| as_number(value).is_some()) {
            let is_x_log = self.searched().any(|(own, is_log)| own == name && *is_log);
            return Chart {
                is_x_log,
                ..self.scatter(name, |run| as_number(run.params.get(name)?))
            };
        }
        let place = |run: &Visit<'_>| {
            let own = run.params.get(name)?.identity();
            Some(values.iter().position(|value| value.identity() == own)? as f64)
        };
        let x_categories = values.iter().map(|value| printable(&value.to_string())).collect();
        Chart { x_categories, ..self.scatter(name, place) }
    }

    /// Returns the distinct values that the runs have for a parameter, in order.
    fn values_of(&self, name: &str) -> Vec<&'a Value> {
        let mut seen = BTreeSet::new();
        let all = self.runs.iter().filter_map(|run| run.params.get(name));
        let mut values: Vec<&Value> = all.filter(|value| seen.insert(value.identity())).collect();
        values.sort_by(|a, b| compare(Some(a), Some(b)));
        values
    }

    /// Draws a dot for each run that has ended. Those that are bad, or far worse than the rest, lie
    /// on the edge.
    fn scatter(&self, x_label: &str, x: impl Fn(&Visit<'_>) -> Option<f64>) -> Chart {
        let (low, high) = self.range();
        let worst = if self.goal == Some(Goal::Max) { low } else { high };
        let dots = |y: &dyn Fn(&Visit<'_>) -> Option<f64>| {
            self.runs.iter().filter_map(|run| Some((x(run)?, y(run)?.max(low).min(high)))).collect()
        };
        let mut lines = vec![
            line("done", Mark::Dot, dots(&|run| run.value_if(State::Done))),
            line("stopped", Mark::FaintDot, dots(&|run| run.value_if(State::Stopped))),
            line("failed or diverged", Mark::Cross, dots(&|run| run.is_bad().then_some(worst))),
        ];
        lines.retain(|line| !line.points.is_empty());
        Chart {
            x_label: x_label.to_owned(),
            y_label: self.metric.to_owned(),
            lines,
            ..Chart::default()
        }
    }

    /// Returns the lowest and the highest value to show. A few bad ones must not flatten the rest.
    fn range(&self) -> (f64, f64) {
        let ended = self.runs.iter().filter(|it| matches!(it.state, State::Done | State::Stopped));
        let mut values: Vec<f64> = ended.filter_map(|run| run.value).collect();
        values.sort_by(f64::total_cmp);
        let (Some(&low), Some(&high)) = (values.first(), values.last()) else { return (0.0, 1.0) };
        let quarter = (values.len() - 1) / 4;
        match self.goal {
            Some(Goal::Min) if values[values.len() - 1 - quarter] > low => {
                (low, high.min(low + 3.0 * (values[values.len() - 1 - quarter] - low)))
            }
            Some(Goal::Max) if values[quarter] < high => {
                (low.max(high - 3.0 * (high - values[quarter])), high)
            }
            _ => (low, high),
        }
    }

    /// Returns the header and the rows of a table, with a row for each value or range of values of
    /// each searched parameter.
    pub fn by_parameter(&self) -> ([&'static str; 6], Vec<Vec<String>>) {
        let style =
            Style::for_values(self.runs.iter().filter_map(|it| it.value_if(State::Done)), None);
        let mut rows = Vec::new();
        for (name, _) in self.searched() {
            let values = self.values_of(name);
            let are_numbers = values.iter().all(|value| as_number(value).is_some());
            let size = if are_numbers { values.len().div_ceil(MAX_LEVELS).max(1) } else { 1 };
            for (position, level) in values.chunks(size).enumerate() {
                let identities: BTreeSet<String> = level.iter().map(|it| it.identity()).collect();
                let has = |value: &Value| identities.contains(&value.identity());
                let runs = self.runs.iter().filter(|run| run.params.get(name).is_some_and(has));
                let with = |state| runs.clone().filter_map(move |run| run.value_if(state));
                let label = match level {
                    [first, .., last] => format!("{first} to {last}"),
                    _ => level[0].to_string(),
                };
                rows.push(vec![
                    if position == 0 { printable(name) } else { String::new() },
                    printable(&label),
                    with(State::Done).count().to_string(),
                    with(State::Stopped).count().to_string(),
                    runs.clone().filter(|run| run.is_bad()).count().to_string(),
                    best_of(with(State::Done), self.goal).map_or("-".into(), |it| style.show(it)),
                ]);
            }
        }
        (["parameter", "values", "done", "stopped", "failed", "best"], rows)
    }
}

fn best_of(values: impl Iterator<Item = f64>, goal: Option<Goal>) -> Option<f64> {
    let goal = goal?;
    values.min_by(|a, b| goal.order(*a, *b))
}

fn line(label: &str, mark: Mark, points: Vec<(f64, f64)>) -> Line {
    let point = |(step, mean)| Point { step, n: 1, mean, ci95: None };
    let points = points.into_iter().map(point).collect();
    Line { label: label.to_owned(), mark, version: None, points, diverged_at: Vec::new() }
}
