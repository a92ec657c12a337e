//! One `labq` command. Follows `Targets` in `labq-targets`, and the verbs that control runs.

mod exchange;
mod fetch;
mod project_state;
mod remote_sync;
mod submit;
mod watch;

use std::rc::Rc;

use labq_core::inventory::UnknownReason;
use labq_core::run::{Event, EventKind, Exit, ExitKind, LedgerRef, State};

use crate::catalogue::{Bug, Seen};
use crate::node::agent::{self, Call};
use crate::world::files::Path;
use crate::world::{Machine, Process};
pub use project_state::Survey;
use remote_sync::{Purpose, RemoteSync};

pub struct Client {
    p: Process,
    remote_sync: RemoteSync,
}

impl Client {
    pub fn new(p: &Process) -> Self {
        Self { p: p.clone(), remote_sync: RemoteSync::new(p) }
    }

    async fn poll(&mut self, purpose: Purpose) {
        agent::settled_report(&self.p).await;
        self.remote_sync.open_new();
        while self.remote_sync.round(purpose).await {}
    }

    pub async fn project_state(&mut self) -> Survey {
        let p = self.p.clone();
        loop {
            self.poll(Purpose::Look).await;
            let mut project_state = Survey::take(&p).await;
            let mut has_restaged = false;
            for (ledger_ref, run) in project_state.live_runs_mut() {
                let Some(entry) = p.store().entry(ledger_ref.submission) else { continue };
                if self
                    .remote_sync
                    .is_silent_about(ledger_ref.submission, run.progress.host.as_deref())
                {
                    p.count(Seen::InDoubt);
                    match p.has(Bug::SilenceMeansLost) {
                        true => run.progress.state = State::Lost,
                        false => run.doubt = Some(UnknownReason::Unreachable { heard: None }),
                    }
                }
                if entry.submission.remote.is_none() && !p.home().exists(Path::Spool(entry.token)) {
                    p.count(Seen::Restaged);
                    agent::add_to_spool(&p, entry.token, ledger_ref.submission).await;
                    has_restaged = true;
                }
            }
            if !has_restaged {
                return project_state;
            }
        }
    }

    /// One look of a command that follows runs, and so may move them. True if all have ended.
    pub async fn follow(&mut self) -> bool {
        self.poll(Purpose::Follow).await;
        !self.remote_sync.is_pending()
            && self.project_state().await.live_runs_mut().next().is_none()
    }

    /// `labq fetch`, which also calls hosts that owe nothing.
    pub async fn fetch(&mut self) {
        self.poll(Purpose::CallEveryone).await;
    }

    /// Of some of the live runs.
    pub async fn cancel(&mut self, is_forced: bool) {
        let (p, mut project_state) = (self.p.clone(), self.project_state().await);
        let (mut local, mut remote, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for (ledger_ref, run) in project_state.live_runs_mut().filter(|_| p.random(3) > 0) {
            let is_local = run.origin.target.as_deref() == Some("local");
            match run.state() == State::Unknown || (is_forced && run.progress.cancel_requested) {
                true => unknown.push(ledger_ref),
                false if is_local => local.push(ledger_ref),
                false => remote.push(ledger_ref),
            }
        }
        p.world().truth.cancelled.extend(local.iter().chain(&remote));
        if !local.is_empty() {
            agent::call(&p, Call::Cancel(local)).await;
        }
        if !remote.is_empty() {
            self.remote_sync.cancel(&remote).await;
        }
        if is_forced {
            self.abandon(unknown).await;
        }
        self.project_state().await;
    }

    async fn abandon(&self, tickets: Vec<LedgerRef>) {
        let p = &self.p;
        for LedgerRef { submission, index } in tickets {
            p.count(Seen::GivenUpUnheard);
            let exit = Exit::because(ExitKind::Cancelled, "it was given up unheard");
            let event = Event { run: index, at: p.clock(), kind: EventKind::Abandoned { exit } };
            let (store, events) = (p.store(), Rc::new(vec![Rc::new(event)]));
            while !store.amend(submission, store.decisions(submission).len(), events.clone()).await
            {
            }
        }
    }

    pub async fn declare_gone(&mut self, host: Machine) {
        self.poll(Purpose::Look).await;
        self.remote_sync.declare_gone(host).await;
    }
}
