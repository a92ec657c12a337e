//! Crashes, power cuts and clocks that jump.

use super::{DRIVE, Kind, LAPTOP, Machine, Pid, Status, World};
use crate::catalogue::Seen;
use crate::scenario::Target;

/// With more, little would get done between them.
const MOST_CRASHES: u32 = 8;
const AT_WEAK_STEP: u32 = 300;

impl World {
    /// True if the process does not get to its next step.
    pub(super) fn may_crash(&mut self, pid: Pid) -> bool {
        let Status { kind, machine, next, .. } = self.processes[pid];
        if self.is_calm || kind == Kind::Outsider {
            return false;
        }
        if self.strikes(self.scenario.clock_jump, Seen::ClockJump) {
            self.computers[machine].skew += self.rng.i64(-3600..3600);
        }
        let is_weak = next == self.scenario.weak_step;
        let chance = if is_weak { AT_WEAK_STEP } else { self.scenario.crash };
        if self.crashes >= MOST_CRASHES || self.rng.u32(..1000) >= chance {
            return false;
        }
        self.crashes += 1;
        self.tally.crashes[next as usize] += 1;
        self.truth.has_upset = true;
        self.note(|| format!("does not get to {next:?}"));
        if self.rng.u32(..1000) < self.scenario.power_cut {
            self.cut_power(machine);
            return true;
        }
        self.count(match kind {
            Kind::Client => Seen::ClientCrash,
            Kind::Agent => Seen::AgentCrash,
            Kind::Supervisor => Seen::SupervisorCrash,
            Kind::Relay => Seen::RelayCrash,
            Kind::Worker => Seen::WorkerCrash,
            Kind::Program | Kind::Outsider => Seen::ProgramFailure,
        });
        self.kill(pid);
        true
    }

    fn cut_power(&mut self, machine: Machine) {
        let is_node = self.scenario.target == Target::Slurm && machine > 1;
        self.count(match machine {
            LAPTOP => Seen::LaptopPowerCut,
            _ if is_node => Seen::NodePowerCut,
            _ => Seen::HostPowerCut,
        });
        self.kill_all(|status| status.machine == machine && status.kind != Kind::Outsider);
        let computer = &mut self.computers[machine];
        (computer.boot, computer.off_until) = (computer.boot + 1, self.now + self.rng.u64(5..150));
        for disk in [machine, DRIVE] {
            let loss = self.disks[disk].cut_power(machine, &mut self.rng);
            for (paths, seen) in [
                (loss.names, Seen::UnsyncedNameDropped),
                (loss.contents, Seen::UnsyncedContentDropped),
            ] {
                if !paths.is_empty() {
                    self.count(seen);
                    self.note(|| format!("  of {paths:?}"));
                }
            }
        }
        self.truth.after_power_cut(machine, &self.disks);
    }
}
