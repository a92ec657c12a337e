//! Stalls, crashes, power cuts and clocks that jump.

use std::io;
use std::path::Path;
use std::time::Duration;

use labq_core::remote::TargetKind;

use super::process::{self, Kind};
use super::{World, millis, with};
use crate::checker::Promise;
use crate::coverage::Counter;
use crate::scenario::{LAPTOP, MachineId};

/// With more, little would get done between them.
const MOST_CRASHES: u32 = 8;
const CRASH_AT_WEAK_STEP: u32 = 200;
const STALL_AT_WEAK_STEP: u32 = 300;
/// A schedule with more steps is taken to go on for ever.
const MOST_STEPS: u64 = 3_000_000;
const STEP_TIME: Duration = Duration::from_micros(30);

/// Comes before each call of a port, which does some operation on some path. Others may get their
/// turn here, and the caller may die. It fails for a dead process, whose ports are cut.
pub fn step(operation: &'static str, path: &Path) -> io::Result<()> {
    if !with(|world| world.me().is_alive) {
        return Err(io::Error::other("the process is dead"));
    }
    if let Some(pause) = with(|world| world.take_step(operation, path)) {
        process::sleep(pause);
    }
    if operation != "read" {
        with(|world| world.note(|| format!("{operation} {}", path.display())));
    }
    Ok(())
}

impl World {
    /// Lets faults strike the current process, and returns how long it pauses, if it does.
    fn take_step(&mut self, operation: &str, path: &Path) -> Option<Duration> {
        self.now += STEP_TIME;
        self.coverage.steps += 1;
        if self.coverage.steps > MOST_STEPS {
            self.checker.accuse(Promise::Progress, "the schedule never ends".into());
            return Some(Duration::ZERO);
        }
        let (weak_operation, part) = self.scenario.weak_step.split_once(':')?;
        let is_weak = operation == weak_operation && path.to_string_lossy().contains(part);
        // A crash before a read is the same as one before the next write.
        if operation == "read" || self.is_calm {
            if is_weak && self.strikes(STALL_AT_WEAK_STEP, Counter::Stall) {
                return Some(self.up_to(millis(100)));
            }
            return self.chance(30).then(|| self.up_to(millis(4)));
        }
        if self.strikes(self.scenario.clock_jump, Counter::ClockJump) {
            let machine = self.me().machine;
            self.machines[machine].skew += self.rng.i64(-3600..3600);
        }
        let chance = if is_weak { CRASH_AT_WEAK_STEP } else { self.scenario.crash };
        if self.crashes < MOST_CRASHES && self.chance(chance) {
            self.note(|| format!("meets a fault before {operation} {}", path.display()));
            self.crash();
            return Some(Duration::ZERO);
        }
        if self.strikes(if is_weak { STALL_AT_WEAK_STEP } else { 3 }, Counter::Stall) {
            return Some(self.up_to(millis(3000)));
        }
        self.chance(250).then(|| self.up_to(millis(8)))
    }

    /// Kills the current process, or cuts its machine's power, or both with a while in between.
    fn crash(&mut self) {
        let (kind, machine) = (self.me().kind, self.me().machine);
        self.crashes += 1;
        self.checker.has_upset = true;
        if self.chance(self.scenario.power_cut) {
            let longest = [0, 0, 30, 1500][self.rng.usize(..4)];
            let at = self.now + self.up_to(millis(longest));
            self.power_cuts.push((at, machine));
            if self.rng.bool() {
                return;
            }
        }
        self.count(match kind {
            Kind::Client => Counter::ClientCrash,
            Kind::Agent => Counter::AgentCrash,
            Kind::Supervisor => Counter::SupervisorCrash,
            Kind::Relay => Counter::RelayCrash,
            Kind::Worker => Counter::WorkerCrash,
            Kind::Program | Kind::Outsider => Counter::ProgramFailure,
        });
        self.kill(self.current);
    }

    /// Moves time on, but only as far as the next power cut.
    pub(super) fn advance_to(&mut self, time: Duration) {
        self.power_cuts.sort();
        match self.power_cuts.first() {
            Some(&(at, machine)) if at <= time.max(self.now) => {
                self.power_cuts.remove(0);
                self.now = self.now.max(at);
                if !self.is_calm {
                    self.cut_power(machine);
                }
            }
            _ => self.now = self.now.max(time),
        }
    }

    pub fn cut_power(&mut self, machine: MachineId) {
        self.note(|| format!("POWER CUT of {}", crate::scenario::NAMES[machine]));
        self.count(match machine {
            LAPTOP => Counter::LaptopPowerCut,
            2.. if self.scenario.target == TargetKind::Cluster => Counter::NodePowerCut,
            _ => Counter::HostPowerCut,
        });
        self.kill_all(|process| process.machine == machine && process.kind != Kind::Outsider);
        self.machines[machine].boot += 1;
        self.machines[machine].off_until = self.now + self.up_to(millis(2000));
        let logs = self.logs_in_reach(machine);
        let disk = &mut self.machines[machine].disk;
        let names = disk.lose_names(&mut self.rng);
        let contents = disk.lose_contents(machine, &mut self.rng);
        // A drive's server never fails, so it loses only what the machine had yet to send.
        let contents = contents + self.drive.lose_contents(machine, &mut self.rng);
        if names > 0 {
            self.count(Counter::UnflushedNameLost);
        }
        if contents > 0 {
            self.count(Counter::UnflushedContentLost);
        }
        self.check_after_power_cut(machine, &logs);
    }
}
