//! Asking a program that may hang.

use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// A daemon that the program started may hold its output open for ever.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Gives its exit status, and its standard output and error as one text.
pub fn ask(mut command: Command, patience: Duration) -> io::Result<(ExitStatus, String)> {
    let (mut reader, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let (sender, pieces) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = reader.read(&mut buffer)
            && sender.send(buffer[..length].to_vec()).is_ok()
        {}
    })?;

    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_micros(200));
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() > deadline {
            // Waited for elsewhere, since one that is stuck in a driver outlasts any signal.
            let _ = child.kill();
            let _ = std::thread::Builder::new().spawn(move || child.wait());
            let message = format!("no answer within {} seconds", patience.as_secs());
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        std::thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(50));
    };
    let end = Instant::now() + LAST_WORDS;
    let rest = || pieces.recv_timeout(end.saturating_duration_since(Instant::now())).ok();
    let output: Vec<u8> = std::iter::from_fn(rest).flatten().collect();
    Ok((status, String::from_utf8_lossy(&output).into_owned()))
}
