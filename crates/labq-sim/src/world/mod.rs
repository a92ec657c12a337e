//! Machines, processes, disks and time, all driven by one generator of random numbers.
//!
//! A process is a future. It gives way before each step, and a crash is the dropping of that
//! future, so the modelled code reads like the real code and has no part in its own failure.

mod disk;
mod faults;
pub mod files;
mod process;
mod store;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use labq_core::job::Sweep;

use crate::catalogue::{Bug, Seen, Step};
use crate::node::agent::Door;
use crate::report::Tally;
use crate::scenario::{Scenario, Target};
use crate::slurm::controller::Controller;
use crate::truth::Truth;
pub use disk::Disk;
pub use process::Process;
pub use store::{Reader, Tree};

pub type Machine = usize;
pub type Pid = usize;

pub const MACHINES: usize = 4;
pub const LAPTOP: Machine = 0;
/// On a cluster, `h1` is the login node.
pub const NAMES: [&str; MACHINES] = ["laptop", "h1", "h2", "h3"];
/// Each machine's own disk has its number, and the shared one comes last.
pub const DRIVE: usize = MACHINES;

/// Far more than any schedule needs.
const MOST_STEPS: u64 = 200_000;

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A person or Slurm's controller, which outlast every fault.
    Outsider,
    Client,
    Agent,
    Supervisor,
    Program,
    Relay,
    Worker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Cancel,
    Terminate,
}

pub struct Status {
    pub kind: Kind,
    pub machine: Machine,
    pub parent: Pid,
    /// The position of the Slurm job that it is a part of.
    pub job: Option<usize>,
    pub is_alive: bool,
    /// It came to its own end.
    pub has_returned: bool,
    pub signal: Option<Signal>,
    next: Step,
    due: u64,
    is_waiting: bool,
    is_nudged: bool,
}

#[derive(Default)]
pub struct Computer {
    pub boot: u32,
    pub off_until: u64,
    pub cut_off_until: u64,
    /// In seconds.
    pub skew: i64,
    pub door: Option<Door>,
}

pub struct World {
    pub rng: Rng,
    /// In ticks of a tenth of a second. No modelled code decides by it, but to pace itself.
    pub now: u64,
    pub scenario: Rc<Scenario>,
    pub sweeps: Rc<Vec<Sweep>>,
    pub bug: Option<Bug>,
    pub is_calm: bool,
    pub computers: [Computer; MACHINES],
    pub disks: [Disk; MACHINES + 1],
    pub processes: Vec<Status>,
    pub controller: Controller,
    pub truth: Truth,
    pub tally: Tally,
    pub trace: Option<Vec<String>>,
    /// Tokens and folders that have been given out.
    pub tokens: u32,
    pub folders: u32,
    /// The one lock, which a client holds while it fetches.
    pub fetcher: Option<Pid>,
    crashes: u32,
    live: Vec<Pid>,
    born: Vec<(Pid, Task)>,
    current: Pid,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Rc::new(Scenario::draw(seed, &mut rng).aimed_at(bug));
        let mut disks: [Disk; MACHINES + 1] = Default::default();
        disks[DRIVE].is_shared = true;
        let computer = |_| Computer { skew: rng.i64(-7200..7200), ..Computer::default() };
        Self {
            computers: std::array::from_fn(computer),
            trace: is_traced.then(|| vec![format!("{scenario:?}")]),
            sweeps: Rc::new(scenario.sweeps()),
            rng,
            now: 0,
            scenario,
            bug,
            is_calm: false,
            disks,
            processes: Vec::new(),
            controller: Controller::default(),
            truth: Truth::default(),
            tally: Tally::default(),
            tokens: 0,
            folders: 0,
            fetcher: None,
            crashes: 0,
            live: Vec::new(),
            born: Vec::new(),
            current: 0,
        }
    }

    /// The disk with the tree that a machine works in.
    pub fn tree_of(&self, machine: Machine) -> usize {
        if machine == LAPTOP || self.scenario.target == Target::Assigned { machine } else { DRIVE }
    }

    pub fn note(&mut self, text: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            let Status { kind, machine, .. } = self.processes[self.current];
            let place = if kind == Kind::Outsider { "" } else { NAMES[machine] };
            let who = format!("{kind:?} {}", self.current);
            trace.push(format!("{:>6} {place:<6} {who:<14} {}", self.now, text()));
        }
    }

    pub fn count(&mut self, seen: Seen) {
        self.tally.seen[seen as usize] += 1;
        self.note(|| format!("* {seen:?}"));
    }

    /// Whether a fault with this chance in a thousand strikes now.
    pub fn strikes(&mut self, chance: u32, fault: Seen) -> bool {
        let does = !self.is_calm && self.rng.u32(..1000) < chance;
        if does {
            self.count(fault);
        }
        does
    }

    /// Ends a process's wait, or else its next one.
    pub fn nudge(&mut self, pid: Pid) {
        let status = &mut self.processes[pid];
        if status.is_waiting {
            status.due = status.due.min(self.now + 1);
        } else {
            status.is_nudged = true;
        }
    }

    pub fn signal(&mut self, pid: Pid, signal: Signal) {
        self.processes[pid].signal.get_or_insert(signal);
        self.nudge(pid);
    }

    pub fn kill(&mut self, pid: Pid) {
        if std::mem::take(&mut self.processes[pid].is_alive) {
            self.live.retain(|&other| other != pid);
            self.nudge(self.processes[pid].parent);
        }
    }

    pub fn find(&self, is_meant: impl Fn(&Status) -> bool) -> Vec<Pid> {
        self.live.iter().copied().filter(|&pid| is_meant(&self.processes[pid])).collect()
    }

    pub fn kill_all(&mut self, is_meant: impl Fn(&Status) -> bool) {
        self.find(is_meant).into_iter().for_each(|pid| self.kill(pid));
    }

    /// The process whose step is due first. `None` if it crashes instead.
    fn advance(&mut self) -> Option<Pid> {
        let pid = *self.live.iter().min_by_key(|&&pid| self.processes[pid].due)?;
        let status = &mut self.processes[pid];
        (self.current, self.now, status.is_waiting) = (pid, status.due, false);
        self.tally.steps += 1;
        (!self.may_crash(pid)).then_some(pid)
    }

    /// Runs until the first process ends, or a promise is broken.
    pub fn run<F: Future<Output = ()> + 'static>(self, first: impl FnOnce(Process) -> F) -> Self {
        let shared = Rc::new(RefCell::new(self));
        Process::first(&shared, first);
        let mut tasks: BTreeMap<Pid, Task> = BTreeMap::new();
        loop {
            let mut world = shared.borrow_mut();
            tasks.extend(world.born.drain(..));
            world.check_files();
            if world.tally.steps > MOST_STEPS {
                world.truth.accuse(3, "the schedule does not come to an end".into());
            }
            if !world.processes[0].is_alive || world.truth.violation.is_some() {
                break;
            }
            let next = world.advance();
            drop(world);
            let Some((pid, task)) = next.and_then(|pid| Some((pid, tasks.get_mut(&pid)?))) else {
                continue;
            };
            let poll = || task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            // A panic in the core needs its seed and its trace too.
            match catch_unwind(AssertUnwindSafe(poll)) {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(())) => {
                    let mut world = shared.borrow_mut();
                    world.processes[pid].has_returned = true;
                    world.kill(pid);
                }
                Err(_) => shared.borrow_mut().truth.accuse(3, format!("process {pid} panics")),
            }
        }
        drop(tasks);
        Rc::into_inner(shared).expect("no process is left").into_inner()
    }
}
