//! Which of a submitter's variables the runs make use of, as far as their commands and code tell.

use std::collections::BTreeSet;
use std::path::PathBuf;

use labq_core::submission::Submission;
use labq_store::{Tree, files, snapshot};

/// A larger file is hardly source code.
const LARGEST_FILE: u64 = 1 << 20;

/// Each belongs to one login, so the submitter's value is of no use after a restart.
const OF_A_LOGIN: [&str; 8] =
    ["COLUMNS", "DISPLAY", "LINES", "SSH_AUTH_SOCK", "SSH_CONNECTION", "SSH_TTY", "TERM", "TMUX"];

/// Those of `names` that the description calls secrets, or that a job or the code has as a word.
pub fn among(names: &[String], submission: &Submission, depot: &Tree) -> Vec<String> {
    let mut unused: BTreeSet<&str> = names.iter().map(String::as_str).collect();
    let mut look_at = |text: &str| {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            unused.remove(word);
        }
    };
    for job in submission.jobs.iter().map(|submitted| &submitted.job) {
        let programs = [&job.program].into_iter().chain(job.resume_program());
        let commands = programs.flat_map(|program| program.words());
        commands.chain(&job.env.secrets).chain(&job.env.lines()).for_each(|text| look_at(text));
    }
    let mut folders: Vec<PathBuf> =
        submission.code.snapshot.iter().map(|id| snapshot::folder(depot, id)).collect();
    while let Some(folder) = folders.pop() {
        for entry in files::entries(&folder).unwrap_or_default() {
            let Ok(found) = entry.metadata() else { continue };
            let is_document = entry.path().extension().is_some_and(|end| end == "md");
            if found.is_dir() {
                folders.push(entry.path());
            } else if found.is_file() && found.len() <= LARGEST_FILE && !is_document {
                look_at(&std::fs::read_to_string(entry.path()).unwrap_or_default());
            }
        }
    }
    let is_used = |name: &str| !unused.contains(name) && !OF_A_LOGIN.contains(&name);
    names.iter().filter(|name| is_used(name)).cloned().collect()
}
