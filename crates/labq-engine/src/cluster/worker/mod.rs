//! The worker, which a batch script starts. It claims its group's runs for as long as there are any
//! that it has time for.

mod claiming;
mod endings;
mod handover;
mod review;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use labq_core::gpu::Gpu;
use labq_core::run::{EventKind, Exit, ExitKind, State};
use labq_core::slurm::listing::array_of;
use labq_core::slurm::scaling::JobArray;
use labq_core::slurm::{Allocation, WorkerGroup, WorkerSpec};
use labq_core::units::Seconds;
use labq_store::cluster::{self, ArrayFlag};
use labq_store::ports::{Commit, Deadline};
use labq_store::{Error, Result, ledger};

use super::notifications::{self, Sender};
use super::submission::ClusterSubmission;
use crate::attempt::HostSubmission;
use crate::ports::{Ports, Scheduler, Signal, Supervisors, WorkerJob};
use crate::submitter::Variables;
use crate::supervisor_handle::SupervisorHandle;
use handover::Turn;
use review::Verdict;

const LOOK_FOR_CANCELS_EVERY: Duration = Duration::from_secs(2);
const ENTRY_PATIENCE: Duration = Duration::from_secs(5);
const REVISION_PATIENCE: Duration = Duration::from_secs(90);
/// The seconds of the job's time that are kept for stopping, where the scheduler says when it ends.
const LAST_SECONDS: i64 = 30;

/// What a batch script tells its worker.
#[derive(Debug, Clone, Copy)]
pub struct WorkerArguments<'a> {
    pub store: &'a Path,
    pub number: u32,
    /// The position of its group.
    pub group: usize,
    /// The number of its job array within the group.
    pub array: u32,
}

/// What a worker needs of its node.
pub struct WorkerNode<'a> {
    pub ports: Ports,
    pub scheduler: &'a dyn Scheduler,
    pub job: &'a WorkerJob,
    pub supervisors: &'a dyn Supervisors,
    /// Sets up the runs' environment, and divides the allocation among the runs that go in parallel.
    pub divide: &'a dyn Fn(&HostSubmission, &WorkerSpec) -> Result<Vec<SlotResources>>,
}

/// The part of an allocation that one run has at a time.
#[derive(Debug, Clone, Default)]
pub struct SlotResources {
    pub variables: Variables,
    /// Empty where the scheduler does not confine the job, since labq's choice could be another's.
    pub cores: Vec<u32>,
    pub gpus: Vec<Gpu>,
}

/// How a worker's runs went, which its exit code passes on to the scheduler's records and mail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkerOutcome {
    NoFailure,
    RunFailed,
}

struct Worker<'a> {
    node: WorkerNode<'a>,
    submission: ClusterSubmission,
    array: JobArray,
    group: WorkerGroup,
    spec: WorkerSpec,
    deadline: Option<Deadline>,
    slots: Vec<Slot>,
    /// Where it looks for its next run.
    cursor: u32,
    /// Queued runs that it leaves to others, such as those that it has stopped for want of time.
    passed_over: BTreeSet<u32>,
    /// When each of its unconcluded runs started, by the clock that skips suspensions.
    starts: BTreeMap<u32, Instant>,
    /// The time that its longest run took.
    longest: Duration,
    outcome: WorkerOutcome,
    has_hit_limit: Option<bool>,
    verdict: Verdict,
    /// Whether something has happened that may change the verdict.
    is_review_due: bool,
    /// Whether it leaves runs that need other workers than those in line.
    needs_successors: bool,
}

/// A part of the allocation, and the supervisor that fills it.
struct Slot {
    resources: SlotResources,
    supervisor: Option<SupervisorHandle>,
    /// When its latest run started.
    started: Option<Instant>,
    /// Its first run, which has the worker's whole time, until that attempt ends.
    first_run: Option<u32>,
}

impl Slot {
    fn busy_with(&self) -> Option<u32> {
        self.supervisor.as_ref()?.busy_with()
    }
}

/// Serves as a worker, until there is no run left that it has time for.
pub fn serve(node: WorkerNode<'_>, arguments: WorkerArguments<'_>) -> Result<WorkerOutcome> {
    let (ports, job) = (node.ports, node.job);
    let began = ports.deadline(Duration::ZERO);
    let store = ports.open_store(arguments.store)?;
    // This node's cache may still deny that the submission exists.
    let patience = ports.deadline(ENTRY_PATIENCE);
    while !ledger::is_whole(&store, arguments.number) && !patience.has_passed() {
        ports.clock().sleep(Duration::from_secs(1));
    }
    let mut submission = ClusterSubmission::open(ports, &store, arguments.number)?;
    // The revision that brings its group may not show on this node yet.
    let patience = ports.deadline(REVISION_PATIENCE);
    while arguments.group >= submission.plan.groups.len() && !patience.has_passed() {
        ports.clock().sleep(Duration::from_secs(1));
        submission.look_for_revisions()?;
    }
    let Some(group) = submission.plan.groups.get(arguments.group).cloned() else {
        let folder = cluster::folder(&store, arguments.number);
        return Err(Error::damaged(&folder, format!("it has no worker group {}", arguments.group)));
    };
    let array = JobArray {
        group: arguments.group,
        number: arguments.array,
        id: array_of(&job.allocation.id).to_owned(),
        workers: job.array_size,
        ..JobArray::default()
    };
    if submission.arrays.register(array.clone())? == Commit::Lost {
        log::info!("another Slurm job was submitted in this one's place");
        return Ok(WorkerOutcome::NoFailure);
    }
    let spec = submission.spec(arguments.group).clone();
    let mut worker = Worker {
        deadline: spec.segment.map(|segment| began.extended(time_to_work(ports, job, segment))),
        cursor: group.runs.start.saturating_add(job.index.saturating_mul(spec.runs_in_parallel)),
        slots: Vec::new(),
        passed_over: BTreeSet::new(),
        starts: BTreeMap::new(),
        longest: Duration::ZERO,
        outcome: WorkerOutcome::NoFailure,
        has_hit_limit: None,
        verdict: Verdict::Go,
        is_review_due: true,
        needs_successors: false,
        node,
        submission,
        array,
        group,
        spec,
    };
    match worker.await_turn()? {
        Turn::UpstreamUnfinished => worker.cancel_rest_of_array()?,
        Turn::Begin if worker.next_run().is_some() => worker.work()?,
        Turn::Begin => {}
    }
    worker.leave()?;
    Ok(worker.outcome)
}

/// How long a worker's runs may go. A slow prolog eats into the job's time.
fn time_to_work(ports: Ports, job: &WorkerJob, segment: Seconds) -> Duration {
    let left =
        job.ends.map(|end| (end.as_second() - ports.now().as_second() - LAST_SECONDS) as f64);
    match left {
        Some(left) if left > segment.0 / 2.0 => Seconds(left.min(segment.0)).duration(),
        _ => segment.duration(),
    }
}

impl Worker<'_> {
    fn me(&self) -> &Allocation {
        &self.node.job.allocation
    }

    fn is_shutting_down(&self) -> bool {
        self.node.supervisors.is_shutting_down()
    }

    /// Its group's runs that are in some state.
    fn runs(&self, state: State) -> impl Iterator<Item = u32> {
        self.submission.members(self.array.group, self.group.runs.clone(), state)
    }

    fn set_flag(&self, flag: ArrayFlag) -> Result<Commit> {
        Ok(self.submission.arrays.set_flag(&self.array, flag)?)
    }

    fn supervisors(&self) -> impl Iterator<Item = &SupervisorHandle> {
        self.slots.iter().flat_map(|slot| &slot.supervisor)
    }

    fn has_unsettled_runs(&self) -> bool {
        self.supervisors().any(|supervisor| !supervisor.unsettled().is_empty())
    }

    fn work(&mut self) -> Result<()> {
        match self.set_up() {
            Ok(parts) => {
                let slot = |resources| Slot {
                    resources,
                    supervisor: None,
                    started: None,
                    first_run: None,
                };
                self.slots = parts.into_iter().map(slot).collect();
            }
            Err(error) => return self.fail_queued(&error),
        }
        let ports = self.node.ports;
        let mut next_look = ports.deadline(LOOK_FOR_CANCELS_EVERY);
        let (mut has_notified, mut has_passed_on_signal) = (false, false);
        loop {
            for position in 0..self.slots.len() {
                // The runs that it has must be seen through, whatever keeps it from taking more.
                match self.fill(position) {
                    Err(error) if self.has_unsettled_runs() => log::warn!("{error}"),
                    other => other?,
                }
            }
            if !self.has_unsettled_runs() && self.verdict != Verdict::Wait {
                if self.finds_retry()? {
                    continue;
                }
                for supervisor in self.slots.drain(..).filter_map(|slot| slot.supervisor) {
                    supervisor.into_process().join();
                }
                return Ok(());
            }
            if self.outcome == WorkerOutcome::RunFailed && !has_notified {
                has_notified = true;
                self.notify(Sender::Staying);
            }
            self.handle_supervisor_events();
            if self.is_shutting_down() && !has_passed_on_signal {
                has_passed_on_signal = true;
                for supervisor in self.supervisors() {
                    ports.processes.signal(supervisor.id(), Signal::Terminate);
                }
            }
            if next_look.has_passed() {
                next_look = ports.deadline(LOOK_FOR_CANCELS_EVERY);
                self.forward_cancels();
                self.kill_runs_if_replaced();
            }
        }
    }

    /// Sets up the runs' environment. It tries twice, since a shell may have been killed, or have
    /// met a file server that did not answer.
    fn set_up(&self) -> Result<Vec<SlotResources>> {
        let divide = || (self.node.divide)(&self.submission.on_host, &self.spec);
        divide().or_else(|error| if self.is_shutting_down() { Err(error) } else { divide() })
    }

    /// Fails the group's queued runs, since their environment cannot be set up. They stay queued if
    /// the scheduler has cut that short, or if it has worked for another worker.
    fn fail_queued(&mut self, error: &Error) -> Result<()> {
        let cause = format!("on {}, {}", self.me().node, error.in_one_line());
        log::warn!("{cause}");
        self.submission.run_log.refresh()?;
        if self.is_shutting_down() || self.is_colleague_working() {
            return Ok(());
        }
        self.outcome = WorkerOutcome::RunFailed;
        self.drop_queued(Exit::because(ExitKind::Error, cause))
    }

    /// Whether another worker of its array has started a run.
    fn is_colleague_working(&self) -> bool {
        let runs = self.submission.run_log.progress(self.group.runs.clone());
        runs.iter().flat_map(|run| &run.allocation).any(|it| array_of(&it.id) == self.array.id)
    }

    fn drop_queued(&mut self, exit: Exit) -> Result<()> {
        let dropped = EventKind::Dropped { exit };
        while self.submission.end_queued(self.array.group, &dropped, || true)? == Commit::Lost {}
        Ok(())
    }

    fn forward_cancels(&self) {
        let cancels = self.submission.run_log.cancel_requests().unwrap_or_default();
        for supervisor in self.supervisors() {
            if let Some(run) = supervisor.busy_with().filter(|run| cancels.contains(run)) {
                supervisor.cancel(run);
            }
        }
    }

    /// Kills all of its runs once somebody has concluded one of them. A scheduler writes off a node
    /// that it cannot reach, though that may go on running and writing.
    fn kill_runs_if_replaced(&mut self) {
        let mut busy = self.slots.iter().filter_map(Slot::busy_with);
        if busy.any(|run| self.submission.run_log.has_unread_step(run)) {
            log::warn!("Slurm has given this job up, and its runs to another");
            for supervisor in self.slots.drain(..).filter_map(|slot| slot.supervisor) {
                supervisor.into_process().kill();
            }
        }
    }

    fn notify(&self, sender: Sender) {
        notifications::send_if_due(self.node.ports, &self.submission, self.node.scheduler, sender);
    }
}
