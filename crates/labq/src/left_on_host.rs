//! The files that a job's `fetch` has left on hosts.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Once;

use labq_core::inventory::RunRef;
use labq_core::run::RunId;
use labq_core::submission::Submission;
use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;
use labq_store::left_on_host::{LeftOnHost, NOTE_FILE};
use labq_store::project_state::ProjectState;
use labq_store::{Result, files};
use serde::Serialize;

use crate::ui;
use crate::workspace::Workspace;

#[derive(Debug, Serialize)]
pub struct LeftOnHostSummary {
    host: String,
    files: u64,
    bytes: u64,
}

impl LeftOnHostSummary {
    /// Of a result, or else of the latest attempt. Of the ledger's runs, only those from hosts
    /// cost a look.
    pub fn of(project_state: &ProjectState, found: &RunRef<'_>) -> Option<Self> {
        if project_state
            .submission_of(found.run)
            .is_some_and(|submission| submission.remote.is_none())
        {
            return None;
        }
        Self::in_folder(project_state.folder_of(found)?.into_path())
    }

    /// `labq fetch` says what is wrong with a note that cannot be read.
    pub fn in_folder(folder: PathBuf) -> Option<Self> {
        let LeftOnHost { host, files, bytes, .. } =
            LeftOnHost::read(labq_store::ports::real_fs(), &folder).ok()??;
        Some(Self { host, files, bytes })
    }

    pub fn note(&self) -> String {
        format!("{} ({}) left on {}", count(self.files, "file"), Size(self.bytes), self.host)
    }
}

/// The folders of these runs that lack files, earlier attempts included.
pub fn folders(project_state: &ProjectState, runs: &[RunRef<'_>]) -> Result<Vec<PathBuf>> {
    let (kept, mut folders) = (project_state.kept_attempts()?, BTreeSet::new());
    for found in runs {
        let all = kept
            .of(&found.id(), &found.run.ledger_refs)
            .into_iter()
            .chain(project_state.folder_of(found));
        folders.extend(
            all.map(labq_store::attempt::RunFolder::into_path)
                .filter(|at| files::exists(&at.join(NOTE_FILE))),
        );
    }
    Ok(folders.into_iter().collect())
}

/// Before a submission that comes after `job` is committed.
pub fn ready_inputs(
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
    workspace.client.remote.ready_inputs(&folders, submission, announce)
}

pub fn mention(all: impl Iterator<Item = LeftOnHostSummary>) {
    let (mut files, mut bytes, mut hosts) = (0, 0, BTreeSet::new());
    for left in all {
        (files, bytes) = (left.files.saturating_add(files), left.bytes.saturating_add(bytes));
        hosts.insert(printable(&left.host));
    }
    if !hosts.is_empty() {
        let total = LeftOnHostSummary { host: first_few(hosts, 4), files, bytes };
        ui::say(format_args!(
            "{}; `labq fetch` brings all, and `labq fetch RUN` some.",
            total.note()
        ));
    }
}

/// For `status`, with a warning where a cluster would delete them in time.
pub fn report<'a>(project_state: &ProjectState, runs: impl Iterator<Item = RunRef<'a>>) {
    let mut purged = BTreeSet::new();
    mention(runs.filter_map(|found| {
        let left = LeftOnHostSummary::of(project_state, &found)?;
        purged.extend(project_state.submission_of(found.run).and_then(|submission| {
            Some((&submission.owner.target, submission.cluster()?.purge.as_ref()?))
        }));
        Some(left)
    }));
    for (target, purge) in purged {
        ui::warn(format_args!("those on {target} are the only copies, and its scratch {purge}"));
    }
}
