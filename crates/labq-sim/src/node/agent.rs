//! The agent's loop, its spool, and calls to it. Follows `agent/mod.rs`, `spool.rs` and `client.rs`.

use std::cell::Cell;
use std::rc::Rc;

use labq_core::run::LedgerRef;

use super::scheduler::Scheduler;
use crate::catalogue::{Bug, Step};
use crate::world::files::{Content, Path, Spooled};
use crate::world::{Kind, Pid, Process};

const LOOK_EVERY: u64 = 40;
const CHORES_EVERY: u64 = 200;

#[derive(Clone)]
pub enum Call {
    Report,
    Cancel(Vec<LedgerRef>),
    GiveUp(Vec<LedgerRef>),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Report {
    pub running: u32,
    pub queued: u32,
}

struct Request {
    call: Call,
    caller: Pid,
    answer: Rc<Cell<Option<Report>>>,
}

/// A machine's socket, with the agent that last listened on it.
pub struct Door {
    agent: Pid,
    requests: Vec<Request>,
}

/// With their tokens, in the order in which the agent takes them.
pub fn spooled(p: &Process) -> Vec<(u32, Spooled)> {
    let tokens = p.world().tokens;
    let read = |token| match p.home().read(Path::Spool(token))? {
        Content::Spooled(spooled) => Some((token, spooled)),
        _ => None,
    };
    let mut all: Vec<_> = (1..=tokens).filter_map(read).collect();
    all.sort_by_key(|(_, file)| (if p.has(Bug::TrustClock) { 0 } else { file.number }, file.at));
    all
}

pub async fn add_to_spool(p: &Process, token: u32, number: u32) {
    let spooled = Spooled { number, at: p.clock(), writer: p.pid, boot: p.boot() };
    p.home().write(Step::AddToSpool, Path::Spool(token), Content::Spooled(spooled)).await;
}

/// Of the agent, if there is work for one.
pub async fn settled_report(p: &Process) -> Option<Report> {
    let has_work = spooled(p).iter().any(|(_, file)| p.store().exists(Path::Entry(file.number)));
    if has_work { Some(call(p, Call::Report).await) } else { None }
}

/// Starts the agent if need be, and calls again if it dies.
pub async fn call(p: &Process, call: Call) -> Report {
    loop {
        p.step(Step::CallAgent).await;
        let listening = p.world().computers[p.machine].door.as_ref().map(|door| door.agent);
        let agent = listening.filter(|&agent| p.is_alive(agent)).unwrap_or_else(|| {
            let agent = p.spawn(Kind::Agent, p.machine, serve);
            p.world().computers[p.machine].door = Some(Door { agent, requests: Vec::new() });
            agent
        });
        let answer = Rc::new(Cell::new(None));
        if let Some(door) = &mut p.world().computers[p.machine].door {
            door.requests.push(Request {
                call: call.clone(),
                caller: p.pid,
                answer: answer.clone(),
            });
        }
        p.world().nudge(agent);
        while p.is_alive(agent) && answer.get().is_none() {
            p.wait(LOOK_EVERY).await;
        }
        if let Some(report) = answer.get() {
            return report;
        }
    }
}

fn take_requests(p: &Process) -> Vec<Request> {
    let door = &mut p.world().computers[p.machine].door;
    door.as_mut().map(|door| std::mem::take(&mut door.requests)).unwrap_or_default()
}

async fn serve(p: Process) {
    let mut scheduler = Scheduler::new(p.clone());
    loop {
        scheduler.hear_workers();
        let requests = take_requests(&p);
        scheduler.look_around().await;
        for request in &requests {
            match &request.call {
                Call::Report => {}
                Call::Cancel(tickets) => scheduler.cancel(tickets).await,
                Call::GiveUp(tickets) => scheduler.give_up(tickets),
            }
        }
        scheduler.advance().await;
        for request in requests {
            p.step(Step::AnswerCalls).await;
            request.answer.set(Some(scheduler.report()));
            p.world().nudge(request.caller);
        }
        if scheduler.is_empty() {
            return;
        }
        p.wait(if scheduler.must_look() { LOOK_EVERY } else { CHORES_EVERY }).await;
    }
}
