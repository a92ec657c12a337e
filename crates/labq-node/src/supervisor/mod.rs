//! Runs the attempts of one submission, one after another, and records how each ended.
//!
//! A supervisor outlives the agent that started it: it then sees its attempt through and exits.

mod bisect;
mod container_exit;
mod data_watch;
mod earlier_results;
mod echo;
mod execution;
mod exit_reason;
mod host_submission;
mod inbox;
mod job_context;
mod monitor;
mod preload;
mod publisher;
mod runner;
mod sampler;
mod work_dirs;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError, mpsc};

use labq_core::UserError;
use labq_store::{Result, Store, ledger};
use rustix::fs::Mode;

use crate::channel::Channel;
use crate::protocol::{SupervisorCommand, SupervisorEvent};
use crate::signals::Signals;
pub(crate) use exit_reason::fault;
pub(crate) use host_submission::{Attempt, HostSubmission, work_folder};
use inbox::Inbox;
use runner::{RunResources, Runner};

/// The command that calls [`serve`] with these arguments and an empty environment, and the channel
/// to it. Drop the command once it is spawned, or the channel would not close with the supervisor.
pub(crate) fn command(
    binary: &Path,
    store: &Path,
    number: u32,
    token: &str,
    umask: u32,
    host_setup: Option<&str>,
) -> io::Result<(Command, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(binary);
    command.arg("supervise").arg(store);
    command.args([&number.to_string(), token, &umask.to_string()]).args(host_setup);
    command.env_clear().stdin(OwnedFd::from(theirs)).process_group(0);
    Ok((command, Channel::new(ours)))
}

/// Takes orders on its standard input, which is a socket. `station` is this host's name in a
/// submission from another machine.
pub fn serve(
    store: &Path,
    number: u32,
    token: &str,
    umask: u32,
    host_setup: Option<&str>,
) -> Result<()> {
    let signals = Signals::install()?;
    rustix::process::umask(Mode::from_bits_truncate(umask as _));
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let events = Mutex::new(Channel::new(socket.try_clone()?));
    let notify = |event: SupervisorEvent| {
        // Without an agent, the records on disk tell the next one.
        let _ = events.lock().unwrap_or_else(PoisonError::into_inner).send(&event);
    };
    let mut inbox = Inbox::new(signals, Channel::new(socket));

    let store = Store::open(store)?;
    let submission = ledger::read_submission(&store, number, token)?.ok_or_else(|| {
        let message = format!("{} has no submission {number}", store.state().display());
        UserError::new(message, "run `labq run` again")
    })?;
    let host_submission =
        HostSubmission::new(&store, number, submission.at(host_setup), host_setup)?;
    let mut runner = Runner::new(&host_submission);

    std::thread::scope(|scope| {
        let (publish, successes) = mpsc::channel();
        let report = |run, exit| notify(SupervisorEvent::Ended { run, exit });
        std::thread::Builder::new()
            .spawn_scoped(scope, move || publisher::serve(&successes, report))?;
        while let Some(SupervisorCommand::Start { run, attempt, cores, gpus, allotment }) =
            inbox.next_start()
        {
            inbox.is_in_slurm_job = allotment.is_some();
            let grant =
                RunResources { cores, gpus, allotment, leases: std::mem::take(&mut inbox.leases) };
            let attempt = host_submission.attempt(run, attempt);
            let ran =
                attempt.and_then(|attempt| Ok((runner.run(&attempt, grant, &mut inbox)?, attempt)));
            inbox.is_in_slurm_job = false;
            inbox.close_log();
            match ran {
                Ok((exit, attempt)) if exit.is_success() => {
                    notify(SupervisorEvent::Released { run });
                    // The publisher lives for as long as this sender does.
                    let _ = publish.send(attempt);
                }
                Ok((exit, _)) => report(run, exit),
                Err(error) => report(run, fault(&error)),
            }
        }
        Ok(())
    })
}
