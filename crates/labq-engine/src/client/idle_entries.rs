//! Tells which ledger entries need nothing from another machine, without reading each every time.

use labq_core::submission::Entry;
use labq_store::cache::Memo;
use labq_store::{Store, ledger};

use super::remote_submission::RemoteSubmission;

/// Leaves out the entries that are known to be local, closed, or no submissions at all.
pub(super) fn without_idle(store: &Store, numbers: Vec<u32>) -> Vec<u32> {
    if !Memo::is_worthwhile(store, numbers.len()) {
        return numbers;
    }
    let folders = ledger::entry_folders(store, &numbers);
    let idle = Memo::read_through(store, "idle", &folders, |position, sources| {
        let number = numbers[position];
        sources.note(ledger::ENTRY_FILE);
        if let Entry::Submit(submission) = ledger::read_entry(store, number).ok()?
            && let Some(remote) = &submission.remote
        {
            // Its records are replaced by renames, which change their folder.
            sources.note("hosts");
            if !RemoteSubmission::is_closed_everywhere(store, number, remote) {
                return None;
            }
        }
        Some(Vec::new())
    });
    (0..numbers.len()).filter(|&at| idle.parts_of(at).is_none()).map(|at| numbers[at]).collect()
}
