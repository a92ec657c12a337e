//! The conditions under which a job's runs execute: resources, retries and the like.
//!
//! They make no result stale, but a run keeps those that it was queued with.

use std::collections::BTreeMap;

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
        let resume = self.resume.as_ref();
        let all = [
            ("cpus", self.resources.cpus.map(|cpus| cpus.to_string())),
            ("memory", self.resources.memory.map(exact_size)),
            ("time", self.resources.time.map(exact_time)),
            ("gpus", self.gpu.count.map(|gpus| gpus.to_string())),
            ("gpu_model", list(&self.gpu.models)),
            ("gpu_memory", self.gpu.memory.map(exact_size)),
            ("nodes", self.spans_nodes().then(|| self.node_count().to_string())),
            ("launch", self.launch.map(|launch| serde_json::json!(launch).to_string())),
            ("pack", self.pack.map(|pack| pack.to_string())),
            ("sbatch", list(&self.sbatch.arguments())),
            ("retries", (self.retries > 0).then(|| self.retries.to_string())),
            ("hide_cores", self.hide_cores.then(|| "true".to_owned())),
            ("preload", list(&self.preload)),
            ("resume", resume.map(|_| "true".to_owned())),
            ("checkpoint", resume.and_then(|resume| resume.checkpoint.clone())),
            ("signal", resume.and_then(|resume| Some(resume.warning.as_ref()?.signal.clone()))),
            ("signal_lead", resume.and_then(|it| it.warning.as_ref()?.lead).map(exact_time)),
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
    /// command-line option does not count as one.
    pub fn changes_since(&self, then: &Self) -> Vec<ChangedCondition> {
        let came_from_config = |key: &str| {
            then.options.as_ref().is_some_and(|options| options.iter().all(|option| option != key))
        };
        let mut changes = self.differences(then);
        changes.retain(|change| change.is_option || came_from_config(change.key));
        changes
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
