//! A scheduler like Slurm: arrays with throttles and `afterany`, on two nodes. It preempts, requeues,
//! loses nodes and answers, and forgets jobs, and its accounting lags.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use labq_core::slurm::listing::{JobListing, ListedJob};
use labq_core::slurm::{Allocation, WorkerSpec};
use labq_engine::cluster::worker::{self, SlotResources, WorkerArguments, WorkerNode};
use labq_engine::ports::{ArrayRequest, Scheduler, ScriptPaths, Signal, SubmitError, WorkerJob};
use labq_engine::submitter::Variables;
use labq_store::{Result, cluster};

use super::{Fake, ports};
use crate::checker::WORKER_LOG;
use crate::coverage::Counter;
use crate::scenario::{LAPTOP, MachineId, NAMES};
use crate::world::{self, Kind, Pid, World, millis, step};

const NODES: [MachineId; 2] = [2, 3];
const CYCLE: Duration = Duration::from_millis(250);
const MOST_RUNNING: usize = 3;
/// The longest time between `SIGTERM` and `SIGKILL`.
const KILL_WAIT: Duration = Duration::from_millis(800);

thread_local! {
    static JOBS: RefCell<Vec<Job>> = const { RefCell::new(Vec::new()) };
}

pub fn reset() {
    JOBS.take();
}

/// Does something with the world and the scheduler's jobs.
fn with<T>(work: impl FnOnce(&mut World, &mut Vec<Job>) -> T) -> T {
    JOBS.with_borrow_mut(|jobs| world::with(|world| work(world, jobs)))
}

/// One element of an array.
#[derive(Clone)]
struct Job {
    array: String,
    index: u32,
    size: u32,
    /// The submission's number, the group and the array's number, as the script passes them on.
    arguments: (u32, usize, u32),
    comment: String,
    after: Vec<String>,
    excluded: Vec<String>,
    at_once: Option<u32>,
    restarts: u32,
    /// Where it last ran.
    node: MachineId,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pending,
    Running {
        worker: Pid,
        evicted_at: Option<Duration>,
    },
    /// Its processes are killed at this time, and it then takes the state.
    Completing {
        until: Duration,
        then: &'static str,
    },
    Ended {
        at: Duration,
        state: &'static str,
    },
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

    fn listed_as(&self, state: &str) -> ListedJob {
        ListedJob {
            id: self.id(),
            state: state.into(),
            comment: self.comment.clone(),
            ..Default::default()
        }
    }
}

/// The scheduler as a relay or a worker calls it.
#[derive(Default)]
pub struct FakeScheduler {
    own_job: Option<WorkerJob>,
    variables: Variables,
}

impl Scheduler for FakeScheduler {
    fn script(&self, _: &labq_core::job::Job, _: &WorkerSpec, paths: ScriptPaths<'_>) -> String {
        paths.number.to_string()
    }

    fn submit(&self, request: &ArrayRequest<'_>) -> Result<String, SubmitError> {
        let no_answer = |error: io::Error| SubmitError::NoAnswer(error.to_string());
        let script = ports().fs().read_to_string(request.script).map_err(no_answer)?;
        let number = |text: &str| text.parse::<u32>().expect("a number");
        let [group, array] = [0, 1].map(|position| number(&request.arguments[position]));
        step("sbatch", Path::new(request.comment)).map_err(no_answer)?;
        let id = with(|_, jobs| {
            let id = (jobs.len() + 1).to_string();
            jobs.extend((0..request.workers).map(|index| Job {
                array: id.clone(),
                index,
                size: request.workers,
                arguments: (number(&script), group as usize, array),
                comment: request.comment.to_owned(),
                after: request.after.to_vec(),
                excluded: request.excluded.to_vec(),
                at_once: request.group.at_once,
                restarts: 0,
                node: NODES[0],
                phase: Phase::Pending,
            }));
            id
        });
        world::with(|world| {
            world.note(|| format!("array {id} of {} after {:?}", request.workers, request.after))
        });
        if world::with(|world| world.strikes(world.scenario.bad_line, Counter::SbatchAnswerLost)) {
            return Err(SubmitError::NoAnswer("timed out".into()));
        }
        Ok(id)
    }

    fn list_jobs(&self) -> Result<JobListing> {
        step("squeue", Path::new("asked"))?;
        let listing = with(|world, jobs| {
            if world.strikes(world.scenario.bad_line, Counter::SqueueFailed) {
                return Err(io::Error::other("timed out"));
            }
            let listed = |job: &Job| match job.phase {
                Phase::Pending => Some(job.listed_as("PENDING")),
                Phase::Running { .. } => Some(job.listed_as("RUNNING")),
                Phase::Completing { .. } => Some(job.listed_as("COMPLETING")),
                Phase::Ended { at, state } => {
                    (world.now < at + world.scenario.job_memory).then(|| job.listed_as(state))
                }
            };
            Ok(JobListing(jobs.iter().filter_map(listed).collect()))
        })?;
        // What it says may be old by the time it is read.
        step("squeue", Path::new("answered"))?;
        Ok(listing)
    }

    fn accounting(&self, arrays: &[&str]) -> JobListing {
        with(|world, jobs| {
            let (lag, mut listed) = (world.scenario.accounting_lag, Vec::new());
            for job in
                jobs.iter().filter(|job| !lag.is_zero() && arrays.contains(&job.array.as_str()))
            {
                match job.phase {
                    Phase::Ended { at, state } if world.now > at + lag => {
                        listed.push(job.listed_as(state))
                    }
                    Phase::Ended { .. } => world.coverage.count(Counter::AccountingLagged),
                    _ => listed.push(job.listed_as("RUNNING")),
                }
            }
            JobListing(listed)
        })
    }

    fn cancel_pending(&self, arrays: &[String]) {
        if arrays.is_empty() || step("scancel", Path::new(&arrays.join(","))).is_err() {
            return;
        }
        with(|world, jobs| {
            for job in jobs
                .iter_mut()
                .filter(|job| job.phase == Phase::Pending && arrays.contains(&job.array))
            {
                job.phase = Phase::Ended { at: world.now, state: "CANCELLED" };
                world.count(Counter::SparesCancelled);
                world.checker.has_mixup |= job.restarts > 0;
            }
        });
    }

    fn cancel(&self, ids: &[String]) {
        with(|world, jobs| {
            for (position, job) in jobs.iter_mut().enumerate() {
                if matches!(job.phase, Phase::Running { .. }) && ids.contains(&job.id()) {
                    job.phase = evict(world, position, "CANCELLED");
                }
            }
        });
    }

    fn exclude_nodes(&self, arrays: &[String], nodes: &[String]) {
        if step("scontrol", Path::new(&nodes.join(","))).is_ok() {
            with(|world, jobs| {
                world.count(Counter::NodeExcluded);
                let own = jobs.iter_mut().filter(|job| arrays.contains(&job.array));
                own.for_each(|job| job.excluded = nodes.to_vec());
            });
        }
    }

    fn order_by_priority(&self) {}

    fn has_hit_limit(&self, id: &str) -> bool {
        let has_hit = |job: &Job| matches!(job.phase, Phase::Completing { then: "TIMEOUT", .. });
        with(|_, jobs| jobs.iter().any(|job| job.id() == id && has_hit(job)))
    }

    fn own_job(&self) -> Option<&WorkerJob> {
        self.own_job.as_ref()
    }

    fn variables(&self) -> &Variables {
        &self.variables
    }
}

/// Starts the scheduler's controller.
pub fn start_controller() {
    world::spawn(Kind::Outsider, LAPTOP, || {
        loop {
            for position in 0..with(|_, jobs| jobs.len()) {
                match with(|_, jobs| jobs[position].phase) {
                    Phase::Pending => try_to_start(position),
                    Phase::Ended { .. } => {}
                    _ => with(|world, jobs| watch(world, position, &mut jobs[position])),
                }
            }
            world::wait(CYCLE);
        }
    });
}

fn try_to_start(position: usize) {
    let chosen = with(|world, jobs| {
        let (job, node) = (&jobs[position], NODES[world.rng.usize(..NODES.len())]);
        let started = || jobs.iter().filter(|other| other.is_on_node());
        let siblings = started().filter(|other| other.array == job.array).count() as u32;
        let must_wait =
            jobs.iter().any(|other| other.is_live() && job.after.contains(&other.array))
                || started().count() >= MOST_RUNNING
                || job.excluded.iter().any(|name| name == NAMES[node])
                || job.at_once.is_some_and(|most| siblings >= most)
                || world.now < world.machines[node].off_until;
        (!must_wait).then(|| (Job { node, ..job.clone() }, world.scenario.store_on_hosts()))
    });
    let Some((job, store)) = chosen else { return };
    let node = job.node;
    let worker = world::spawn(Kind::Worker, node, move || run_worker(&job, store));
    with(|world, jobs| {
        world.note(|| format!("starts {} as Worker {worker}", jobs[position].id()));
        world.processes[worker].job = Some(position);
        let is_evicted = world.chance(world.scenario.eviction);
        let evicted_at =
            is_evicted.then(|| world.now + world.up_to(2 * world.scenario.longest_run));
        (jobs[position].node, jobs[position].phase) = (node, Phase::Running { worker, evicted_at });
    });
}

fn run_worker(job: &Job, store: PathBuf) {
    let allocation =
        Allocation { id: job.id(), restarts: job.restarts, node: NAMES[job.node].into() };
    let own_job = WorkerJob { allocation, index: job.index, array_size: job.size, ends: None };
    let node = WorkerNode {
        ports: ports(),
        scheduler: &FakeScheduler { own_job: Some(own_job.clone()), ..Default::default() },
        job: &own_job,
        supervisors: &Fake,
        divide: &|_, spec| Ok(vec![SlotResources::default(); spec.runs_in_parallel as usize]),
    };
    let (number, group, array) = job.arguments;
    if let Err(error) = worker::serve(node, WorkerArguments { store: &store, number, group, array })
    {
        world::with(|world| world.note(|| format!("fails: {error}")));
        world::exit();
    }
    // A worker may write to its log until the end.
    world::sleep(world::with(|world| world.up_to(millis(300))));
    let log = cluster::logs(&ports().store_at(&store), number).join(format!("{}.log", job.id()));
    if ports().fs().write_synced(&log, WORKER_LOG).is_ok() {
        let inner = log.strip_prefix(&store).expect("a path in the store").to_owned();
        world::with(|world| world.checker.worker_logs.insert(inner));
    }
}

/// Tells a job's processes to end, and returns its next phase.
fn evict(world: &mut World, position: usize, then: &'static str) -> Phase {
    world.checker.has_upset = true;
    for pid in world.living(|process| process.job == Some(position)) {
        world.send_signal(pid, Signal::Terminate);
    }
    Phase::Completing { until: world.now + world.up_to(KILL_WAIT), then }
}

/// Moves a job that is on a node to its next phase, if that is due.
fn watch(world: &mut World, position: usize, job: &mut Job) {
    job.phase = match job.phase {
        Phase::Running { worker, .. }
            if world.machines[job.node].boot != world.processes[worker].boot =>
        {
            let then = if world.rng.bool() { "PENDING" } else { "NODE_FAIL" };
            Phase::Completing { until: world.now + world.up_to(millis(1000)), then }
        }
        Phase::Running { worker, .. } if !world.is_alive(worker) => {
            let then = if world.processes[worker].has_returned { "COMPLETED" } else { "FAILED" };
            Phase::Completing { until: world.now + world.up_to(KILL_WAIT), then }
        }
        Phase::Running { evicted_at: Some(at), .. } if at <= world.now && !world.is_calm => {
            let (then, fault) = [
                ("PENDING", Counter::Preemption),
                ("PREEMPTED", Counter::Preemption),
                ("TIMEOUT", Counter::TimeLimit),
                ("CANCELLED", Counter::ForeignScancel),
            ][world.rng.usize(..4)];
            world.count(fault);
            world.checker.has_foreign_cancel |= fault == Counter::ForeignScancel;
            evict(world, position, then)
        }
        Phase::Completing { until, then } if until <= world.now => {
            world.kill_all(|process| process.job == Some(position));
            // NFS sends what was written when the files are closed.
            world.drive.flush_all(job.node);
            world.note(|| format!("{} is now {then}", job.id()));
            job.restarts += u32::from(then == "PENDING");
            world.checker.cut_off_workers += usize::from(then != "COMPLETED");
            if then == "PENDING" {
                Phase::Pending
            } else {
                Phase::Ended { at: world.now, state: then }
            }
        }
        same => same,
    };
}
