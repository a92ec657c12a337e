//! Asking a program that may hang.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// A daemon that the program started may hold its output open for ever.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Reads in the background, and shows what it reads if `echoes`.
fn listen(mut reader: io::PipeReader, echoes: bool) -> io::Result<mpsc::Receiver<Vec<u8>>> {
    let (sender, pieces) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            let _ = io::stderr().write_all(if echoes { &buffer[..length] } else { &[] });
            if sender.send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    })?;
    Ok(pieces)
}

fn gather(pieces: &mpsc::Receiver<Vec<u8>>) -> String {
    let end = Instant::now() + LAST_WORDS;
    let rest = || pieces.recv_timeout(end.saturating_duration_since(Instant::now())).ok();
    String::from_utf8_lossy(&std::iter::from_fn(rest).flatten().collect::<Vec<u8>>()).into_owned()
}

/// Lets it talk with the user, and gives its exit status and its standard error.
pub fn overhear(mut command: Command) -> io::Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    let mut child = command.stdout(Stdio::null()).stderr(writer).spawn()?;
    drop(command);
    let pieces = listen(reader, true)?;
    Ok((child.wait()?, gather(&pieces)))
}

/// Gives its exit status, and its standard output and error as one text.
pub fn ask(mut command: Command, patience: Duration) -> io::Result<(ExitStatus, String)> {
    let (reader, writer) = io::pipe()?;
    let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let pieces = listen(reader, false)?;
    Ok((wait(child, patience)?, gather(&pieces)))
}

/// The same for one that reads `input`. If it hangs, all that it has started is ended with it.
pub fn feed(
    mut command: Command,
    input: String,
    patience: Duration,
) -> io::Result<(ExitStatus, String)> {
    let ((reader, writer), (from_input, mut to_input)) = (io::pipe()?, io::pipe()?);
    command.process_group(0).stdin(from_input).stdout(writer.try_clone()?).stderr(writer);
    let child = command.spawn()?;
    drop(command);
    // It need not read any of it.
    std::thread::Builder::new().spawn(move || to_input.write_all(input.as_bytes()))?;
    let (pieces, group) = (listen(reader, false)?, Pid::from_child(&child));
    let status = wait(child, patience).inspect_err(|_| {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    })?;
    Ok((status, gather(&pieces)))
}

/// Gives its exit status, all of its standard output or else an error, and its standard error.
pub fn ask_apart(command: Command, patience: Duration) -> io::Result<(ExitStatus, String, String)> {
    let (status, output, errors) = ask_until(command, patience, None)?;
    Ok((status, String::from_utf8_lossy(&output).into_owned(), errors))
}

/// The same for a program whose output is whole once it has said `last_words`, or has failed.
pub fn ask_until(
    mut command: Command,
    patience: Duration,
    last_words: Option<&str>,
) -> io::Result<(ExitStatus, Vec<u8>, String)> {
    let ((output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?);
    let child = command.stdin(Stdio::null()).stdout(to_output).stderr(to_errors).spawn()?;
    drop(command);
    let (output, errors) = (listen(output, false)?, listen(errors, false)?);
    let (status, mut whole) = (wait(child, patience)?, Vec::new());
    while !last_words.is_some_and(|words| whole.ends_with(words.as_bytes()) || !status.success()) {
        match output.recv_timeout(patience) {
            Ok(piece) => whole.extend(piece),
            Err(RecvTimeoutError::Timeout) => return Err(silence(patience)),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok((status, whole, gather(&errors)))
}

fn silence(patience: Duration) -> io::Error {
    io::Error::new(
        io::ErrorKind::TimedOut,
        format!("no answer within {} seconds", patience.as_secs()),
    )
}

fn wait(mut child: Child, patience: Duration) -> io::Result<ExitStatus> {
    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_micros(200));
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if Instant::now() > deadline {
            // Waited for elsewhere, since one that is stuck in a driver outlasts any signal.
            let _ = child.kill();
            let _ = std::thread::Builder::new().spawn(move || child.wait());
            return Err(silence(patience));
        }
        std::thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(50));
    }
}
