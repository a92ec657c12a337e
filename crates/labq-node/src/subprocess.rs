//! Runs a program that may hang, and reads its output.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::suspension;

/// How long output is still read after the program has exited. A daemon that the program started
/// may hold its output open for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// Whether a program's output is also copied to standard error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Echo {
    On,
    Off,
}

/// Reads a pipe in a thread, and returns the chunks as they come.
fn read_in_background(
    mut reader: io::PipeReader,
    echo: Echo,
) -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            if echo == Echo::On {
                let _ = io::stderr().write_all(&buffer[..length]);
            }
            if sender.send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    })?;
    Ok(chunks)
}

/// Returns as text the output that has come, or that comes within [`DRAIN_TIMEOUT`].
fn drain(chunks: &mpsc::Receiver<Vec<u8>>) -> String {
    let end = Instant::now() + DRAIN_TIMEOUT;
    let rest = || chunks.recv_timeout(end.saturating_duration_since(Instant::now())).ok();
    String::from_utf8_lossy(&std::iter::from_fn(rest).flatten().collect::<Vec<u8>>()).into_owned()
}

/// Runs a program that may talk with the user, and returns its exit status and its standard error.
pub fn run_capturing_stderr(mut command: Command) -> io::Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    let mut child = command.stdout(Stdio::null()).stderr(writer).spawn()?;
    drop(command);
    let chunks = read_in_background(reader, Echo::On)?;
    Ok((child.wait()?, drain(&chunks)))
}

/// Runs a program, and returns its exit status, and its standard output and error as one text.
pub fn ask(mut command: Command, timeout: Duration) -> io::Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let chunks = read_in_background(reader, Echo::Off)?;
    Ok((wait(child, timeout)?, drain(&chunks)))
}

/// Runs a program like [`ask`], with `input` as its standard input. If it hangs, all that it has
/// started is ended with it.
pub fn run_with_stdin(
    mut command: Command,
    input: String,
    timeout: Duration,
) -> io::Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    let (from_input, mut to_input) = io::pipe()?;
    command.process_group(0).stdin(from_input).stdout(writer.try_clone()?).stderr(writer);
    let child = command.spawn()?;
    drop(command);
    // A thread writes the input, since the program need not read any of it.
    std::thread::Builder::new().spawn(move || to_input.write_all(input.as_bytes()))?;
    let chunks = read_in_background(reader, Echo::Off)?;
    let group = Pid::from_child(&child);
    let status = wait(child, timeout);
    if status.is_err() {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    Ok((status?, drain(&chunks)))
}

/// Runs a program, and returns its exit status, its standard output and its standard error. It
/// fails rather than return only a part of the output.
pub fn run_capturing(
    command: Command,
    timeout: Duration,
) -> io::Result<(ExitStatus, String, String)> {
    let (status, output, errors) = run_capturing_until(command, timeout, None)?;
    Ok((status, String::from_utf8_lossy(&output).into_owned(), errors))
}

/// Runs a program like [`run_capturing`]. With `end_marker`, the output is whole once it ends with that
/// text, or once the program has failed.
pub fn run_capturing_until(
    mut command: Command,
    timeout: Duration,
    end_marker: Option<&str>,
) -> io::Result<(ExitStatus, Vec<u8>, String)> {
    let (output, to_output) = io::pipe()?;
    let (errors, to_errors) = io::pipe()?;
    let child = command.stdin(Stdio::null()).stdout(to_output).stderr(to_errors).spawn()?;
    drop(command);
    let output = read_in_background(output, Echo::Off)?;
    let errors = read_in_background(errors, Echo::Off)?;
    let status = wait(child, timeout)?;
    let mut whole = Vec::new();
    while !end_marker.is_some_and(|marker| whole.ends_with(marker.as_bytes()) || !status.success())
    {
        match output.recv_timeout(timeout) {
            Ok(chunk) => whole.extend(chunk),
            Err(RecvTimeoutError::Timeout) => return Err(timeout_error(timeout)),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok((status, whole, drain(&errors)))
}

fn timeout_error(timeout: Duration) -> io::Error {
    io::Error::new(
        io::ErrorKind::TimedOut,
        format!("no answer within {} seconds", timeout.as_secs()),
    )
}

/// Waits for the child, and kills it if it outlasts the timeout.
fn wait(mut child: Child, timeout: Duration) -> io::Result<ExitStatus> {
    let deadline = suspension::now() + timeout;
    let mut pause = Duration::from_micros(200);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if suspension::now() > deadline {
            // Another thread waits for the child, since one that is stuck in a driver outlasts any
            // signal.
            let _ = child.kill();
            let _ = std::thread::Builder::new().spawn(move || child.wait());
            return Err(timeout_error(timeout));
        }
        std::thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(50));
    }
}
