//! The agent's main loop: its socket and its clients, around the engine's [`Agent`].

pub(crate) mod cron;
mod listener;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use labq_engine::agent::{Agent, CHORES_EVERY};
use labq_engine::messages::{AgentRequest, Call, PROTOCOL};
use labq_engine::ports::Supervisors;
use labq_store::Result;

use crate::channel::Channel;
use crate::gpu::GpuAllocator;
use crate::home::Home;
use crate::os::{self, ChildSupervisors};
use crate::sys;
use listener::Listener;

/// How long the agent stays alive with no work and no client.
const IDLE_EXIT: Duration = Duration::from_secs(15);
/// The same after a reboot, until it has found work. The drive may be mounted late.
const BOOT_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// A labq command that has connected to the agent.
struct Client {
    channel: Channel,
    /// The call that the client is waiting to have answered.
    call: Option<Call>,
}

/// Runs the agent until it is idle or told to stop. It returns at once if another agent is serving.
pub fn serve(home: &Home) -> Result<()> {
    sys::close_inherited_files();
    // `setsid` fails only for a process that leads its own group, as when started by hand.
    let _ = rustix::process::setsid();
    let supervisors = ChildSupervisors::new()?;
    let Some(mut listener) = Listener::open(home)? else { return Ok(()) };
    let gpus = Box::new(GpuAllocator::default());
    let mut agent = Agent::new(os::ports(), (**home).clone(), &supervisors, gpus);
    let mut clients: Vec<Client> = Vec::new();
    let mut last_busy = Instant::now();
    let mut last_socket_check = Instant::now();
    let mut patience = if cron::reboots() > 0 { BOOT_PATIENCE } else { IDLE_EXIT };

    while !supervisors.is_shutting_down() && last_busy.elapsed() < patience {
        let mut sockets: Vec<_> = clients.iter().map(|client| client.channel.as_fd()).collect();
        sockets.push(listener.as_fd());
        // An idle agent wakes only to exit, unless it is still looking for work after a reboot.
        let until_exit = patience.saturating_sub(last_busy.elapsed());
        let idle_pause = if patience == IDLE_EXIT { until_exit } else { CHORES_EVERY };
        let timeout = agent.pause().unwrap_or(idle_pause);
        let mut ready = supervisors.wait_also(&sockets, timeout).into_iter();
        agent.handle_supervisor_events();

        // `ready` has one entry for each client, and then one for the listener.
        clients.retain_mut(|client| {
            let is_readable = ready.next() == Some(true);
            !is_readable || read_request(client, &mut agent).is_ok()
        });
        if ready.next() == Some(true)
            && let Some(channel) = listener.accept()
        {
            clients.push(Client { channel, call: None });
        }
        if last_socket_check.elapsed() >= CHORES_EVERY {
            last_socket_check = Instant::now();
            listener.rebind_if_deleted();
        }

        agent.advance();
        if !clients.is_empty() || agent.has_work() {
            (last_busy, patience) = (Instant::now(), IDLE_EXIT);
        }
        clients.retain(|client| {
            let Some(report) = client.call.as_ref().and_then(|call| agent.answer(call)) else {
                return true;
            };
            // A client that has left needs no answer.
            let _ = client.channel.send(&report);
            false
        });
    }
    Ok(())
}

/// Reads a client's request, and passes it to the agent. It fails if the client has left.
fn read_request(client: &mut Client, agent: &mut Agent<'_>) -> io::Result<()> {
    match client.channel.receive::<AgentRequest>().map(|mut requests| requests.pop()) {
        Ok(None) => {}
        Ok(Some(request)) if request.protocol == PROTOCOL => {
            agent.take_request(&request);
            client.call = Some(request.call);
        }
        // The report tells a client of another version whom it is talking to.
        Ok(Some(_)) => client.call = Some(Call::Report),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            log::warn!("cannot understand a client: {error}");
            client.call = Some(Call::Report);
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
