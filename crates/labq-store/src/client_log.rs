//! What clients decide about a submission's runs after it is made: where they go, and which are
//! given up.
//!
//! Amendments are numbered like ledger entries, so each is made in the knowledge of all before it.

use std::io;
use std::path::PathBuf;

use fs_err as fs;
use jiff::Timestamp;
use labq_core::run::{Event, EventKind};

use crate::files::{self, Scratch};
use crate::{Store, journal, ledger};

const EVENTS_FILE: &str = "events.jsonl";

pub(crate) fn folder(store: &Store, submission: u32) -> PathBuf {
    ledger::entry_folder(store, submission).join("amendments")
}

pub fn count(store: &Store, submission: u32) -> io::Result<u32> {
    Ok(files::entries(&folder(store, submission))?.len() as u32)
}

/// The lines of each amendment after the first `known`.
pub fn since(store: &Store, submission: u32, known: u32) -> io::Result<Vec<String>> {
    let path = |number: u32| folder(store, submission).join(number.to_string()).join(EVENTS_FILE);
    let read = |number| files::optional(fs::read_to_string(path(number))).transpose();
    (known..count(store, submission)?).map(|known| known + 1).map_while(read).collect()
}

/// False if there is one after the first `known` already: look again, and decide again.
pub fn commit(store: &Store, submission: u32, known: u32, lines: &str) -> io::Result<bool> {
    let (draft, folder) = (Scratch::folder_in(&store.scratch())?, folder(store, submission));
    files::write_synced(&draft.path().join(EVENTS_FILE), lines.as_bytes())?;
    files::sync(draft.path())?;
    fs::create_dir_all(&folder)?;
    if !files::commit_once(draft.path(), &folder.join((known + 1).to_string()))? {
        return Ok(false);
    }
    files::sync(&folder).map(|()| true)
}

pub fn lines(changes: impl IntoIterator<Item = (u32, EventKind)>) -> io::Result<String> {
    let at = Timestamp::now();
    let line = |(run, change)| Ok(serde_json::to_string(&Event { run, at, kind: change })? + "\n");
    changes.into_iter().map(line).collect()
}

/// The runs that an amendment gives up.
pub fn abandoned(lines: &str) -> impl Iterator<Item = u32> {
    let events = journal::parse(lines.as_bytes());
    events.filter(|event| matches!(event.kind, EventKind::Abandoned { .. })).map(|event| event.run)
}

pub fn has_abandoned(store: &Store, submission: u32, run: u32) -> bool {
    let decisions = since(store, submission, 0).unwrap_or_default();
    decisions.iter().flat_map(|lines| abandoned(lines)).any(|other| other == run)
}
