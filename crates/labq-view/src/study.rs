//! One job's runs with their curves, and how they fall into groups.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::Refusal;
use labq_core::curve::Curves;
use labq_core::run::{RunId, State};
use labq_core::text::{printable, suggest};
use labq_core::value::{Params, Value};

use crate::filter::Condition;

#[derive(Debug, Clone, Default)]
pub struct Study {
    pub job: String,
    pub configurations: Vec<Configuration>,
}

#[derive(Debug, Clone)]
pub struct Configuration {
    pub number: u32,
    pub params: Params,
    pub runs: Vec<Replication>,
}

#[derive(Debug, Clone)]
pub struct Replication {
    pub id: RunId,
    pub state: State,
    /// The ids of its command and its code, where they are known.
    pub made_with: Option<(String, String)>,
    pub curves: Arc<Curves>,
}

/// Runs that are summed up together.
#[derive(Debug, Clone)]
pub struct Group<'a> {
    /// What sets it apart from the others.
    pub params: Params,
    pub configurations: Vec<&'a Configuration>,
}

impl Study {
    pub fn runs(&self) -> impl Iterator<Item = &Replication> {
        self.configurations.iter().flat_map(|configuration| &configuration.runs)
    }

    pub fn metrics(&self) -> BTreeSet<&str> {
        self.runs().flat_map(|run| run.curves.keys()).map(String::as_str).collect()
    }

    /// In the order in which they were declared.
    pub fn parameters(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let all = self.configurations.iter().flat_map(|configuration| configuration.params.names());
        all.filter(|name| seen.insert(*name)).collect()
    }

    /// With a single configuration, all of them.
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

    pub fn check_parameter(&self, name: &str) -> Result<(), Refusal> {
        let known = self.parameters();
        let message = || format!("`{}` is no parameter of {}", printable(name), self.job);
        known
            .contains(&name)
            .then_some(())
            .ok_or_else(|| Refusal::new(message(), suggest(name, known)))
    }

    /// One for each configuration that meets the conditions, or with `by`, one for each of those
    /// parameters' values.
    pub fn groups(
        &self,
        conditions: &[Condition],
        by: &[String],
    ) -> Result<Vec<Group<'_>>, Refusal> {
        let named = conditions.iter().map(|condition| &condition.name).chain(by);
        named.into_iter().try_for_each(|name| self.check_parameter(name))?;
        let shown =
            if by.is_empty() { self.varying() } else { by.iter().map(String::as_str).collect() };
        let (mut groups, mut positions) = (Vec::<Group<'_>>::new(), HashMap::new());
        let meets =
            |c: &&Configuration| conditions.iter().all(|condition| condition.holds(&c.params));
        for configuration in self.configurations.iter().filter(meets) {
            let value =
                |name: &&str| Some(((*name).to_owned(), configuration.params.get(name)?.clone()));
            let params: Params = shown.iter().filter_map(value).collect();
            let position = *positions.entry(params.identity()).or_insert(groups.len());
            if position == groups.len() {
                groups.push(Group { params, configurations: Vec::new() });
            }
            groups[position].configurations.push(configuration);
        }
        Ok(groups)
    }
}

impl<'a> Group<'a> {
    pub fn runs(&self) -> impl Iterator<Item = &'a Replication> {
        self.configurations.iter().flat_map(|configuration| &configuration.runs)
    }
}

pub fn as_number(value: &Value) -> Option<f64> {
    match value {
        Value::Int(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        Value::BigInt(digits) => digits.parse().ok(),
        _ => None,
    }
}

/// Numbers by their size and before all else, which goes by its text. What is absent comes last.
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
