//! A session is one SSH channel to a host's relay.
//!
//! A server may allow a single channel on a connection, so labq commands take turns: one holds a
//! lock while its channel is open, and closes it when another says that it is waiting.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use labq_engine::wire::{Outgoing, Patience, Remove, Reply};
use labq_node::home::runtime_file;
use labq_node::relay::frame;
use labq_node::sys;

use super::bootstrap::{self, BootstrapOutcome};
use super::openssh::{self, AuthMode, ConnectError, Master};

/// How long a host may stay silent. The relay sends a heartbeat every second, but a login may run
/// slow start-up files.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a routine reply may take. A relay that is stuck on a dead drive still sends heartbeats.
const ROUTINE_WORK_TIMEOUT: Duration = Duration::from_secs(30);
const LONG_WORK_TIMEOUT: Duration = Duration::from_secs(300);
/// How long to wait for a turn. The command that has it may be suspended, or busy with other work.
const TURN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to keep trying while the server allows no further channel.
const BUSY_TIMEOUT: Duration = Duration::from_secs(15);
/// So many bytes can be written without anybody reading them.
pub const SURELY_BUFFERED: usize = 128 << 10;

/// An open channel to the relay on one host.
#[derive(Debug)]
pub struct Session {
    stream: BufReader<UnixStream>,
    ssh: Child,
    /// The relay's path on the host.
    pub binary: String,
    turn: Option<Turn>,
    is_broken: bool,
    /// The patience for the reply to a posted request, until that reply is read.
    posted: Option<Patience>,
    /// Whether this command will open no other channel.
    is_last: Cell<bool>,
}

/// One command's turn to have a channel to a host.
#[derive(Debug)]
struct Turn {
    _held: File,
    waiting: File,
}

impl Turn {
    /// Waits for the turn and takes it, or returns `None` if the wait times out.
    fn take(address: &str) -> Result<Option<Self>, ConnectError> {
        let held = File::create(runtime_file(address, "turn")?)?;
        let waiting = File::create(runtime_file(address, "waiting")?)?;
        let deadline = Instant::now() + TURN_TIMEOUT;
        // The holder of `waiting` is next, so a command that has just yielded cannot cut in.
        let mut is_next = false;
        while Instant::now() < deadline {
            is_next = is_next || waiting.try_lock().is_ok();
            if is_next && held.try_lock().is_ok() {
                waiting.unlock()?;
                return Ok(Some(Self { _held: held, waiting }));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(None)
    }

    /// Returns whether another command is waiting for the turn.
    fn is_wanted(&self) -> bool {
        if self.waiting.try_lock().is_err() {
            return true;
        }
        let _ = self.waiting.unlock();
        false
    }
}

impl Session {
    /// Connects to a host, waits for this command's turn, and starts the relay.
    pub fn open(address: &str, binary: Option<&str>, auth: AuthMode) -> Result<Self, ConnectError> {
        let mut master = Master::connect(address, auth)?;
        let turn = Turn::take(address)?;
        let started = Instant::now();
        loop {
            let error = match Self::through(&master, binary) {
                Ok(mut session) => {
                    session.turn = turn;
                    return Ok(session);
                }
                Err(error) => error,
            };
            if error.user_error.message == BUSY && started.elapsed() < BUSY_TIMEOUT {
                std::thread::sleep(Duration::from_millis(100));
            } else if master.is_reused
                && Master::existing(address).is_none()
                && started.elapsed() < SILENCE_TIMEOUT
            {
                // The master has only now found out that the host was restarted.
                master = Master::connect(address, auth)?;
            } else {
                return Err(error);
            }
        }
    }

    /// Starts the relay over this connection, without waiting for a turn.
    pub fn through(master: &Master, configured_binary: Option<&str>) -> Result<Self, ConnectError> {
        let command = bootstrap::first_command(configured_binary)?;
        Self::start(master.command(false, &[&command]), |stream| {
            bootstrap::start_relay(stream, configured_binary)
        })
    }

    /// Starts a relay on this machine, for a user who is on the login node.
    pub fn local() -> Result<Self, ConnectError> {
        let mut command = Command::new(sys::own_binary()?);
        command.arg("relay");
        Self::start(command, bootstrap::await_relay)
    }

    fn start(
        mut command: Command,
        handshake: impl FnOnce(&mut BufReader<UnixStream>) -> io::Result<BootstrapOutcome>,
    ) -> Result<Self, ConnectError> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(SILENCE_TIMEOUT))?;
        ours.set_write_timeout(Some(3 * SILENCE_TIMEOUT))?;
        let mut stderr_file = tempfile::tempfile()?;
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let ssh = command.stderr(stderr_file.try_clone()?).process_group(0).spawn()?;
        drop(command);
        let mut session = Self {
            stream: BufReader::new(ours),
            ssh,
            binary: String::new(),
            turn: None,
            is_broken: false,
            posted: None,
            is_last: Cell::new(false),
        };
        match handshake(&mut session.stream) {
            Ok(BootstrapOutcome::Ready(binary)) => {
                session.binary = binary;
                Ok(session)
            }
            Ok(BootstrapOutcome::NoBinary(error)) => {
                Err(ConnectError::new(error.message, error.help).needing_user())
            }
            Err(error) if is_timeout(&error) => {
                session.is_broken = true;
                Err(connection_lost(&error))
            }
            Err(_) => {
                drop(session);
                let mut bytes = Vec::new();
                stderr_file.rewind()?;
                stderr_file.take(1 << 20).read_to_end(&mut bytes)?;
                let output = String::from_utf8_lossy(&bytes);
                if output.contains("Session open refused") {
                    return Err(ConnectError::new(
                        BUSY,
                        "close a shell that you have there, or ask its admin to raise MaxSessions",
                    ));
                }
                Err(ConnectError::new(
                    format!("its shell ended early: {}", openssh::last_line(&output)),
                    "check that `ssh HOST sh` works, and that your home there has room",
                ))
            }
        }
    }

    /// Sends a request and returns the reply.
    pub fn call(
        &mut self,
        request: &Outgoing,
        bytes: &[u8],
        on_note: &dyn Fn(&str),
    ) -> Result<Reply, ConnectError> {
        self.send(request, bytes)?;
        self.receive(request.patience, on_note)
    }

    /// Sends a request. After an error the session is of no more use.
    pub fn send(&mut self, request: &Outgoing, bytes: &[u8]) -> Result<(), ConnectError> {
        // A relay that is still at work reads nothing, and a large request would time out.
        if request.json.len() + bytes.len() > SURELY_BUFFERED {
            self.settle_posted()?;
        }
        let sent = frame::write_frame(self.stream.get_mut(), &request.json, bytes);
        self.check(sent)
    }

    /// Sends a request whose reply nobody waits for. It has none but an error, which is a warning.
    pub fn post(&mut self, request: &Outgoing) -> Result<(), ConnectError> {
        self.settle_posted()?;
        self.send(request, &[])?;
        self.posted = Some(request.patience);
        Ok(())
    }

    fn settle_posted(&mut self) -> Result<(), ConnectError> {
        let Some(patience) = self.posted.take() else { return Ok(()) };
        if let Err(error) = self.receive(patience, &|_| ())?.read::<Remove>() {
            log::warn!("{}", error.in_one_line());
        }
        Ok(())
    }

    /// Returns the reply to the oldest request that has been sent. Meanwhile `on_note` gets the
    /// lines that are for the user.
    pub fn receive(
        &mut self,
        patience: Patience,
        on_note: &dyn Fn(&str),
    ) -> Result<Reply, ConnectError> {
        self.settle_posted()?;
        let deadline = match patience {
            Patience::Seconds => Some(Instant::now() + ROUTINE_WORK_TIMEOUT),
            Patience::Minutes => Some(Instant::now() + LONG_WORK_TIMEOUT),
            Patience::Unlimited => None,
        };
        let mut read = || loop {
            let (json, payload) = frame::read_frame(&mut self.stream)?;
            if !json.is_empty() {
                return Ok(Reply { json, bytes: payload });
            }
            // A frame without JSON is a note for the user, or a heartbeat if it is empty.
            if !payload.is_empty() {
                on_note(&String::from_utf8_lossy(&payload));
            } else if deadline.is_some_and(|at| Instant::now() >= at) {
                return Err(io::Error::from(ErrorKind::TimedOut));
            }
        };
        let reply = read();
        self.check(reply)
    }

    fn check<T>(&mut self, outcome: io::Result<T>) -> Result<T, ConnectError> {
        self.is_broken |= outcome.is_err();
        outcome.map_err(|error| connection_lost(&error))
    }

    /// Returns whether another command is waiting for this session to close.
    pub fn is_wanted(&self) -> bool {
        self.turn.as_ref().is_some_and(Turn::is_wanted)
    }

    /// Lets the relay end as the command ends, without waiting for that.
    pub fn hang_up(&self) {
        self.is_last.set(true);
        self.end_input();
    }

    fn end_input(&self) {
        let _ = self.stream.get_ref().shutdown(Shutdown::Write);
    }
}

const BUSY: &str = "it allows no further channel on the connection";

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

fn connection_lost(error: &io::Error) -> ConnectError {
    let what = if is_timeout(error) { "it does not answer" } else { "the connection dropped" };
    ConnectError::new(what, "check that it is on and that you are on its network")
}

impl Drop for Session {
    /// Waits briefly for `ssh` to end if another channel is about to be opened, since the server
    /// may have to close this one first.
    fn drop(&mut self) {
        self.end_input();
        if !self.is_broken {
            // What is not deleted now is only a second copy.
            let _ = self.settle_posted();
        }
        let has_successor = !self.is_last.get() || self.is_wanted();
        let deadline = Instant::now() + Duration::from_secs(1);
        while has_successor
            && !self.is_broken
            && Instant::now() < deadline
            && matches!(self.ssh.try_wait(), Ok(None))
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.ssh.kill();
        let _ = self.ssh.wait();
    }
}
