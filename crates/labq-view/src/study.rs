//! One job's runs with their curves, and how they fall into groups.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::UserError;
use labq_core::curve::Curves;
use labq_core::goal::{Goal, Goals};
use labq_core::run::{RunId, State};
use labq_core::text::{printable, suggest};
use labq_core::value::{Params, Value};

use crate::filter::Condition;
use crate::known_metrics;
use crate::number::as_number;
use crate::samples::{self, Sample};
use crate::search::SearchOutline;

/// One job's configurations and runs, with their curves.
#[derive(Debug, Clone, Default)]
pub struct Study {
    pub job: String,
    pub configurations: Vec<Configuration>,
    /// The directions that the user has declared.
    pub goals: Goals,
    pub search: Option<SearchOutline>,
    /// The parameters that the user pools over, besides folds and seeds.
    pub over: Vec<String>,
    /// Whether cancelled runs count, with what they had when they were stopped.
    pub counts_cancelled: bool,
}

/// One set of parameter values, with its runs.
#[derive(Debug, Clone)]
pub struct Configuration {
    pub number: u32,
    pub params: Params,
    pub runs: Vec<Replication>,
}

/// One run of a configuration.
#[derive(Debug, Clone)]
pub struct Replication {
    pub id: RunId,
    pub state: State,
    /// Runs that were made from the same things have the same version. A job's versions are
    /// numbered from 1, and the highest is the newest.
    pub version: u32,
    pub curves: Arc<Curves>,
}

/// A set of runs that are summarised together. They are all of one version.
#[derive(Debug, Clone)]
pub struct Group<'a> {
    /// The parameters that set this group apart from the others.
    pub params: Params,
    pub version: u32,
    /// The group's configurations. They may also have runs of other versions, which are not in the
    /// group.
    pub configurations: Vec<&'a Configuration>,
    /// The folds, seeds and the like over which the groups are pooled.
    pub pooled: Vec<String>,
    /// Whether its cancelled runs count.
    pub counts_cancelled: bool,
}

impl Study {
    pub fn runs(&self) -> impl Iterator<Item = &Replication> {
        self.configurations.iter().flat_map(|configuration| &configuration.runs)
    }

    /// Returns the names of all metrics that any run has reported.
    pub fn metrics(&self) -> BTreeSet<&str> {
        self.runs().flat_map(|run| run.curves.keys()).map(String::as_str).collect()
    }

    /// Returns the same names in the order in which to show them. A view opens with the first, so
    /// those of the test set come late, and a trainer's bookkeeping comes last.
    pub fn metrics_in_order(&self) -> Vec<&str> {
        let mut metrics = Vec::from_iter(self.metrics());
        metrics.sort_by_key(|it| {
            (known_metrics::is_bookkeeping(it), known_metrics::is_of_test_set(it))
        });
        metrics
    }

    /// Notes that the user has asked for a metric, which is as good as declaring its well-known goal.
    pub fn choose(&mut self, metric: &str) {
        if let Some(goal) = self.goal(metric) {
            self.goals.insert(metric.to_owned(), goal);
        }
    }

    /// Returns a metric's direction, if that is declared or well known.
    pub fn goal(&self, metric: &str) -> Option<Goal> {
        self.goals.get(metric).copied().or_else(|| known_metrics::goal(metric))
    }

    /// Returns the names of all parameters, in the order in which they were declared.
    pub fn parameters(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let all = self.configurations.iter().flat_map(|configuration| configuration.params.names());
        all.filter(|name| seen.insert(*name)).collect()
    }

    /// Returns the parameters in which the configurations differ, or all of them if there is a
    /// single configuration.
    pub fn varying(&self) -> Vec<&str> {
        let varies = |name: &&str| {
            let value =
                |configuration: &Configuration| configuration.params.get(name).map(Value::identity);
            let first = self.configurations.first().map(value);
            self.configurations.len() == 1
                || self.configurations.iter().any(|other| Some(value(other)) != first)
        };
        self.parameters().into_iter().filter(varies).collect()
    }

    /// Refuses a name that is no parameter of the job.
    pub fn check_parameter(&self, name: &str) -> Result<(), UserError> {
        let known = self.parameters();
        if known.contains(&name) {
            return Ok(());
        }
        let message = format!("`{}` is no parameter of {}", printable(name), self.job);
        Err(UserError::new(message, suggest(name, known)))
    }

    /// Returns one group for each version of each configuration that meets the conditions, pooled
    /// over folds, seeds and `over`. With `by`, there is one group for each version and each combination of
    /// those parameters' values.
    pub fn groups(
        &self,
        conditions: &[Condition],
        by: &[String],
    ) -> Result<Vec<Group<'_>>, UserError> {
        self.groups_over(conditions, by, &self.over)
    }

    /// Returns the groups as [`Self::groups`] does, but with this `over` in place of the study's.
    pub fn groups_over(
        &self,
        conditions: &[Condition],
        by: &[String],
        over: &[String],
    ) -> Result<Vec<Group<'_>>, UserError> {
        for name in conditions.iter().map(|condition| &condition.name).chain(by).chain(over) {
            self.check_parameter(name)?;
        }
        let meets =
            |c: &&Configuration| conditions.iter().all(|condition| condition.holds(&c.params));
        let chosen: Vec<&Configuration> = self.configurations.iter().filter(meets).collect();
        let varying = self.varying();
        let mut pooled: Vec<String> = varying.iter().map(|&name| name.to_owned()).collect();
        pooled.retain(|name| {
            !by.contains(name) && (over.contains(name) || has_several_samples(&chosen, name))
        });
        let is_pooled = |name: &str, value: &Value| {
            pooled.iter().any(|it| it == name)
                && (samples::can_be_pooled(value) || over.iter().any(|it| it == name))
        };
        let shown = if by.is_empty() { varying } else { by.iter().map(String::as_str).collect() };

        let mut groups: Vec<Group<'_>> = Vec::new();
        let mut positions = HashMap::new();
        for configuration in chosen {
            let mut params = Params::default();
            for &name in &shown {
                let Some(value) = configuration.params.get(name) else { continue };
                if !is_pooled(name, value) {
                    params.set(name, value.clone());
                }
            }
            let versions: BTreeSet<u32> = configuration.runs.iter().map(|it| it.version).collect();
            for version in versions {
                let key = (params.identity(), version);
                let position = *positions.entry(key).or_insert(groups.len());
                if position == groups.len() {
                    groups.push(Group {
                        params: params.clone(),
                        version,
                        configurations: Vec::new(),
                        pooled: pooled.clone(),
                        counts_cancelled: self.counts_cancelled,
                    });
                }
                groups[position].configurations.push(configuration);
            }
        }
        Ok(groups)
    }
}

/// Returns whether the parameter is a fold, a seed or the like, with more than one value to pool.
fn has_several_samples(configurations: &[&Configuration], name: &str) -> bool {
    if Sample::named(name).is_none() {
        return false;
    }
    let values = configurations.iter().filter_map(|configuration| configuration.params.get(name));
    let mut values = values.filter(|value| samples::can_be_pooled(value));
    values.next().is_some_and(|first| values.any(|other| other != first))
}

impl<'a> Group<'a> {
    /// Returns the group's runs, each with its configuration.
    pub fn members(&self) -> impl Iterator<Item = (&'a Configuration, &'a Replication)> {
        let all = self.configurations.iter().flat_map(|&c| c.runs.iter().map(move |run| (c, run)));
        all.filter(|(_, run)| run.version == self.version)
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a Replication> {
        self.members().map(|(_, run)| run)
    }

    /// Returns whether the values of a run that writes no more count.
    pub fn counts_ended(&self, run: &Replication) -> bool {
        run.state == State::Done || (self.counts_cancelled && run.state == State::Cancelled)
    }
}

/// Returns whether the groups are of more than one version, so that each must show its own.
pub fn has_versions(groups: &[Group<'_>]) -> bool {
    groups.iter().any(|group| group.version != groups[0].version)
}

/// Orders two values. Numbers come first, by size, then other values, by their text, and absent
/// values come last.
pub fn compare(a: Option<&Value>, b: Option<&Value>) -> Ordering {
    match (a.and_then(as_number), b.and_then(as_number)) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (x, y) => {
            let key = |number: Option<f64>, value: Option<&Value>| {
                (number.is_none(), value.is_none(), value.map(Value::to_string))
            };
            key(x, a).cmp(&key(y, b))
        }
    }
}
