//! Runs the attempts of one submission, one after another, and records how each ended.
//!
//! A supervisor outlives the agent that started it: it then sees its attempt through and exits.

mod assignment;
mod container_exit;
mod data_watch;
mod earlier_results;
mod echo;
mod execution;
mod inbox;
mod kit;
mod preload;
mod publisher;
mod runner;
mod sampler;
mod sifting;
mod verdict;
mod watch;
mod workplace;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError, mpsc};

use labq_core::Refusal;
use labq_store::{Result, Tree, ledger};
use rustix::fs::Mode;

use crate::channel::Channel;
use crate::protocol::{Notice, Order};
use crate::signals::Signals;
pub(crate) use assignment::{Assignment, Attempt, work_folder};
use inbox::Inbox;
use runner::{Grant, Runner};
pub(crate) use verdict::fault;

/// The command that calls [`serve`] with these arguments and an empty environment, and the channel
/// to it. Drop the command once it is spawned, or the channel would not close with the supervisor.
pub(crate) fn command(
    binary: &Path,
    tree: &Path,
    number: u32,
    token: &str,
    umask: u32,
    station: Option<&str>,
) -> io::Result<(Command, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(binary);
    command.arg("supervise").arg(tree);
    command.args([&number.to_string(), token, &umask.to_string()]).args(station);
    command.env_clear().stdin(OwnedFd::from(theirs)).process_group(0);
    Ok((command, Channel::new(ours)))
}

/// Takes orders on its standard input, which is a socket. `station` is this host's name in a
/// submission from another machine.
pub fn serve(
    tree: &Path,
    number: u32,
    token: &str,
    umask: u32,
    station: Option<&str>,
) -> Result<()> {
    let signals = Signals::install()?;
    rustix::process::umask(Mode::from_bits_truncate(umask as _));
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let notices = Mutex::new(Channel::new(socket.try_clone()?));
    let notify = |notice: Notice| {
        // Without an agent, the records on disk tell the next one.
        let _ = notices.lock().unwrap_or_else(PoisonError::into_inner).send(&notice);
    };
    let mut inbox = Inbox::new(signals, Channel::new(socket));

    let tree = Tree::open(tree)?;
    let submission = ledger::read_submission(&tree, number, token)?.ok_or_else(|| {
        let message = format!("{} has no submission {number}", tree.state().display());
        Refusal::new(message, "run `labq run` again")
    })?;
    let assignment = Assignment::new(&tree, number, submission.at(station), station)?;
    let mut runner = Runner::new(&assignment);

    std::thread::scope(|scope| {
        let (publish, successes) = mpsc::channel();
        let report = |run, exit| notify(Notice::Ended { run, exit });
        std::thread::Builder::new()
            .spawn_scoped(scope, move || publisher::serve(&successes, report))?;
        while let Some(Order::Start { run, attempt, cores, gpus, allotment }) = inbox.next_start() {
            inbox.is_in_slurm_job = allotment.is_some();
            let grant = Grant { cores, gpus, allotment, leases: std::mem::take(&mut inbox.leases) };
            let attempt = assignment.attempt(run, attempt);
            let ran =
                attempt.and_then(|attempt| Ok((runner.run(&attempt, grant, &mut inbox)?, attempt)));
            inbox.is_in_slurm_job = false;
            inbox.close_log();
            match ran {
                Ok((exit, attempt)) if exit.is_success() => {
                    notify(Notice::Released { run });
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
