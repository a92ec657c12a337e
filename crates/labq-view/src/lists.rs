//! The two metrics of a list without steps, which may be a curve or the scores of folds.

use std::collections::BTreeSet;

use labq_core::curve::{LAST_PREFIX, MEAN_PREFIX};
use labq_core::text::printable;

use crate::study::Study;

/// Says which of the `known` metrics stand for a list.
pub fn advice(known: &BTreeSet<&str>, list: &str) -> Option<String> {
    let (last, mean) = (format!("{LAST_PREFIX}{list}"), format!("{MEAN_PREFIX}{list}"));
    let choice = match (known.contains(&*last), known.contains(&*mean)) {
        (true, true) => format!("`{last}` if they are a curve, or `{mean}` if they are of folds"),
        (false, true) => format!("`{mean}` for their mean"),
        (_, false) => return None,
    };
    Some(printable(&format!("the values of `{list}` have no steps; use {choice}")))
}

/// Says why a metric has no winner, if it is one of the two and the user has not chosen it.
pub(crate) fn doubt(study: &Study, metric: &str) -> Option<String> {
    let list = metric.strip_prefix(LAST_PREFIX).or(metric.strip_prefix(MEAN_PREFIX))?;
    let known = study.metrics();
    // Without a goal, the user must declare one, and so chooses too.
    let is_chosen = study.goals.contains_key(metric) || study.goal(metric).is_none();
    if is_chosen || !known.contains(&*format!("{LAST_PREFIX}{list}")) {
        return None;
    }
    Some(advice(&known, list)? + ", with -m or in the job's `goals`")
}
