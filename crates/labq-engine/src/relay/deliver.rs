//! How a host takes delivery of a submission.

use std::path::PathBuf;
use std::time::Duration;

use labq_core::UserError;
use labq_core::submission::Submission;
use labq_store::attempt::RunFolder;
use labq_store::{CONFIG_FILE, Result, cluster, durable, ledger};

use crate::ports::Ports;
use crate::wire::{CheckInputs, DeliverSubmission, LostInputs, SubmissionRef};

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
    loop {
        if let Some(found) = find_entry(ports, submission)? {
            return place_links(ports, submission, &found, outputs);
        }
        if deadline.has_passed() {
            let message = format!("it does not see the submission in {}", root.display());
            let help = "check that the target's `drive` is mounted there";
            return Err(UserError::new(message, help).into());
        }
        ports.clock().sleep(Duration::from_millis(200));
    }
}

/// The links lie on the host's own disk, since a Samba drive has none. Their folder also marks the
/// delivery.
fn place_links(
    ports: Ports,
    SubmissionRef { host_setup, number, .. }: &SubmissionRef,
    found: &Submission,
    outputs: &[(PathBuf, PathBuf)],
) -> Result<()> {
    let (local_dir, root) = (ports.open_store(&host_setup.local_dir)?, &host_setup.store);
    let links: Vec<_> =
        outputs.iter().map(|(link, target)| (link.clone(), root.join(target))).collect();
    if counts_links(found) {
        ledger::note_output_count(&local_dir, *number, links.len())?;
    }
    ledger::place_outputs(&local_dir, *number, &links)
}

/// Whether a submission's runs check its links before they start, as they do on a cluster.
fn counts_links(submission: &Submission) -> bool {
    submission.cluster().is_some() && submission.jobs.iter().any(|it| !it.job.after.is_empty())
}

pub fn check_inputs(ports: Ports, request: CheckInputs) -> Result<LostInputs> {
    let CheckInputs { submission, mut results } = request;
    let host_setup = &submission.host_setup;
    results.retain(|result| {
        let folder = host_setup.store.join(result);
        !ports.fs().exists(&folder.with_file_name(CONFIG_FILE))
            || RunFolder::new(ports.fs(), folder).has_lost_files()
    });
    let lacks_links = find_delivered(ports, &submission)?.is_some_and(|it| counts_links(&it))
        && ledger::has_lost_outputs(&ports.store_at(&host_setup.local_dir), submission.number)?;
    Ok(LostInputs { results, lacks_links })
}
