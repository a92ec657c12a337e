//! How submissions come into the agent's care, and leave it when they are deleted.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::queue::{Prerequisite, RunKey, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::{LedgerRef, ProcessId, RunProgress, State};
use labq_store::{Error, Result, journal, ledger};

use super::active_submission::ActiveSubmission;
use super::orphan::Orphan;
use super::scheduler::Dispatcher;
use crate::log;
use crate::protocol::{AgentRequest, SubmissionReport, SupervisorCommand};
use crate::spool::{self, Newer, SpoolEntry};

impl Dispatcher {
    /// Takes in what has changed on disk: new submissions, news from others, and room to write.
    pub fn look_around(&mut self, caller: Option<&AgentRequest>) {
        self.load_new();
        for batch in self.batches.values_mut() {
            caller.inspect(|caller| batch.take_secrets(caller));
            if batch.halt.is_some() {
                batch.probe();
            }
        }
        // Only the user's giving a run up concerns a local submission, and that can wait.
        self.learn(|batch| caller.is_none() || batch.role != Role::Alone);
    }

    /// Reads what the client and other hosts have written about some submissions.
    pub fn learn(&mut self, is_due: impl Fn(&ActiveSubmission) -> bool) {
        for (&id, batch) in self.batches.iter_mut().filter(|(_, batch)| is_due(batch)) {
            // What cannot be read now is read the next time.
            let events = batch.others.read_new().unwrap_or_default();
            if !events.is_empty() {
                self.queue.learn(id, &events, Timestamp::now());
            }
        }
    }

    /// Lets go of submissions whose ledger was deleted. A whole project that is missing may have
    /// been renamed or unmounted for a moment, so its running runs are left to go on.
    pub fn drop_deleted(&mut self) {
        let gone = self.batches.iter().filter(|(_, batch)| batch.is_gone()).map(|(&id, _)| id);
        for id in gone.collect::<Vec<_>>() {
            let is_running = self.unsettled(id) > 0;
            match self.batches.get_mut(&id) {
                Some(batch) if is_running && !batch.store.root().exists() => batch.probe(),
                _ => self.forget(id),
            }
        }
    }

    /// Its attempts could never be recorded.
    fn forget(&mut self, id: SubmissionKey) {
        for worker in self.workers.iter_mut().filter(|worker| worker.batch == id) {
            worker.busy_with.map(|run| worker.channel.send(&SupervisorCommand::Cancel { run }));
            worker.dismiss();
        }
        for orphan in self.orphans.extract_if(.., |orphan| orphan.batch == id) {
            orphan.runs.iter().for_each(|&(run, _)| orphan.cancel(run));
        }
        self.leases.retain(|item, _| item.submission != id);
        self.queue.remove(id, Timestamp::now());
        self.batches.remove(&id);
    }

    fn load_new(&mut self) {
        self.unloadable.clear();
        let is_loaded = |token: &str| self.batches.values().any(|batch| batch.entry.token == token);
        let entries =
            spool::list_other_than(&self.home, is_loaded).map_err(log).unwrap_or_default();
        for entry in entries {
            let entry = match entry {
                Ok(entry) => entry,
                Err(Newer { head, error }) => {
                    self.unloadable.push(halted(head.store, head.number, &error));
                    continue;
                }
            };
            // Asked before the ledger is, so that a writer cannot commit and leave in between.
            let is_void = entry.is_void();
            if !entry.is_committed() {
                if is_void {
                    spool::remove(&self.home, &entry.token);
                }
                continue;
            }
            let (store, number) = (entry.store.clone(), entry.number);
            // A ledger that was deleted starts its numbers again.
            if self.find(&store, number).is_some() {
                self.drop_deleted();
            }
            let report = SubmissionReport { store, number, ..SubmissionReport::default() };
            match self.load(entry) {
                Ok(true) => {}
                Ok(false) => {
                    let waiting = Some("waiting for runs on other hosts".to_owned());
                    self.unloadable.push(SubmissionReport { waiting, ..report });
                }
                Err(error) => self.unloadable.push(halted(report.store, number, &error)),
            }
        }
    }

    /// False if it must wait for a submission that this host has no part in.
    fn load(&mut self, entry: SpoolEntry) -> Result<bool> {
        let token = entry.token.clone();
        let Some((mut batch, mut progress)) = ActiveSubmission::load(entry)? else {
            spool::remove(&self.home, &token);
            return Ok(true);
        };
        let Some(prerequisites) = self.prerequisites(&batch)? else { return Ok(false) };
        super::recovery::catch_up(&mut batch, &mut progress)?;
        let id = self.next_id;
        self.next_id += 1;
        self.adopt(id, &batch.role, &progress);
        let role = batch.role.clone();
        self.queue.admit(id, &batch.submission, role, progress, &prerequisites, Timestamp::now());
        self.batches.insert(id, batch);
        Ok(true)
    }

    /// Takes on the attempts that an earlier agent started.
    fn adopt(&mut self, id: SubmissionKey, role: &Role, progress: &[RunProgress]) {
        let mut running: BTreeMap<&ProcessId, Vec<(u32, &RunProgress)>> = BTreeMap::new();
        for (run, progress) in (0..).zip(progress).filter(|(_, progress)| role.holds(progress)) {
            if let Some(placement) = &progress.placement {
                running.entry(&placement.supervisor).or_default().push((run, progress));
            }
        }
        for (supervisor, mut runs) in running {
            runs.sort_by_key(|(_, progress)| progress.started);
            let attempts = runs.iter().map(|(run, progress)| (*run, progress.attempts)).collect();
            let orphan = Orphan::new(id, supervisor.clone(), attempts);
            runs.iter()
                .filter(|(_, p)| p.cancel_requested)
                .for_each(|&(run, _)| orphan.cancel(run));
            self.orphans.push(orphan);
        }
    }

    /// `None` if one of them is under way where this agent would not learn of its end.
    fn prerequisites(&self, batch: &ActiveSubmission) -> Result<Option<Vec<Prerequisite>>> {
        let is_assigned = matches!(batch.role, Role::Assigned(_));
        let mut finished: BTreeMap<u32, Vec<RunProgress>> = BTreeMap::new();
        let mut prerequisites = Vec::new();
        for submitted in &batch.submission.jobs {
            for (awaited, ledger_refs) in &submitted.waits_for {
                for &LedgerRef { submission, index } in ledger_refs {
                    let item = self
                        .find(batch.store.root(), submission)
                        .map(|batch| RunKey { submission: batch, run: index });
                    if item.is_none() && !finished.contains_key(&submission) {
                        finished.insert(submission, read_progress(batch, submission)?);
                    }
                    let progress = match item {
                        Some(item) => self.queue.progress(item),
                        None => finished.get(&submission).and_then(|all| all.get(index as usize)),
                    };
                    // It may yet be dealt to this host, together with those that come after it.
                    if is_assigned
                        && progress.is_some_and(|p| p.state.is_live() && p.host.is_none())
                    {
                        return Ok(None);
                    }
                    // The client deals a run only when all that it waits for elsewhere is done.
                    if is_assigned && !progress.is_some_and(|progress| batch.role.holds(progress)) {
                        continue;
                    }
                    let state = progress.map_or(State::Lost, |progress| progress.state);
                    if state.is_live() && item.is_none() && batch.role != Role::Alone {
                        return Ok(None);
                    }
                    let is_blocking = progress.is_some_and(|p| {
                        labq_core::after::Dependency::on(p, submitted.job.allow_partial)
                            == labq_core::after::Dependency::Failed
                    });
                    if state != State::Done || is_blocking {
                        let (waiting, awaited) = (submitted.job.name.clone(), awaited.clone());
                        let item = item.filter(|_| state.is_live());
                        prerequisites.push(Prerequisite { waiting, awaited, item });
                    }
                }
            }
        }
        Ok(Some(prerequisites))
    }
}

fn halted(store: PathBuf, number: u32, error: &Error) -> SubmissionReport {
    // The client may be new enough, and only this agent too old.
    let rest = if error.is_newer() { ", and then run `labq agent stop`" } else { "" };
    SubmissionReport { store, number, halt: Some(error.in_one_line() + rest), ..Default::default() }
}

/// Of another submission in a batch's tree.
fn read_progress(batch: &ActiveSubmission, number: u32) -> Result<Vec<RunProgress>> {
    if !ledger::has_entry(&batch.store, number) {
        let message = format!(
            "it comes after submission {number}, which is not in {}",
            batch.store.root().display()
        );
        return match batch.role {
            Role::Assigned(_) => Ok(Vec::new()),
            _ => Err(UserError::new(message, "cancel its runs, and submit them again").into()),
        };
    }
    journal::read_progress(&batch.store, number)
}
