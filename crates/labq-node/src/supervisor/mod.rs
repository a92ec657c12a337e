//! Runs the attempts of one submission, one after another, and records how each ended.
//!
//! A supervisor outlives the agent that started it: it then sees its attempt through and exits.

mod assignment;
mod echo;
mod execution;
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
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use labq_core::Refusal;
use labq_store::{Result, Tree, ledger};
use rustix::fs::Mode;

use crate::channel::Channel;
use crate::processes;
use crate::protocol::{Notice, Order};
use crate::signals::Signals;
pub(crate) use assignment::{Assignment, Attempt, work_folder};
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
    let channel = Some(Channel::new(socket));
    let mut inbox =
        Inbox { signals, channel, orders: Vec::new(), leases: Vec::new(), is_in_slurm_job: false };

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

/// Orders and signals.
struct Inbox {
    signals: Signals,
    /// `None` once the agent has nothing more to say.
    channel: Option<Channel>,
    orders: Vec<Order>,
    /// Those that came with the latest order to start.
    leases: Vec<OwnedFd>,
    /// An attempt is under way for a Slurm worker.
    is_in_slurm_job: bool,
}

impl Inbox {
    /// Returns when there is an order, a signal or a child that has ended.
    fn wait(&mut self, timeout: Option<Duration>) {
        self.wait_also(None, timeout);
    }

    /// The same, or when another socket can be read, which it says.
    fn wait_also(&mut self, other: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> bool {
        let sockets: Vec<_> = self.channel.iter().map(Channel::as_fd).chain(other).collect();
        let mut ready = self.signals.wait(&sockets, timeout);
        let has_spoken = other.is_some() && ready.pop() == Some(true);
        if ready == [true] {
            match self.channel.as_mut().map(Channel::receive) {
                Some(Ok(orders)) => {
                    self.orders.extend(orders);
                    self.leases.extend(self.channel.iter_mut().flat_map(Channel::take_files));
                }
                // The worker was killed, so its job has ended and the run is free to start again.
                _ if self.is_in_slurm_job => {
                    processes::kill_started_by(&processes::myself());
                    // Without unwinding, which would delete the run's files in its working copy.
                    std::process::exit(1);
                }
                _ => self.channel = None,
            }
        }
        has_spoken
    }

    fn next_start(&mut self) -> Option<Order> {
        while !self.signals.is_shutting_down() {
            if let Some(next) =
                self.orders.iter().position(|order| matches!(order, Order::Start { .. }))
            {
                // Those before it cancel runs that have ended.
                return self.orders.drain(..=next).next_back();
            }
            self.channel.as_ref()?;
            self.wait(None);
        }
        None
    }

    fn is_stopping(&self, index: u32) -> bool {
        self.is_cancelled(index) || self.signals.is_shutting_down()
    }

    fn is_cancelled(&self, index: u32) -> bool {
        self.signals.is_cancelled()
            || self
                .orders
                .iter()
                .any(|order| matches!(order, Order::Cancel { run } if *run == index))
    }
}
