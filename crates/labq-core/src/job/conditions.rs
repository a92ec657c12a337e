//! The conditions under which a job's runs execute: resources, retries and the like.
//!
//! They make no result stale, and some can be [revised](crate::revision) for queued runs.

use std::collections::{BTreeMap, BTreeSet};

use super::Job;
use crate::units::{Seconds, Size};

/// A condition that differs between a job now and its earlier submission.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangedCondition {
    /// The job's key, such as `memory`.
    pub key: &'static str,
    /// The earlier value, or `None` if it was not set.
    pub then: Option<String>,
    /// The current value, or `None` if it is not set.
    pub now: Option<String>,
    /// Whether the value comes from the command line, and not from an edit of `labq.toml`.
    pub is_option: bool,
}

impl Job {
    /// Returns the conditions that are set, by their keys.
    fn conditions(&self) -> BTreeMap<&'static str, String> {
        let list = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
        let (resume, search) = (self.resume.as_ref(), self.search.as_ref());
        let memory = self.resources.memory.iter().chain(&self.escalation.memory);
        let time = self.resources.time.iter().chain(&self.escalation.time);
        let all = [
            ("cpus", self.resources.cpus.map(|cpus| cpus.to_string())),
            ("memory", list(&memory.copied().map(exact_size).collect::<Vec<_>>())),
            ("time", list(&time.copied().map(exact_time).collect::<Vec<_>>())),
            ("gpus", self.gpu.amount().map(|gpus| gpus.to_string())),
            ("gpu_model", list(&self.gpu.models)),
            ("gpu_memory", self.gpu.memory.map(exact_size)),
            ("nodes", self.spans_nodes().then(|| self.node_count().to_string())),
            ("launch", self.launch.map(|launch| serde_json::json!(launch).to_string())),
            ("pack", self.pack.map(|pack| pack.to_string())),
            ("sbatch", list(&self.sbatch.arguments())),
            ("retries", (self.retries > 0).then(|| self.retries.to_string())),
            ("priority", (self.priority != 0).then(|| self.priority.to_string())),
            ("max_failures", self.max_failures.map(|most| most.to_string())),
            ("stall", self.stall.map(exact_time)),
            ("hide_cores", self.hide_cores.then(|| "true".to_owned())),
            ("preload", list(&self.preload)),
            ("resume", resume.map(|_| "true".to_owned())),
            ("checkpoint", resume.and_then(|resume| resume.checkpoint.clone())),
            ("signal", resume.and_then(|resume| Some(resume.warning.as_ref()?.signal.clone()))),
            ("signal_lead", resume.and_then(|it| it.warning.as_ref()?.lead).map(exact_time)),
            ("space", search.map(|search| search.space.to_string())),
            (
                "metric",
                search.map(|search| format!("{} ({})", search.metric, search.goal.phrase())),
            ),
            ("method", search.map(|search| serde_json::json!(search.method).to_string())),
            ("stop_early", search.map(|search| search.stop_early.to_string())),
            ("stop_after", search.and_then(|search| Some(search.stop_after?.to_string()))),
            ("strict", (!self.strict).then(|| "false".to_owned())),
            ("fail_on", list(&self.fail_on)),
            ("stage", list(&self.staged)),
            ("fetch", self.fetch.as_deref().map(|globs| list(globs).unwrap_or("false".to_owned()))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Returns the conditions that differ from those of `then`, whatever the reason.
    pub fn differences(&self, then: &Self) -> Vec<ChangedCondition> {
        let (mut then, mut now) = (then.conditions(), self.conditions());
        let mut keys: Vec<&str> = then.keys().chain(now.keys()).copied().collect();
        keys.sort_unstable();
        keys.dedup();
        let mut changes = Vec::new();
        for key in keys {
            let (then, now) = (then.remove(key), now.remove(key));
            if then != now {
                let is_option = self.options.iter().flatten().any(|option| option == key);
                changes.push(ChangedCondition { key, then, now, is_option });
            }
        }
        changes
    }

    /// Returns the changes that the user has asked for since `then`. Leaving out an earlier
    /// command-line option does not count as one, unless its key has been edited since.
    pub fn changes_since(&self, then: &Self) -> Vec<ChangedCondition> {
        let came_from_config = |key: &str| {
            then.options.as_ref().is_some_and(|options| options.iter().all(|option| option != key))
        };
        let mut changes = self.differences(then);
        let is_edited = |ChangedCondition { key, now, .. }: &ChangedCondition| {
            then.overridden.get(*key).is_some_and(|old| old != now.as_deref().unwrap_or_default())
        };
        changes.retain(|it| it.is_option || came_from_config(it.key) || is_edited(it));
        changes
    }

    /// Records that these keys come from the command line, and what they are in `configured`.
    pub fn record_options(&mut self, keys: BTreeSet<&str>, configured: &Self) {
        let mut values = configured.conditions();
        let overridden = |&key: &&str| (key.to_owned(), values.remove(key).unwrap_or_default());
        self.overridden = keys.iter().map(overridden).collect();
        self.options = Some(keys.into_iter().map(str::to_owned).collect());
    }
}

/// Formats a size exactly. The usual text is rounded, and would hide a small change.
fn exact_size(size: Size) -> String {
    let text = size.to_string();
    if text.parse() == Ok(size) { text } else { format!("{} bytes", size.0) }
}

/// Formats a duration exactly, for the same reason as [`exact_size`].
fn exact_time(time: Seconds) -> String {
    let text = time.to_string();
    if text.parse() == Ok(time) { text } else { format!("{}s", time.0) }
}
