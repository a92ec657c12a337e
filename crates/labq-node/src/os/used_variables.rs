//! Which of a submitter's variables the runs make use of, as far as their commands and code tell.

use std::collections::BTreeSet;

use labq_core::submission::Submission;
use labq_store::{Store, snapshot};

/// The variables that belong to one login, so that the submitter's value is of no use after a
/// restart.
const LOGIN_VARIABLES: [&str; 8] =
    ["COLUMNS", "DISPLAY", "LINES", "SSH_AUTH_SOCK", "SSH_CONNECTION", "SSH_TTY", "TERM", "TMUX"];

/// Returns those of `names` that `labq.toml` declares as secrets, or that a job or the code has as
/// a word.
pub fn among(names: &[String], submission: &Submission, local_dir: &Store) -> Vec<String> {
    let mut unused: BTreeSet<&str> = names.iter().map(String::as_str).collect();
    let mut mark_used = |text: &str| {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            unused.remove(word);
        }
    };
    for job in submission.jobs.iter().map(|submitted| &submitted.job) {
        let programs = [&job.program].into_iter().chain(job.resume_program());
        let commands = programs.flat_map(|program| program.words());
        for text in commands.chain(&job.env.secrets).chain(&job.env.activation_script()) {
            mark_used(text);
        }
    }
    if let Some(id) = &submission.code.snapshot {
        for text in snapshot::texts(&snapshot::folder(local_dir, id)) {
            mark_used(&text);
        }
    }
    let is_used = |name: &str| !unused.contains(name) && !LOGIN_VARIABLES.contains(&name);
    names.iter().filter(|name| is_used(name)).cloned().collect()
}
