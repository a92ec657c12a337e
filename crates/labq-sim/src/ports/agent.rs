//! The agent's socket, and its main loop.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use labq_core::submission::Submission;
use labq_engine::agent::{Agent, CHORES_EVERY};
use labq_engine::agent_client::{AgentSocket, Answer, Caller, PendingCall};
use labq_engine::messages::{AgentReport, AgentRequest};
use labq_engine::ports::Supervisors;
use labq_engine::submitter::{Submitter, Variables};
use labq_store::Result;

use super::{Fake, home, ports};
use crate::coverage::Counter;
use crate::scenario::MachineId;
use crate::world::{self, Kind, Pid, Process, step};

const IDLE_EXIT: Duration = Duration::from_secs(2);
const BOOT_PATIENCE: Duration = Duration::from_secs(10);
const CRON_CYCLE: Duration = Duration::from_millis(500);

/// A call to an agent.
struct Connection {
    client: Pid,
    agent: Pid,
    request: AgentRequest,
    report: Option<AgentReport>,
}

thread_local! {
    static CONNECTIONS: RefCell<Vec<Connection>> = const { RefCell::new(Vec::new()) };
}

pub fn reset() {
    CONNECTIONS.take();
}

pub fn agent_of(machine: MachineId) -> Option<Pid> {
    let is_agent = |it: &Process| it.kind == Kind::Agent && it.machine == machine;
    world::with(|world| world.living(is_agent).first().copied())
}

/// Starts a host's cron, which starts the agent after each reboot if it has been asked to.
pub fn start_cron(host: MachineId) {
    world::spawn(Kind::Outsider, host, move || {
        let mut last_boot = 0;
        loop {
            world::sleep(CRON_CYCLE);
            let is_due = world::with(|world| {
                let machine = &world.machines[host];
                world.now >= machine.off_until
                    && std::mem::replace(&mut last_boot, machine.boot) != machine.boot
                    && machine.starts_agent_at_boot
            });
            if is_due && agent_of(host).is_none() {
                world::with(|world| world.count(Counter::StartedAtBoot));
                world::spawn(Kind::Agent, host, || serve(BOOT_PATIENCE));
            }
        }
    });
}

impl AgentSocket for Fake {
    fn send(&self, request: &AgentRequest) -> Result<Box<dyn PendingCall>> {
        step("call", Path::new("the agent"))?;
        let (client, machine) = world::with(|world| (world.current, world.me().machine));
        let agent = agent_of(machine)
            .unwrap_or_else(|| world::spawn(Kind::Agent, machine, || serve(IDLE_EXIT)));
        world::with(|world| world.wake(agent));
        CONNECTIONS.with_borrow_mut(|all| {
            all.push(Connection { client, agent, request: request.clone(), report: None });
            Ok(Box::new(Pending { connection: all.len() - 1, agent }) as _)
        })
    }

    fn caller(&self) -> Caller {
        Caller::default()
    }

    fn prepare_spool(&self, _: &Submission, variables: Option<Variables>) -> Result<Submitter> {
        ports().fs().create_dir_all(&home().spool())?;
        let names = variables.into_iter().flatten().flat_map(|(name, _)| name.into_string());
        Ok(Submitter { secret_names: names.collect(), ..Submitter::default() })
    }
}

#[derive(Debug)]
struct Pending {
    connection: usize,
    agent: Pid,
}

impl PendingCall for Pending {
    fn answer(&mut self, timeout: Duration) -> Answer {
        let deadline = ports().deadline(timeout);
        world::with(|world| world.processes[world.current].watched = Some(self.agent));
        loop {
            if let Some(report) =
                CONNECTIONS.with_borrow_mut(|all| all[self.connection].report.take())
            {
                return Answer::Report(report);
            } else if !world::with(|world| world.is_alive(self.agent)) {
                return Answer::AgentGone;
            } else if deadline.has_passed() {
                return Answer::NotYet;
            }
            world::wait(deadline.time_left());
        }
    }
}

/// Does for the real agent what `labq-node` does with real sockets. It waits so long for its first work.
fn serve(patience: Duration) {
    let me = world::with(|world| world.current);
    let mut agent = Agent::new(ports(), home(), &Fake, Box::new(Fake));
    let (mut next, mut open) = (0, Vec::new());
    let mut idle_exit = ports().deadline(patience);
    while !idle_exit.has_passed() {
        Fake.wait(agent.pause().unwrap_or(CHORES_EVERY.min(idle_exit.time_left())));
        agent.handle_supervisor_events();
        while let Some((to, request)) =
            CONNECTIONS.with_borrow(|all| all.get(next).map(|it| (it.agent, it.request.clone())))
        {
            if to == me {
                agent.take_request(&request);
                open.push((next, request.call));
            }
            next += 1;
        }
        agent.advance();
        if !open.is_empty() || agent.has_work() {
            idle_exit = ports().deadline(IDLE_EXIT);
        }
        open.retain(|(connection, call)| {
            let Some(report) = agent.answer(call) else { return true };
            let _ = step("reply", Path::new("to a client"));
            CONNECTIONS.with_borrow_mut(|all| {
                all[*connection].report = Some(report);
                world::with(|world| world.wake(all[*connection].client));
            });
            false
        });
    }
}
