//! This machine's end of a tunnel.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::text::one_line;
use labq_node::tunnel::{Connections, Message, loopback_identity};

/// How long the far end gets to end by itself.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// What the far end has to tell.
#[derive(Debug)]
pub enum News {
    /// Connections can be made. `is_here` says that the far end has this machine's own loopback.
    Ready {
        port: Option<u16>,
        is_here: bool,
    },
    Listening {
        port: u16,
        is_listening: bool,
    },
    AttemptEnded,
    /// The tunnel is closed, for this reason.
    Broken(UserError),
}

/// A tunnel, which closes when this is dropped.
pub struct Tunnel {
    far_end: Child,
    stream: UnixStream,
    errors: File,
    connections: Arc<Connections>,
    messages: Receiver<Message>,
    last_id: u32,
}

impl Tunnel {
    /// Starts the far end, and does not wait for it.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let (stream, theirs) = UnixStream::pair()?;
        let errors = tempfile::tempfile()?;
        let connections = Connections::new(stream.try_clone()?);
        let (input, reader) = (stream.try_clone()?, Arc::clone(&connections));
        let (sender, messages) = mpsc::channel();
        std::thread::Builder::new().spawn(move || read_messages(input, &reader, &sender))?;

        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // Ctrl-C must not reach it, so that it ends in order when its input does.
        let far_end = command.stderr(errors.try_clone()?).process_group(0).spawn();
        // The command would keep the stream open.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok(Self { far_end: far_end?, stream, errors, connections, messages, last_id: 0 })
    }

    /// Joins a socket to a port of the far end.
    pub fn connect(&mut self, socket: TcpStream, port: u16) -> io::Result<()> {
        self.last_id = self.last_id.wrapping_add(1);
        let id = self.last_id;
        self.connections.add(id, move |connections| {
            connections.send(&Message::Open { id, port }).map(|()| socket)
        })
    }

    /// Has the far end try a port. If nothing listens there, that comes as news.
    pub fn try_port(&mut self, port: u16) {
        self.last_id = self.last_id.wrapping_add(1);
        let id = self.last_id;
        for message in [Message::Open { id, port }, Message::Close(id)] {
            // A broken tunnel comes as news too.
            let _ = self.connections.send(&message);
        }
    }

    /// Returns the next news, if there is any yet.
    pub fn news(&mut self) -> Option<News> {
        Some(match self.messages.try_recv() {
            Ok(Message::Ready { loopback, port }) => {
                News::Ready { port, is_here: loopback.is_some() && loopback == loopback_identity() }
            }
            Ok(Message::Listening { port, is_listening }) => News::Listening { port, is_listening },
            Ok(Message::AttemptEnded) => News::AttemptEnded,
            Ok(_) | Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => News::Broken(self.cause_of_end()),
        })
    }

    fn cause_of_end(&mut self) -> UserError {
        self.close();
        let mut bytes = Vec::new();
        let _ = self.errors.rewind().and_then(|()| self.errors.read_to_end(&mut bytes));
        let said = String::from_utf8_lossy(&bytes);
        if said.contains("Session open refused") {
            UserError::new(
                "the host allows no further channel on the connection",
                "close a shell that you have there, or ask its admin to raise MaxSessions",
            )
        } else if said.contains("unrecognized subcommand") {
            UserError::new("the labq on the host cannot forward ports", "upgrade it")
        } else {
            let lines: Vec<&str> =
                said.lines().filter(|line| !line.starts_with("help: ")).collect();
            let last = lines[lines.len().saturating_sub(3)..].join("\n");
            let cause = match one_line(last.trim_start_matches("error: ")) {
                nothing if nothing.is_empty() => "the connection dropped".to_owned(),
                cause => cause,
            };
            UserError::new(cause, "check it with `labq status`, and try again")
        }
    }

    fn close(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Write);
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while Instant::now() < deadline && matches!(self.far_end.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.far_end.kill();
        let _ = self.far_end.wait();
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.close();
    }
}

/// Hands each message to its connection, or else to `others`, until the stream ends.
fn read_messages(input: UnixStream, connections: &Connections, others: &Sender<Message>) {
    let lines = BufReader::new(input).split(b'\n').map_while(Result::ok);
    let is_first = |message: &Option<Message>| {
        matches!(message, Some(Message::Ready { .. } | Message::AttemptEnded))
    };
    // A login's start-up files may print anything. Later, a line that is no message ends the tunnel.
    let messages = lines.map(|line| Message::from_line(&line)).skip_while(|it| !is_first(it));
    for message in messages.map_while(|message| message) {
        if let Some(other) = connections.receive(message) {
            let _ = others.send(other);
        }
    }
    connections.close_all();
}
