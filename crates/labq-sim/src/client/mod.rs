//! One `labq` command. Follows `Targets` in `labq-targets`, and the verbs that control runs.

mod exchange;
mod fetch;
mod submit;
mod survey;
mod tour;
mod watch;

use std::rc::Rc;

use labq_core::inventory::Doubt;
use labq_core::run::{Change, Ending, Event, Exit, State, Ticket};

use crate::catalogue::{Bug, Seen};
use crate::node::agent::{self, Call};
use crate::world::files::Path;
use crate::world::{Machine, Process};
pub use survey::Survey;
use tour::{Purpose, Tour};

pub struct Client {
    p: Process,
    tour: Tour,
}

impl Client {
    pub fn new(p: &Process) -> Self {
        Self { p: p.clone(), tour: Tour::new(p) }
    }

    async fn poll(&mut self, purpose: Purpose) {
        agent::settled_report(&self.p).await;
        self.tour.open_new();
        while self.tour.round(purpose).await {}
    }

    pub async fn survey(&mut self) -> Survey {
        let p = self.p.clone();
        loop {
            self.poll(Purpose::Look).await;
            let mut survey = Survey::take(&p).await;
            let mut has_restaged = false;
            for (ticket, run) in survey.live_runs_mut() {
                let Some(entry) = p.tree().entry(ticket.submission) else { continue };
                if self.tour.is_silent_about(ticket.submission, run.progress.host.as_deref()) {
                    p.count(Seen::InDoubt);
                    match p.has(Bug::SilenceMeansLost) {
                        true => run.progress.state = State::Lost,
                        false => run.doubt = Some(Doubt::Unreachable { heard: None }),
                    }
                }
                if entry.submission.remote.is_none() && !p.home().exists(Path::Spool(entry.token)) {
                    p.count(Seen::Restaged);
                    agent::add_to_spool(&p, entry.token, ticket.submission).await;
                    has_restaged = true;
                }
            }
            if !has_restaged {
                return survey;
            }
        }
    }

    /// One look of a command that follows runs, and so may move them. True if all have ended.
    pub async fn follow(&mut self) -> bool {
        self.poll(Purpose::Follow).await;
        !self.tour.is_pending() && self.survey().await.live_runs_mut().next().is_none()
    }

    /// `labq fetch`, which also calls hosts that owe nothing.
    pub async fn fetch(&mut self) {
        self.poll(Purpose::CallEveryone).await;
    }

    /// Of some of the live runs.
    pub async fn cancel(&mut self, is_forced: bool) {
        let (p, mut survey) = (self.p.clone(), self.survey().await);
        let (mut local, mut remote, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for (ticket, run) in survey.live_runs_mut().filter(|_| p.random(3) > 0) {
            let is_local = run.origin.target.as_deref() == Some("local");
            match run.state() == State::Unknown || (is_forced && run.progress.cancel_requested) {
                true => unknown.push(ticket),
                false if is_local => local.push(ticket),
                false => remote.push(ticket),
            }
        }
        p.world().truth.cancelled.extend(local.iter().chain(&remote));
        if !local.is_empty() {
            agent::call(&p, Call::Cancel(local)).await;
        }
        if !remote.is_empty() {
            self.tour.cancel(&remote).await;
        }
        if is_forced {
            self.abandon(unknown).await;
        }
        self.survey().await;
    }

    async fn abandon(&self, tickets: Vec<Ticket>) {
        let p = &self.p;
        for Ticket { submission, index } in tickets {
            p.count(Seen::GivenUpUnheard);
            let exit = Exit::because(Ending::Cancelled, "it was given up unheard");
            let event = Event { run: index, at: p.clock(), change: Change::Abandoned { exit } };
            let (tree, events) = (p.tree(), Rc::new(vec![Rc::new(event)]));
            while !tree.amend(submission, tree.amendments(submission).len(), events.clone()).await {
            }
        }
    }

    pub async fn declare_gone(&mut self, host: Machine) {
        self.poll(Purpose::Look).await;
        self.tour.declare_gone(host).await;
    }
}
