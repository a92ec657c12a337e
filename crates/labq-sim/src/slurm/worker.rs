//! What a batch script starts. Follows `cluster/worker/`, with one slot.

use labq_core::run::{EventKind, Exit, ExitKind, Placement, State};
use labq_core::slurm::Allocation;
use labq_core::slurm::listing::{JobListing, JobState};
use labq_core::slurm::scaling::Upstream;

use super::post::{Desk, Post};
use super::{controller, upkeep};
use crate::catalogue::{Seen, Step};
use crate::node::attempt::Attempt;
use crate::node::supervisor::{Supervisor, end_strays};
use crate::world::files::{Content, Mark, Path};
use crate::world::{Process, Signal};

const LOOK_FOR_CANCELS_EVERY: u64 = 30;
const HANDOVER_PAUSE: u64 = 60;
const HANDOVER_TRIES: u32 = 4;

/// The arguments of a batch script.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub number: u32,
    pub group: usize,
    pub hire: u32,
    pub workers: u32,
}

struct Worker {
    p: Process,
    post: Post,
    me: Allocation,
    group: usize,
    hire: u32,
    passed_over: Vec<u32>,
    /// How many runs it has begun.
    taken: u32,
}

pub async fn serve(p: Process, request: Request, me: Allocation, array: u32, index: u32) {
    let Request { number, group, hire, workers } = request;
    p.store().exists_now(Path::Entry(number));
    let Some(entry) = p.store().entry(number) else { return };
    let mut post = Post::open(&p, number, &entry).await;
    if !post.roster.register(group, hire, array, workers).await {
        return;
    }
    let mut worker =
        Worker { p: p.clone(), post, me, group, hire, passed_over: Vec::new(), taken: 0 };
    if worker.await_turn().await {
        worker.work().await;
    } else if worker.mark(Mark::Dismissed).await {
        p.count(Seen::StoodDown);
        controller::cancel_waiting(&p, &[array.to_string()]).await;
    }
    worker.leave(Path::Left(array, index)).await;
}

impl Worker {
    async fn mark(&self, mark: Mark) -> bool {
        self.post.roster.mark(self.group, self.hire, mark).await
    }

    fn has(&self, state: State) -> bool {
        !self.post.runs_of(self.group, state).is_empty()
    }

    fn is_shutting_down(&self) -> bool {
        self.p.signal().is_some()
    }

    /// False if what its runs come after is not done.
    async fn await_turn(&mut self) -> bool {
        for (run, holder) in self.post.claims() {
            if holder.id == self.me.id && holder.restarts != self.me.restarts {
                self.post.take_over(run, &holder, &JobState::Requeued).await;
            }
        }
        let (nothing, mut tries) = (JobListing::default(), HANDOVER_TRIES);
        loop {
            let desk = Desk::open(&self.p, &[(self.post.number, self.post.entry.clone())]).await;
            let may_start = desk.upstream(&self.post, self.group, &nothing) == Upstream::Done;
            let has_predecessor =
                self.post.staff(self.group, &nothing).spec.depth() > 1 && self.has(State::Running);
            if (may_start && !has_predecessor) || tries == 0 || self.is_shutting_down() {
                return may_start;
            }
            if upkeep::run(&self.p).await {
                tries -= 1;
                self.p.wait(HANDOVER_PAUSE).await;
            } else {
                tries = 0;
            }
            self.post.board.refresh().await;
        }
    }

    /// Whether there is time for a run more is a matter of chance here.
    async fn work(&mut self) {
        while !self.is_shutting_down() && (self.taken == 0 || self.p.random(4) > 0) {
            let mut queued = self.post.runs_of(self.group, State::Queued);
            queued.retain(|run| !self.passed_over.contains(run));
            if queued.is_empty() {
                break;
            }
            let run = queued[self.p.random(queued.len() as u64) as usize];
            if let Some(supervisor) = self.claim(run).await {
                self.see_through(run, supervisor).await;
            } else {
                self.post.board.refresh().await;
                let is_queued = self.post.board.progress[run as usize].state == State::Queued;
                self.passed_over.extend(is_queued.then_some(run));
            }
        }
    }

    async fn claim(&mut self, run: u32) -> Option<Supervisor> {
        let (p, latest) = (self.p.clone(), self.post.attempt(run));
        let attempt = latest.number + 1;
        if attempt > 1 && self.post.board.is_cancelled(run) {
            self.post.board.cancel(run).await;
            return None;
        }
        let supervisor = Supervisor::spawn(&p, Attempt { number: attempt, ..latest }).await;
        let allocation = Some(self.me.clone());
        let placement =
            Placement { supervisor: p.identify(supervisor.pid), cores: Vec::new(), allocation };
        if !self.post.board.commit(run, EventKind::Started { attempt, placement }).await {
            p.world().kill(supervisor.pid);
            return None;
        }
        supervisor.order_start(&p).await;
        self.taken += 1;
        if self.taken == 1 {
            self.mark(Mark::Begun).await;
        }
        Some(supervisor)
    }

    async fn see_through(&mut self, run: u32, supervisor: Supervisor) {
        let p = self.p.clone();
        while p.is_alive(supervisor.pid) {
            p.wait(LOOK_FOR_CANCELS_EVERY).await;
            if self.is_shutting_down() {
                p.world().signal(supervisor.pid, Signal::Terminate);
            } else if self.post.board.is_cancelled(run) {
                p.world().signal(supervisor.pid, Signal::Cancel);
            }
            if self.post.board.has_moved_on(run) {
                p.world().kill(supervisor.pid);
                return end_strays(&p, supervisor.pid).await;
            }
        }
        let mut exit = match supervisor.take_exit() {
            Some(exit) => exit,
            None => {
                end_strays(&p, supervisor.pid).await;
                let ending =
                    if self.is_shutting_down() { ExitKind::Interrupted } else { ExitKind::Lost };
                let lost = Exit::because(ending, "its supervisor was killed");
                self.post.attempt(run).recover(&p, lost.clone()).await.unwrap_or(lost)
            }
        };
        if exit.kind == ExitKind::Interrupted && controller::has_hit_limit(&p) {
            exit.kind = ExitKind::Paused;
            self.passed_over.push(run);
        }
        self.post.conclude(run, exit, self.taken == 1).await;
    }

    async fn leave(&mut self, leaving: Path) {
        self.mark(Mark::Begun).await;
        if self.is_shutting_down() {
            return;
        }
        self.p.store().take_place(Step::Mark, leaving, Content::Plain).await;
        self.post.board.refresh().await;
        let is_my_turn = match (self.has(State::Queued), self.has(State::Running)) {
            (false, false) => self.mark(Mark::Finished).await,
            (false, true) => self.mark(Mark::Drained).await,
            (true, false) if self.taken > 0 => true,
            (true, _) => self.p.random(2) == 0,
        };
        if is_my_turn && !self.p.store().exists(Path::Closed(self.post.number)) {
            upkeep::run(&self.p).await;
        }
    }
}
