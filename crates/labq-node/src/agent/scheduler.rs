//! Carries out what the queue decides, and tells it what happened.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::process::Child;

use jiff::Timestamp;
use labq_core::notification;
use labq_core::queue::{Action, Queue, RunKey, Start, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::{Exit, ExitKind, LedgerRef};
use labq_core::units::Size;
use labq_store::{Error, claims, files};

use super::active_submission::ActiveSubmission;
use super::orphan::Orphan;
use super::supervisor_handle::SupervisorHandle;
use crate::gpu::{GpuAllocator, Lease};
use crate::home::Home;
use crate::protocol::{
    AgentReport, PROTOCOL, SubmissionReport, SupervisorCommand, SupervisorEvent,
};
use crate::{VERSION, log, spool, sys};

const MAX_FALSE_STARTS: u32 = 5;

/// A submission, and the name of one of its jobs.
type JobKey = (SubmissionKey, String);

pub struct Dispatcher {
    pub(super) home: Home,
    pub(super) queue: Queue,
    pub(super) batches: BTreeMap<SubmissionKey, ActiveSubmission>,
    pub(super) next_id: SubmissionKey,
    pub(super) workers: Vec<SupervisorHandle>,
    pub(super) orphans: Vec<Orphan>,
    /// Submissions that could not be loaded at the last look.
    pub(super) unloadable: Vec<SubmissionReport>,
    /// Kept here too, for a run that outlives its supervisor and has closed its own copy.
    pub(super) leases: HashMap<RunKey, Lease>,
    allocator: GpuAllocator<JobKey>,
    /// Former workers, and heralds, that have yet to be reaped.
    pub(super) leaving: Vec<Child>,
}

impl Dispatcher {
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
            leases: HashMap::new(),
            allocator: GpuAllocator::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.unloadable.iter().all(|report| report.waiting.is_none())
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.unloadable.is_empty()
    }

    /// Whether it waits for something that it has to look for.
    pub fn must_look(&self) -> bool {
        let depends_on_others =
            |b: &ActiveSubmission| b.waiting.is_some() || matches!(b.role, Role::Claiming(_));
        !self.orphans.is_empty() || self.batches.values().any(depends_on_others)
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.workers.iter().map(|worker| worker.channel.as_fd())
    }

    pub(super) fn find(&self, store: &Path, number: u32) -> Option<SubmissionKey> {
        let is_it =
            |batch: &ActiveSubmission| batch.entry.number == number && batch.store.root() == store;
        self.batches.iter().find(|(_, batch)| is_it(batch)).map(|(&id, _)| id)
    }

    pub(super) fn unsettled(&self, id: SubmissionKey) -> u32 {
        let workers = self.workers.iter().filter(|w| w.batch == id).map(|w| w.unsettled.len());
        let orphans = self.orphans.iter().filter(|o| o.batch == id).map(|o| o.runs.len());
        workers.chain(orphans).sum::<usize>() as u32
    }

    /// Whether any of these submissions has a run going, or one that will start unaided.
    pub fn is_moving(&self, store: &Path, submissions: &[u32]) -> bool {
        let mut ids = submissions.iter().filter_map(|&number| self.find(store, number));
        ids.any(|id| {
            self.unsettled(id) > 0 || (self.batches[&id].halt.is_none() && self.queue.live(id) > 0)
        })
    }

    pub fn report(&self) -> AgentReport {
        let describe = |(&id, batch): (&SubmissionKey, &ActiveSubmission)| SubmissionReport {
            store: batch.entry.store.clone(),
            number: batch.entry.number,
            queued: self.queue.queued(id),
            running: self.unsettled(id),
            recovering: self.orphans.iter().any(|o| o.batch == id && o.is_recovering()),
            halt: batch.obstacle().or_else(|| {
                batch
                    .waiting
                    .as_ref()
                    .and(self.allocator.fault())
                    .map(|fault| format!("{fault}; ask the machine's admin"))
            }),
            waiting: batch.waiting.clone(),
            lacks_secrets: batch.awaits_secrets,
            lacks_webhook: batch.lacks_webhook(),
            unrecorded: batch.unrecorded.clone(),
        };
        let submissions =
            self.batches.iter().map(describe).chain(self.unloadable.clone()).collect();
        AgentReport {
            protocol: PROTOCOL,
            version: VERSION.into(),
            pid: std::process::id(),
            submissions,
        }
    }

    fn items(&self, store: &Path, ledger_refs: &[LedgerRef]) -> Vec<RunKey> {
        let item = |t: &LedgerRef| {
            Some(RunKey { submission: self.find(store, t.submission)?, run: t.index })
        };
        ledger_refs.iter().filter_map(item).collect()
    }

    pub fn cancel(&mut self, store: &Path, ledger_refs: &[LedgerRef]) {
        let mut items = self.items(store, ledger_refs);
        // Only a claim keeps another host from starting it.
        items.retain(|&item| self.claim(item));
        self.queue.cancel(items, Timestamp::now());
    }

    pub fn give_up(&mut self, store: &Path, ledger_refs: &[LedgerRef]) {
        for item in self.items(store, ledger_refs) {
            self.queue.give_up(item, Timestamp::now());
        }
    }

    /// Whether the run is this host's, after claiming it if it was nobody's.
    fn claim(&mut self, item: RunKey) -> bool {
        if let Some(batch) = self.batches.get_mut(&item.submission)
            && let Role::Claiming(me) = &batch.role
            && self.queue.progress(item).is_some_and(|progress| progress.host.is_none())
        {
            match claims::claim(&batch.store, batch.entry.number, item.run, me) {
                Ok(host) => self.queue.claimed(item, host, Timestamp::now()),
                Err(error) => batch.halt(Error::from(error).in_one_line()),
            }
        }
        self.queue.held(item).is_some()
    }

    /// `ready` says which of [`Self::sockets`] can be read.
    pub fn hear_workers(&mut self, ready: impl Iterator<Item = bool>) {
        let speakers: Vec<usize> =
            ready.enumerate().filter_map(|(i, ready)| ready.then_some(i)).collect();
        for position in speakers.into_iter().rev() {
            match self.workers[position].channel.receive() {
                Ok(events) => events.into_iter().for_each(|event| self.take_event(position, event)),
                Err(_) => {
                    let worker = self.workers.remove(position);
                    self.lose(worker);
                }
            }
        }
    }

    fn take_event(&mut self, position: usize, event: SupervisorEvent) {
        let worker = &mut self.workers[position];
        let (SupervisorEvent::Released { run } | SupervisorEvent::Ended { run, .. }) = event;
        worker.busy_with.take_if(|busy| *busy == run);
        let item = RunKey { submission: worker.batch, run };
        if worker.has_lease {
            worker.dismiss();
        }
        self.leases.remove(&item);
        match event {
            SupervisorEvent::Released { .. } => self.queue.release(item),
            SupervisorEvent::Ended { exit, .. } => {
                worker.unsettled.retain(|&unsettled| unsettled != run);
                self.end(item, Some(exit));
            }
        }
    }

    fn lose(&mut self, worker: SupervisorHandle) {
        let attempt = |&run| {
            Some((run, self.queue.progress(RunKey { submission: worker.batch, run })?.attempts))
        };
        let runs: Vec<_> = worker.unsettled.iter().filter_map(attempt).collect();
        if !runs.is_empty() {
            self.orphans.push(Orphan::new(worker.batch, worker.id.clone(), runs));
        }
        self.leaving.push(worker.into_child());
    }

    fn end(&mut self, item: RunKey, exit: Option<Exit>) {
        self.leases.remove(&item);
        let Some(batch) = self.batches.get_mut(&item.submission) else { return };
        batch.false_starts = if exit.is_none() { batch.false_starts + 1 } else { 0 };
        if batch.false_starts >= MAX_FALSE_STARTS {
            let log = self.home.log();
            batch.halt(format!("supervisors end before they start a run; read {}", log.display()));
        }
        if exit.as_ref().is_some_and(|exit| exit.kind == ExitKind::NoSpace) {
            self.batches.values_mut().for_each(ActiveSubmission::probe);
        }
        self.queue.end(item, exit, Timestamp::now());
        if self.queue.progress(item).is_some_and(notification::is_failure) {
            self.batches
                .entry(item.submission)
                .and_modify(|batch| batch.notifications.has_failure = true);
        }
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        self.leaving.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let mut ended = Vec::new();
        for orphan in &mut self.orphans {
            let settled = self.batches.get_mut(&orphan.batch).map(|batch| orphan.settle(batch));
            let item = |(run, exit)| (RunKey { submission: orphan.batch, run }, exit);
            ended.extend(settled.into_iter().flatten().map(item));
        }
        self.orphans.retain(|orphan| !orphan.runs.is_empty());
        ended.into_iter().for_each(|(item, exit)| self.end(item, exit));

        self.act();
        self.batches.values_mut().for_each(|batch| batch.waiting = None);
        loop {
            let mut lease = None;
            let start = self.queue.next_start(|item| {
                lease =
                    acquire(&mut self.allocator, self.batches.get_mut(&item.submission)?, item)?;
                Some(lease.as_ref().map(Lease::indexes).unwrap_or_default())
            });
            let Some(start) = start else { break };
            if self.claim(start.item) {
                // The claim must be in the journal before the start.
                self.act();
                self.start(&start, lease);
            }
            self.act();
        }
        self.allocator.forget_the_silent();
        self.give_notifications();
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
        for RunKey { submission: batch, run } in stops {
            for worker in
                self.workers.iter().filter(|w| w.batch == batch && w.busy_with == Some(run))
            {
                // If it has died, its closed socket leads to the same end.
                let _ = worker.channel.send(&SupervisorCommand::Cancel { run });
            }
            self.orphans.iter().filter(|o| o.batch == batch).for_each(|orphan| orphan.cancel(run));
        }
    }

    fn start(&mut self, start: &Start, lease: Option<Lease>) {
        let Start { item, attempt, .. } = *start;
        let Some(batch) = self.batches.get_mut(&item.submission) else { return };
        // A supervisor that preloads must last, so it is lent each lease instead of born with it.
        let preloads = batch.submission.job_of(item.run).is_some_and(|job| !job.preload.is_empty());
        let (lent, inborn) = if preloads { (lease.as_ref(), None) } else { (None, lease.as_ref()) };
        let is_free = |worker: &SupervisorHandle| {
            worker.batch == item.submission
                && worker.is_free()
                && worker.has_lease == inborn.is_some()
        };
        if !self.workers.iter().any(is_free) {
            match SupervisorHandle::spawn(item.submission, batch, inborn) {
                Ok(worker) => self.workers.push(worker),
                Err(error) => batch.halt(format!("cannot start a supervisor: {error}")),
            }
        }
        let gpus = lease.as_ref().map(|lease| lease.gpus.clone()).unwrap_or_default();
        // What it has preloaded serves only runs on the same cards.
        let free = self.workers.iter_mut().filter(|worker| is_free(worker));
        let Some(worker) = free.min_by_key(|worker| worker.gpus != gpus) else { return };
        batch.unrecorded.push(self.queue.start(start, worker.id.clone(), Timestamp::now()));
        if !batch.flush() {
            worker.dismiss();
            return self.queue.end(item, None, Timestamp::now());
        }
        worker.busy_with = Some(item.run);
        worker.unsettled.push(item.run);
        worker.gpus.clone_from(&gpus);
        let cores = start.cores.clone();
        let order =
            SupervisorCommand::Start { run: item.run, attempt, cores, gpus, allotment: None };
        // If it has died, its closed socket leads to the run's being queued again.
        let _ = worker.channel.send_with(&order, &lent.map(Lease::names).unwrap_or_default());
        self.leases.extend(lease.map(|lease| (item, lease)));
    }

    /// Sends away the supervisors that have nothing left to do, and then finished submissions.
    fn retire(&mut self) {
        for worker in self.workers.iter_mut().filter(|worker| worker.is_free()) {
            if !self.queue.has_queued(worker.batch) {
                worker.dismiss();
            }
        }
        let is_finished = |&id: &SubmissionKey, batch: &ActiveSubmission| {
            self.queue.live(id) == 0
                && self.unsettled(id) == 0
                && batch.unrecorded.is_empty()
                && !batch.owes_end()
                && self.workers.iter().all(|worker| worker.batch != id)
        };
        let finished = self.batches.iter().filter(|(id, batch)| is_finished(id, batch));
        for id in finished.map(|(&id, _)| id).collect::<Vec<_>>() {
            let Some(batch) = self.batches.remove(&id) else { continue };
            batch.sync();
            // What a supervisor that was killed between two runs left behind.
            let _ = files::remove_by_force(&batch.work).map_err(log);
            spool::remove(&self.home, &batch.entry.token);
            self.queue.remove(id, Timestamp::now());
        }
    }
}

/// Gets what a run needs beyond this queue's own budget. `None` if it must wait, and otherwise
/// its cards, if it takes any.
fn acquire(
    allocator: &mut GpuAllocator<JobKey>,
    batch: &mut ActiveSubmission,
    item: RunKey,
) -> Option<Option<Lease>> {
    if let Some(obstacle) = batch.disk_obstacle() {
        batch.halt(obstacle);
        return None;
    }
    let (job, capacity) = (batch.submission.job_of(item.run)?, &batch.submission.capacity);
    // On a shared host the budget is not all there is to know. On one's own, the user knows best.
    if let Some(memory) = job.resources.memory.filter(|_| batch.entry.host_setup.is_some())
        && sys::free_memory().is_some_and(|free| Size(free) < memory)
    {
        batch.waiting = Some(format!("waiting for {memory} of memory to be free"));
        return None;
    }
    let count @ 1.. = job.gpu.among(&capacity.gpus) else { return Some(None) };
    let (lane, wanted) =
        ((item.submission, job.name.clone()), capacity.gpus_for(job).collect::<Vec<_>>());
    let lease = allocator.acquire(&lane, &batch.submission.user, count, &wanted);
    lease.map_err(|reason| batch.waiting = Some(reason)).ok().map(Some)
}
