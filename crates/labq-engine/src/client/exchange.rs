//! One exchange with one host about one submission: it gets what it lacks, and gives its journal.

use std::path::PathBuf;
use std::sync::PoisonError;

use labq_core::UserError;
use labq_core::code::Code;
use labq_core::remote::{HostSetup, TargetKind};
use labq_core::run::State;
use labq_store::search_log::SearchLog;
use labq_store::transfer::{OwnDisk, SkipRule, Transfer, Volume};
use labq_store::{Error, Result, Store, client_log, durable, journal, ledger};

use super::inputs::Inputs;
use super::remote_submission::RemoteSubmission;
use crate::link::Link;
use crate::ports::Ports;
use crate::wire::{
    Assemble, DeliverSubmission, Exist, HostStatus, SyncRequest, SyncResponse, protocol_error,
};

/// How many seconds a new folder may take to show on the drive. A host that is slower still joins
/// in at a later exchange.
const DRIVE_PATIENCE: u64 = 12;

#[derive(Debug, Clone, Copy)]
pub struct ExchangeOptions {
    pub wants_gpus: bool,
    /// The host has runs that come after this submission, so it must learn how that ended.
    pub is_awaited: bool,
    /// A cluster is asked whether a purge has taken inputs of its queued runs.
    pub checks_inputs: bool,
}

/// Delivers the submission if the host lacks it, sends the decisions, and copies the journals.
pub fn exchange(
    ports: Ports,
    link: &mut Link,
    own: &RemoteSubmission,
    host_setup: &HostSetup,
    options: ExchangeOptions,
) -> Result<HostStatus> {
    Exchange { ports, link, own, host_setup }.run(options)
}

struct Exchange<'a> {
    ports: Ports,
    link: &'a mut Link,
    own: &'a RemoteSubmission,
    host_setup: &'a HostSetup,
}

impl Exchange<'_> {
    fn run(mut self, options: ExchangeOptions) -> Result<HostStatus> {
        let (own, name) = (self.own, self.host_setup.name());
        let state = own.hosts.get(name).ok_or_else(|| protocol_error("an unknown host"))?;
        let count = own.decision_count();
        let mut known = state.decisions.unwrap_or(count);
        let mut delivery = None;
        if own.is_fresh && state.decisions.is_none() {
            if own.kind().has_drive() {
                self.deliver(DRIVE_PATIENCE)?;
            } else {
                delivery = Some(self.delivery_with_entry(own.outputs()?)?);
            }
            known = 0;
        } else if options.checks_inputs
            && own.kind() == TargetKind::Cluster
            && own.has_later_run(name, |state| state == State::Queued)
        {
            self.inputs().repair()?;
        }
        let role = own.submission.role(Some(name));
        let may_cancel =
            |run: &u32| own.progress.get(*run as usize).is_some_and(|it| role.may_take(it));
        let mut secrets = Vec::new();
        if own.is_pending() {
            secrets.extend(own.submission.secrets.iter().chain(own.submission.webhook()).cloned());
        }
        let search_log = SearchLog::of(&own.store, own.number);
        let (mut updates, mut observations) = (None, None);
        if own.submission.has_search() && own.kind() != TargetKind::SharedStore {
            updates = Some(Vec::from_iter(search_log.latest()?.into_values()));
        }
        for _ in 0..5 {
            let request = SyncRequest {
                submission: own.reference(self.host_setup),
                decisions: self.prepare_decisions(known)?,
                decision_count: count,
                journals: self.journals(),
                has_work: own.has_work_for(name),
                cancel: own.cancelling.iter().copied().filter(may_cancel).collect(),
                hand_back: state.revocations.clone(),
                fetched: own.fetched_attempts(&state.revocations),
                wants_gpus: options.wants_gpus,
                steps: own.next_steps(),
                secrets: self.ports.machine.secrets(&secrets),
                updates: updates.clone(),
                observations: observations.clone(),
            };
            let reply = match delivery.take() {
                Some(delivery) => self.link.ask_both(&delivery, &request)?.1,
                None => self.link.ask_with_bytes(&request, &[])?,
            };
            match reply {
                (SyncResponse::NotDelivered, _) if !own.is_pending() => {
                    // A host that has lost the entry would run again what was not abandoned.
                    if !(options.is_awaited && (own.is_abandoned() || self.has_entry()?)) {
                        return Ok(HostStatus::default());
                    }
                    self.deliver_ended()?;
                }
                // Starting over there would run again what it has finished.
                (SyncResponse::NotDelivered, _)
                    if state.record.heard.is_some() && !self.has_entry()? =>
                {
                    let root = self.host_setup.store.display();
                    let message = format!("it no longer has the submission in {root}");
                    let help = format!(
                        "mount that disk; if the folder was deleted, `labq hosts --gone {name}` gives up the runs that it held"
                    );
                    return Err(Error::Unavailable(UserError::new(message, help)));
                }
                (SyncResponse::NotDelivered, _) => self.deliver(1)?,
                (SyncResponse::Behind(has), _) => known = has,
                (SyncResponse::Lacks(lacking), _) => {
                    observations = Some(search_log.read_all(lacking)?);
                }
                (SyncResponse::Current(status), lines) => {
                    search_log.import(&status.observations)?;
                    self.store_lines(&request, &status, &lines)?;
                    return Ok(*status);
                }
            }
        }
        Err(protocol_error("it does not take the submission"))
    }

    /// Reads the decisions after the first `known`, once the host has the inputs that they call for.
    fn prepare_decisions(&mut self, known: u32) -> Result<Vec<String>> {
        let own = self.own;
        let Some(missing @ 1..) = own.decision_count().checked_sub(known) else {
            return Ok(Vec::new());
        };
        if !own.kind().has_drive() && own.has_later_run(self.host_setup.name(), State::is_live) {
            self.inputs().send_all()?;
        }
        // Their writer may not have flushed them, and a power cut must not take back what was sent.
        durable::flush_client_log(&own.store, own.number)?;
        let mut decisions = client_log::since(&own.store, own.number, known)?;
        decisions.truncate(missing as usize);
        Ok(decisions)
    }

    /// Adds the lines that a host has sent to the copies of the journals here.
    fn store_lines(
        &self,
        request: &SyncRequest,
        status: &HostStatus,
        mut lines: &[u8],
    ) -> Result<()> {
        let RemoteSubmission { store, number, .. } = self.own;
        if self.own.kind() == TargetKind::Cluster {
            return Ok(journal::add_lines(store, *number, self.host_setup.name(), lines)?);
        }
        for ((host, offset), &length) in request.journals.iter().zip(&status.journal_lengths) {
            let excerpt =
                lines.split_off(..length).ok_or_else(|| protocol_error("a short journal"))?;
            if !excerpt.is_empty() {
                journal::replicate(store, *number, host, *offset, excerpt)?;
            }
        }
        Ok(())
    }

    /// Whether the host has the ledger entry. It then has its journals too, and a power cut has
    /// taken only its mark of the delivery.
    fn has_entry(&mut self) -> Result<bool> {
        let entry = ledger::entry_folder(&self.own.store_on(self.host_setup), self.own.number);
        Ok(self.link.ask(&Exist(vec![entry]))? == [true])
    }

    /// The journals to ask the host for, each with the length of the copy here.
    fn journals(&self) -> Vec<(String, u64)> {
        let own = self.own;
        let is_wanted = |name: &&String| match own.kind() {
            TargetKind::Hosts => *name == self.host_setup.name(),
            // Those of hosts that are off can be read there too.
            TargetKind::Drive => true,
            TargetKind::SharedStore | TargetKind::Cluster | TargetKind::Local => false,
        };
        let with_length =
            |name: &String| (name.clone(), journal::length(&own.store, own.number, name));
        own.hosts.keys().filter(is_wanted).map(with_length).collect()
    }

    /// Gives the host the submission. It waits `patience` seconds for a drive to show the entry.
    fn deliver(&mut self, patience: u64) -> Result<()> {
        let own = self.own;
        if !own.is_fresh {
            // Its writer may not have flushed the entry, whose number could then be given out again.
            durable::flush_ledger(&own.store)?;
            send_code(self.ports, self.link, &own.store, &own.submission.code, self.host_setup)?;
        }
        let (submission, outputs) = (own.reference(self.host_setup), own.outputs()?);
        let mut delivery = DeliverSubmission { submission, entry: None, patience, outputs };
        if !own.kind().has_drive() {
            delivery.entry = Some(ledger::export(&own.store, own.number)?);
            return self.link.ask(&delivery);
        }
        let mut is_on_drive = own.is_on_drive.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_on_drive {
            drop(is_on_drive);
            return self.link.ask(&delivery);
        }
        self.inputs().send_all()?;
        delivery.entry = Some(ledger::export(&own.store, own.number)?);
        self.link.ask(&delivery)?;
        *is_on_drive = true;
        Ok(())
    }

    /// Gives the host a submission of which nothing will run, and which needs no code and no inputs.
    fn deliver_ended(&mut self) -> Result<()> {
        let own = self.own;
        durable::flush_ledger(&own.store)?;
        self.link.ask(&self.delivery_with_entry(Vec::new())?)
    }

    fn delivery_with_entry(&self, outputs: Vec<(PathBuf, PathBuf)>) -> Result<DeliverSubmission> {
        Ok(DeliverSubmission {
            submission: self.own.reference(self.host_setup),
            entry: Some(ledger::export(&self.own.store, self.own.number)?),
            patience: DRIVE_PATIENCE,
            outputs,
        })
    }

    fn inputs(&mut self) -> Inputs<'_> {
        Inputs { link: self.link, own: self.own, host_setup: self.host_setup }
    }
}

/// Sends the files of the code that a host lacks, or has in a damaged state.
pub fn send_code(
    ports: Ports,
    link: &mut Link,
    store: &Store,
    code: &Code,
    host_setup: &HostSetup,
) -> Result<Volume> {
    let (mut pairs, mut snapshots) = (Vec::new(), Vec::new());
    for id in code.snapshots() {
        let manifest = ports.machine.snapshot_manifest(store, id)?;
        pairs.extend(manifest.files(store, &host_setup.local_dir));
        snapshots.push(Assemble { local_dir: host_setup.local_dir.clone(), manifest });
    }
    // The snapshots share one pool of files.
    pairs.sort_by(|a, b| a.1.cmp(&b.1));
    pairs.dedup_by(|a, b| a.1 == b.1);
    let mut sent = Volume::default();
    let mut send = || -> Result<()> {
        let (from, to) = (&mut OwnDisk(ports.fs()), &mut *link);
        sent += Transfer { from, to, skip: SkipRule::Size, deadline: None }.copy(&pairs)?.1;
        match &snapshots[..] {
            [code, git] => link.ask_both(code, git).map(drop),
            others => others.iter().try_for_each(|snapshot| link.ask(snapshot)),
        }
    };
    // Assembling deletes the damaged files that it meets, so a second try sends those.
    match send() {
        Err(Error::Unavailable(_)) => send()?,
        other => other?,
    }
    Ok(sent)
}
