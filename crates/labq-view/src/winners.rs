//! The best configurations of a job, for a later job that takes only those.

use labq_core::UserError;
use labq_core::goal::Goal;
use labq_core::run::{RunId, State};
use labq_core::text::{first_few, printable, suggest};
use labq_core::value::Params;

use crate::samples::Sample;
use crate::study::{Group, Study};
use crate::summary::{Options, Reliability, Row, Summary};
use crate::words::{is_among, words};

/// The words that mark a metric as taken on the data that is meant for choosing.
const HELD_OUT: &str = "val valid validation dev eval";

/// The best rows of a job's table of one metric.
#[derive(Debug)]
pub struct Winners {
    pub metric: String,
    pub goal: Goal,
    /// The winners, best first. One that is pooled over folds has a configuration for each.
    pub rows: Vec<Vec<Winner>>,
    /// The parameters that were seeds, and are left out so that later runs get fresh ones.
    pub seeds: Vec<String>,
}

/// A winning configuration.
#[derive(Debug)]
pub struct Winner {
    pub params: Params,
    /// Its best run.
    pub run: RunId,
}

impl Winners {
    /// Picks up to `count` rows, as `labq results` ranks them by their last values. Only finished
    /// runs of the newest version count, and only rows whose mean can be trusted.
    pub fn of(study: &Study, metric: Option<&str>, count: u32) -> Result<Self, UserError> {
        let (metric, goal) = deciding_metric(study, metric)?;
        let groups = study.groups(&[], &[])?;
        let options = Options { goal: Some(goal), ..Options::default() };
        let mut summary = Summary::new(&study.job, metric, &groups, &options);
        summary.sort_best_first();
        let done = study.runs().filter(|run| run.state == State::Done);
        let newest = done.map(|run| run.version).max();
        let sound = summary
            .rows
            .iter()
            .filter(|row| Some(row.version) == newest && row.reliability() == Reliability::Sound);
        let seeds = study.parameters().into_iter().filter(|name| is_seed(study, name));
        let seeds: Vec<String> = seeds.map(str::to_owned).collect();
        let rows: Vec<_> = sound
            .take(count as usize)
            .map(|row| winners_in(&groups[row.group], metric, goal, &seeds))
            .collect();
        if rows.is_empty() {
            return Err(UserError::new(
                format!(
                    "no configuration of {} has finished with a sound {}",
                    study.job,
                    printable(metric)
                ),
                format!("see `labq results {}`", study.job),
            ));
        }
        let has_results = |row: &&Row| row.reliability() != Reliability::Empty;
        let (new, old): (Vec<&Row>, Vec<&Row>) =
            summary.rows.iter().filter(has_results).partition(|row| Some(row.version) == newest);
        if new.len() == 1 && !old.is_empty() {
            return Err(UserError::new(
                format!(
                    "only one configuration of {} has results of its newest version",
                    study.job
                ),
                format!("`labq results {}` says what differs, and what to do", study.job),
            ));
        }
        Ok(Self { metric: metric.to_owned(), goal, rows, seeds })
    }
}

/// Whether a parameter only draws new random numbers, as `seed=3` does and `run=baseline` does not.
fn is_seed(study: &Study, name: &str) -> bool {
    let mut values = study.configurations.iter().filter_map(|it| it.params.get(name));
    Sample::named(name) == Some(Sample::Seed) && values.all(crate::samples::can_be_pooled)
}

/// Returns a group's configurations without their seeds, each with its best run.
fn winners_in(group: &Group<'_>, metric: &str, goal: Goal, seeds: &[String]) -> Vec<Winner> {
    let mut runs = Vec::new();
    for (configuration, run) in group.members().filter(|(_, run)| run.state == State::Done) {
        let mut params = configuration.params.clone();
        params.retain(|name| seeds.iter().all(|seed| seed != name));
        let value = run.curves.get(metric).and_then(|curve| curve.last());
        if let Some(value) = value.filter(|value| value.is_finite()) {
            runs.push((value, Winner { params, run: run.id.clone() }));
        }
    }
    runs.sort_by(|a, b| goal.order(a.0, b.0));
    let mut seen = std::collections::HashSet::new();
    let mut winners: Vec<Winner> = runs.into_iter().map(|(_, winner)| winner).collect();
    winners.retain(|winner| seen.insert(winner.params.identity()));
    winners.sort_by(|a, b| a.run.cmp(&b.run));
    winners
}

/// Returns the named metric, or else the only one with a known goal, among the validation metrics
/// if there are any.
fn deciding_metric<'a>(
    study: &'a Study,
    named: Option<&'a str>,
) -> Result<(&'a str, Goal), UserError> {
    let (job, all) = (&study.job, study.metrics());
    let declare = |metric: &str| {
        printable(&format!("add goals = {{ \"{metric}\" = \"min\" }}, or \"max\", to [jobs.{job}]"))
    };
    let Some(first) = all.first() else {
        let help = format!("`labq results {job}` says how runs report them");
        return Err(UserError::new(format!("the runs of {job} have no metrics"), help));
    };
    if let Some(metric) = named {
        let shown = printable(metric);
        return match study.goal(metric) {
            _ if !all.contains(metric) => Err(UserError::new(
                format!("no run of {job} has a metric `{shown}`"),
                printable(&suggest(metric, all)),
            )),
            Some(goal) => Ok((metric, goal)),
            None => Err(UserError::new(
                format!("it is not known whether lower or higher is better for {shown}"),
                declare(metric),
            )),
        };
    }
    let mut known: Vec<_> = all.iter().filter_map(|&it| Some((it, study.goal(it)?))).collect();
    let is_held_out =
        |(name, _): &(&str, Goal)| words(name).iter().any(|it| is_among(it, HELD_OUT));
    if known.iter().any(is_held_out) {
        known.retain(is_held_out);
    }
    match known[..] {
        [only] => Ok(only),
        [] => Err(UserError::new(
            printable(&format!("{job} has no goal for any of its metrics: {}", first_few(&all, 5))),
            declare(first),
        )),
        [(example, _), ..] => Err(UserError::new(
            printable(&format!(
                "{job} could be ranked by any of {}",
                first_few(known.iter().map(|it| it.0), 5)
            )),
            printable(&format!("name one in `from`, as in metric = \"{example}\"")),
        )),
    }
}
