//! What a batch script starts: it claims its crew's runs, for as long as there are any that it has
//! time for.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use labq_core::Refusal;
use labq_core::run::{Change, Ending, Exit, Placement, State};
use labq_core::slurm::listing::{Fate, Listing, array_of};
use labq_core::slurm::staffing::{Hire, Upstream};
use labq_core::slurm::{Allocation, Crew, Shape};
use labq_core::units::Span;
use labq_store::cluster::Mark;
use labq_store::{Error, Result, Tree, files};
use rustix::process::Signal;

use super::post::Post;
use super::slot::{self, Slot, Taken};
use super::upkeep::{self, Look};
use super::{Desk, Slurm, notices};
use crate::protocol::{Allotment, Notice, Order};
use crate::signals::Signals;
use crate::{log, processes, relay, sys};

const LOOK_FOR_CANCELS_EVERY: Duration = Duration::from_secs(2);
/// How long a worker that has just ended may take to be gone, and its records to show.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(120);
const HANDOVER_PAUSE: Duration = Duration::from_secs(5);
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

    fn is_upstream_done(&self) -> Result<bool> {
        if self.post.assignment.submission.jobs[self.crew.job].job.after.is_empty() {
            return Ok(true);
        }
        let desk = Desk::open(self.tree(), [self.post.assignment.number])?;
        Ok(desk.upstream(&self.post, self.hire.crew, &Listing::default()) == Upstream::Done)
    }

    /// Takes over from the workers before it. False if what its runs come after is not done.
    fn await_turn(&mut self) -> Result<bool> {
        for (run, holder) in self.post.claims() {
            if holder.id == self.me.id && holder.restarts != self.me.restarts {
                self.post.take_over(run, &holder, &Fate::Requeued)?;
            }
        }
        let (began, mut is_unsettled) = (Instant::now(), true);
        loop {
            let may_start = self.is_upstream_done()?;
            let has_predecessor =
                self.shape.depth() > 1 && self.runs(State::Running).next().is_some();
            // Its successors would only meet the same one, and be used up too.
            let patience = self
                .shape
                .piece
                .filter(|_| has_predecessor)
                .map_or(HANDOVER_PATIENCE, Span::duration);
            let gives_up =
                !is_unsettled || began.elapsed() > patience || self.signals.is_shutting_down();
            if (may_start && !has_predecessor) || gives_up {
                return Ok(may_start);
            }
            let look = self.upkeep()?;
            is_unsettled = look.is_unsettled || look.listing.0.is_empty();
            if is_unsettled {
                self.signals.wait(
                    &[],
                    Some((began.elapsed() / 2).clamp(HANDOVER_PAUSE, HANDOVER_PATIENCE)),
                );
            }
            self.post.board.refresh()?;
        }
    }

    /// It holds no GPU while it waits. The next upkeep submits its like anew.
    fn stand_down(&mut self) -> Result<()> {
        if self.mark(Mark::Dismissed)? {
            self.slurm.cancel_waiting(std::slice::from_ref(&self.hire.array));
        }
        Ok(())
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

    /// The first queued run from the cursor on, going round.
    fn next_run(&self) -> Option<u32> {
        let (all, board) = (&self.crew.runs, &self.post.board);
        let cursor = self.cursor.clamp(all.start, all.end);
        let mut queued = board
            .with_state(cursor..all.end, State::Queued)
            .chain(board.with_state(all.start..cursor, State::Queued));
        queued.find(|run| !self.passed_over.contains(run))
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// What is left of a run's own `time`.
    fn limit(&self, run: u32) -> Option<Span> {
        let time = self.post.assignment.submission.job_of(run)?.resources.time?;
        Some(Span((time.0 - self.post.board.get(run)?.seconds_used).max(0.0)))
    }

    /// A slot's first run always gets its chance.
    fn has_time_for(&self, run: u32, slot: &Slot) -> bool {
        let mut need = self.limit(run).map_or(2 * self.longest, Span::duration);
        if let Some(piece) = self.shape.piece.filter(|_| self.shape.pieces > 1) {
            need = need.min(piece.duration() / 2);
        }
        let is_opening = !slot.is_used && self.longest.is_zero();
        is_opening || self.time_left().is_none_or(|left| left > need)
    }

    fn fill(&mut self, position: usize) -> Result<()> {
        while self.slots[position].busy_with.is_none() && !self.signals.is_shutting_down() {
            let Some(run) =
                self.next_run().filter(|&run| self.has_time_for(run, &self.slots[position]))
            else {
                break;
            };
            if self.claim(position, run)? {
                self.cursor = run + 1;
                continue;
            }
            // Workers that meet part again, or each would try every run that the others take.
            self.post.board.refresh()?;
            let queued: Vec<u32> = self.runs(State::Queued).collect();
            let chance = usize::from_str_radix(&files::unique_token()[..7], 16).unwrap_or(0);
            self.cursor = chance.checked_rem(queued.len()).map_or(run, |at| queued[at]);
            // It cannot be claimed, and the drive does not yet show why.
            self.passed_over.extend(queued.contains(&run).then_some(run));
        }
        Ok(())
    }

    fn claim(&mut self, position: usize, run: u32) -> Result<bool> {
        let attempt = self.post.board.get(run).map_or(1, |progress| progress.attempts + 1);
        if attempt > 1 && self.post.board.cancels()?.contains(&run) {
            return self.post.board.cancel(run).map(|()| false);
        }
        let allotment = Allotment {
            node: self.me.node.clone(),
            slurm_job: self.me.id.clone(),
            cpus: self.shape.cpus,
            limit: self.limit(run),
            piece: self.time_left().map(|left| Span(left.as_secs_f64())),
        };
        let slot = &mut self.slots[position];
        let (cores, gpus, is_first) = (slot.cores.clone(), slot.cards.clone(), !slot.is_used);
        let supervisor = slot.supervisor(&self.post.assignment)?;
        let placement = Placement {
            supervisor: supervisor.id.clone(),
            cores: cores.clone(),
            allocation: Some(self.me.clone()),
        };
        if !self.post.board.commit(run, Change::Started { attempt, placement }, Timestamp::now())? {
            return Ok(false);
        }
        // If it has died, its closed socket leads to the attempt's being concluded.
        let _ = supervisor.channel.send(&Order::Start {
            run,
            attempt,
            cores,
            gpus,
            allotment: Some(allotment),
        });
        (slot.busy_with, slot.is_used) = (Some(run), true);
        slot.unsettled.push(Taken { run, is_first, at: Instant::now() });
        if is_first {
            log(format_args!("starting {}", self.post.assignment.attempt(run, attempt)?.run.id));
            self.mark(Mark::Begun)?;
        }
        Ok(true)
    }

    /// Waits a while for what the supervisors have to say.
    fn listen(&mut self) {
        let manned = self
            .slots
            .iter()
            .enumerate()
            .filter_map(|(at, slot)| Some((at, slot.supervisor.as_ref()?)));
        let (positions, sockets): (Vec<usize>, Vec<_>) =
            manned.map(|(at, s)| (at, s.channel.as_fd())).unzip();
        let ready = self.signals.wait(&sockets, Some(LOOK_FOR_CANCELS_EVERY));
        for (position, _) in positions.into_iter().zip(ready).filter(|&(_, is_ready)| is_ready) {
            let supervisor = self.slots[position].supervisor.as_mut();
            match supervisor.map(|supervisor| supervisor.channel.receive()) {
                Some(Ok(notices)) => {
                    notices.into_iter().for_each(|notice| self.take_notice(position, notice))
                }
                _ => self.lose(position),
            }
        }
    }

    fn take_notice(&mut self, position: usize, notice: Notice) {
        let slot = &mut self.slots[position];
        let (Notice::Released { run } | Notice::Ended { run, .. }) = notice;
        let Some(at) = slot.unsettled.iter().position(|taken| taken.run == run) else { return };
        if slot.busy_with.take_if(|busy| *busy == run).is_some() {
            self.longest = self.longest.max(slot.unsettled[at].at.elapsed());
        }
        if let Notice::Ended { exit, .. } = notice {
            let taken = slot.unsettled.remove(at);
            self.conclude(taken, exit);
        }
    }

    /// For a supervisor that has died, or has gone at Slurm's signal.
    fn lose(&mut self, position: usize) {
        let slot = &mut self.slots[position];
        slot.supervisor.take().into_iter().for_each(slot::Supervisor::dismiss);
        slot.busy_with = None;
        for taken in std::mem::take(&mut slot.unsettled) {
            let ending =
                if self.signals.is_shutting_down() { Ending::Interrupted } else { Ending::Lost };
            let lost =
                Exit::because(ending, "its supervisor was killed; `labq run` starts it again");
            let number = self.post.board.get(taken.run).map_or(0, |progress| progress.attempts);
            let exit = self
                .post
                .assignment
                .attempt(taken.run, number)
                .and_then(|a| a.recover(lost.clone()));
            self.conclude(taken, exit.map_err(log).ok().flatten().unwrap_or(lost));
        }
    }

    fn conclude(&mut self, Taken { run, is_first, .. }: Taken, mut exit: Exit) {
        if exit.ending == Ending::Interrupted {
            let id = &self.me.id;
            exit = match *self.has_hit_limit.get_or_insert_with(|| self.slurm.has_hit_limit(id)) {
                true => Exit::because(
                    Ending::Paused,
                    format!("its Slurm job {id} reached its time limit"),
                ),
                false => Exit::because(
                    Ending::Interrupted,
                    format!("its Slurm job {id} was preempted, requeued or cancelled"),
                ),
            };
        }
        match exit.ending {
            Ending::Success => {}
            Ending::Paused => drop(self.passed_over.insert(run)),
            // The next run would meet the same full disk.
            Ending::NoSpace if self.tree().probe().is_err() => self.deadline = Some(Instant::now()),
            _ => self.cursor = run,
        }
        // The attempt's own record is on disk, so the next upkeep can do what fails here.
        let _ = self.post.conclude(run, exit, is_first, Timestamp::now()).map_err(log);
        self.has_failure |= self
            .post
            .board
            .get(run)
            .is_some_and(|p| matches!(p.state, State::Failed | State::Lost));
    }

    /// Of many that leave together, few trouble Slurm.
    fn leave(&mut self) -> Result<()> {
        self.mark(Mark::Begun)?;
        if self.signals.is_shutting_down() {
            return Ok(());
        }
        self.post.roster.mark_leaving(&self.me.id)?;
        self.post.board.refresh()?;
        self.give_notice(true);
        let [has_queued, has_running] =
            [State::Queued, State::Running].map(|state| self.runs(state).next().is_some());
        let (poll, has_worked) =
            (self.post.cluster.poll, !self.longest.is_zero() || self.has_failure);
        let period = Timestamp::now().as_second() / (poll.0 as i64).max(1);
        let is_my_turn = match (has_queued, has_running) {
            (false, false) => self.mark(Mark::Finished)?,
            (false, true) => self.mark(Mark::Drained)?,
            // It may be the last, with runs left over.
            (true, false) if has_worked => true,
            (true, _) => {
                Look::latest(self.tree()).is_old(poll) && self.mark(Mark::Looked(period))?
            }
        };
        if is_my_turn && !files::exists(&self.post.path(upkeep::CLOSED)) {
            while self.upkeep()?.is_cut_short {}
        }
        Ok(())
    }

    fn upkeep(&mut self) -> Result<Look> {
        let mut look = upkeep::run(self.tree(), &self.slurm)?;
        self.heralds.append(&mut look.heralds);
        Ok(look)
    }

    fn give_notice(&mut self, is_leaving: bool) {
        self.heralds.extend(notices::give(&self.post, &self.slurm, is_leaving));
    }

    /// Slurm would kill them with the job. Each keeps its own time limit.
    fn await_heralds(&mut self) {
        self.heralds.iter_mut().for_each(|herald| drop(herald.wait()));
    }
}
