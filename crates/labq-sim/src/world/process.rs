//! What modelled code can do: take a step, wait, start others and ask other machines.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::task::Poll;

use jiff::Timestamp;
use labq_core::run::ProcessId;

use super::{Kind, LAPTOP, Machine, NAMES, Pid, Signal, Status, Tree, World};
use crate::catalogue::{Bug, Seen, Step};
use crate::scenario::Scenario;

const STALL: u32 = 25;
const EPOCH: i64 = 1_000_000;

#[derive(Clone)]
pub struct Process {
    world: Rc<RefCell<World>>,
    pub pid: Pid,
    pub machine: Machine,
}

impl Process {
    pub(super) fn first<F: Future<Output = ()> + 'static>(
        world: &Rc<RefCell<World>>,
        body: impl FnOnce(Self) -> F,
    ) {
        Self { world: world.clone(), pid: 0, machine: LAPTOP }.spawn(Kind::Outsider, LAPTOP, body);
    }

    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        kind: Kind,
        machine: Machine,
        body: impl FnOnce(Self) -> F,
    ) -> Pid {
        let mut world = self.world();
        let (pid, due) = (world.processes.len(), world.now + 1);
        let job = world.processes.get(self.pid).and_then(|parent| parent.job);
        world.processes.push(Status {
            kind,
            machine,
            parent: self.pid,
            job,
            is_alive: true,
            has_returned: false,
            signal: None,
            next: Step::Wake,
            due,
            is_waiting: false,
            is_nudged: false,
        });
        world.live.push(pid);
        world.born.push((pid, Box::pin(body(Self { world: self.world.clone(), pid, machine }))));
        pid
    }

    fn give_way(&self, next: Step, ticks: u64, is_waiting: bool) -> impl Future<Output = ()> {
        let world = &mut *self.world();
        let status = &mut world.processes[self.pid];
        let is_over = is_waiting && std::mem::take(&mut status.is_nudged);
        let due = world.now + if is_over { 1 } else { ticks };
        (status.next, status.due, status.is_waiting) = (next, due, is_waiting);
        let mut has_given_way = false;
        std::future::poll_fn(move |_| match std::mem::replace(&mut has_given_way, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }

    /// Mostly a moment, and now and then long enough for others to get through whole runs.
    pub fn step(&self, next: Step) -> impl Future<Output = ()> {
        let mut world = self.world();
        let longest = if world.strikes(STALL, Seen::Stall) { 150 } else { 3 };
        let ticks = world.rng.u64(1..longest);
        drop(world);
        self.give_way(next, ticks, false)
    }

    /// Until a message, a signal or the end of a child, or for this long.
    pub fn wait(&self, ticks: u64) -> impl Future<Output = ()> {
        self.give_way(Step::Wake, ticks, true)
    }

    pub fn sleep(&self, ticks: u64) -> impl Future<Output = ()> {
        self.give_way(Step::Wake, ticks, false)
    }

    pub async fn join(&self, child: Pid) {
        while self.is_alive(child) {
            self.wait(1000).await;
        }
    }

    pub fn is_alive(&self, pid: Pid) -> bool {
        self.world().processes[pid].is_alive
    }

    pub fn signal(&self) -> Option<Signal> {
        self.world().processes[self.pid].signal
    }

    pub fn boot(&self) -> u32 {
        self.world().computers[self.machine].boot
    }

    /// Of a process on this machine.
    pub fn identify(&self, pid: Pid) -> ProcessId {
        ProcessId { boot: self.boot().to_string(), pid: pid as i32, start: 0 }
    }

    /// By this machine's own clock.
    pub fn clock(&self) -> Timestamp {
        let world = self.world();
        let second = EPOCH + world.now as i64 / 10 + world.computers[self.machine].skew;
        Timestamp::from_second(second).expect("a time near the epoch")
    }

    /// This machine's name in a submission from another.
    pub fn host_setup(&self) -> Option<&'static str> {
        (self.machine != LAPTOP).then_some(NAMES[self.machine])
    }

    pub fn scenario(&self) -> Rc<Scenario> {
        self.world().scenario.clone()
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.world().bug == Some(bug)
    }

    pub fn count(&self, seen: Seen) {
        self.world().count(seen);
    }

    pub fn count_if(&self, is_so: bool, seen: Seen) {
        if is_so {
            self.count(seen);
        }
    }

    pub fn random(&self, below: u64) -> u64 {
        self.world().rng.u64(..below)
    }

    pub fn store(&self) -> Tree<'_> {
        let disk = self.world().tree_of(self.machine);
        Tree { process: self, disk }
    }

    /// `LABQ_HOME`, on the machine's own disk.
    pub fn home(&self) -> Tree<'_> {
        Tree { process: self, disk: self.machine }
    }

    pub fn has_bad_line(&self, fault: Seen) -> bool {
        let mut world = self.world();
        let chance = world.scenario.bad_line / 2;
        world.strikes(chance, fault)
    }

    /// Has a relay on a host do something. With no answer, it may have been done, or be done yet.
    pub async fn ask<T: 'static, F: Future<Output = T> + 'static>(
        &self,
        host: Machine,
        errand: impl FnOnce(Self) -> F + Clone + 'static,
    ) -> Option<T> {
        self.step(Step::Ask).await;
        let now = self.world().now;
        if self.has_bad_line(Seen::Partition) {
            let until = now + self.random(300);
            self.world().computers[host].cut_off_until = until;
        }
        let back_at = {
            let computer = &self.world().computers[host];
            computer.off_until.max(computer.cut_off_until)
        };
        if now < back_at || self.has_bad_line(Seen::RequestLost) {
            return None;
        }
        if self.has_bad_line(Seen::RequestRepeated) {
            let (errand, delay) = (errand.clone(), 1 + self.random(200));
            self.spawn(Kind::Relay, host, async move |relay| {
                relay.sleep(delay).await;
                errand(relay).await;
            });
        }
        let reply = Rc::new(RefCell::new(None));
        let slot = reply.clone();
        let relay = self.spawn(Kind::Relay, host, async move |relay| {
            let answer = errand(relay.clone()).await;
            relay.step(Step::Reply).await;
            slot.replace(Some(answer));
        });
        if self.has_bad_line(Seen::ReplyLost) {
            return None;
        }
        self.join(relay).await;
        reply.take()
    }
}
