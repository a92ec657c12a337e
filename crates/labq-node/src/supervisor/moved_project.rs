//! Finishes an attempt whose project was renamed while it ran.
//!
//! The program's working folder has moved with it, but absolute paths such as `{out}` lead nowhere.
//! A program that failed, or that made those paths anew, gets another attempt.

use std::path::{Path, PathBuf};

use fs_err as fs;
use jiff::Timestamp;
use labq_core::moved::Move;
use labq_core::run::{Exit, ExitKind};
use labq_engine::attempt::{self, Attempt, HostSubmission, moved_exit};
use labq_store::attempt::Record;
use labq_store::{Result, files, ledger};

use super::open_submission;
use crate::work_files;

/// The folder in an attempt's folder for what its program wrote to the project's old path.
const STRAYS: &str = "written-to-old-path";

/// Collects, records and publishes an attempt in the project's new place. The agent reads the
/// outcome from there.
pub fn finish(old: &Attempt<'_>, mut record: Record, mut exit: Exit, root: PathBuf) -> Result<()> {
    let HostSubmission { store, number, submission, .. } = old.host_submission;
    let moved = Move { from: store.root().to_owned(), to: root };
    let there = open_submission(&moved.to, *number, &submission.token, None)?;
    let new = there.attempt(old.index, old.overall.saturating_sub(old.run.earlier_attempts))?;

    // If a copy has taken the project's place, the program may have written to that.
    let has_copy = ledger::has_entry(store, *number);
    let has_strays = has_copy || collect_strays(old, &record, &new)?;
    if exit.kind == ExitKind::Error || (has_strays && exit.is_success()) {
        exit = Exit { code: exit.code, ..moved_exit() };
    }
    let params = record.params.clone();
    moved.apply(&mut record);
    let record = Record { params, ended: Some(Timestamp::now()), exit: Some(exit), ..record };
    // A link that is not as planned would be taken for the run's own file.
    for link in submission.code.links.iter().filter(|_| submission.code.snapshot.is_some()) {
        let (link, target) = (record.work.join(link), submission.root.join(link));
        if link.read_link().is_ok_and(|now| now == target) {
            fs::remove_file(&link)?;
            fs::os::unix::fs::symlink(moved.path(&target), &link)?;
        }
    }
    new.collect(&record, || work_files::salvage(&new, &record))?;
    new.folder.write_record(&record)?;
    if record.is_success() {
        attempt::publish(&[new]);
    }
    Ok(())
}

/// Moves what the program wrote to its old folders into its attempt, and returns whether there was
/// anything.
fn collect_strays(old: &Attempt<'_>, record: &Record, new: &Attempt<'_>) -> Result<bool> {
    let (store, resume_dir) = (&old.host_submission.store, old.resume_dir());
    let mut folders: Vec<&Path> = resume_dir.iter().map(|it| it.path()).collect();
    folders.extend([old.folder.path(), &record.work]);
    let mut has_strays = false;
    for folder in folders.into_iter().filter(|it| it.starts_with(store.state()) && it.exists()) {
        has_strays = true;
        files::move_beside(folder, &new.folder.path().join(STRAYS))?;
        remove_empty(folder, store.root());
    }
    // The supervisor itself may have made this anew, when it listed the run's packages.
    remove_empty(&store.scratch(), store.root());
    Ok(has_strays)
}

/// Removes a folder and those above it, up to `root`, as far as they are empty.
fn remove_empty(folder: &Path, root: &Path) {
    for above in folder.ancestors().take_while(|above| above.starts_with(root)) {
        let _ = std::fs::remove_dir(above);
    }
}
