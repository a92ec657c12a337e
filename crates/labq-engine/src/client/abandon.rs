//! Abandoning runs: the user ends them for good, without word from the machines that have them.

use std::collections::BTreeMap;

use labq_core::UserError;
use labq_core::run::{EventKind, Exit, ExitKind, LedgerRef};
use labq_store::ports::Commit;
use labq_store::{Result, client_log};

use super::Client;
use super::remote::RemoteTargets;
use super::remote_submission::RemoteSubmission;
use super::sync::SyncOptions;

impl Client {
    /// Abandons runs as cancelled, so that they can be started again. Hosts hear at the next poll.
    pub fn abandon(&self, runs: &[LedgerRef]) -> Result<()> {
        let mut changes: BTreeMap<u32, Vec<(u32, EventKind)>> = BTreeMap::new();
        for &LedgerRef { submission, index } in runs {
            let exit = Exit::because(ExitKind::Cancelled, "it was given up unheard");
            changes.entry(submission).or_default().push((index, EventKind::Abandoned { exit }));
        }
        let store = &self.store;
        for (number, changes) in changes {
            let decision = client_log::decision(changes, self.ports.now())?;
            let commit =
                || client_log::commit(store, number, client_log::count(store, number)?, &decision);
            while commit()? == Commit::Lost {}
        }
        Ok(())
    }
}

impl RemoteTargets {
    /// Abandons what a silent host has, so that it can be run again. Returns how many runs that
    /// was, or `None` if no unfinished submission has this host.
    pub fn declare_gone(&self, host: &str) -> Result<Option<usize>> {
        let mut sync = self.load_new()?;
        while sync.sync_once(SyncOptions::default())?.has_more {}
        let pending = sync.submissions.values().filter(|submission| submission.is_pending());
        let mut holders =
            pending.filter(|submission| submission.hosts.contains_key(host)).peekable();
        if holders.peek().is_some() && holders.all(|submission| submission.answers(host)) {
            let help = "`labq cancel` stops its runs, and `labq run --on TARGET:HOST` starts them elsewhere";
            return Err(UserError::new(format!("{host} answers, so it is not gone"), help).into());
        }
        let mut abandoned = None;
        for submission in sync.submissions.values_mut() {
            if submission.is_open()
                && submission.hosts.contains_key(host)
                && !submission.answers(host)
            {
                *abandoned.get_or_insert(0) += abandon_runs_on(submission, host)?;
                // This comes last, or a crash would leave results that are neither fetched nor abandoned.
                submission.update_record(host, |record| record.is_gone = true);
            }
        }
        sync.sync_once(SyncOptions::default())?;
        Ok(abandoned)
    }
}

/// Makes runs `lost` whose results were deleted before they could be downloaded.
pub(super) fn abandon_purged(submission: &mut RemoteSubmission, runs: &[u32]) -> Result<()> {
    let cause =
        "its result was deleted before the download, as by a purge; `labq run` starts it again";
    let change = |&run| (run, EventKind::Abandoned { exit: Exit::because(ExitKind::Lost, cause) });
    // Another command may have made a decision in the meantime.
    while submission.decide(runs.iter().map(change).collect())? == Commit::Lost {}
    Ok(())
}

/// Abandons the runs of a submission that go with a host, and returns how many those were.
fn abandon_runs_on(submission: &mut RemoteSubmission, host: &str) -> Result<usize> {
    let cause = format!("{host} was declared gone; `labq run` starts it again");
    let exit = Exit::because(ExitKind::Lost, cause);
    let is_last = submission.hosts.iter().all(|(name, state)| name == host || state.record.is_gone);
    let takes_results_along = submission.remote.loses_results(is_last);
    loop {
        let mut changes = Vec::new();
        for (run, progress) in (0..).zip(&submission.progress) {
            let has_no_host_left =
                progress.host.is_none() && submission.hosts_for(run).all(|(name, _)| name == host);
            if (is_last || has_no_host_left || progress.is_on(host))
                && (progress.state.is_live() || (progress.awaits_download() && takes_results_along))
            {
                changes.push((run, EventKind::Abandoned { exit: exit.clone() }));
            }
        }
        let count = changes.len();
        if submission.kind().has_drive() && !submission.submission.amendments.gone.contains(host) {
            changes.push((0, EventKind::Gone { host: host.to_owned() }));
        }
        if submission.decide(changes)? == Commit::Won {
            return Ok(count);
        }
    }
}
