//! The ports for time, for processes, and for the machine.

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use labq_core::budget::FreeResources;
use labq_core::env::Vars;
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::ProcessId;
use labq_core::submission::Submission;
use labq_core::units::Size;
use labq_engine::notification::NotifyRequest;
use labq_engine::ports::{
    GpuRequest, Gpus, JobKey, Lease, Lock, Machine, Pressure, Processes, Signal,
};
use labq_engine::submitter::Variables;
use labq_store::ports::Clock;
use labq_store::snapshot::Manifest;
use labq_store::{Result, Store};

use super::Fake;
use crate::coverage::Counter;
use crate::scenario::NAMES;
use crate::world::{self, Kind, Pid, World, millis, step};

/// A day in 2027, in seconds since 1970.
const EPOCH: i64 = 1_800_000_000;

impl World {
    /// What the current machine's wall clock says.
    pub(super) fn wall_clock(&self) -> Timestamp {
        let seconds = EPOCH + self.machines[self.me().machine].skew + self.now.as_secs() as i64;
        Timestamp::UNIX_EPOCH + SignedDuration::new(seconds, self.now.subsec_nanos() as i32)
    }

    pub(super) fn id_of(&self, pid: Pid) -> ProcessId {
        let process = &self.processes[pid];
        let boot = format!("{}-{}", NAMES[process.machine], process.boot);
        ProcessId { boot, pid: pid as i32, start: 0 }
    }

    /// The process with an id, unless that was on another machine or before a restart.
    fn pid_of(&self, id: &ProcessId) -> Option<Pid> {
        (id.boot == self.id_of(self.current).boot).then_some(id.pid as Pid)
    }

    pub(super) fn send_signal(&mut self, pid: Pid, signal: Signal) {
        match signal {
            Signal::Terminate => self.processes[pid].is_told_to_end = true,
            Signal::Cancel => self.processes[pid].is_told_to_cancel = true,
        }
        self.wake(pid);
    }
}

impl Clock for Fake {
    fn now(&self) -> Timestamp {
        world::with(|world| world.wall_clock())
    }

    fn instant(&self) -> Instant {
        static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
        *BEGAN + world::with(|world| world.now)
    }

    fn sleep(&self, duration: Duration) {
        world::sleep(duration);
    }
}

impl Processes for Fake {
    fn myself(&self) -> ProcessId {
        world::with(|world| world.id_of(world.current))
    }

    fn boot(&self) -> String {
        self.myself().boot
    }

    fn is_alive(&self, process: &ProcessId) -> bool {
        let _ = step("read", Path::new(""));
        world::with(|world| world.pid_of(process).is_some_and(|pid| world.is_alive(pid)))
    }

    fn signal(&self, process: &ProcessId, signal: Signal) {
        if step("signal", Path::new("")).is_ok()
            && let Some(pid) = world::with(|world| world.pid_of(process))
        {
            world::with(|world| world.send_signal(pid, signal));
        }
    }

    fn signal_descendants(&self, supervisor: &ProcessId, pressure: Pressure) -> bool {
        let _ = step("signal", Path::new(""));
        world::with(|world| {
            let parent = world.pid_of(supervisor);
            let strays = world.living(|it| it.kind == Kind::Program && Some(it.parent) == parent);
            for &pid in &strays {
                match pressure {
                    Pressure::None => {}
                    Pressure::Ask => {
                        world.count(Counter::StrayEnded);
                        world.send_signal(pid, Signal::Terminate);
                    }
                    Pressure::Kill => world.kill(pid),
                }
            }
            !strays.is_empty()
        })
    }

    fn spawn_notifier(&self, _: &NotifyRequest, _: Variables) {
        unreachable!("no simulated submission asks for notifications");
    }
}

/// A lock on the laptop, which is free once its holder is dead or drops this.
struct HeldLock(String, Pid);

impl Drop for HeldLock {
    fn drop(&mut self) {
        world::with(|world| {
            world.locks.retain(|name, holder| (name, *holder) != (&self.0, self.1))
        });
    }
}

impl Machine for Fake {
    fn host_name(&self) -> String {
        NAMES[world::with(|world| world.me().machine)].to_owned()
    }

    fn user_id(&self) -> u32 {
        1000
    }

    fn secrets(&self, _: &[String]) -> Vars {
        Vars::new()
    }

    fn variables_used(&self, _: &[String], _: &Submission, _: &Store) -> Vec<String> {
        Vec::new()
    }

    fn free_memory(&self) -> Option<Size> {
        None
    }

    fn free_resources(&self, _: bool) -> FreeResources {
        FreeResources { cores: world::with(|world| world.scenario.cores), gpus: Vec::new() }
    }

    fn keep_private(&self, _: &HostSetup, _: SharedFs) {}

    fn start_agent_at_boot(&self, is_wanted: bool) {
        if step("crontab", Path::new("")).is_ok() {
            world::with(|world| {
                let machine = world.me().machine;
                world.machines[machine].starts_agent_at_boot = is_wanted && world.scenario.has_cron;
            });
        }
    }

    fn copy_binary(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn snapshot_manifest(&self, _: &Store, _: &str) -> Result<Manifest> {
        unreachable!("no simulated submission has code");
    }

    fn try_lock(&self, _: &Store, name: &str) -> Result<Option<Lock>> {
        Ok(world::with(|world| {
            if world.locks.get(name).is_some_and(|&holder| world.is_alive(holder)) {
                return None;
            }
            world.locks.insert(name.to_owned(), world.current);
            Some(Box::new(HeldLock(name.to_owned(), world.current)) as Lock)
        }))
    }

    fn lock(&self, store: &Store, name: &str) -> Result<Lock> {
        loop {
            if let Some(lock) = self.try_lock(store, name)? {
                return Ok(lock);
            }
            world::sleep(millis(50));
        }
    }
}

impl Gpus for Fake {
    fn acquire(&mut self, _: &JobKey, _: GpuRequest<'_>) -> Result<Lease, String> {
        unreachable!("no simulated job asks for a GPU");
    }

    fn forget_silent_jobs(&mut self) {}

    fn fault(&self) -> Option<String> {
        None
    }
}
