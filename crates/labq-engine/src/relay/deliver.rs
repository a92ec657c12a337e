//! How a host takes delivery of a submission.

use std::time::Duration;

use labq_core::UserError;
use labq_core::submission::Submission;
use labq_store::{Result, cluster, durable, ledger};

use crate::ports::Ports;
use crate::wire::{DeliverSubmission, SubmissionRef};

/// Reads a submission, if its entry is in this host's store.
fn find_entry(ports: Ports, wanted: &SubmissionRef) -> Result<Option<Submission>> {
    let store = ports.open_store(&wanted.host_setup.store)?;
    if !ports.fs().exists_now(&ledger::entry_folder(&store, wanted.number))
        || !ledger::is_whole(&store, wanted.number)
    {
        return Ok(None);
    }
    ledger::read_submission(&store, wanted.number, &wanted.token)
}

/// Reads a submission, if it has been delivered to this host.
pub fn find_delivered(ports: Ports, wanted: &SubmissionRef) -> Result<Option<Submission>> {
    let mark = ledger::after_folder(&ports.store_at(&wanted.host_setup.local_dir), wanted.number);
    if ports.fs().is_folder(&mark) { find_entry(ports, wanted) } else { Ok(None) }
}

/// Stores the entry or finds it on the drive, and then makes the links for `{after.JOB}`.
pub fn take(ports: Ports, delivery: &DeliverSubmission) -> Result<()> {
    let DeliverSubmission { submission, entry, patience, outputs } = delivery;
    let number = submission.number;
    let root = &submission.host_setup.store;
    if let Some(entry) = entry {
        let store = ports.open_store(root)?;
        ledger::import(&store, number, entry)?;
        // Elsewhere nothing would show which runs have ended, and all would start again.
        if ports.fs().exists(&cluster::folder(&store, number)) {
            ledger::restore(&store, number, entry)?;
        }
        // Another relay may have put it there, and not yet have flushed it.
        durable::flush_ledger(&store)?;
    }
    if ledger::has_entry(&ports.store_at(root), number) && find_entry(ports, submission)?.is_none()
    {
        let message = format!("another copy of this project has used {}", root.display());
        let help = "give these runs up with `labq cancel --all --force`, and delete that folder once the other copy has its results";
        return Err(UserError::new(message, help).into());
    }
    let deadline = ports.deadline(Duration::from_secs(*patience));
    while find_entry(ports, submission)?.is_none() {
        if deadline.has_passed() {
            let message = format!("it does not see the submission in {}", root.display());
            let help = "check that the target's `drive` is mounted there";
            return Err(UserError::new(message, help).into());
        }
        ports.clock().sleep(Duration::from_millis(200));
    }

    // The links lie on the host's own disk, since a Samba drive has none. Their folder also marks
    // the delivery.
    let local_dir = ports.open_store(&submission.host_setup.local_dir)?;
    let links: Vec<_> =
        outputs.iter().map(|(link, target)| (link.clone(), root.join(target))).collect();
    ledger::place_outputs(&local_dir, number, &links)
}
