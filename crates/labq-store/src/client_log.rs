//! The client log: what clients decide about a submission's runs after it is made, such as which
//! host gets a run and which runs are abandoned.
//!
//! A decision is some lines of events. Decisions are numbered like ledger entries, so each is made
//! in the knowledge of all before it.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::run::{Event, EventKind};

use crate::ports::Commit;
use crate::{Store, events, files, ledger};

pub(crate) const FOLDER: &str = "amendments";
const EVENTS_FILE: &str = "events.jsonl";

pub(crate) fn folder(store: &Store, submission: u32) -> PathBuf {
    ledger::entry_folder(store, submission).join(FOLDER)
}

/// Counts a submission's decisions.
pub fn count(store: &Store, submission: u32) -> io::Result<u32> {
    Ok(store.fs().names(&folder(store, submission))?.len() as u32)
}

/// Reads the decisions after the first `known`.
pub fn since(store: &Store, submission: u32, known: u32) -> io::Result<Vec<String>> {
    let path = |number: u32| folder(store, submission).join(number.to_string()).join(EVENTS_FILE);
    let read = |number| files::optional(store.fs().read_to_string(&path(number))).transpose();
    (known..count(store, submission)?).map(|known| known + 1).map_while(read).collect()
}

/// Adds a decision behind the first `known`, unless there is one there already.
pub fn commit(store: &Store, submission: u32, known: u32, decision: &str) -> io::Result<Commit> {
    let (fs, folder) = (store.fs(), folder(store, submission));
    let draft = fs.scratch_folder_in(&store.scratch())?;
    fs.write_synced(&draft.path().join(EVENTS_FILE), decision.as_bytes())?;
    fs.sync(draft.path())?;
    fs.create_dir_all(&folder)?;
    let place = folder.join((known + 1).to_string());
    let is_ours = || fs.holds(&place.join(EVENTS_FILE), decision.as_bytes());
    let commit = fs.commit_once(draft.path(), &place, is_ours)?;
    if commit == Commit::Won {
        fs.sync(&folder)?;
    }
    Ok(commit)
}

/// Serializes a decision about some runs.
pub fn decision(changes: Vec<(u32, EventKind)>, at: Timestamp) -> io::Result<String> {
    let line = |(run, kind)| Ok(serde_json::to_string(&Event { run, at, kind })? + "\n");
    changes.into_iter().map(line).collect()
}

/// Returns the runs that a decision abandons.
pub fn abandoned(decision: &str) -> impl Iterator<Item = u32> {
    let events = events::parse(decision.as_bytes());
    events.filter(|event| matches!(event.kind, EventKind::Abandoned { .. })).map(|event| event.run)
}

/// Returns the revisions that a decision makes.
pub fn revisions(decision: &str) -> impl Iterator<Item = EventKind> {
    // Most decisions have a line for each run, which need not be parsed.
    let lines = decision.lines().filter(|line| line.contains("\"revised\""));
    let kinds = lines.flat_map(|line| events::parse(line.as_bytes())).map(|event| event.kind);
    kinds.filter(|kind| matches!(kind, EventKind::Revised(_)))
}

/// Looks for the decision behind the first `known`, past a cache that may hide it.
pub fn look_for_next(store: &Store, submission: u32, known: u32) -> bool {
    store.fs().exists_now(&folder(store, submission).join((known + 1).to_string()))
}

pub fn has_abandoned(store: &Store, submission: u32, run: u32) -> bool {
    let decisions = since(store, submission, 0).unwrap_or_default();
    decisions.iter().flat_map(|decision| abandoned(decision)).any(|other| other == run)
}
