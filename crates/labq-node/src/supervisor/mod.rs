//! The supervisor's main function, and all that it takes to run one attempt's program.
//!
//! A supervisor outlives the agent that started it. It then finishes its attempt and exits.

mod bisect;
mod container_exit;
mod data_watch;
mod earlier_results;
mod echo;
mod execution;
mod exit_reason;
mod external_watch;
mod folder_parts;
mod inbox;
mod input_backup;
mod job_context;
mod metric_watch;
mod monitor;
mod moved_project;
pub mod nodes;
mod old_tables;
mod own_programs;
mod possible_caches;
mod preload;
mod programs;
mod race_watch;
mod run_resources;
mod runner;
mod sampler;
mod sent_data;
mod shared_folder;
mod stall;
mod start_record;
mod work_dirs;
mod write_signs;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use labq_core::UserError;
use labq_engine::attempt::{self, Attempt, HostSubmission};
use labq_engine::messages::SupervisorEvent;
use labq_store::{Result, Store, ledger};
use rustix::fs::Mode;

use crate::channel::Channel;
use crate::os;
use crate::signals::Signals;
use inbox::Inbox;
use runner::{AttemptRunner, ProgramRunner};

/// How long successes pile up when they come faster than the disk takes them. One flush then serves
/// many.
const GATHER_SUCCESSES: Duration = Duration::from_millis(20);

/// Runs a supervisor, which takes commands on its standard input, a socket. `host` is this host's
/// name in a submission from another machine.
pub fn serve(store: &Path, number: u32, token: &str, umask: u32, host: Option<&str>) -> Result<()> {
    let signals = Signals::install()?;
    rustix::process::umask(Mode::from_bits_truncate(umask as _));
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let events = Mutex::new(Channel::new(socket.try_clone()?));
    let report = |event: SupervisorEvent| {
        // If the agent is gone, the next agent learns of the event from the records on disk.
        let _ = events.lock().unwrap_or_else(PoisonError::into_inner).send(&event);
    };
    let inbox = Inbox::new(signals, Channel::new(socket));

    let submission = open_submission(store, number, token, host)?;
    let mut runner = ProgramRunner { runner: AttemptRunner::new(&submission), inbox };

    std::thread::scope(|scope| {
        let (succeeded, successes) = mpsc::channel();
        std::thread::Builder::new().spawn_scoped(scope, move || publish(&successes, report))?;
        // The publisher lives for as long as the sender does.
        attempt::supervise(&submission, &mut runner, &report, &|done| drop(succeeded.send(done)));
        Ok(())
    })
}

fn open_submission(
    store: &Path,
    number: u32,
    token: &str,
    host: Option<&str>,
) -> Result<HostSubmission> {
    let store = Store::open(store)?;
    let submission = ledger::read_submission(&store, number, token)?.ok_or_else(|| {
        let message = format!("{} has no submission {number}", store.state().display());
        UserError::new(message, "run `labq run` again")
    })?;
    if let Some(local_dir) = &submission.local_dir {
        ledger::copy_outputs(&store, &Store::open(local_dir)?, number)?;
    }
    HostSubmission::new(os::ports().work_folders, &store, number, submission, host)
}

/// Publishes successful attempts while the next run goes on. Attempts that have piled up are
/// published together.
fn publish(successes: &Receiver<Attempt<'_>>, report: impl Fn(SupervisorEvent)) {
    let mut is_behind = false;
    while let Ok(first) = successes.recv() {
        if is_behind {
            std::thread::sleep(GATHER_SUCCESSES);
        }
        let waiting: Vec<Attempt<'_>> = [first].into_iter().chain(successes.try_iter()).collect();
        is_behind = waiting.len() > 1;
        for (attempt, exit) in waiting.iter().zip(attempt::publish(&waiting)) {
            report(SupervisorEvent::Ended { run: attempt.index, exit });
        }
    }
}
