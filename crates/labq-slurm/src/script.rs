//! The batch script of a job's workers, and the options that `sbatch` gets beside it.

use std::path::Path;

use labq_core::job::Job;
use labq_core::slurm::options::SbatchOptions;
use labq_core::slurm::{WorkerGroup, WorkerSpec};
use labq_core::text::{count, printable, single_quoted};
use labq_engine::ports::ScriptPaths;

/// The batch script of a job's workers.
pub fn script(job: &Job, spec: &WorkerSpec, paths: ScriptPaths<'_>) -> String {
    let mut own = SbatchOptions::default();
    own.set("chdir", paths.logs.display());
    own.set("output", "%A_%a.log");
    own.set("open-mode", "append");
    own.set("export", "ALL");
    own.set_flag("requeue");

    let mut lines = vec!["#!/bin/sh".to_owned()];
    let directives = spec.options.clone().with_defaults(own).directives();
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
            count(spec.runs_in_parallel, "run")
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
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text.into_owned()
    } else {
        single_quoted(&text)
    }
}

/// The options that differ from one array to the next. `after` has the ids of arrays, and the token finds the
/// job again if Slurm's answer is lost.
pub fn options(
    group: &WorkerGroup,
    spec: &WorkerSpec,
    workers: u32,
    after: &[String],
    token: Option<&str>,
) -> Vec<String> {
    let throttle = group.at_once.filter(|&most| most < workers).map(|most| format!("%{most}"));
    let mut options = Vec::new();
    let mut offer = |name: &str, value: Option<&str>| {
        if let Some(value) = value
            && !spec.options.mentions(name)
        {
            options.push(format!("--{name}={value}"));
        }
    };
    offer("job-name", Some(&group.name));
    offer("comment", token);
    let last = workers.saturating_sub(1);
    options.push(format!("--array=0-{last}{}", throttle.unwrap_or_default()));
    // Not `afterok`, which waits for ever after a failure, or forgets it. The records decide.
    if !after.is_empty() {
        options.push(format!("--dependency=afterany:{}", after.join(":")));
    }
    options
}
