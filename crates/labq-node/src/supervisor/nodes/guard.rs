//! The outer process of a part. It carries the inner one's messages and output, and kills all that
//! the inner one has started if that process or the supervisor dies.

use std::io::{self, BufWriter, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use labq_core::UserError;
use labq_core::run::ProcessId;
use labq_store::Result;
use rustix::process::Signal;

use super::messages::{EVENT, HEARTBEAT, LINE, PROGRESS, PartEvent, PartOrder};
use crate::channel::Channel;
use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::processes;
use crate::signals::{self, Signals};
use crate::worker::TASK_COUNTS;

/// After this many heartbeats in a row are missing, the supervisor counts as dead. They are counted
/// and not timed, since Slurm may suspend a job.
const MISSED_HEARTBEATS: u32 = 30;
/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;

/// Runs the part that the first line of the standard input orders.
pub fn guard_part() -> Result<()> {
    // Slurm's signals are for the inner process, whose last words must still get through.
    let _signals = Signals::install()?;
    let (sender, lines) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        io::stdin().lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line))
    })?;
    let Some(first) = next_message(&lines) else { return Ok(()) };
    let order: PartOrder = serde_json::from_str(&first).map_err(io::Error::from)?;

    let (ours, theirs) = UnixStream::pair()?;
    // The writer stays open here, so that the pipe is readable only when it holds output.
    let (pipe, writer) = io::pipe()?;
    let mut command = environment(&order).command(std::env::current_exe()?);
    command.args(["part", "--inner"]).stdin(OwnedFd::from(theirs)).process_group(0);
    let mut child = command.stdout(writer.try_clone()?).stderr(writer.try_clone()?).spawn()?;
    drop(command);
    let inner = processes::identify(child.id());
    let (socket, watched) = (ours.try_clone()?, inner.clone());
    thread::Builder::new().spawn(move || pass_commands(first, &lines, &socket, &watched))?;

    let passed = pass_output(Channel::new(ours), pipe);
    if passed.is_err() {
        kill(&inner);
    }
    let status = child.wait()?;
    if !status.success() {
        processes::kill_started_by(&inner);
        let message = format!("the process that watched the program ended with {status}");
        return Err(UserError::new(message, "`labq run` starts it again").into());
    }
    Ok(passed?)
}

/// Returns the variables of the first node, with this node's rank and GPUs.
fn environment(order: &PartOrder) -> Environment {
    let mut environment = Environment::own();
    for name in TASK_COUNTS {
        environment.remove(name);
    }
    environment.extend(&order.job_variables);
    for name in ["SLURM_NODEID", "SLURM_PROCID"] {
        environment.set(name, order.rank.to_string().into());
    }
    // Where Slurm gives out whole nodes, it lists more GPUs than the job has asked for.
    if order.gpus > 0 {
        for (name, list) in environment.pick(&DEVICE_VARIABLES) {
            let own: Vec<&str> = list.split(',').take(order.gpus as usize).collect();
            environment.set(&name, own.join(",").into());
        }
    }
    environment
}

/// Waits for the supervisor's next message. Returns `None` if it has hung up or is dead.
fn next_message(lines: &Receiver<String>) -> Option<String> {
    let mut missed = 0;
    while missed < MISSED_HEARTBEATS {
        match lines.recv_timeout(HEARTBEAT) {
            Ok(line) if line.is_empty() => missed = 0,
            Ok(line) => return Some(line),
            Err(RecvTimeoutError::Timeout) => missed += 1,
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    None
}

/// Passes the supervisor's messages on. When no more can come, it ends the whole part.
fn pass_commands(first: String, lines: &Receiver<String>, mut to: &UnixStream, inner: &ProcessId) {
    for line in [first].into_iter().chain(std::iter::from_fn(|| next_message(lines))) {
        // If the inner process has gone, its closed socket reports that.
        let _ = to.write_all(format!("{line}\n").as_bytes());
    }
    kill(inner);
    // The other thread may be writing to an output that nobody reads.
    std::process::exit(0);
}

fn kill(inner: &ProcessId) {
    processes::signal(inner, Signal::STOP);
    processes::kill_started_by(inner);
    processes::signal(inner, Signal::KILL);
}

/// Passes on the output and the events of the inner process, until that has exited.
fn pass_output(mut channel: Channel, pipe: PipeReader) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut unsent = Vec::new();
    loop {
        let has_events = signals::readable(&[channel.as_fd(), pipe.as_fd()], None)[0];
        let events =
            if has_events { channel.receive::<PartEvent>().ok() } else { Some(Vec::new()) };
        // What was printed before an event is in the pipe by now.
        (&pipe).take(rustix::io::ioctl_fionread(&pipe)?).read_to_end(&mut unsent)?;
        if has_events || unsent.len() > LONGEST_LINE {
            end_line(&mut unsent);
        }
        let sent = write_lines(&unsent, &mut out)?;
        unsent.drain(..sent);
        for event in events.iter().flatten() {
            out.write_all(&[&[EVENT][..], &serde_json::to_vec(event)?, b"\n"].concat())?;
        }
        out.flush()?;
        if events.is_none() {
            return Ok(());
        }
    }
}

fn end_line(output: &mut Vec<u8>) {
    if output.last().is_some_and(|last| *last != b'\n') {
        output.push(b'\n');
    }
}

/// Writes the complete lines of `output`, and returns how many of its bytes those were.
fn write_lines(output: &[u8], out: &mut impl Write) -> io::Result<usize> {
    let mut rest = output;
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let (kind, ending) = match rest[end..] {
            // A newline may be about to follow.
            [b'\r'] => break,
            [b'\r', b'\n', ..] => (LINE, 2),
            [b'\r', ..] => (PROGRESS, 1),
            _ => (LINE, 1),
        };
        if kind == LINE || end > 0 {
            out.write_all(&[&[kind], &rest[..end], b"\n"].concat())?;
        }
        rest = &rest[end + ending..];
    }
    Ok(output.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_are_passed_on() {
        let output = b"a\n\n\r1%\r2%\r\nb\r";
        let mut out = Vec::new();
        assert_eq!(write_lines(output, &mut out).unwrap(), output.len() - 2);
        assert_eq!(out, b"|a\n|\n~1%\n|2%\n");
    }
}
