//! The codes of findings. docs/scripts.md explains each.

use crate::finding::{Finding, Severity};

/// As errors, these mean that sbatch refuses the script.
const REFUSALS: [&str; 19] = [
    "not-a-script",
    "no-shebang",
    "byte-order-mark",
    "crlf",
    "typographic-dash",
    "typographic-quote",
    "no-break-space",
    "unmatched-quote",
    "unknown-option",
    "ambiguous-option",
    "stray-word",
    "missing-value",
    "invalid-value",
    "letter-and-equals",
    "shell-variable",
    "conflicting-options",
    "missing-option",
    "foreign-directive",
    "utf-16",
];

/// These mean that sbatch takes the script, but silently leaves part of it out.
const OMISSIONS: [&str; 5] =
    ["lost-hash", "late-directive", "ignored-directive", "swallowed-option", "ignored-value"];

/// These are all the other codes, which are about scripts that sbatch reads in full.
const ADVICE: [&str; 36] = [
    "shell-syntax",
    "spaced-assignment",
    "broken-line",
    "no-wait",
    "unset-variable",
    "script-folder",
    "idle-nodes",
    "hidden-failure",
    "one-cpu",
    "tasks-for-cpus",
    "srun-cpus",
    "cuda-visible-devices",
    "no-time-limit",
    "time-in-minutes",
    "memory-in-megabytes",
    "large-array",
    "conda-setup",
    "placeholder",
    "install-in-job",
    "repeated-option",
    "missing-log-folder",
    "fixed-log-name",
    "array-log-name",
    "results-on-node",
    "lost-signal",
    "site-time",
    "site-jobs",
    "site-gpus",
    "site-cpus",
    "site-memory",
    "site-account",
    "site-partition",
    "site-modules",
    "site-internet",
    "unknown-code",
    "more-findings",
];

pub fn all() -> impl Iterator<Item = &'static str> {
    REFUSALS.into_iter().chain(OMISSIONS).chain(ADVICE)
}

/// Returns whether the finding means that sbatch refuses the script.
pub fn is_refusal(finding: &Finding) -> bool {
    finding.severity == Severity::Error && REFUSALS.contains(&finding.code)
}
