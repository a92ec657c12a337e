//! Finds the runs that have failed in the same way, and what else they have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use labq_core::run::{RunId, RunProgress, State};
use labq_core::text::{count, first_few, printable};
use labq_core::value::Params;

/// Fewer failures than this are each worth reading.
const MANY: usize = 3;
/// A word of this length that has a digit is an id or a hash.
const SHORTEST_ID: usize = 8;

/// A run, with how it has ended.
#[derive(Debug)]
pub struct RunOutcome<'a> {
    pub id: RunId,
    pub params: &'a Params,
    pub progress: &'a RunProgress,
}

impl RunOutcome<'_> {
    /// Returns the phrases that describe the run, such as `with lr=0.1` and `on lab2`.
    fn traits(&self) -> BTreeSet<String> {
        let node = self.progress.allocation.as_ref().map(|allocation| &allocation.node);
        let host = node.or(self.progress.host.as_ref()).map(|host| format!("on {host}"));
        self.params.iter().map(|(name, value)| format!("with {name}={value}")).chain(host).collect()
    }
}

/// What is equal for the runs of a job that have failed alike.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FailureKey {
    job: String,
    code: Option<i32>,
    /// The words of the cause, without what differs from run to run: numbers, and its own values.
    words: Vec<String>,
}

impl FailureKey {
    pub fn of(id: &RunId, params: &Params, progress: &RunProgress) -> Option<Self> {
        let exit = progress.exit.as_ref().filter(|_| progress.state == State::Failed)?;
        let values: Vec<String> = params.iter().map(|(_, value)| value.to_string()).collect();
        let is_constant = |word: &&str| {
            let is_id = word.len() >= SHORTEST_ID && word.contains(char::is_numeric);
            !word.starts_with(char::is_numeric) && !is_id && !values.iter().any(|it| it == word)
        };
        let words = exit.cause.as_ref()?.split(|c: char| !c.is_alphanumeric()).filter(is_constant);
        let words = words.filter(|word| !word.is_empty()).map(str::to_owned).collect();
        Some(Self { job: id.job.clone(), code: exit.code, words })
    }
}

/// Many runs of one job that have failed alike. It is shown as a sentence.
#[derive(Debug)]
pub struct AlikeFailures {
    pub runs: BTreeSet<RunId>,
    /// The traits that all of them have, and that not all of the job's runs have.
    in_common: Vec<String>,
    /// The cause of the first.
    cause: String,
}

impl AlikeFailures {
    pub fn among(all: &[RunOutcome<'_>]) -> Vec<Self> {
        let mut groups: BTreeMap<FailureKey, Vec<&RunOutcome<'_>>> = BTreeMap::new();
        for run in all {
            if let Some(key) = FailureKey::of(&run.id, run.params, run.progress) {
                groups.entry(key).or_default().push(run);
            }
        }
        let many = groups.into_values().filter(|group| group.len() >= MANY);
        many.filter_map(|group| Self::of(&group, all)).collect()
    }

    fn of(group: &[&RunOutcome<'_>], all: &[RunOutcome<'_>]) -> Option<Self> {
        let first = group.first()?;
        let shared_by = |runs: &mut dyn Iterator<Item = &RunOutcome<'_>>| {
            runs.map(RunOutcome::traits).reduce(|shared, own| &shared & &own).unwrap_or_default()
        };
        let mut of_job =
            all.iter().filter(|run| run.id.job == first.id.job && run.progress.attempts > 0);
        let in_common = &shared_by(&mut group.iter().copied()) - &shared_by(&mut of_job);
        Some(Self {
            runs: group.iter().map(|run| run.id.clone()).collect(),
            in_common: in_common.into_iter().collect(),
            cause: first.progress.exit.as_ref()?.cause.clone()?,
        })
    }
}

impl fmt::Display for AlikeFailures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed alike", count(self.runs.len(), "run"))?;
        if !self.in_common.is_empty() {
            write!(f, ", all {}", printable(&first_few(&self.in_common, 4)))?;
        }
        write!(f, " ({}): {}", first_few(&self.runs, 3), printable(&self.cause))
    }
}
