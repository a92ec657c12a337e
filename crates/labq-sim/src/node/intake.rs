//! How submissions come into the agent's care. Follows `agent/intake.rs`.

use std::rc::Rc;

use labq_core::queue::{Prerequisite, RunKey, SubmissionKey};
use labq_core::recovery::{self, AttemptsOnDisk};
use labq_core::remote::Role;
use labq_core::run::{Event, EventKind, Exit, LedgerRef, RunProgress, State};
use labq_store::journal;

use super::agent::spooled;
use super::attempt::Attempt;
use super::scheduler::{Batch, Orphan, Scheduler};
use crate::catalogue::{Seen, Step};
use crate::world::files::{Content, Entry, Path, Spooled};
use crate::world::{Pid, Process, Reader, Signal};

struct Run<'a>(&'a Process, Attempt);

impl AttemptsOnDisk for Run<'_> {
    fn is_published(&self) -> bool {
        self.1.is_published(self.0)
    }

    fn has_folder(&self, attempt: u32) -> bool {
        self.0.store().exists(Path::attempt(self.1.ledger_ref, attempt))
    }

    fn recorded_exit(&self, number: u32) -> Option<Exit> {
        Attempt { number, ..self.1.clone() }.record(self.0)?.1
    }
}

impl Scheduler {
    pub async fn look_around(&mut self) {
        let p = self.p.clone();
        self.has_waiting = false;
        for (token, file) in spooled(&p) {
            if self.batches.values().any(|batch| batch.entry.token == token) {
                continue;
            }
            let is_void = !p.is_alive(file.writer);
            p.step(Step::ReadJournals).await;
            match p.store().entry(file.number) {
                Some(entry) if entry.token == token => self.load(entry, file).await,
                None if !is_void => {}
                _ => {
                    p.count(Seen::VoidSpoolEntry);
                    p.home().remove(Step::RemoveFromSpool, Path::Spool(token)).await;
                }
            }
        }
        for (&id, batch) in &mut self.batches {
            let events = batch.others.read_new(p.store());
            if !events.is_empty() {
                let events: Vec<Event> = events.into_iter().map(Rc::unwrap_or_clone).collect();
                self.queue.learn(id, &events, p.clock());
            }
        }
    }

    async fn load(&mut self, entry: Rc<Entry>, file: Spooled) {
        let (p, id) = (self.p.clone(), SubmissionKey::from(file.number));
        let mut others = Reader::new(file.number);
        let events = others.read_new(p.store());
        let mut progress = journal::replay(entry.runs.len() as u32, events.iter().map(Rc::as_ref));
        others.passed_over = Some(p.machine);
        let role = entry.submission.role(p.host_setup());
        let Some(prerequisites) = self.prerequisites(&entry, &role) else {
            self.has_waiting = true;
            return;
        };
        if role != Role::Alone || file.boot != p.boot() {
            self.catch_up(&entry, file.number, &role, &mut progress).await;
        }
        for (run, progress) in (0..).zip(&progress).filter(|(_, progress)| role.holds(progress)) {
            if let Some(placement) = &progress.placement {
                p.count(Seen::OrphanAdopted);
                let supervisor = placement.supervisor.clone();
                if progress.cancel_requested && supervisor.boot == p.boot().to_string() {
                    p.world().signal(supervisor.pid as Pid, Signal::Cancel);
                }
                let (item, attempt) = (RunKey { submission: id, run }, progress.attempts);
                self.orphans.push(Orphan { item, attempt, supervisor });
            }
        }
        // All machines have one capacity, so `Submission::at` would change nothing that is read.
        self.queue.admit(id, &entry.submission, role.clone(), progress, &prerequisites, p.clock());
        self.batches.insert(id, Batch { entry, role, others });
    }

    /// Records the attempts that a power cut has taken from the journal. Follows `agent/traces.rs`.
    async fn catch_up(&self, entry: &Rc<Entry>, number: u32, role: &Role, all: &mut [RunProgress]) {
        let p = &self.p;
        for (run, progress) in (0..).zip(all).filter(|(_, progress)| progress.state.is_live()) {
            let mut changes = Vec::new();
            let claim = p.store().read(Path::Claim(number, run));
            if progress.host.is_none()
                && matches!(claim, Some(Content::Owner(host)) if host == p.machine)
            {
                changes.push(EventKind::Placed { turn: 1, host: p.host_setup().map(Into::into) });
            }
            if role.holds(progress) || !changes.is_empty() {
                let traces = Run(p, Attempt::new(entry, number, run, 1));
                changes.extend(recovery::unrecorded(progress, &p.boot().to_string(), &traces));
            }
            p.count_if(!changes.is_empty(), Seen::JournalCaughtUp);
            for change in changes {
                progress.change(&change, p.clock());
                self.record(number.into(), Event { run, at: p.clock(), kind: change }).await;
            }
        }
    }

    /// `None` if one of them is under way where this agent would not learn of its end.
    fn prerequisites(&self, entry: &Entry, role: &Role) -> Option<Vec<Prerequisite>> {
        let (store, is_assigned) = (self.p.store(), matches!(role, Role::Assigned(_)));
        let mut prerequisites = Vec::new();
        for submitted in &entry.submission.jobs {
            for (awaited, tickets) in &submitted.waits_for {
                for &LedgerRef { submission, index } in tickets {
                    let item = Some(RunKey { submission: submission.into(), run: index })
                        .filter(|item| self.batches.contains_key(&item.submission));
                    let progress = match (item, store.entry(submission)) {
                        (Some(item), _) => self.queue.progress(item).cloned(),
                        (None, Some(other)) => {
                            store.progress(submission, &other).get(index as usize).cloned()
                        }
                        (None, None) if is_assigned => None,
                        (None, None) => return None,
                    };
                    let progress = progress.as_ref();
                    if is_assigned
                        && progress.is_some_and(|p| p.state.is_live() && p.host.is_none())
                    {
                        return None;
                    }
                    if is_assigned && !progress.is_some_and(|progress| role.holds(progress)) {
                        continue;
                    }
                    let state = progress.map_or(State::Lost, |progress| progress.state);
                    if state.is_live() && item.is_none() && *role != Role::Alone {
                        return None;
                    }
                    if state != State::Done {
                        let (waiting, awaited) = (submitted.job.name.clone(), awaited.clone());
                        let item = item.filter(|_| state.is_live());
                        prerequisites.push(Prerequisite { waiting, awaited, item });
                    }
                }
            }
        }
        Some(prerequisites)
    }
}
