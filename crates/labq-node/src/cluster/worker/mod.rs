//! What a batch script starts: it claims its crew's runs, for as long as there are any that it has
//! time for.

mod claiming;
mod endings;
mod handover;

use std::collections::HashSet;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::run::{EventKind, Exit, ExitKind, State};
use labq_core::slurm::listing::array_of;
use labq_core::slurm::scaling::JobArray;
use labq_core::slurm::{Allocation, WorkerGroup, WorkerSpec};
use labq_core::units::Seconds;
use labq_store::cluster::ArrayFlag;
use labq_store::{Error, Result, Store};
use rustix::process::Signal;

use super::slot::{self, Slot};
use super::submission::ClusterSubmission;
use super::{Slurm, notifications};
use crate::protocol::SupervisorCommand;
use crate::signals::Signals;
use crate::{log, processes, relay, sys};

const LOOK_FOR_CANCELS_EVERY: Duration = Duration::from_secs(2);
/// Left of the job's time for stopping, where Slurm says when that ends.
const LAST_SECONDS: i64 = 30;

struct Worker {
    post: ClusterSubmission,
    slurm: Slurm,
    signals: Signals,
    me: Allocation,
    hire: JobArray,
    group: WorkerGroup,
    shape: WorkerSpec,
    deadline: Option<Instant>,
    slots: Vec<Slot>,
    /// Where it looks for its next run.
    cursor: u32,
    /// Queued runs that it leaves to others, such as those that it has stopped for want of time.
    passed_over: HashSet<u32>,
    longest: Duration,
    has_failure: bool,
    has_hit_limit: Option<bool>,
    notifiers: Vec<Child>,
}

/// False if one of its runs failed, so that Slurm's records and mail say so too.
pub fn serve(store: &Path, number: u32, group: usize, hire: u32) -> Result<bool> {
    let (began, signals) = (Instant::now(), Signals::install()?);
    let (me, index, workers) = whoami()?;
    let mut post = ClusterSubmission::open(&Store::open(store)?, number)?;
    let no_group = || Error::damaged(&post.path(""), format!("it has no crew {group}"));
    let own = post.plan.groups.get(group).cloned().ok_or_else(no_group)?;
    let hire = JobArray {
        group,
        number: hire,
        id: array_of(&me.id).to_owned(),
        workers,
        ..JobArray::default()
    };
    if !post.arrays.register(hire.clone())? {
        log("another Slurm job was submitted in this one's place");
        return Ok(true);
    }
    let shape = post.plan.worker_specs[own.job].clone();
    let mut worker = Worker {
        deadline: shape.segment.map(|piece| deadline(began, piece)),
        cursor: own.runs.start.saturating_add(index.saturating_mul(shape.runs_in_parallel)),
        slurm: Slurm::in_job(),
        group: own,
        slots: Vec::new(),
        passed_over: HashSet::new(),
        longest: Duration::ZERO,
        has_failure: false,
        has_hit_limit: None,
        notifiers: Vec::new(),
        post,
        signals,
        me,
        hire,
        shape,
    };
    if !worker.await_turn()? {
        worker.stand_down()?;
    } else if worker.next_run().is_some() {
        worker.work()?;
    }
    let left = worker.leave();
    worker.await_notifiers();
    left?;
    Ok(!worker.has_failure)
}

/// With its index in its array, and the size of that.
fn whoami() -> Result<(Allocation, u32, u32), UserError> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
    let (array, index) =
        number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID")).ok_or_else(|| {
            UserError::new(
                "this is no element of a Slurm array",
                "let `labq run --on TARGET` submit it",
            )
        })?;
    let node = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| sys::host_name());
    let me = Allocation {
        id: format!("{array}_{index}"),
        restarts: number("SLURM_RESTART_COUNT").unwrap_or(0),
        node,
    };
    Ok((me, index, number("SLURM_ARRAY_TASK_COUNT").unwrap_or(1)))
}

/// A slow prolog eats into the job's time. Slurm says so from 23.02 on.
fn deadline(began: Instant, piece: Seconds) -> Instant {
    let end = std::env::var("SLURM_JOB_END_TIME").ok().and_then(|end| end.parse::<i64>().ok());
    let left =
        end.map(|end| end.saturating_sub(Timestamp::now().as_second() + LAST_SECONDS) as f64);
    began
        + Seconds(
            left.filter(|&left| left > piece.0 / 2.0).map_or(piece.0, |left| left.min(piece.0)),
        )
        .duration()
}

impl Worker {
    fn store(&self) -> &Store {
        &self.post.host_submission.store
    }

    fn runs(&self, state: State) -> impl Iterator<Item = u32> {
        self.post.run_log.with_state(self.group.runs.clone(), state)
    }

    fn mark(&self, mark: ArrayFlag) -> Result<bool> {
        Ok(self.post.arrays.set_flag(self.hire.group, self.hire.number, mark)?)
    }

    fn work(&mut self) -> Result<()> {
        let settings = self
            .post
            .host_submission
            .host_setup
            .as_ref()
            .map(|host_setup| host_setup.host.settings.clone());
        match relay::environment(&settings.unwrap_or_default()) {
            Ok(mut environment) => {
                self.post
                    .host_submission
                    .submission
                    .kept_from_runs()
                    .inspect(|n| environment.remove(n));
                self.slots = slot::divide(&self.shape, environment);
            }
            Err(error) => {
                let exit = Exit::because(
                    ExitKind::Error,
                    format!("on {}, {}", self.me.node, error.in_one_line()),
                );
                self.has_failure = true;
                while !self.post.end_queued(
                    self.hire.group,
                    &EventKind::Dropped { exit: exit.clone() },
                    || true,
                )? {}
                return Ok(());
            }
        }
        let (mut looked, mut has_forwarded, mut has_told) = (Instant::now(), false, false);
        loop {
            for position in 0..self.slots.len() {
                // The runs that it has must be seen through, whatever keeps it from taking more.
                if let Err(error) = self.fill(position) {
                    if self.slots.iter().all(|slot| slot.unsettled.is_empty()) {
                        return Err(error);
                    }
                    log(error);
                }
            }
            if self.slots.iter().all(|slot| slot.unsettled.is_empty()) {
                self.slots
                    .drain(..)
                    .filter_map(|slot| slot.supervisor)
                    .for_each(slot::Supervisor::dismiss);
                return Ok(());
            }
            if self.has_failure && !std::mem::replace(&mut has_told, true) {
                self.give_notification(false);
            }
            self.listen();
            if self.signals.is_shutting_down() && !std::mem::replace(&mut has_forwarded, true) {
                let supervisors = self.slots.iter().flat_map(|slot| &slot.supervisor);
                supervisors.for_each(|supervisor| processes::signal(&supervisor.id, Signal::TERM));
            }
            if looked.elapsed() >= LOOK_FOR_CANCELS_EVERY {
                looked = Instant::now();
                self.pass_on_cancels();
                self.give_way();
            }
        }
    }

    fn pass_on_cancels(&self) {
        let cancels = self.post.run_log.cancels().unwrap_or_default();
        for slot in &self.slots {
            if let Some((run, supervisor)) =
                slot.busy_with.filter(|run| cancels.contains(run)).zip(slot.supervisor.as_ref())
            {
                // If it has died, its closed socket leads to the same end.
                let _ = supervisor.channel.send(&SupervisorCommand::Cancel { run });
            }
        }
    }

    /// Slurm writes off a node that it cannot reach, though that may go on running and writing.
    /// Once somebody has concluded one of this worker's attempts, none of them may go on.
    fn give_way(&mut self) {
        let mut busy = self.slots.iter().filter_map(|slot| slot.busy_with);
        if busy.any(|run| self.post.run_log.has_moved_on(run)) {
            log("Slurm has given this job up, and its runs to another");
            self.slots
                .drain(..)
                .filter_map(|slot| slot.supervisor)
                .for_each(slot::Supervisor::kill);
        }
    }

    fn give_notification(&mut self, is_leaving: bool) {
        self.notifiers.extend(notifications::give(&self.post, &self.slurm, is_leaving));
    }

    /// Slurm would kill them with the job. Each keeps its own time limit.
    fn await_notifiers(&mut self) {
        self.notifiers.iter_mut().for_each(|notifier| drop(notifier.wait()));
    }
}
