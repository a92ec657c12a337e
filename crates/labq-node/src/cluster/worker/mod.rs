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
use labq_core::Refusal;
use labq_core::run::{Change, Ending, Exit, State};
use labq_core::slurm::listing::array_of;
use labq_core::slurm::staffing::Hire;
use labq_core::slurm::{Allocation, Crew, Shape};
use labq_core::units::Span;
use labq_store::cluster::Mark;
use labq_store::{Error, Result, Tree};
use rustix::process::Signal;

use super::post::Post;
use super::slot::{self, Slot};
use super::{Slurm, notices};
use crate::protocol::Order;
use crate::signals::Signals;
use crate::{log, processes, relay, sys};

const LOOK_FOR_CANCELS_EVERY: Duration = Duration::from_secs(2);
/// Left of the job's time for stopping, where Slurm says when that ends.
const LAST_SECONDS: i64 = 30;

struct Worker {
    post: Post,
    slurm: Slurm,
    signals: Signals,
    me: Allocation,
    hire: Hire,
    crew: Crew,
    shape: Shape,
    deadline: Option<Instant>,
    slots: Vec<Slot>,
    /// Where it looks for its next run.
    cursor: u32,
    /// Queued runs that it leaves to others, such as those that it has stopped for want of time.
    passed_over: HashSet<u32>,
    longest: Duration,
    has_failure: bool,
    has_hit_limit: Option<bool>,
    heralds: Vec<Child>,
}

/// False if one of its runs failed, so that Slurm's records and mail say so too.
pub fn serve(tree: &Path, number: u32, crew: usize, hire: u32) -> Result<bool> {
    let (began, signals) = (Instant::now(), Signals::install()?);
    let (me, index, workers) = whoami()?;
    let mut post = Post::open(&Tree::open(tree)?, number)?;
    let no_crew = || Error::damaged(&post.path(""), format!("it has no crew {crew}"));
    let own = post.cluster.crews.get(crew).cloned().ok_or_else(no_crew)?;
    let hire =
        Hire { crew, number: hire, array: array_of(&me.id).to_owned(), workers, ..Hire::default() };
    if !post.roster.register(hire.clone())? {
        log("another Slurm job was submitted in this one's place");
        return Ok(true);
    }
    let shape = post.cluster.shapes[own.job].clone();
    let mut worker = Worker {
        deadline: shape.piece.map(|piece| deadline(began, piece)),
        cursor: own.runs.start.saturating_add(index.saturating_mul(shape.width)),
        slurm: Slurm::in_job(),
        crew: own,
        slots: Vec::new(),
        passed_over: HashSet::new(),
        longest: Duration::ZERO,
        has_failure: false,
        has_hit_limit: None,
        heralds: Vec::new(),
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
    worker.await_heralds();
    left?;
    Ok(!worker.has_failure)
}

/// With its index in its array, and the size of that.
fn whoami() -> Result<(Allocation, u32, u32), Refusal> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
    let (array, index) =
        number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID")).ok_or_else(|| {
            Refusal::new(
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
fn deadline(began: Instant, piece: Span) -> Instant {
    let end = std::env::var("SLURM_JOB_END_TIME").ok().and_then(|end| end.parse::<i64>().ok());
    let left =
        end.map(|end| end.saturating_sub(Timestamp::now().as_second() + LAST_SECONDS) as f64);
    began
        + Span(left.filter(|&left| left > piece.0 / 2.0).map_or(piece.0, |left| left.min(piece.0)))
            .duration()
}

impl Worker {
    fn tree(&self) -> &Tree {
        &self.post.assignment.tree
    }

    fn runs(&self, state: State) -> impl Iterator<Item = u32> {
        self.post.board.with_state(self.crew.runs.clone(), state)
    }

    fn mark(&self, mark: Mark) -> Result<bool> {
        Ok(self.post.roster.mark(self.hire.crew, self.hire.number, mark)?)
    }

    fn work(&mut self) -> Result<()> {
        let settings =
            self.post.assignment.station.as_ref().map(|station| station.host.settings.clone());
        match relay::environment(&settings.unwrap_or_default()) {
            Ok(mut environment) => {
                self.post.assignment.submission.kept_from_runs().inspect(|n| environment.remove(n));
                self.slots = slot::divide(&self.shape, environment);
            }
            Err(error) => {
                let exit = Exit::because(
                    Ending::Error,
                    format!("on {}, {}", self.me.node, error.in_one_line()),
                );
                self.has_failure = true;
                while !self.post.end_queued(
                    self.hire.crew,
                    &Change::Dropped { exit: exit.clone() },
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
                self.give_notice(false);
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
        let cancels = self.post.board.cancels().unwrap_or_default();
        for slot in &self.slots {
            if let Some((run, supervisor)) =
                slot.busy_with.filter(|run| cancels.contains(run)).zip(slot.supervisor.as_ref())
            {
                // If it has died, its closed socket leads to the same end.
                let _ = supervisor.channel.send(&Order::Cancel { run });
            }
        }
    }

    /// Slurm writes off a node that it cannot reach, though that may go on running and writing.
    /// Once somebody has concluded one of this worker's attempts, none of them may go on.
    fn give_way(&mut self) {
        let mut busy = self.slots.iter().filter_map(|slot| slot.busy_with);
        if busy.any(|run| self.post.board.has_moved_on(run)) {
            log("Slurm has given this job up, and its runs to another");
            self.slots
                .drain(..)
                .filter_map(|slot| slot.supervisor)
                .for_each(slot::Supervisor::kill);
        }
    }

    fn give_notice(&mut self, is_leaving: bool) {
        self.heralds.extend(notices::give(&self.post, &self.slurm, is_leaving));
    }

    /// Slurm would kill them with the job. Each keeps its own time limit.
    fn await_heralds(&mut self) {
        self.heralds.iter_mut().for_each(|herald| drop(herald.wait()));
    }
}
