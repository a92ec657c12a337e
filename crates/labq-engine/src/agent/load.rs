//! How submissions come into the agent's care, and leave it when they are deleted.

use std::collections::BTreeMap;
use std::path::PathBuf;

use labq_core::UserError;
use labq_core::after::{Dependency, awaited_runs};
use labq_core::queue::{Awaited, ParentLink, Prerequisite, RunKey, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::{ProcessId, RunProgress};
use labq_store::{Error, Result, journal, ledger};

use super::active_submission::ActiveSubmission;
use super::orphan::Orphan;
use super::{Agent, recovery};
use crate::messages::{AgentRequest, SubmissionReport};
use crate::spool::{NewerEntry, SpoolEntry};

/// What has become of a spool entry that the agent tried to load.
enum Loading {
    /// It is in the queue, or was dropped since another submission has its number.
    Finished,
    /// It comes after runs whose end this agent would not learn of, so it is tried again later.
    Postponed,
}

impl Agent<'_> {
    /// Takes in what has changed on disk: new submissions, news from others, and room to write.
    pub(super) fn reload_from_disk(&mut self, caller: Option<&AgentRequest>) {
        self.load_new();
        for active in self.submissions.values_mut() {
            if let Some(caller) = caller {
                active.take_secrets(caller);
            }
            if active.halt.is_some() {
                active.probe_disk();
            }
        }
        self.read_others(|_| true);
    }

    /// Reads what the client and other hosts have written about some submissions.
    pub(super) fn read_others(&mut self, is_due: impl Fn(&ActiveSubmission) -> bool) {
        for (&key, active) in self.submissions.iter_mut().filter(|(_, active)| is_due(active)) {
            // What cannot be read now is read the next time.
            let events = active.others.read_new().unwrap_or_default();
            for event in &events {
                active.submission.amend(&event.kind);
            }
            if !events.is_empty() {
                self.queue.apply_foreign_events(key, &events, self.ports.now());
            }
        }
    }

    /// Follows the projects that have been renamed. Their supervisors know only the old paths, so
    /// each ends with its attempt, whose outcome is then read from the disk.
    pub(super) fn follow_projects(&mut self) {
        let mut moved = Vec::new();
        for (&key, active) in &mut self.submissions {
            if active.follow_project() {
                // The next command in the project tries again.
                if let Err(error) = self.spool.redirect(&active.entry.token, active.store.root()) {
                    log::warn!("{error}");
                }
                moved.push(key);
            }
        }
        let children = self.children.extract_if(.., |child| moved.contains(&child.submission));
        for mut child in children.collect::<Vec<_>>() {
            child.handle.dismiss();
            self.orphan_attempts_of(&child);
        }
        for orphan in self.orphans.iter_mut().filter(|it| moved.contains(&it.submission)) {
            orphan.note_move();
        }
    }

    /// Lets go of submissions whose ledger was deleted. A whole project that is missing may have
    /// been unmounted for a moment, so its running runs are left to go on.
    pub(super) fn drop_deleted(&mut self) {
        self.follow_projects();
        let deleted = self.submissions.iter().filter(|(_, active)| active.is_deleted());
        for key in deleted.map(|(&key, _)| key).collect::<Vec<_>>() {
            let is_running = self.unsettled(key) > 0;
            match self.submissions.get_mut(&key) {
                Some(active) if is_running && active.is_store_missing() => active.probe_disk(),
                _ => self.forget(key),
            }
        }
    }

    /// Drops a submission and cancels its attempts, which could never be recorded.
    fn forget(&mut self, key: SubmissionKey) {
        for child in self.children.iter_mut().filter(|child| child.submission == key) {
            if let Some(run) = child.handle.busy_with() {
                child.handle.cancel(run);
            }
            child.handle.dismiss();
        }
        for orphan in self.orphans.extract_if(.., |orphan| orphan.submission == key) {
            for &(run, _) in &orphan.attempts {
                orphan.cancel(self.ports, run);
            }
        }
        self.leases.retain(|run, _| run.submission != key);
        self.queue.remove(key, self.ports.now());
        self.submissions.remove(&key);
    }

    fn load_new(&mut self) {
        self.unloadable.clear();
        let is_new = |token: &str| self.submissions.values().all(|it| it.entry.token != token);
        let entries = self.spool.list(is_new).unwrap_or_else(|error| {
            log::warn!("{error}");
            Vec::new()
        });
        for entry in entries {
            let entry = match entry {
                Ok(entry) => entry,
                Err(NewerEntry { head, error }) => {
                    self.unloadable.push(unloadable_report(head.store, head.number, &error));
                    continue;
                }
            };
            // This is asked before the ledger is, so that a writer cannot commit and leave in between.
            let is_void = self.spool.is_void(&entry);
            if !self.spool.is_committed(&entry) {
                if is_void {
                    self.spool.remove(&entry.token);
                }
                continue;
            }
            let (store, number) = (entry.store.clone(), entry.number);
            // A ledger that was deleted starts its numbers again.
            if self.find(&store, number).is_some() {
                self.drop_deleted();
            }
            match self.load(entry) {
                Ok(Loading::Finished) => {}
                Ok(Loading::Postponed) => {
                    let waiting = Some("waiting for runs on other hosts".to_owned());
                    let report = SubmissionReport { store, number, waiting, ..Default::default() };
                    self.unloadable.push(report);
                }
                Err(error) => self.unloadable.push(unloadable_report(store, number, &error)),
            }
        }
    }

    fn load(&mut self, entry: SpoolEntry) -> Result<Loading> {
        let token = entry.token.clone();
        let Some((mut active, mut progress)) = ActiveSubmission::load(self.ports, entry)? else {
            self.spool.remove(&token);
            return Ok(Loading::Finished);
        };
        self.prepare_for_reboots(&active);
        let Some(awaited) = self.awaited(&active)? else {
            return Ok(Loading::Postponed);
        };
        recovery::catch_up(&mut active, &mut progress)?;
        let key = self.next_key;
        self.next_key += 1;
        self.adopt(key, &active.role, &progress);
        let role = active.role.clone();
        self.queue.admit(key, &active.submission, role, progress, awaited, self.ports.now());
        self.submissions.insert(key, active);
        Ok(Loading::Finished)
    }

    /// Takes on the attempts that an earlier agent started.
    fn adopt(&mut self, key: SubmissionKey, role: &Role, progress: &[RunProgress]) {
        let mut running: BTreeMap<&ProcessId, Vec<(u32, &RunProgress)>> = BTreeMap::new();
        for (run, progress) in (0..).zip(progress).filter(|(_, progress)| role.holds(progress)) {
            if let Some(placement) = &progress.placement {
                running.entry(&placement.supervisor).or_default().push((run, progress));
            }
        }
        for (supervisor, mut runs) in running {
            runs.sort_by_key(|(_, progress)| progress.started);
            let attempts = runs.iter().map(|(run, progress)| (*run, progress.attempts)).collect();
            let orphan = Orphan::new(key, supervisor.clone(), attempts);
            for (run, _) in runs.iter().filter(|(_, progress)| progress.cancel_requested) {
                orphan.cancel(self.ports, *run);
            }
            self.orphans.push(orphan);
        }
    }

    /// The runs of earlier submissions that hold up or block a submission's runs. Returns `None` if
    /// one of them is under way where this agent would not learn of its end.
    fn awaited(&self, active: &ActiveSubmission) -> Result<Option<Awaited>> {
        let is_assigned = matches!(active.role, Role::Assigned(_));
        let mut unloaded: BTreeMap<u32, Vec<RunProgress>> = BTreeMap::new();
        let mut all = Awaited::default();
        for later in &active.submission.jobs {
            let of_job = awaited_runs(&active.submission, later).into_iter().map(|it| (it, None));
            let parents = later.awaited_parents.iter().map(|it| (it.1.as_awaited(), Some(it)));
            for (awaited, child) in of_job.chain(parents) {
                // The queue itself sees to the order within one submission.
                let Some(number) = awaited.submission else { continue };
                let loaded = self.find(active.store.root(), number);
                if loaded.is_none() && !unloaded.contains_key(&number) {
                    unloaded.insert(number, read_progress(active, number)?);
                }
                for run in awaited.runs {
                    let key = loaded.map(|submission| RunKey { submission, run });
                    let progress = match key {
                        Some(key) => self.queue.progress(key),
                        None => unloaded.get(&number).and_then(|all| all.get(run as usize)),
                    };
                    // It may yet be assigned to this host, together with the runs that come after it.
                    if is_assigned
                        && progress.is_some_and(|p| p.state.is_live() && p.host.is_none())
                    {
                        return Ok(None);
                    }
                    // The client assigns a run only when all that it waits for elsewhere is done.
                    if is_assigned && !progress.is_some_and(|progress| active.role.holds(progress))
                    {
                        continue;
                    }
                    let item = match progress.map(|p| Dependency::on(p, later.job.allow_partial)) {
                        Some(Dependency::Met) => continue,
                        Some(Dependency::Pending)
                            if key.is_none() && active.role != Role::Alone =>
                        {
                            return Ok(None);
                        }
                        Some(Dependency::Pending) => key,
                        Some(Dependency::Failed) | None => None,
                    };
                    if let Some((&child, parent)) = child {
                        all.parents.push(ParentLink { child, id: parent.id.clone(), key: item });
                    } else {
                        let (waiting, awaited) = (later.job.name.clone(), awaited.job.to_owned());
                        all.prerequisites.push(Prerequisite { waiting, awaited, key: item });
                    }
                }
            }
        }
        Ok(Some(all))
    }
}

/// The report on a submission that cannot be loaded.
fn unloadable_report(store: PathBuf, number: u32, error: &Error) -> SubmissionReport {
    // The client may be new enough, and only this agent too old.
    let rest = if error.is_newer() { ", and then run `labq agent stop`" } else { "" };
    SubmissionReport { store, number, halt: Some(error.in_one_line() + rest), ..Default::default() }
}

/// Reads the progress of an earlier submission in the same store.
fn read_progress(active: &ActiveSubmission, number: u32) -> Result<Vec<RunProgress>> {
    if ledger::has_entry(&active.store, number) {
        return journal::read_progress(&active.store, number);
    }
    if matches!(active.role, Role::Assigned(_)) {
        return Ok(Vec::new());
    }
    let root = active.store.root().display();
    let message = format!("it comes after submission {number}, which is not in {root}");
    Err(UserError::new(message, "cancel its runs, and submit them again").into())
}
