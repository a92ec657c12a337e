//! Carries out what the queue decides, and tells it what happened.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::process::Child;

use jiff::Timestamp;
use labq_core::queue::{Action, BatchId, Item, Prerequisite, Queue, Start};
use labq_core::run::{Ending, Exit, ProcessId, Progress, State, Ticket};
use labq_store::{Result, files, ledger};

use super::batch::{Batch, read_progress};
use super::orphan::Orphan;
use super::worker::Worker;
use crate::home::Home;
use crate::protocol::{Notice, Order, PROTOCOL, Report, Request, SubmissionReport};
use crate::spool::{self, SpoolEntry};
use crate::{VERSION, log};

const MAX_FALSE_STARTS: u32 = 5;

pub struct Scheduler {
    home: Home,
    queue: Queue,
    batches: BTreeMap<BatchId, Batch>,
    next_id: BatchId,
    workers: Vec<Worker>,
    orphans: Vec<Orphan>,
    /// Former workers that have yet to be reaped.
    leaving: Vec<Child>,
    /// Submissions that could not be loaded at the last look.
    unloadable: Vec<SubmissionReport>,
}

impl Scheduler {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            queue: Queue::default(),
            batches: BTreeMap::new(),
            next_id: 0,
            workers: Vec::new(),
            orphans: Vec::new(),
            leaving: Vec::new(),
            unloadable: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.workers.iter().map(|worker| worker.channel.as_fd())
    }

    fn find(&self, tree: &Path, number: u32) -> Option<BatchId> {
        let is_it = |batch: &Batch| batch.entry.number == number && batch.tree.root() == tree;
        self.batches.iter().find(|(_, batch)| is_it(batch)).map(|(&id, _)| id)
    }

    fn unsettled(&self, id: BatchId) -> u32 {
        let workers = self.workers.iter().filter(|w| w.batch == id).map(|w| w.unsettled.len());
        let orphans = self.orphans.iter().filter(|o| o.batch == id).map(|o| o.runs.len());
        workers.chain(orphans).sum::<usize>() as u32
    }

    /// Whether any of these submissions has a run going, or one that will start unaided.
    pub fn is_moving(&self, tree: &Path, submissions: &[u32]) -> bool {
        let mut ids = submissions.iter().filter_map(|&number| self.find(tree, number));
        ids.any(|id| {
            self.unsettled(id) > 0 || (self.batches[&id].halt.is_none() && self.queue.live(id) > 0)
        })
    }

    pub fn report(&self) -> Report {
        let describe = |(&id, batch): (&BatchId, &Batch)| SubmissionReport {
            tree: batch.entry.tree.clone(),
            number: batch.entry.number,
            queued: self.queue.live(id).saturating_sub(self.unsettled(id)),
            running: self.unsettled(id),
            recovering: self.orphans.iter().any(|o| o.batch == id && o.is_recovering()),
            halt: batch.obstacle(),
            unrecorded: batch.unrecorded.clone(),
        };
        let submissions =
            self.batches.iter().map(describe).chain(self.unloadable.clone()).collect();
        Report { protocol: PROTOCOL, version: VERSION.into(), pid: std::process::id(), submissions }
    }

    /// Lets go of submissions whose ledger was deleted. A whole project that is missing may have
    /// been renamed or unmounted for a moment, so its running runs are left to go on.
    pub fn drop_deleted(&mut self) {
        let gone = self.batches.iter().filter(|(_, batch)| batch.is_gone()).map(|(&id, _)| id);
        for id in gone.collect::<Vec<_>>() {
            let is_running = self.unsettled(id) > 0;
            match self.batches.get_mut(&id) {
                Some(batch) if is_running && !batch.tree.root().exists() => batch.probe(),
                _ => self.forget(id),
            }
        }
    }

    /// Takes in what has changed on disk: new submissions, runs given up, and room to write.
    pub fn look_around(&mut self, caller: Option<&Request>) {
        self.load_new();
        let mut abandoned = Vec::new();
        for (&id, batch) in &mut self.batches {
            caller.inspect(|caller| batch.take_secrets(caller));
            if batch.halt.is_some() {
                batch.probe();
            }
            let tickets = ledger::abandoned_since(&batch.tree, &mut batch.seen).unwrap_or_default();
            let own = tickets.into_iter().filter(|ticket| ticket.submission == batch.entry.number);
            abandoned.extend(own.map(|ticket| Item { batch: id, run: ticket.index }));
        }
        self.queue.cancel(abandoned, Timestamp::now());
    }

    fn load_new(&mut self) {
        self.unloadable.clear();
        let is_loaded = |token: &str| self.batches.values().any(|batch| batch.entry.token == token);
        let entries =
            spool::list_other_than(&self.home, is_loaded).map_err(log).unwrap_or_default();
        for entry in entries {
            // Asked before the ledger is, so that a writer cannot commit and leave in between.
            let is_void = entry.is_void();
            if !entry.is_committed() {
                if is_void {
                    spool::remove(&self.home, &entry.token);
                }
                continue;
            }
            let (tree, number) = (entry.tree.clone(), entry.number);
            // A ledger that was deleted starts its numbers again.
            if self.find(&tree, number).is_some() {
                self.drop_deleted();
            }
            if let Err(error) = self.load(entry) {
                let halt = Some(error.in_one_line());
                self.unloadable.push(SubmissionReport { tree, number, halt, ..Default::default() });
            }
        }
    }

    fn load(&mut self, entry: SpoolEntry) -> Result<()> {
        let token = entry.token.clone();
        let Some(batch) = Batch::load(entry)? else {
            spool::remove(&self.home, &token);
            return Ok(());
        };
        let progress =
            read_progress(&batch.tree, batch.entry.number, batch.submission.run_count())?;
        let prerequisites = self.prerequisites(&batch)?;
        let id = self.next_id;
        self.next_id += 1;
        self.adopt(id, &progress);
        self.queue.admit(id, &batch.submission, progress, &prerequisites, Timestamp::now());
        self.batches.insert(id, batch);
        Ok(())
    }

    /// Takes on the attempts that an earlier agent started.
    fn adopt(&mut self, id: BatchId, progress: &[Progress]) {
        let mut running: BTreeMap<&ProcessId, Vec<(u32, &Progress)>> = BTreeMap::new();
        for (run, progress) in (0..).zip(progress) {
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

    fn prerequisites(&self, batch: &Batch) -> Result<Vec<Prerequisite>> {
        let mut finished: BTreeMap<u32, Vec<Progress>> = BTreeMap::new();
        let mut prerequisites = Vec::new();
        for submitted in &batch.submission.jobs {
            for (awaited, tickets) in &submitted.waits_for {
                for &Ticket { submission, index } in tickets {
                    let item = self
                        .find(batch.tree.root(), submission)
                        .map(|batch| Item { batch, run: index });
                    if item.is_none() && !finished.contains_key(&submission) {
                        let runs = ledger::RunList::open(&batch.tree, submission)?.count();
                        finished.insert(submission, read_progress(&batch.tree, submission, runs)?);
                    }
                    let progress = match item {
                        Some(item) => self.queue.progress(item),
                        None => finished.get(&submission).and_then(|all| all.get(index as usize)),
                    };
                    let state = progress.map_or(State::Lost, |progress| progress.state);
                    if state != State::Done {
                        let (waiting, awaited) = (submitted.job.name.clone(), awaited.clone());
                        let item = item.filter(|_| state.is_live());
                        prerequisites.push(Prerequisite { waiting, awaited, item });
                    }
                }
            }
        }
        Ok(prerequisites)
    }

    /// Lets go of a submission whose ledger is gone. Its attempts could never be recorded.
    fn forget(&mut self, id: BatchId) {
        for worker in self.workers.iter_mut().filter(|worker| worker.batch == id) {
            worker.busy_with.map(|run| worker.channel.send(&Order::Cancel { run }));
            worker.dismiss();
        }
        for orphan in self.orphans.extract_if(.., |orphan| orphan.batch == id) {
            orphan.runs.iter().for_each(|&(run, _)| orphan.cancel(run));
        }
        self.queue.remove(id, Timestamp::now());
        self.batches.remove(&id);
    }

    pub fn cancel(&mut self, tree: &Path, tickets: &[Ticket]) {
        let item = |t: &Ticket| Some(Item { batch: self.find(tree, t.submission)?, run: t.index });
        let items: Vec<Item> = tickets.iter().filter_map(item).collect();
        self.queue.cancel(items, Timestamp::now());
    }

    /// `ready` says which of [`Self::sockets`] can be read.
    pub fn hear_workers(&mut self, ready: impl Iterator<Item = bool>) {
        let speakers: Vec<usize> =
            ready.enumerate().filter_map(|(i, ready)| ready.then_some(i)).collect();
        for position in speakers.into_iter().rev() {
            match self.workers[position].channel.receive() {
                Ok(notices) => {
                    notices.into_iter().for_each(|notice| self.take_notice(position, notice))
                }
                Err(_) => {
                    let worker = self.workers.remove(position);
                    self.lose(worker);
                }
            }
        }
    }

    fn take_notice(&mut self, position: usize, notice: Notice) {
        let worker = &mut self.workers[position];
        let (Notice::Released { run } | Notice::Ended { run, .. }) = notice;
        worker.busy_with.take_if(|busy| *busy == run);
        let item = Item { batch: worker.batch, run };
        match notice {
            Notice::Released { .. } => self.queue.release(item),
            Notice::Ended { exit, .. } => {
                worker.unsettled.retain(|&unsettled| unsettled != run);
                self.end(item, Some(exit));
            }
        }
    }

    fn lose(&mut self, worker: Worker) {
        let attempt =
            |&run| Some((run, self.queue.progress(Item { batch: worker.batch, run })?.attempts));
        let runs: Vec<_> = worker.unsettled.iter().filter_map(attempt).collect();
        if !runs.is_empty() {
            self.orphans.push(Orphan::new(worker.batch, worker.id.clone(), runs));
        }
        self.leaving.push(worker.into_child());
    }

    fn end(&mut self, item: Item, exit: Option<Exit>) {
        let Some(batch) = self.batches.get_mut(&item.batch) else { return };
        batch.false_starts = if exit.is_none() { batch.false_starts + 1 } else { 0 };
        if batch.false_starts >= MAX_FALSE_STARTS {
            let log = self.home.log();
            batch.halt(format!("supervisors end before they start a run; read {}", log.display()));
        }
        if exit.as_ref().is_some_and(|exit| exit.ending == Ending::NoSpace) {
            self.batches.values_mut().for_each(Batch::probe);
        }
        self.queue.end(item, exit, Timestamp::now());
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        self.leaving.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let mut ended = Vec::new();
        for orphan in &mut self.orphans {
            let settled = self.batches.get(&orphan.batch).map(|batch| orphan.settle(batch));
            let item = |(run, exit)| (Item { batch: orphan.batch, run }, exit);
            ended.extend(settled.into_iter().flatten().map(item));
        }
        self.orphans.retain(|orphan| !orphan.runs.is_empty());
        ended.into_iter().for_each(|(item, exit)| self.end(item, exit));

        self.act();
        while let Some(start) = self.queue.next_start() {
            self.start(&start);
            self.act();
        }
        self.retire();
    }

    fn act(&mut self) {
        let mut stops = Vec::new();
        for action in self.queue.take_actions() {
            match action {
                Action::Record(id, event) => {
                    self.batches.entry(id).and_modify(|batch| batch.unrecorded.push(event));
                }
                Action::Stop(item) => stops.push(item),
            }
        }
        for (&id, batch) in &mut self.batches {
            batch.flush();
            self.queue.set_paused(id, !batch.may_start());
        }
        for Item { batch, run } in stops {
            for worker in
                self.workers.iter().filter(|w| w.batch == batch && w.busy_with == Some(run))
            {
                // If it has died, its closed socket leads to the same end.
                let _ = worker.channel.send(&Order::Cancel { run });
            }
            self.orphans.iter().filter(|o| o.batch == batch).for_each(|orphan| orphan.cancel(run));
        }
    }

    fn start(&mut self, start: &Start) {
        let Start { item, attempt, .. } = *start;
        let Some(batch) = self.batches.get_mut(&item.batch) else { return };
        let is_free = |worker: &Worker| worker.batch == item.batch && worker.is_free();
        if !self.workers.iter().any(is_free) {
            match Worker::spawn(item.batch, batch) {
                Ok(worker) => self.workers.push(worker),
                Err(error) => batch.halt(format!("cannot start a supervisor: {error}")),
            }
        }
        let Some(worker) = self.workers.iter_mut().find(|worker| is_free(worker)) else { return };
        batch.unrecorded.push(self.queue.start(start, worker.id.clone(), Timestamp::now()));
        if !batch.flush() {
            return self.queue.end(item, None, Timestamp::now());
        }
        worker.busy_with = Some(item.run);
        worker.unsettled.push(item.run);
        // If it has died, its closed socket leads to the run's being queued again.
        let _ = worker.channel.send(&Order::Start {
            run: item.run,
            attempt,
            cores: start.cores.clone(),
        });
    }

    /// Sends away the supervisors that have nothing left to do, and then finished submissions.
    fn retire(&mut self) {
        for worker in self.workers.iter_mut().filter(|worker| worker.is_free()) {
            if !self.queue.has_queued(worker.batch) {
                worker.dismiss();
            }
        }
        let is_finished = |&id: &BatchId, batch: &Batch| {
            self.queue.live(id) == 0
                && batch.unrecorded.is_empty()
                && self.workers.iter().all(|worker| worker.batch != id)
        };
        let finished = self.batches.iter().filter(|(id, batch)| is_finished(id, batch));
        for id in finished.map(|(&id, _)| id).collect::<Vec<_>>() {
            let Some(batch) = self.batches.remove(&id) else { continue };
            batch.sync();
            // What a supervisor that was killed between two runs left behind.
            let _ = files::remove(&batch.tree.work(batch.entry.number)).map_err(log);
            spool::remove(&self.home, &batch.entry.token);
            self.queue.remove(id, Timestamp::now());
        }
    }
}
