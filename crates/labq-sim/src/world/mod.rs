//! The simulated world: machines, their processes and disks, and time.

pub mod disk;
mod faults;
mod process;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use crate::checker::Checker;
use crate::coverage::{Counter, Coverage};
use crate::scenario::{DRIVE, Focus, LAPTOP, MachineId, NAMES, Scenario};
use disk::Disk;
pub use faults::step;
pub use process::{Kind, Pid, Process, exit, join, sleep, spawn, wait};

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// Does something with this thread's world. No other process runs meanwhile.
pub fn with<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("a simulation")))
}

/// Runs a schedule until its first process returns, or a promise is broken.
pub fn simulate(seed: u64, focus: &Focus, trace: Option<Vec<String>>, first: fn()) -> World {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(seed, &mut rng, focus);
    let machines = NAMES.map(|_| Machine { skew: rng.i64(-7200..7200), ..Machine::default() });
    let mut world = World {
        rng,
        scenario,
        now: Duration::ZERO,
        machines,
        drive: Disk::default(),
        processes: Vec::new(),
        current: 0,
        is_calm: false,
        crashes: 0,
        power_cuts: Vec::new(),
        locks: BTreeMap::new(),
        checker: Checker::default(),
        coverage: Coverage::default(),
        trace,
    };
    world.trace.iter_mut().for_each(|trace| trace.push(format!("{scenario:?}")));
    WORLD.set(Some(world));
    process::run_until_exit(spawn(Kind::Outsider, LAPTOP, first));
    WORLD.take().expect("the world")
}

#[derive(Default)]
pub struct Machine {
    pub disk: Disk,
    /// How many times it has been restarted.
    pub boot: u32,
    pub off_until: Duration,
    pub starts_agent_at_boot: bool,
    /// It runs, and cannot be reached until then.
    pub cut_off_until: Duration,
    /// How many seconds its wall clock is ahead.
    pub skew: i64,
}

pub struct World {
    pub rng: Rng,
    pub scenario: Scenario,
    /// The time since the schedule began.
    pub now: Duration,
    pub machines: [Machine; NAMES.len()],
    pub drive: Disk,
    /// All that have ever run, by [`Pid`].
    pub processes: Vec<Process>,
    pub current: Pid,
    /// Faults are over.
    pub is_calm: bool,
    crashes: u32,
    /// The power cuts that are to come.
    power_cuts: Vec<(Duration, MachineId)>,
    /// The holder of each lock on the laptop.
    pub locks: BTreeMap<String, Pid>,
    pub checker: Checker,
    pub coverage: Coverage,
    pub trace: Option<Vec<String>>,
}

impl World {
    pub fn me(&self) -> &Process {
        &self.processes[self.current]
    }

    pub fn is_alive(&self, pid: Pid) -> bool {
        self.processes[pid].is_alive
    }

    /// The disk that has a path, for the current process.
    pub fn disk(&mut self, path: &Path) -> &mut Disk {
        let machine = self.me().machine;
        if is_on_drive(path) { &mut self.drive } else { &mut self.machines[machine].disk }
    }

    /// Adds a line about the current process to the trace, if there is one.
    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            let Process { kind, machine, .. } = self.processes[self.current];
            let (now, pid, machine) = (self.now.as_secs_f64(), self.current, NAMES[machine]);
            trace.push(format!("{now:8.3} {machine:6} {kind:?} {pid}: {}", line()));
        }
    }

    pub fn count(&mut self, counter: Counter) {
        self.coverage.count(counter);
        self.note(|| format!("{counter:?}"));
    }

    pub fn chance(&mut self, thousandths: u32) -> bool {
        self.rng.u32(..1000) < thousandths
    }

    /// Whether a fault with some chance strikes now. None does in the calm.
    pub fn strikes(&mut self, thousandths: u32, fault: Counter) -> bool {
        let strikes = !self.is_calm && self.chance(thousandths);
        if strikes {
            self.count(fault);
        }
        strikes
    }

    /// A random time of at most `longest`.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(..=longest.as_micros() as u64))
    }
}

pub fn is_on_drive(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(DRIVE.as_bytes())
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
