//! Flushing what another process has written, before building on it.
//!
//! A write can be read before it is safe, and its writer may never get to flush it. A power cut
//! would then take it back, and leave what was built on it.

use std::collections::BTreeSet;
use std::io;

use labq_core::submission::PlannedRun;

use crate::survey::Survey;
use crate::{Tree, amendments, files, journal};

/// Before runs are submitted anew: the journals that say that they have ended. Otherwise their
/// old submissions could start them too.
pub fn endings<'a>(survey: &Survey, runs: impl Iterator<Item = &'a PlannedRun>) -> io::Result<()> {
    let tickets = runs.filter_map(|run| survey.inventory.get(&run.id)?.run.ticket());
    let numbers: BTreeSet<u32> = tickets.map(|ticket| ticket.submission).collect();
    numbers.into_iter().try_for_each(|number| flush_journal(&survey.tree, number, None))
}

/// Before a host is asked no more about a submission: the copies of what it has said.
pub fn journal_copy(tree: &Tree, submission: u32, host: &str) -> io::Result<()> {
    flush_journal(tree, submission, Some(host))
}

fn flush_journal(tree: &Tree, submission: u32, host: Option<&str>) -> io::Result<()> {
    files::optional(files::sync(&journal::path(tree, submission, host))).map(drop)
}

/// Before a host is sent an entry, whose number could otherwise be given out again.
pub fn entries(tree: &Tree) -> io::Result<()> {
    files::sync(&tree.ledger())
}

/// The same for a submission's amendments.
pub fn amendments(tree: &Tree, submission: u32) -> io::Result<()> {
    files::sync(&amendments::folder(tree, submission))
}
