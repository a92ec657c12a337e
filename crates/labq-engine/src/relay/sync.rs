//! Bringing a host up to date with a submission, and the client with the host.

use labq_core::remote::TargetKind;
use labq_core::run::LedgerRef;
use labq_core::submission::Submission;
use labq_store::search_log::{SearchLog, ahead};
use labq_store::{Result, Store, client_log, cluster, journal};

use super::{Relay, deliver};
use crate::agent_client::Caller;
use crate::messages::{AgentReport, Call};
use crate::submitter;
use crate::wire::{HostStatus, SubmissionRef, SyncRequest, SyncResponse};

impl Relay<'_> {
    /// Takes the client's decisions, and returns the status with the events that the client lacks.
    pub(super) fn sync(&mut self, request: &SyncRequest) -> Result<(SyncResponse, Vec<u8>)> {
        let SubmissionRef { host_setup, number, .. } = &request.submission;
        let store = self.ports.open_store(&host_setup.store)?;
        let Some(submission) = deliver::find_delivered(self.ports, &request.submission)? else {
            return Ok((SyncResponse::NotDelivered, Vec::new()));
        };
        if let Some(remote) = &submission.remote {
            self.ports.machine.keep_private(host_setup, remote.shared_fs);
        }
        let is_cluster = submission.target_kind() == TargetKind::Cluster;

        // The search log comes before the decisions, which may bring a run that was drawn elsewhere.
        let search_log = SearchLog::of(&store, *number);
        let theirs = request.updates.iter().flatten().map(|it| (it.run, *it)).collect();
        // A compacted submission's has been deleted for good.
        let shares_log = request.updates.is_some() && !cluster::is_folded(&store, *number);
        if let Some(observations) = &request.observations {
            search_log.import(observations)?;
        } else if shares_log && let lacking @ [_, ..] = &ahead(&theirs, &search_log.latest()?)[..] {
            return Ok((SyncResponse::Lacks(lacking.to_vec()), Vec::new()));
        }

        // The decisions come before the agent is woken, which must not restart an abandoned run.
        let mut known = client_log::count(&store, *number)?;
        let first = request.decision_count.saturating_sub(request.decisions.len() as u32);
        for (before, decision) in (first..).zip(&request.decisions) {
            if before == known {
                if is_cluster {
                    self.cancel_abandoned(&store, *number, decision)?;
                }
                // Another relay can only have stored the same decision.
                let _ = client_log::commit(&store, *number, known, decision)?;
                known += 1;
            }
        }
        if known < request.decision_count {
            return Ok((SyncResponse::Behind(known), Vec::new()));
        }
        let (mut status, lines) = if is_cluster {
            self.sync_cluster(request, &store)?
        } else {
            self.sync_agent(request, &store, &submission)?
        };
        // It is read after the events, so that the client has the draw of each run that has ended.
        if shares_log {
            status.observations = search_log.read_all(ahead(&search_log.latest()?, &theirs))?;
        }
        Ok((SyncResponse::Current(Box::new(status)), lines))
    }

    fn sync_agent(
        &mut self,
        request: &SyncRequest,
        store: &Store,
        submission: &Submission,
    ) -> Result<(HostStatus, Vec<u8>)> {
        let SubmissionRef { host_setup, number, token } = &request.submission;
        let mut report = self.wake_agent(request, store, submission)?;
        let refs = |runs: &[u32]| {
            runs.iter().map(|&index| LedgerRef { submission: *number, index }).collect()
        };
        if !request.cancel.is_empty() {
            let (store, ledger_refs) = (store.root().to_owned(), refs(&request.cancel));
            report = Some(self.agent.call(Call::Cancel { store, ledger_refs })?);
        }
        if !request.hand_back.is_empty() {
            let (store, ledger_refs) = (store.root().to_owned(), refs(&request.hand_back));
            let fetched = request.fetched.clone();
            report = Some(self.agent.call(Call::HandBack { store, ledger_refs, fetched })?);
        }

        let free = self.ports.machine.free_resources(request.wants_gpus);
        let mut status = HostStatus { free, ..HostStatus::default() };
        for reported in report.into_iter().flat_map(|report| report.submissions) {
            status.running += reported.running;
            status.queued += reported.queued;
            if reported.is(store.root(), *number) {
                status.report = reported;
            }
        }
        let is_waiting =
            status.report.lacks_secrets || (request.has_work && !self.agent.spool.contains(token));
        if is_waiting && let Some(name) = missing_secret(request, submission) {
            status.report.halt = Some(submitter::missing_secret_advice(name));
        }

        let mut lines = Vec::new();
        for (host, offset) in &request.journals {
            let excerpt = if host == host_setup.name() {
                journal::own_excerpt(store, *number, host, *offset)?
            } else {
                journal::excerpt(store, *number, host, *offset)?
            };
            status.journal_lengths.push(excerpt.len());
            lines.extend(excerpt);
        }
        Ok((status, lines))
    }

    /// Sees to it that the agent has the submission, if there is anything in it for this host.
    fn wake_agent(
        &mut self,
        request: &SyncRequest,
        store: &Store,
        submission: &Submission,
    ) -> Result<Option<AgentReport>> {
        let SubmissionRef { host_setup, number, token } = &request.submission;
        let report = self.agent.report_after_recovery(store.root())?;
        // The spool is looked at after the agent has answered, which may just have emptied it.
        let is_spooled = self.agent.spool.contains(token);
        let own =
            report.iter().flat_map(|it| &it.submissions).find(|it| it.is(store.root(), *number));
        let brings_webhook = own.is_some_and(|own| own.lacks_webhook)
            && submission.webhook().is_some_and(|name| request.secrets.contains_key(name));
        let role = submission.role(Some(host_setup.name()));
        let is_due = own.is_some_and(|own| own.lacks_secrets)
            || brings_webhook
            || (!is_spooled
                && request.has_work
                && role.has_work(&journal::read_progress(store, *number)?));
        if !is_due || missing_secret(request, submission).is_some() {
            return Ok(report);
        }
        let mut variables = self.host.variables(&host_setup.host.settings)?;
        submitter::extend(&mut variables, &request.secrets);
        if !is_spooled {
            let host = Some((host_setup.name(), variables.clone()));
            self.agent.add_to_spool(store.root(), *number, submission, host)?;
        }
        let caller = Caller { folder: store.root().to_owned(), variables };
        self.agent.call_as(Call::Report, caller).map(Some)
    }
}

/// The name of a secret that the submission needs and the request has not brought.
fn missing_secret<'a>(request: &SyncRequest, submission: &'a Submission) -> Option<&'a String> {
    submission.secrets.iter().find(|name| !request.secrets.contains_key(*name))
}
