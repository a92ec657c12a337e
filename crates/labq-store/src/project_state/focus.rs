//! The part of a project that a command about a few runs needs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use labq_core::job::{LUDWIG_JOB, TRIAL_PREFIX};
use labq_core::run::{RunId, config_number};
use labq_core::select::Selector;

use super::entries::{self, Outline};
use crate::{Store, ledger, scan};

/// Some jobs and configurations. What is known of a configuration depends on no other, so each of
/// these is read exactly as with the whole project.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Focus {
    /// The numbers of each job's configurations, or `None` for all of them.
    jobs: BTreeMap<String, Option<BTreeSet<u32>>>,
}

impl Extend<Selector> for Focus {
    fn extend<I: IntoIterator<Item = Selector>>(&mut self, selectors: I) {
        for Selector { job, config, .. } in selectors {
            let configs = self.jobs.entry(job).or_insert(Some(BTreeSet::new()));
            match (configs.as_mut(), config) {
                (Some(numbers), Some(number)) => drop(numbers.insert(number)),
                _ => *configs = None,
            }
        }
    }
}

impl FromIterator<Selector> for Focus {
    fn from_iter<I: IntoIterator<Item = Selector>>(selectors: I) -> Self {
        let mut focus = Self::default();
        focus.extend(selectors);
        focus
    }
}

/// Returns the name of a project's job, if there is no trace of another but for trials.
pub fn only_job(store: &Store) -> Option<String> {
    let outlines = entries::outlines(store, &ledger::numbers(store).ok()?);
    let mut names: BTreeSet<String> =
        outlines.into_iter().flatten().flat_map(Outline::into_keys).collect();
    for folder in scan::subfolders(store.fs(), &store.runs()).ok()? {
        names.insert(if config_number(&folder).is_some() { LUDWIG_JOB.into() } else { folder });
    }
    names.retain(|name| !name.starts_with(TRIAL_PREFIX));
    if names.len() == 1 { names.pop_first() } else { None }
}

impl Focus {
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &String> {
        self.jobs.keys()
    }

    /// Returns the numbers of a job's configurations, unless it has all of them.
    pub(crate) fn configs_of(&self, job: &str) -> Option<&BTreeSet<u32>> {
        self.jobs.get(job)?.as_ref()
    }

    pub(crate) fn has(&self, id: &RunId) -> bool {
        self.has_any(&id.job, id.config..=id.config)
    }

    /// Returns whether it has any of these configurations of a job.
    pub(crate) fn has_any(&self, job: &str, numbers: RangeInclusive<u32>) -> bool {
        match self.jobs.get(job) {
            Some(Some(own)) => {
                own.range(numbers.start()..).next().is_some_and(|n| n <= numbers.end())
            }
            Some(None) => true,
            None => false,
        }
    }
}
