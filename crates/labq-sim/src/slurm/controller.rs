//! Slurm itself: arrays with throttles and `afterany`, on two nodes. It preempts, requeues, loses
//! nodes and forgets, and its accounting lags.

use labq_core::slurm::Allocation;
use labq_core::slurm::listing::JobListing;

use super::worker::{self, Request};
use crate::catalogue::{Seen, Step};
use crate::world::{DRIVE, Kind, Machine, NAMES, Pid, Process, Signal, World};

const NODES: [Machine; 2] = [2, 3];
const CYCLE: u64 = 25;
const MOST_RUNNING: usize = 3;
/// Between `SIGTERM` and `SIGKILL`.
const KILL_WAIT: u64 = 80;

#[derive(Clone)]
pub struct Batch {
    pub request: Request,
    pub comment: String,
    pub after: Vec<String>,
    pub at_once: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pending,
    Running {
        worker: Pid,
        boot: u32,
        evicted_at: Option<u64>,
    },
    /// Its processes are killed at this time, and it takes the state.
    Completing {
        until: u64,
        then: &'static str,
    },
    Ended {
        at: u64,
        state: &'static str,
    },
}

struct Job {
    array: u32,
    index: u32,
    batch: Batch,
    restarts: u32,
    /// Where it last ran.
    node: Machine,
    phase: Phase,
}

#[derive(Default)]
pub struct Controller {
    jobs: Vec<Job>,
    arrays: u32,
    pid: Option<Pid>,
}

impl Job {
    fn id(&self) -> String {
        format!("{}_{}", self.array, self.index)
    }

    fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended { .. })
    }

    fn is_on_node(&self) -> bool {
        self.is_live() && self.phase != Phase::Pending
    }

    fn line(&self, state: &str) -> String {
        format!("{}|{state}|None|N/A|{}\n", self.id(), self.batch.comment)
    }
}

/// `None` if Slurm does not answer. What it says may be old by the time it is read.
pub async fn squeue(p: &Process) -> Option<JobListing> {
    p.step(Step::Squeue).await;
    if p.has_bad_line(Seen::SqueueFailed) {
        return None;
    }
    let world = p.world();
    let line = |job: &Job| match job.phase {
        Phase::Pending => Some(job.line("PENDING")),
        Phase::Running { .. } => Some(job.line("RUNNING")),
        Phase::Completing { .. } => Some(job.line("COMPLETING")),
        Phase::Ended { at, state } => {
            (world.now < at + world.scenario.job_memory).then(|| job.line(state))
        }
    };
    Some(JobListing::read(&world.controller.jobs.iter().filter_map(line).collect::<String>()))
}

pub fn sacct(p: &Process, arrays: &[String]) -> JobListing {
    let world = p.world();
    let is_asked = |job: &&Job| {
        world.scenario.accounting_lag.is_some() && arrays.contains(&job.array.to_string())
    };
    let mut is_behind = false;
    let line = |job: &Job| match job.phase {
        Phase::Ended { at, state }
            if world.scenario.accounting_lag.is_some_and(|lag| world.now > at + lag) =>
        {
            job.line(state)
        }
        _ => {
            is_behind |= !job.is_live();
            job.line("RUNNING")
        }
    };
    let text: String = world.controller.jobs.iter().filter(is_asked).map(line).collect();
    drop(world);
    p.count_if(is_behind, Seen::AccountingLagged);
    JobListing::read(&text)
}

/// The id of the array, unless the answer is lost.
pub async fn sbatch(p: &Process, batch: Batch) -> Option<u32> {
    p.step(Step::Sbatch).await;
    let array = {
        let controller = &mut p.world().controller;
        controller.arrays += 1;
        let array = controller.arrays;
        let job = |index| Job {
            array,
            index,
            batch: batch.clone(),
            restarts: 0,
            node: 0,
            phase: Phase::Pending,
        };
        controller.jobs.extend((0..batch.request.workers).map(job));
        array
    };
    p.world().note(|| format!("sbatch {array}: {:?} after {:?}", batch.request, batch.after));
    let pid = p.world().controller.pid;
    if !pid.is_some_and(|pid| p.is_alive(pid)) {
        let pid = p.spawn(Kind::Outsider, 0, serve);
        let mut world = p.world();
        (world.controller.pid, world.processes[pid].job) = (Some(pid), None);
    }
    (!p.has_bad_line(Seen::SbatchAnswerLost)).then_some(array)
}

pub async fn cancel_waiting(p: &Process, arrays: &[String]) {
    if !arrays.is_empty() {
        p.step(Step::Scancel).await;
        let world = &mut *p.world();
        world.note(|| format!("scancel of what waits in {arrays:?}"));
        for job in &mut world.controller.jobs {
            if job.phase == Phase::Pending && arrays.contains(&job.array.to_string()) {
                job.phase = Phase::Ended { at: world.now, state: "CANCELLED" };
                world.truth.has_mixup |= job.restarts > 0;
            }
        }
    }
}

pub fn has_hit_limit(p: &Process) -> bool {
    let world = p.world();
    let phase = world.processes[p.pid].job.map(|job| world.controller.jobs[job].phase);
    matches!(phase, Some(Phase::Completing { then: "TIMEOUT", .. }))
}

async fn serve(p: Process) {
    while p.world().controller.jobs.iter().any(Job::is_live) {
        let count = p.world().controller.jobs.len();
        for position in 0..count {
            if p.world().controller.jobs[position].phase == Phase::Pending {
                try_to_start(&p, position);
            } else {
                watch(&mut p.world(), position);
            }
        }
        p.wait(CYCLE).await;
    }
}

fn try_to_start(p: &Process, position: usize) {
    let node = NODES[p.random(2) as usize];
    let world = p.world();
    let (jobs, job) = (&world.controller.jobs, &world.controller.jobs[position]);
    let is_awaited =
        |other: &Job| other.is_live() && job.batch.after.contains(&other.array.to_string());
    let started = || jobs.iter().filter(|other| other.is_on_node());
    let siblings = started().filter(|other| other.array == job.array).count() as u32;
    if jobs.iter().any(is_awaited)
        || started().count() >= MOST_RUNNING
        || job.batch.at_once.is_some_and(|most| siblings >= most)
        || world.now < world.computers[node].off_until
    {
        return;
    }
    let me = Allocation { id: job.id(), restarts: job.restarts, node: NAMES[node].into() };
    let (request, array, index) = (job.batch.request, job.array, job.index);
    drop(world);
    p.world().note(|| format!("starts {me:?}"));
    let worker = p.spawn(Kind::Worker, node, |p| worker::serve(p, request, me, array, index));
    let world = &mut *p.world();
    world.processes[worker].job = Some(position);
    let is_evicted = world.rng.u32(..1000) < world.scenario.eviction;
    let evicted_at = is_evicted.then(|| world.now + world.rng.u64(..100));
    let boot = world.computers[node].boot;
    let job = &mut world.controller.jobs[position];
    (job.node, job.phase) = (node, Phase::Running { worker, boot, evicted_at });
}

fn watch(world: &mut World, position: usize) {
    let (now, node) = (world.now, world.controller.jobs[position].node);
    let phase = match world.controller.jobs[position].phase {
        Phase::Running { boot, .. } if world.computers[node].boot != boot => {
            let then = if world.rng.bool() { "PENDING" } else { "NODE_FAIL" };
            Phase::Completing { until: now + world.rng.u64(..100), then }
        }
        Phase::Running { worker, .. } if !world.processes[worker].is_alive => {
            let then = if world.processes[worker].has_returned { "COMPLETED" } else { "FAILED" };
            Phase::Completing { until: now + world.rng.u64(..KILL_WAIT), then }
        }
        Phase::Running { evicted_at: Some(at), .. } if at <= now && !world.is_calm => {
            let (then, fault) = [
                ("PENDING", Seen::Preemption),
                ("PREEMPTED", Seen::Preemption),
                ("TIMEOUT", Seen::TimeLimit),
                ("CANCELLED", Seen::ForeignScancel),
            ][world.rng.u32(..4) as usize];
            world.count(fault);
            world.truth.has_upset = true;
            world.truth.has_foreign_cancel |= fault == Seen::ForeignScancel;
            for pid in world.find(|status| status.job == Some(position)) {
                world.signal(pid, Signal::Terminate);
            }
            Phase::Completing { until: now + world.rng.u64(..KILL_WAIT), then }
        }
        Phase::Completing { until, then } if until <= now => {
            world.kill_all(|status| status.job == Some(position));

            // As NFS does when files are closed.
            world.disks[DRIVE].write_back(node);
            let id = world.controller.jobs[position].id();
            world.note(|| format!("{id} is now {then}"));
            if then == "PENDING" {
                world.count(Seen::Requeue);
                world.controller.jobs[position].restarts += 1;
                Phase::Pending
            } else {
                Phase::Ended { at: now, state: then }
            }
        }
        same => same,
    };
    world.controller.jobs[position].phase = phase;
}
