//! Forwards a port of a running run, for as long as its attempt lasts.

use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::host::Host;
use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::run::{RunId, State};
use labq_core::text::{first_few, printable};
use labq_node::tunnel::{AttemptState, SlurmJob, TunnelRequest, WatchedAttempt};
use labq_store::attempt::AttemptName;
use labq_store::project_state::ProjectState;
use labq_store::{Error, Store};

use super::far_end;
use super::local_port::{self, LocalPort};
use super::tunnel::{News, Tunnel};
use crate::failure::{Outcome, Result, refuse};
use crate::workspace::Workspace;
use crate::{interrupt, selection, ui};

/// How often a port is tried while nothing listens on it.
const TRY_EVERY: Duration = Duration::from_secs(1);

/// Where a run's attempt is running.
struct Place {
    id: RunId,
    attempt: WatchedAttempt,
    /// The host, which on a cluster is the login node. It is `None` for this machine.
    host: Option<Host>,
    slurm_job: Option<SlurmJob>,
    cluster: Option<String>,
    /// The name of the host or the compute node.
    machine: String,
}

/// Forwards a port of the named run, or else its `{port}`, until the run stops or Ctrl-C.
pub fn forward_run(workspace: &Workspace, name: &str, port: Option<u16>) -> Result<Outcome> {
    let project_state = workspace.project_state()?;
    let place = locate(&project_state, &only_running(&project_state, name)?)?;
    let Some(host) = &place.host else { return show_local(&place, port) };
    let request = TunnelRequest {
        slurm_job: place.slurm_job.clone(),
        cluster: place.cluster.clone(),
        attempt: Some(place.attempt.clone()),
    };
    let tunnel = Tunnel::start(&mut far_end::command(&workspace.ssh, host, &request)?)?;
    interrupt::catch()?;
    match serve(tunnel, &place, port)? {
        Ending::Interrupted => return Ok(Outcome::Interrupted),
        Ending::AttemptEnded => {}
        // The end of a Slurm job also ends the far end, before that can say so.
        Ending::Broken(_) if has_stopped(workspace, &place) => {}
        Ending::Broken(UserError { message, help }) => {
            let message = format!("cannot forward from {}: {message}", place.machine);
            return Err(Error::Unavailable(UserError::new(message, help)).into());
        }
    }
    Ok(stopped(&place.id))
}

/// Why forwarding has ended.
enum Ending {
    Interrupted,
    AttemptEnded,
    Broken(UserError),
}

fn serve(mut tunnel: Tunnel, place: &Place, wanted: Option<u16>) -> Result<Ending> {
    let Place { id, machine, .. } = place;
    let spinner = ui::spinner("Waiting for the run's program");
    let mut local: Option<LocalPort> = None;
    let mut next_try = None;
    while !interrupt::take() {
        match tunnel.news() {
            Some(News::Ready { port, is_here }) => {
                spinner.finish_and_clear();
                let port = wanted.or(port).ok_or_else(|| has_no_port(id))?;
                // The program itself needs that number, if the host is this machine by another name.
                let opened = if is_here { LocalPort::any(port) } else { LocalPort::like(port) }?;
                ui::say(format_args!(
                    "Forwarding port {port} of {id} on {machine}. Ctrl-C ends it."
                ));
                ui::result(opened.address())?;
                tunnel.try_port(port);
                local = Some(opened);
            }
            Some(News::Listening { port, is_listening: false }) => {
                ui::say(format_args!(
                    "Nothing listens on port {port} of {machine} yet. The address works once \
                     something does; `labq logs {id}` may name another port."
                ));
                next_try = Some(Instant::now());
            }
            Some(News::Listening { port, is_listening: true }) => {
                ui::say(format_args!("Port {port} answers now."));
                next_try = None;
            }
            Some(News::AttemptEnded) => return Ok(Ending::AttemptEnded),
            Some(News::Broken(cause)) => return Ok(Ending::Broken(cause)),
            None => {}
        }
        for (port, socket) in local_port::accept(local.as_slice()) {
            tunnel.connect(socket, port.remote)?;
        }
        if let Some(local) = &local
            && next_try.is_some_and(|due| Instant::now() >= due)
        {
            tunnel.try_port(local.remote);
            next_try = Some(Instant::now() + TRY_EVERY);
        }
    }
    Ok(Ending::Interrupted)
}

/// Prints the address of a run that needs no forwarding.
fn show_local(place: &Place, wanted: Option<u16>) -> Result<Outcome> {
    let pause = || {
        std::thread::sleep(WatchedAttempt::LOOK_EVERY);
        true
    };
    let AttemptState::Running { port } = place.attempt.await_program(pause) else {
        return Ok(stopped(&place.id));
    };
    let port = wanted.or(port).ok_or_else(|| has_no_port(&place.id))?;
    ui::say(format_args!("{} runs on this machine, so its port needs no forwarding.", place.id));
    ui::result(local_port::address(port))?;
    Ok(Outcome::Success)
}

fn stopped(id: &RunId) -> Outcome {
    ui::say(format_args!("{id} has stopped running; `labq status {id}` says how."));
    Outcome::Success
}

fn has_no_port(id: &RunId) -> UserError {
    UserError::new(format!("{id} has no {{port}}"), format!("name one: `labq forward {id} 6006`"))
}

/// Returns whether the attempt is known to be over.
fn has_stopped(workspace: &Workspace, place: &Place) -> bool {
    let Ok(project_state) = workspace.project_state() else { return false };
    project_state.inventory.get(&place.id).is_none_or(|found| {
        let progress = &found.run.progress;
        let supervisor = progress.placement.as_ref().map(|placement| &placement.supervisor);
        progress.cancel_requested || supervisor != Some(&place.attempt.supervisor)
    })
}

/// Returns the one running run among those that a name stands for.
fn only_running<'a>(project_state: &'a ProjectState, name: &str) -> Result<RunRef<'a>> {
    let named = selection::named(project_state, &[name.to_owned()])?;
    let running: Vec<_> = named.iter().filter(|it| it.run.state() == State::Running).collect();
    let name = printable(name);
    match (running.as_slice(), named.as_slice()) {
        ([only], _) => Ok(**only),
        ([], [only]) => {
            let (id, state) = (only.id(), only.run.state());
            let help = match (state, &only.run.unknown_reason) {
                (State::Queued, _) => {
                    format!("try again when it runs; `labq why {id}` says why it waits")
                }
                (_, Some(UnknownReason::Foreign)) => "forward it where it was submitted".to_owned(),
                (_, Some(_)) => "try again when its host answers, or after `labq login`".to_owned(),
                _ => "only a running run has ports; `labq status` lists those".to_owned(),
            };
            refuse(format!("{id} is not running: its state is {state}"), help)
        }
        ([], _) => {
            refuse(format!("no run of {name} is running"), "`labq status` shows their states")
        }
        _ => refuse(
            format!("{name} has several running runs"),
            format!("name one of {}", first_few(running.iter().map(|found| found.id()), 5)),
        ),
    }
}

fn locate(project_state: &ProjectState, found: &RunRef<'_>) -> Result<Place> {
    let (id, progress) = (found.id(), &found.run.progress);
    let (Some(submission), Some(ledger_ref), Some(placement)) =
        (project_state.submission_of(found.run), found.run.ledger_ref(), &progress.placement)
    else {
        return refuse(format!("labq does not know where {id} runs"), "try again in a moment");
    };
    let host_setup = progress.host.as_ref().and_then(|host| submission.host_setup(host));
    let store = match host_setup {
        Some(host_setup) => Store::unchecked_at(&host_setup.store),
        None => project_state.store.clone(),
    };
    let name = AttemptName {
        id: id.clone(),
        submission: ledger_ref.submission,
        attempt: progress.attempts,
    };
    let allocation = placement.allocation.as_ref();
    let host = host_setup.map(|host_setup| &host_setup.host);
    let machine = allocation.map(|it| it.node.as_str()).or(host.map(Host::name));
    Ok(Place {
        id,
        attempt: WatchedAttempt {
            folder: name.folder(&store).into_path(),
            supervisor: placement.supervisor.clone(),
        },
        host: host.filter(|host| allocation.is_some() || !host.is_local()).cloned(),
        slurm_job: allocation.map(|it| SlurmJob::Id { id: it.id.clone(), node: it.node.clone() }),
        cluster: submission.cluster().and_then(|plan| plan.cluster.clone()),
        machine: printable(machine.unwrap_or_default()),
    })
}
