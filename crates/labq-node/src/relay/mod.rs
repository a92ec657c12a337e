//! The relay's main loop: a host's end of a client's SSH channel.

mod answer;
pub mod frame;
mod login;
mod prepare;
pub mod requests;

use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use labq_engine::wire::{Incoming, Reply};
use labq_store::Result;

use crate::{logging, sys};
use login::Login;
pub use login::{environment, slurm};

const HEARTBEAT: Duration = Duration::from_secs(1);
const CANARY_LIFE: Duration = Duration::from_secs(120);

/// Answers requests on standard output until standard input ends.
pub fn serve() -> Result<()> {
    let mut input = io::stdin().lock();
    // Rust's own handle would flush at each line feed in a file's bytes.
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let binary = std::env::current_exe()?;
    write!(output, "\n{} {}\n", frame::GREETING, binary.display())?;
    let mut login = Login::new()?;

    // The heartbeat begins with a request's first byte, since a large one can be long in coming.
    while input.fill_buf().is_ok_and(|buffered| !buffered.is_empty()) {
        let reply = std::thread::scope(|scope| {
            let (notes, pending_notes) = mpsc::channel::<String>();
            let output = &mut output;
            let send_heartbeats = move || loop {
                let note = pending_notes.recv_timeout(HEARTBEAT);
                if note == Err(RecvTimeoutError::Disconnected)
                    || frame::write_frame(output, &[], note.unwrap_or_default().as_bytes()).is_err()
                {
                    break;
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, send_heartbeats)?;
            let (json, bytes) = frame::read_frame(&mut input)?;
            let request = Incoming::parse(&json)?;
            let say = |note: &str| drop(notes.send(note.to_owned()));
            logging::forward_during(notes.clone(), || login.answer(request, &bytes, &say))
        });
        let Reply { json, bytes } = reply.unwrap_or_else(|error| Reply::error(&error));
        frame::write_frame(&mut output, &json, &bytes)?;
    }
    Ok(())
}

/// Runs the canary, which leaves its session as the agent does and then only sleeps. It shows
/// whether a process outlives a logout.
pub fn run_canary() {
    sys::close_inherited_files();
    let _ = rustix::process::setsid();
    std::thread::sleep(CANARY_LIFE);
}
