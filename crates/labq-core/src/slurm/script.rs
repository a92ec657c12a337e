//! The batch script of a job's workers, and the arguments that `sbatch` gets beside it.

use std::path::Path;

use super::options::SbatchOptions;
use super::{WorkerGroup, WorkerSpec};
use crate::job::Job;
use crate::text::{count, printable, single_quoted};

/// Where a submission lies on the cluster.
#[derive(Debug, Clone, Copy)]
pub struct ScriptPaths<'a> {
    pub binary: &'a Path,
    pub store: &'a Path,
    pub number: u32,
    /// Exists before anything is submitted: Slurm makes no folder for a log.
    pub logs: &'a Path,
}

pub fn script(job: &Job, shape: &WorkerSpec, paths: ScriptPaths<'_>) -> String {
    let mut own = SbatchOptions::default();
    own.set("chdir", paths.logs.display());
    own.set("output", "%A_%a.log");
    own.set("open-mode", "append");
    own.set("export", "ALL");
    own.set_flag("requeue");

    let mut lines = vec!["#!/bin/sh".to_owned()];
    let directives = shape.options.clone().before(own).directives();
    lines.extend(directives.iter().map(|directive| format!("#SBATCH {directive}")));
    let command = match job.command() {
        [] => "a Python function".to_owned(),
        words => printable(&words.join(" ")),
    };
    lines.extend([
        String::new(),
        format!(
            "# Takes runs of {}, {} at a time, while there are any:",
            job.name,
            count(shape.runs_in_parallel, "run")
        ),
        format!("#   {command}"),
        format!(
            "exec {} work {} {} \"$@\"\n",
            quoted(paths.binary),
            quoted(paths.store),
            paths.number
        ),
    ]);
    lines.join("\n")
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        true => text.into_owned(),
        false => single_quoted(&text),
    }
}

/// What differs from one hire to the next. `after` has the ids of arrays, and the token finds the
/// job again if Slurm's answer is lost.
pub fn arguments(
    group: &WorkerGroup,
    shape: &WorkerSpec,
    workers: u32,
    after: &[String],
    token: Option<&str>,
) -> Vec<String> {
    let throttle = group.at_once.filter(|&most| most < workers).map(|most| format!("%{most}"));
    let mut arguments = Vec::new();
    let mut offer = |name: &str, value: Option<&str>| {
        let value = value.filter(|_| !shape.options.mentions(name));
        arguments.extend(value.map(|value| format!("--{name}={value}")));
    };
    offer("job-name", Some(&group.name));
    offer("comment", token);
    let last = workers.saturating_sub(1);
    arguments.push(format!("--array=0-{last}{}", throttle.unwrap_or_default()));
    // Not `afterok`, which waits for ever after a failure, or forgets it. The records decide.
    arguments
        .extend((!after.is_empty()).then(|| format!("--dependency=afterany:{}", after.join(":"))));
    arguments
}
