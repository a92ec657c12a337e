//! Reports and downloads the files that a job's `fetch` setting has left on hosts.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Once;

use labq_core::inventory::RunRef;
use labq_core::run::RunId;
use labq_core::submission::Submission;
use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;
use labq_store::attempt::RunFolder;
use labq_store::left_on_host::{LeftOnHost, NOTE_FILE};
use labq_store::ports::real_fs;
use labq_store::project_state::ProjectState;
use labq_store::{Result, files};
use serde::Serialize;

use crate::ui;
use crate::workspace::Workspace;

/// How many files of a run are still on its host, and their size.
#[derive(Debug, Serialize)]
pub struct LeftOnHostSummary {
    host: String,
    files: u64,
    bytes: u64,
}

impl LeftOnHostSummary {
    /// Returns the summary for a run's result, or else for its latest attempt. Of the ledger's
    /// runs, only remote ones are looked up on disk.
    pub fn of(project_state: &ProjectState, found: &RunRef<'_>) -> Option<Self> {
        if project_state
            .submission_of(found.run)
            .is_some_and(|submission| submission.remote.is_none())
        {
            return None;
        }
        Self::in_folder(project_state.folder_of(found)?.into_path())
    }

    /// Reads the note in a folder. Returns `None` also if it cannot be read, and `labq fetch` then
    /// says why.
    pub fn in_folder(folder: PathBuf) -> Option<Self> {
        let LeftOnHost { host, files, bytes, .. } = LeftOnHost::read(real_fs(), &folder).ok()??;
        Some(Self { host, files, bytes })
    }

    /// Formats the summary for the user.
    pub fn note(&self) -> String {
        format!("{} ({}) left on {}", count(self.files, "file"), Size(self.bytes), self.host)
    }
}

/// Returns the folders of these runs that lack files, earlier attempts included.
pub fn folders(project_state: &ProjectState, runs: &[RunRef<'_>]) -> Result<Vec<PathBuf>> {
    let kept = project_state.kept_attempts()?;
    let mut folders = BTreeSet::new();
    for found in runs {
        let all = kept
            .of(&found.id(), &found.run.ledger_refs)
            .into_iter()
            .chain(project_state.folder_of(found));
        folders.extend(
            all.map(RunFolder::into_path).filter(|folder| files::exists(&folder.join(NOTE_FILE))),
        );
    }
    Ok(folders.into_iter().collect())
}

/// Downloads the files of `job` that a later submission could not otherwise read. It is called
/// before that submission is committed.
pub fn ensure_inputs_readable(
    workspace: &Workspace,
    submission: &Submission,
    job: &str,
    outputs: Vec<(RunId, PathBuf)>,
) -> Result<()> {
    let folders: Vec<PathBuf> = outputs.into_iter().map(|(_, folder)| folder).collect();
    let said = Once::new();
    let announce = || {
        said.call_once(|| {
            ui::say(format_args!("Fetching the rest of {job}, for what comes after it"))
        })
    };
    workspace.client.remote.ensure_inputs_readable(&folders, submission, announce)
}

/// Prints the total of what is left on hosts, if anything is.
pub fn mention(all: impl Iterator<Item = LeftOnHostSummary>) {
    let (mut files, mut bytes, mut hosts) = (0, 0, BTreeSet::new());
    for left in all {
        files = left.files.saturating_add(files);
        bytes = left.bytes.saturating_add(bytes);
        hosts.insert(printable(&left.host));
    }
    if !hosts.is_empty() {
        let total = LeftOnHostSummary { host: first_few(hosts, 4), files, bytes };
        ui::say(format_args!(
            "{}; `labq fetch` downloads all, and `labq fetch RUN` some.",
            total.note()
        ));
    }
}

/// Prints the total for `status`, with a warning where a cluster would delete the files in time.
pub fn report<'a>(project_state: &ProjectState, runs: impl Iterator<Item = RunRef<'a>>) {
    let mut purged = BTreeSet::new();
    let mut summaries = Vec::new();
    for found in runs {
        let Some(summary) = LeftOnHostSummary::of(project_state, &found) else { continue };
        summaries.push(summary);
        if let Some(submission) = project_state.submission_of(found.run)
            && let Some(cluster) = submission.cluster()
            && let Some(purge) = &cluster.purge
        {
            purged.insert((&submission.owner.target, purge));
        }
    }
    mention(summaries.into_iter());
    for (target, purge) in purged {
        ui::warn(format_args!("those on {target} are the only copies, and its scratch {purge}"));
    }
}
