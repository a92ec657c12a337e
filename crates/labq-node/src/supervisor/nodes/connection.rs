//! Starts the part on one node, and carries its messages and its output.

use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use labq_core::UserError;
use labq_core::nodes::output::Node;
use labq_store::Result;
use serde::Serialize;

use super::messages::{EVENT, HEARTBEAT, LINE, PROGRESS, PartEvent};

/// How much of a node's latest output is kept, to explain a failure.
const TAIL_BYTES: usize = 32 << 10;

/// What is heard of a part.
pub enum News {
    /// An event, with the end of the part's output so far.
    Event(PartEvent, String),
    /// The part has exited. The text is what it or `srun` complained of first.
    Gone(String),
}

/// The supervisor's end of a part's input. When it is dropped, the part kills what it has started.
pub struct Connection(Sender<String>);

/// The pipe to the attempt's log, which takes one whole line at a time.
pub type SharedLog = Arc<Mutex<PipeWriter>>;

impl Connection {
    /// Starts the part on `node`. From then on, `news` gets what is heard of it.
    pub fn open(node: &Node, log: &SharedLog, news: &Sender<(Node, News)>) -> Result<Self> {
        let mut command = command_for(node)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // The supervisor collects all of its children at the end of the attempt.
        let mut child = command.process_group(0).spawn().map_err(|error| {
            let message = format!("cannot start `{}`: {error}", command.get_program().display());
            UserError::new(message, "see that the target's `activate` leaves Slurm on the PATH")
        })?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("a part has no pipes").into());
        };
        let (sender, lines) = mpsc::channel();
        thread::Builder::new().spawn(move || feed(input, &lines))?;

        let listener = Listener { node: node.clone(), log: Arc::clone(log), news: news.clone() };
        let second = listener.clone();
        let complaint = thread::Builder::new().spawn(move || second.copy_errors(errors))?;
        thread::Builder::new().spawn(move || {
            listener.copy_output(output);
            listener.tell(News::Gone(complaint.join().unwrap_or_default()));
        })?;
        Ok(Self(sender))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        // If the part has gone, its closed output reports that.
        let _ = self.0.send(serde_json::to_string(message)?);
        Ok(())
    }
}

fn command_for(node: &Node) -> io::Result<Command> {
    let binary = std::env::current_exe()?;
    if node.rank == 0 {
        let mut command = Command::new(binary);
        command.arg("part");
        return Ok(command);
    }
    // Without `--overlap`, Slurm starts no part on a node while an earlier one is still there.
    let mut srun = Command::new("srun");
    srun.args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--whole", "--cpu-bind=none"]);
    srun.args(["--mpi=none", "--export=ALL", "--chdir=/"]);
    srun.arg(format!("--nodelist={}", node.name)).arg(binary).arg("part");
    // `srun` would ask this one node for the GPUs of all.
    srun.env_remove("SLURM_GPUS");
    Ok(srun)
}

/// Writes messages to a part, and an empty line whenever there is none. A slow disk must not keep
/// those back, hence the thread.
fn feed(mut input: ChildStdin, lines: &Receiver<String>) -> io::Result<()> {
    loop {
        let line = match lines.recv_timeout(HEARTBEAT) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => String::new(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        input.write_all(format!("{line}\n").as_bytes())?;
    }
}

/// Reads what one part writes.
#[derive(Clone)]
struct Listener {
    node: Node,
    log: SharedLog,
    news: Sender<(Node, News)>,
}

impl Listener {
    fn tell(&self, news: News) {
        // Nobody listens once the supervisor has given up on the part.
        let _ = self.news.send((self.node.clone(), news));
    }

    fn log(&self, line: &[u8]) {
        let labelled = [self.node.label().as_bytes(), line].concat();
        // The supervisor reports a log that takes no more.
        let _ = self.log.lock().unwrap_or_else(PoisonError::into_inner).write_all(&labelled);
    }

    fn copy_output(&self, output: impl Read) {
        let mut tail = Vec::new();
        for frame in BufReader::new(output).split(b'\n').map_while(io::Result::ok) {
            if let Some(Ok(event)) = frame.strip_prefix(&[EVENT]).map(serde_json::from_slice) {
                self.tell(News::Event(event, String::from_utf8_lossy(&tail).into_owned()));
                continue;
            }
            let line = match frame.split_first() {
                Some((&LINE, text)) => [text, b"\n"].concat(),
                Some((&PROGRESS, text)) => [text, b"\r"].concat(),
                // A site's prolog may print too.
                _ => [&frame[..], b"\n"].concat(),
            };
            self.log(&line);
            tail.extend(line);
            if tail.len() > 2 * TAIL_BYTES {
                tail.drain(..tail.len() - TAIL_BYTES);
            }
        }
    }

    /// Copies the messages of `srun` and of the part itself, and returns the first error.
    fn copy_errors(&self, errors: impl Read) -> String {
        let mut first = String::new();
        for line in BufReader::new(errors).split(b'\n').map_while(io::Result::ok) {
            self.log(&[&line[..], b"\n"].concat());
            let line = String::from_utf8_lossy(&line);
            if first.is_empty() && line.contains("error") {
                first = line.into_owned();
            }
        }
        first
    }
}
