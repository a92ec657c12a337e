//! One user's queue on one machine.
//!
//! The agent decides what starts, and is the only writer of its submissions' journals. Secrets
//! aside, it holds nothing that the spool and the journals do not, so it can be killed at any moment.

mod active_submission;
mod listener;
mod load;
mod notifications;
mod orphan;
mod recovery;
mod scheduler;
mod supervisor_handle;
mod used_variables;

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use labq_core::remote::Role;
use labq_store::Result;

use crate::channel::Channel;
use crate::home::Home;
use crate::protocol::{AgentRequest, Call, PROTOCOL};
use crate::signals::Signals;
use crate::{log, sys};
use listener::Listener;
use scheduler::Dispatcher;

const IDLE_EXIT: Duration = Duration::from_secs(15);
const CHORES_EVERY: Duration = Duration::from_secs(3);
/// For what no socket announces: an orphan's end, a free card, another host's news.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const READ_DRIVE_EVERY: Duration = Duration::from_millis(500);

struct Client {
    channel: Channel,
    /// The call that it wants answered.
    call: Option<Call>,
}

/// Serves until it is idle or told to stop. Returns at once if another agent is serving.
pub fn serve(home: &Home) -> Result<()> {
    sys::close_inherited_files();
    // It fails only for a process that leads its own group, as when started by hand.
    let _ = rustix::process::setsid();
    let signals = Signals::install()?;
    let Some(mut door) = Listener::open(home)? else { return Ok(()) };
    let mut scheduler = Dispatcher::new(home.clone());
    let mut clients: Vec<Client> = Vec::new();
    let [mut last_busy, mut last_chores, mut last_reading] = [Instant::now(); 3];

    while !signals.is_shutting_down() && last_busy.elapsed() < IDLE_EXIT {
        let sockets = clients.iter().map(|client| client.channel.as_fd());
        let sockets: Vec<_> =
            [door.as_fd()].into_iter().chain(sockets).chain(scheduler.sockets()).collect();
        let timeout = match scheduler.must_look() {
            true => LOOK_EVERY,
            // With nothing in its care, it sleeps until it is called or leaves.
            false if scheduler.is_idle() => IDLE_EXIT.saturating_sub(last_busy.elapsed()),
            false => CHORES_EVERY,
        };
        let mut ready = signals.wait(&sockets, Some(timeout)).into_iter();

        let has_caller = ready.next() == Some(true);
        let spoke: Vec<bool> = ready.by_ref().take(clients.len()).collect();
        scheduler.hear_workers(ready);
        let mut spoke = spoke.into_iter();
        clients.retain_mut(|client| spoke.next() != Some(true) || hear(client, &mut scheduler));
        if has_caller {
            clients.extend(door.accept().map(|channel| Client { channel, call: None }));
        }
        if last_chores.elapsed() >= CHORES_EVERY {
            last_chores = Instant::now();
            door.mend();
            scheduler.drop_deleted();
            scheduler.look_around(None);
        }
        if last_reading.elapsed() >= READ_DRIVE_EVERY {
            last_reading = Instant::now();
            scheduler.learn(|batch| matches!(batch.role, Role::Claiming(_)));
        }
        scheduler.advance();

        if !clients.is_empty() || !scheduler.is_empty() {
            last_busy = Instant::now();
        }
        clients.retain(|client| !answer(client, &scheduler));
    }
    Ok(())
}

/// False if the client has left.
fn hear(client: &mut Client, scheduler: &mut Dispatcher) -> bool {
    match client.channel.receive::<AgentRequest>().map(|mut requests| requests.pop()) {
        Ok(None) => {}
        Ok(Some(request)) if request.protocol == PROTOCOL => {
            scheduler.look_around(Some(&request));
            match &request.call {
                Call::Cancel { store, ledger_refs } => scheduler.cancel(store, ledger_refs),
                Call::HandBack { store, ledger_refs } => scheduler.give_up(store, ledger_refs),
                Call::Report | Call::Watch { .. } => {}
            }
            client.call = Some(request.call);
        }
        // The report tells a client of another version whom it is talking to.
        Ok(Some(_)) => client.call = Some(Call::Report),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            log(format_args!("cannot understand a client: {error}"));
            client.call = Some(Call::Report);
        }
        Err(_) => return false,
    }
    true
}

/// False if the answer is not due yet.
fn answer(client: &Client, scheduler: &Dispatcher) -> bool {
    let is_due = match &client.call {
        None => false,
        Some(Call::Watch { store, submissions }) => !scheduler.is_moving(store, submissions),
        Some(Call::Report | Call::Cancel { .. } | Call::HandBack { .. }) => true,
    };
    if is_due {
        // A client that has left needs no answer.
        let _ = client.channel.send(&scheduler.report());
    }
    is_due
}
