//! Finds the runs that have failed on each of Ludwig's workers, in all projects on the drive.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use labq_core::run::{RunId, State};
use labq_store::project_state::ProjectState;
use labq_store::{Store, files, ledger};

/// How long a failure stays worth showing.
const RECENT: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A run that has failed, and has not been started again or removed.
#[derive(Debug)]
pub struct Failure {
    /// The project's folder on the drive.
    pub project: PathBuf,
    pub id: RunId,
    pub at: Timestamp,
    pub cause: String,
}

/// Returns each worker's recent failures, oldest first. It skips projects that it cannot read.
pub fn by_worker(drive: &Path) -> BTreeMap<String, Vec<Failure>> {
    let since = Timestamp::now() - RECENT;
    let mut failures: BTreeMap<String, Vec<Failure>> = BTreeMap::new();
    for entry in files::entries(drive).unwrap_or_default() {
        let project = entry.path();
        let Some(project_state) = read_if_used(&project, since) else { continue };
        for found in project_state.inventory.runs() {
            let progress = &found.run.progress;
            if matches!(found.run.state(), State::Failed | State::Lost)
                && let Some(worker) = &progress.host
                && let Some(at) = progress.ended.or(progress.started).filter(|at| *at > since)
            {
                let cause = progress.exit.as_ref().and_then(|exit| exit.cause.clone());
                let cause = cause.unwrap_or_else(|| found.run.state().to_string());
                let failure = Failure { project: project.clone(), id: found.id(), at, cause };
                failures.entry(worker.clone()).or_default().push(failure);
            }
        }
    }
    for of_worker in failures.values_mut() {
        of_worker.sort_by_key(|failure| failure.at);
    }
    failures
}

/// Reads a project only if its ledger has changed lately, since a drive holds years of results.
fn read_if_used(project: &Path, since: Timestamp) -> Option<ProjectState> {
    let store = Store::open(project).ok()?;
    let numbers = ledger::numbers(&store).ok()?;
    let entries = numbers.iter().rev().map(|&number| ledger::entry_folder(&store, number));
    let mut ledger_files = entries.flat_map(|entry| files::entries(&entry).unwrap_or_default());
    let modified =
        |file: fs_err::DirEntry| Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok();
    if !ledger_files.any(|file| modified(file).is_some_and(|at| at > since)) {
        return None;
    }
    ProjectState::read(&store, &Default::default()).ok()
}
