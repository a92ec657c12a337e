//! Flushing what another process has written, before building on it.
//!
//! A write can be read before it is safe, and its writer may never get to flush it. A power cut
//! would then take it back, and leave what was built on it.

use std::collections::BTreeSet;
use std::io;

use labq_core::submission::PlannedRun;

use crate::project_state::ProjectState;
use crate::{Store, client_log, files, journal};

/// Before runs are submitted anew: the journals that say that they have ended. Otherwise their
/// old submissions could start them too.
pub fn endings<'a>(
    project_state: &ProjectState,
    runs: impl Iterator<Item = &'a PlannedRun>,
) -> io::Result<()> {
    let ledger_refs = runs.filter_map(|run| project_state.inventory.get(&run.id)?.run.ledger_ref());
    let numbers: BTreeSet<u32> = ledger_refs.map(|ledger_ref| ledger_ref.submission).collect();
    numbers.into_iter().try_for_each(|number| flush_journal(&project_state.store, number, None))
}

/// Before a host is asked no more about a submission: the copies of what it has said.
pub fn journal_copy(store: &Store, submission: u32, host: &str) -> io::Result<()> {
    flush_journal(store, submission, Some(host))
}

fn flush_journal(store: &Store, submission: u32, host: Option<&str>) -> io::Result<()> {
    files::optional(files::sync(&journal::path(store, submission, host))).map(drop)
}

/// Before a host is sent an entry, whose number could otherwise be given out again.
pub fn entries(store: &Store) -> io::Result<()> {
    files::sync(&store.ledger())
}

/// The same for a submission's amendments.
pub fn decisions(store: &Store, submission: u32) -> io::Result<()> {
    files::sync(&client_log::folder(store, submission))
}
