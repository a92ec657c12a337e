//! Flushing what another process has written, before building on it.
//!
//! A write can be read before it is safe, and its writer may never get to flush it. A power cut
//! would then take it back, and leave what was built on it.

use std::io;

use crate::{Store, client_log, files, journal};

/// Flushes a submission's journal, or the copy of a host's, if there is one.
pub fn flush_journal(store: &Store, submission: u32, host: Option<&str>) -> io::Result<()> {
    files::optional(store.fs().sync(&journal::path(store, submission, host))).map(drop)
}

/// Flushes the list of entries. If a power cut took an entry back, its number would be reused.
pub fn flush_ledger(store: &Store) -> io::Result<()> {
    store.fs().sync(&store.ledger())
}

/// Flushes the list of a submission's decisions, for the same reason.
pub fn flush_client_log(store: &Store, submission: u32) -> io::Result<()> {
    store.fs().sync(&client_log::folder(store, submission))
}
