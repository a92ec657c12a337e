//! Bringing a host up to date with a submission, and the client with the host. Every step can be
//! repeated, so a client that is cut off simply begins again.

use std::time::{Duration, Instant};

use fs_err as fs;
use labq_core::UserError;

use labq_core::run::LedgerRef;
use labq_core::submission::Submission;
use labq_store::files::{self, Scratch};
use labq_store::{Result, Store, client_log, durable, journal, ledger};

use super::wire::{DeliverSubmission, HostStatus, SubmissionRef, SyncRequest, SyncResponse};
use super::{Relay, private};
use crate::client::{self, Caller};
use crate::gpu::{self, GpuQuery};
use crate::protocol::{AgentReport, Call};
use crate::{environment, machine, spool};

fn find_entry(
    SubmissionRef { host_setup, number, token }: &SubmissionRef,
) -> Result<Option<Submission>> {
    let store = Store::open(&host_setup.store)?;
    if !files::exists_now(&ledger::entry_folder(&store, *number)) {
        return Ok(None);
    }
    ledger::read_submission(&store, *number, token)
}

pub fn admit(admission: &DeliverSubmission) -> Result<()> {
    let DeliverSubmission { submission: share, entry, patience, outputs } = admission;
    let SubmissionRef { host_setup, number, .. } = share;
    if let Some(entry) = entry {
        let store = Store::open(&host_setup.store)?;
        ledger::import(&store, *number, entry)?;
        // Another relay may have put it there, and not yet have flushed it.
        durable::entries(&store)?;
    }
    let is_taken = ledger::has_entry(&Store::elsewhere(&host_setup.store), *number);
    if is_taken && find_entry(share)?.is_none() {
        let message =
            format!("another copy of this project has used {}", host_setup.store.display());
        let help = "give these runs up with `labq cancel --all --force`, and delete that folder once the other copy has its results";
        return Err(UserError::new(message, help).into());
    }
    let began = Instant::now();
    while find_entry(share)?.is_none() {
        if began.elapsed().as_secs() >= *patience {
            let message =
                format!("it does not see the submission in {}", host_setup.store.display());
            return Err(UserError::new(
                message,
                "check that the target's `drive` is mounted there",
            )
            .into());
        }
        std::thread::sleep(Duration::from_millis(200));
    }

    // On the host's own disk, since a Samba drive has no links. It also marks the admission.
    let local_dir = Store::open(&host_setup.local_dir)?;
    let (draft, after) =
        (Scratch::folder_in(&local_dir.scratch())?, ledger::after_folder(&local_dir, *number));
    for (link, target) in outputs {
        let link = draft.path().join(link);
        fs::create_dir_all(files::parent(&link))?;
        fs::os::unix::fs::symlink(host_setup.store.join(target), link)?;
    }
    fs::create_dir_all(files::parent(&after))?;
    files::commit_once(draft.path(), &after)?;
    Ok(())
}

impl Relay {
    pub(super) fn sync(&mut self, sync: &SyncRequest) -> Result<(SyncResponse, Vec<u8>)> {
        let SubmissionRef { host_setup, number, .. } = &sync.submission;
        let (store, number) = (Store::open(&host_setup.store)?, *number);
        let is_marked =
            ledger::after_folder(&Store::elsewhere(&host_setup.local_dir), number).exists();
        let entry = if is_marked { find_entry(&sync.submission)? } else { None };
        let Some(submission) = entry else { return Ok((SyncResponse::NotDelivered, Vec::new())) };
        if let Some(remote) = &submission.remote {
            private::restore(host_setup, remote.shared_fs);
        }
        let is_cluster = submission.cluster().is_some();
        // Before the agent is woken, which must not restart what the user has given up.
        let mut known = client_log::count(&store, number)?;
        let first = sync.decision_count.saturating_sub(sync.decisions.len() as u32);
        for (before, lines) in (first..).zip(&sync.decisions) {
            if before == known {
                is_cluster.then(|| super::cluster::heed(&store, number, lines)).transpose()?;
                client_log::commit(&store, number, known, lines)?;
                known += 1;
            }
        }
        if known < sync.decision_count {
            return Ok((SyncResponse::Behind(known), Vec::new()));
        }

        if is_cluster {
            let (standing, lines) = self.sync_cluster(sync, &store)?;
            return Ok((SyncResponse::Current(Box::new(standing)), lines));
        }

        let mut report = self.wake(sync, &store, &submission)?;
        let ledger_refs = |runs: &[u32]| {
            runs.iter().map(|&index| LedgerRef { submission: number, index }).collect()
        };
        if !sync.cancel.is_empty() {
            let call = Call::Cancel {
                store: host_setup.store.clone(),
                ledger_refs: ledger_refs(&sync.cancel),
            };
            report = Some(client::call(&self.home, &call)?);
        }
        if !sync.hand_back.is_empty() {
            let call = Call::HandBack {
                store: host_setup.store.clone(),
                ledger_refs: ledger_refs(&sync.hand_back),
            };
            report = Some(client::call(&self.home, &call)?);
        }

        let gpus =
            if sync.wants_gpus { gpu::query().unwrap_or_default() } else { GpuQuery::default() };
        let mut standing = HostStatus { free: machine::room(&gpus), ..HostStatus::default() };
        for submission in report.into_iter().flat_map(|report| report.submissions) {
            standing.running += submission.running;
            standing.queued += submission.queued;
            if submission.is(&host_setup.store, number) {
                standing.report = submission;
            }
        }
        let is_waiting = standing.report.lacks_secrets
            || (sync.has_work && !spool::contains(&self.home, &submission.token));
        if let Some(name) = missing_secret(sync, &submission).filter(|_| is_waiting) {
            standing.report.halt = Some(environment::ask_for(name));
        }
        let mut lines = Vec::new();
        for (host, offset) in &sync.journals {
            let excerpt =
                journal::excerpt(&store, number, host, *offset, host == host_setup.name())?;
            standing.journal_lengths.push(excerpt.len());
            lines.extend(excerpt);
        }
        Ok((SyncResponse::Current(Box::new(standing)), lines))
    }

    /// Sees to it that the agent has the submission, if there is anything in it for this host.
    fn wake(
        &mut self,
        sync: &SyncRequest,
        store: &Store,
        submission: &Submission,
    ) -> Result<Option<AgentReport>> {
        let SubmissionRef { host_setup, number, token } = &sync.submission;
        let role = submission.role(Some(host_setup.name()));
        let mut report = client::settled_report(&self.home, store.root())?;
        // Looked at after the agent has answered, since it may just have finished its last share.
        let is_spooled = spool::contains(&self.home, token);
        let own = report.iter().flat_map(|r| &r.submissions).find(|s| s.is(store.root(), *number));
        let lacks_secrets = own.is_some_and(|submission| submission.lacks_secrets);
        let brings_webhook = own.is_some_and(|submission| submission.lacks_webhook)
            && submission.webhook().is_some_and(|name| sync.secrets.contains_key(name));
        let is_due = lacks_secrets
            || brings_webhook
            || (!is_spooled
                && sync.has_work
                && role.has_work(&journal::read_progress(store, *number)?));
        if is_due && missing_secret(sync, submission).is_none() {
            let (mut environment, _) = self.activations.environment(&host_setup.host.settings)?;
            environment.extend(&sync.secrets);
            if !is_spooled {
                spool::add(
                    &self.home,
                    store.root(),
                    *number,
                    submission,
                    Some(host_setup.name()),
                    &environment,
                )?;
            }
            let caller = Caller { folder: host_setup.store.clone(), environment };
            report = Some(client::call_as(&self.home, &Call::Report, &caller)?);
        }
        Ok(report)
    }
}

fn missing_secret<'a>(sync: &SyncRequest, submission: &'a Submission) -> Option<&'a String> {
    submission.secrets.iter().find(|name| !sync.secrets.contains_key(*name))
}
