//! A run's events as numbered steps. Follows `cluster/board.rs` in `labq-store`.

use std::rc::Rc;

use labq_core::run::{Event, EventKind, RunProgress, State};
use labq_store::cluster::next_step;

use crate::catalogue::{Bug, Seen, Step};
use crate::world::Process;
use crate::world::files::{Content, Path};

pub struct Board {
    p: Process,
    number: u32,
    pub progress: Vec<RunProgress>,
}

impl Board {
    pub async fn read(p: &Process, number: u32, runs: usize) -> Self {
        let mut board = Self { p: p.clone(), number, progress: vec![RunProgress::default(); runs] };
        board.refresh().await;
        board
    }

    pub async fn refresh(&mut self) {
        self.p.step(Step::ReadBoard).await;
        (0..self.progress.len() as u32).for_each(|run| self.catch_up(run));
    }

    fn event(&self, run: u32, step: u32) -> Option<Rc<Event>> {
        self.p.store().events(Path::Step(self.number, run, step))?.first().cloned()
    }

    fn catch_up(&mut self, run: u32) {
        while let progress = &self.progress[run as usize]
            && let step = next_step(progress)
            && let Some(event) = progress.state.is_live().then(|| self.event(run, step)).flatten()
        {
            let progress = &mut self.progress[run as usize];
            progress.apply(&event);
            assert!(!progress.state.is_live() || next_step(progress) != step, "{event:?} fits not");
        }
    }

    pub fn with_state(&self, runs: std::ops::Range<u32>, state: State) -> Vec<u32> {
        runs.filter(|&run| self.progress[run as usize].state == state).collect()
    }

    pub fn has_moved_on(&self, run: u32) -> bool {
        self.event(run, next_step(&self.progress[run as usize])).is_some()
    }

    pub fn events(&self, run: u32, first: u32) -> Vec<Rc<Event>> {
        (first..).map_while(|step| self.event(run, step)).collect()
    }

    /// False if somebody else has taken the step.
    pub async fn commit(&mut self, run: u32, change: EventKind) -> bool {
        let progress = &self.progress[run as usize];
        if !progress.state.is_live() {
            return false;
        }
        let place = Path::Step(self.number, run, next_step(progress));
        let event = Rc::new(Event { run, at: self.p.clock(), kind: change });
        let content = Content::Events(Rc::new(vec![event.clone()]));
        if !self.p.store().take_place(Step::CommitEvent, place, content).await {
            self.p.count(Seen::StepTaken);
            self.catch_up(run);
            return false;
        }
        self.p.world().check_event(self.number, &event);
        self.progress[run as usize].apply(&event);
        true
    }

    pub async fn rule_on(&self, run: u32, attempt: u32, trusts: bool) -> bool {
        let (store, place) = (self.p.store(), Path::Ruling(self.number, run, attempt));
        store.take_place(Step::Rule, place, Content::Ruling(trusts)).await;
        store.exists_now(place);
        let is_trusted = matches!(store.read(place), Some(Content::Ruling(true)));
        if self.p.has(Bug::RuleAlone) { trusts } else { is_trusted }
    }

    pub async fn cancel(&mut self, run: u32) {
        if self.progress[run as usize].state == State::Queued {
            self.commit(run, EventKind::Cancelled).await;
        }
        if self.progress[run as usize].state.is_live() {
            self.p.store().write(Step::Mark, Path::Cancel(self.number, run), Content::Plain).await;
        }
    }

    pub fn is_cancelled(&self, run: u32) -> bool {
        self.p.store().exists(Path::Cancel(self.number, run))
    }
}
