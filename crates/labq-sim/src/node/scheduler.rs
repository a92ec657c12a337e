//! Carries out what the real queue decides. Follows `agent/scheduler.rs` and `agent/orphan.rs`.

use std::collections::BTreeMap;
use std::rc::Rc;

use labq_core::queue::{Action, Queue, RunKey, Start, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::{Event, EventKind, Exit, ExitKind, LedgerRef, ProcessId};

use super::agent::Report;
use super::attempt::Attempt;
use super::supervisor::{Supervisor, end_strays};
use crate::catalogue::{Bug, Seen, Step};
use crate::world::files::{Content, Entry, Path};
use crate::world::{NAMES, Pid, Process, Reader, Signal};

/// Its id is its number in the ledger.
pub struct Batch {
    pub entry: Rc<Entry>,
    pub role: Role,
    pub others: Reader,
}

pub struct Orphan {
    pub item: RunKey,
    pub attempt: u32,
    pub supervisor: ProcessId,
}

pub struct Scheduler {
    pub(super) p: Process,
    pub(super) queue: Queue,
    pub(super) batches: BTreeMap<SubmissionKey, Batch>,
    pub(super) orphans: Vec<Orphan>,
    /// A submission could not be loaded at the last look.
    pub(super) has_waiting: bool,
    /// Each with what it becomes if it dies.
    workers: Vec<(Supervisor, Orphan)>,
}

impl Scheduler {
    pub fn new(p: Process) -> Self {
        let (queue, batches, orphans, has_waiting, workers) = Default::default();
        Self { p, queue, batches, orphans, has_waiting, workers }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && !self.has_waiting
    }

    pub fn must_look(&self) -> bool {
        !self.orphans.is_empty()
            || self.batches.values().any(|b| matches!(b.role, Role::Claiming(_)))
    }

    fn unsettled(&self) -> impl Iterator<Item = &Orphan> {
        self.workers.iter().map(|(_, charge)| charge).chain(&self.orphans)
    }

    pub fn report(&self) -> Report {
        let queued = self.batches.keys().map(|&id| self.queue.queued(id)).sum();
        Report { running: self.unsettled().count() as u32, queued }
    }

    fn items(&self, tickets: &[LedgerRef]) -> Vec<RunKey> {
        let items =
            tickets.iter().map(|t| RunKey { submission: t.submission.into(), run: t.index });
        items.filter(|item| self.batches.contains_key(&item.submission)).collect()
    }

    pub async fn cancel(&mut self, tickets: &[LedgerRef]) {
        let mut items = Vec::new();
        for item in self.items(tickets) {
            items.extend(self.claim(item).await.then_some(item));
        }
        self.queue.cancel(items, self.p.clock());
    }

    pub fn give_up(&mut self, tickets: &[LedgerRef]) {
        for item in self.items(tickets) {
            self.queue.give_up(item, self.p.clock());
        }
    }

    /// Whether the run is this host's, after claiming it if it was nobody's.
    async fn claim(&mut self, item: RunKey) -> bool {
        let p = &self.p;
        if matches!(self.batches[&item.submission].role, Role::Claiming(_))
            && self.queue.progress(item).is_some_and(|progress| progress.host.is_none())
        {
            let (place, mine) =
                (Path::Claim(item.submission as u32, item.run), Content::Owner(p.machine));
            if p.has(Bug::ClaimByLooking) && !p.store().exists(place) {
                p.store().write(Step::ClaimRun, place, mine).await;
            } else if !p.store().take_place(Step::ClaimRun, place, mine).await {
                p.store().exists_now(place);
            }
            if let Some(Content::Owner(host)) = p.store().read(place) {
                p.count_if(host != p.machine, Seen::ClaimLost);
                self.queue.claimed(item, NAMES[host].to_owned(), p.clock());
            }
        }
        self.queue.held(item).is_some()
    }

    pub fn hear_workers(&mut self) {
        for (supervisor, charge) in std::mem::take(&mut self.workers) {
            if supervisor.take_release() {
                self.queue.release(charge.item);
            }
            match supervisor.take_exit() {
                Some(exit) => self.queue.end(charge.item, Some(exit), self.p.clock()),
                None if self.p.is_alive(supervisor.pid) => self.workers.push((supervisor, charge)),
                None => self.orphans.push(charge),
            }
        }
    }

    fn attempt(&self, item: RunKey, number: u32) -> Attempt {
        Attempt::new(
            &self.batches[&item.submission].entry,
            item.submission as u32,
            item.run,
            number,
        )
    }

    async fn settle_orphans(&mut self) {
        let p = self.p.clone();
        for orphan in std::mem::take(&mut self.orphans) {
            let (attempt, pid) = (self.attempt(orphan.item, orphan.attempt), orphan.supervisor.pid);
            let is_same_boot = orphan.supervisor == p.identify(pid as Pid);
            let exit = if is_same_boot && p.is_alive(pid as Pid) {
                let Some(exit) = attempt.final_exit(&p) else {
                    self.orphans.push(orphan);
                    continue;
                };
                Some(exit)
            } else if is_same_boot {
                end_strays(&p, pid as Pid).await;
                attempt
                    .recover(&p, Exit::because(ExitKind::Lost, "its supervisor was killed"))
                    .await
            } else {
                let cut_off = Exit::because(ExitKind::Interrupted, "the machine restarted");
                attempt.recover(&p, cut_off).await
            };
            self.queue.end(orphan.item, exit, p.clock());
        }
    }

    pub async fn advance(&mut self) {
        self.settle_orphans().await;
        self.act().await;
        while let Some(start) = self.queue.next_start(|_| Some(Vec::new())) {
            if self.claim(start.item).await {
                self.act().await;
                self.start(&start).await;
            }
            self.act().await;
        }
        self.retire().await;
    }

    pub(super) async fn record(&self, id: SubmissionKey, event: Event) {
        let p = &self.p;
        match event.kind {
            EventKind::NeverBegan { .. } => p.count(Seen::NeverBegan),
            EventKind::Ended { again: true, .. } => p.count(Seen::Retried),
            EventKind::Blocked { .. } => p.count(Seen::Blocked),
            EventKind::Placed { host: None, .. } => p.count(Seen::RunMoved),
            _ => {}
        }
        p.world().check_event(id as u32, &event);
        let journal = Path::Journal(id as u32, p.machine);
        p.store().write_lines(Step::AppendJournal, journal, None, &[Rc::new(event)]).await;
    }

    async fn act(&mut self) {
        let mut stops = Vec::new();
        for action in self.queue.take_actions() {
            match action {
                Action::Record(id, event) => self.record(id, event).await,
                Action::Stop(item) => stops.push(item),
            }
        }
        for charge in self.unsettled().filter(|charge| stops.contains(&charge.item)) {
            self.p.world().signal(charge.supervisor.pid as Pid, Signal::Cancel);
        }
    }

    async fn start(&mut self, start: &Start) {
        let (p, item, attempt) = (self.p.clone(), start.item, start.attempt);
        let worker = Supervisor::spawn(&p, self.attempt(item, attempt)).await;
        let supervisor = p.identify(worker.pid);
        let event = self.queue.start(start, supervisor.clone(), p.clock());
        if p.has(Bug::StartBeforeRecord) {
            worker.order_start(&p).await;
        }
        self.record(item.submission, event).await;
        worker.order_start(&p).await;
        self.workers.push((worker, Orphan { item, attempt, supervisor }));
    }

    async fn retire(&mut self) {
        let p = self.p.clone();
        let is_finished = |&id: &SubmissionKey| {
            self.queue.live(id) == 0 && self.unsettled().all(|charge| charge.item.submission != id)
        };
        for id in self.batches.keys().copied().filter(is_finished).collect::<Vec<_>>() {
            let Some(batch) = self.batches.remove(&id) else { continue };
            p.store().sync(Step::SyncJournal, &[Path::Journal(id as u32, p.machine)]).await;
            p.home().remove(Step::RemoveFromSpool, Path::Spool(batch.entry.token)).await;
            self.queue.remove(id, p.clock());
        }
    }
}
