//! One channel to a host's relay.
//!
//! A server may allow a single channel on a connection, so labq commands take turns: one holds a
//! lock while its channel is open, and closes it when another says that it is waiting.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use labq_engine::wire::{Outgoing, Patience, Reply};
use labq_node::home::runtime_file;
use labq_node::relay::frame;

use super::bootstrap::{self, BootstrapOutcome};
use super::openssh::{self, AuthMode, ConnectError, Master};

/// The relay sends a heartbeat every second, and a login may run slow start-up files.
const SILENCE: Duration = Duration::from_secs(8);
/// A relay that is stuck on a dead drive goes on beating, so an answer has a deadline too.
const ROUTINE_WORK: Duration = Duration::from_secs(30);
const LONG_WORK: Duration = Duration::from_secs(300);
/// The command whose turn it is may be suspended, or busy with other things.
const TURN_PATIENCE: Duration = Duration::from_secs(3);
const BUSY_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Session {
    stream: BufReader<UnixStream>,
    ssh: Child,
    /// The relay's path on the host.
    pub binary: String,
    turn: Option<Turn>,
    is_broken: bool,
}

#[derive(Debug)]
struct Turn {
    _held: File,
    waiting: File,
}

impl Turn {
    fn take(address: &str) -> Result<Option<Self>, ConnectError> {
        let held = File::create(runtime_file(address, "turn")?)?;
        let waiting = File::create(runtime_file(address, "waiting")?)?;
        // Whoever has this is next, so that one who has just given way cannot come straight back.
        let (deadline, mut is_next) = (Instant::now() + TURN_PATIENCE, false);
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

    fn is_wanted(&self) -> bool {
        self.waiting.try_lock().map(|()| self.waiting.unlock()).is_err()
    }
}

impl Session {
    pub fn open(
        address: &str,
        binary: Option<&str>,
        manner: AuthMode,
    ) -> Result<Self, ConnectError> {
        let mut master = Master::connect(address, manner)?;
        let (turn, began) = (Turn::take(address)?, Instant::now());
        loop {
            let trouble = match Self::through(&master, binary) {
                Ok(mut session) => {
                    session.turn = turn;
                    return Ok(session);
                }
                Err(trouble) => trouble,
            };
            if trouble.refusal.message == BUSY && began.elapsed() < BUSY_PATIENCE {
                std::thread::sleep(Duration::from_millis(100));
            } else if master.is_reused
                && Master::existing(address).is_none()
                && began.elapsed() < SILENCE
            {
                // It has only now found out that the host was restarted.
                master = Master::connect(address, manner)?;
            } else {
                return Err(trouble);
            }
        }
    }

    pub fn through(master: &Master, named_binary: Option<&str>) -> Result<Self, ConnectError> {
        Self::start(master.command(false, &["sh"]), |stream| {
            bootstrap::start_relay(stream, named_binary)
        })
    }

    /// To a relay on this very machine, for a user who is on the login node.
    pub fn here() -> Result<Self, ConnectError> {
        let mut command = Command::new(labq_node::sys::own_binary()?);
        command.arg("relay");
        Self::start(command, bootstrap::await_relay)
    }

    fn start(
        mut command: Command,
        greet: impl FnOnce(&mut BufReader<UnixStream>) -> io::Result<BootstrapOutcome>,
    ) -> Result<Self, ConnectError> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(SILENCE))?;
        ours.set_write_timeout(Some(3 * SILENCE))?;
        let mut errors = tempfile::tempfile()?;
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        let ssh = command.stderr(errors.try_clone()?).process_group(0).spawn()?;
        drop(command);
        let mut session = Self {
            stream: BufReader::new(ours),
            ssh,
            binary: String::new(),
            turn: None,
            is_broken: false,
        };
        match greet(&mut session.stream) {
            Ok(BootstrapOutcome::Ready(binary)) => {
                session.binary = binary;
                Ok(session)
            }
            Ok(BootstrapOutcome::NoBinary { platform, complaint }) => {
                let complaint = Some(format!(" ({complaint})")).filter(|_| !complaint.is_empty());
                Err(ConnectError::new(
                    format!("this labq cannot run on its {platform}{}", complaint.unwrap_or_default()),
                    format!(
                        "on a {platform} machine, run `scripts/dist` in labq's source, and name the \
                         dist/labq that it builds in the target's `binary`"
                    ),
                )
                .needing_user())
            }
            Err(error) if is_timeout(&error) => {
                session.is_broken = true;
                Err(dropped(&error))
            }
            Err(_) => {
                drop(session);
                let mut said = Vec::new();
                errors.rewind().and_then(|()| errors.take(1 << 20).read_to_end(&mut said))?;
                Err(match String::from_utf8_lossy(&said) {
                    said if said.contains("Session open refused") => ConnectError::new(
                        BUSY,
                        "close a shell that you have there, or ask its admin to raise MaxSessions",
                    ),
                    said => ConnectError::new(
                        format!("its shell ended early: {}", openssh::last_words(&said)),
                        "check that `ssh HOST sh` works, and that your home there has room",
                    ),
                })
            }
        }
    }

    /// Gives the reply's JSON and its bytes, and `hear` the lines that are for the user. After an
    /// error the session is of no more use.
    pub fn call(
        &mut self,
        request: &Outgoing,
        bytes: &[u8],
        hear: &dyn Fn(&str),
    ) -> Result<Reply, ConnectError> {
        let deadline = match request.patience {
            Patience::Seconds => Some(Instant::now() + ROUTINE_WORK),
            Patience::Minutes => Some(Instant::now() + LONG_WORK),
            Patience::Unlimited => None,
        };
        let mut exchange = || {
            frame::write_frame(self.stream.get_mut(), &request.json, bytes)?;
            loop {
                match frame::read_frame(&mut self.stream)? {
                    (json, note) if json.is_empty() && !note.is_empty() => {
                        hear(&String::from_utf8_lossy(&note))
                    }
                    (json, _)
                        if json.is_empty() && deadline.is_none_or(|at| Instant::now() < at) => {}
                    (json, _) if json.is_empty() => {
                        return Err(io::Error::from(ErrorKind::TimedOut));
                    }
                    (json, bytes) => return Ok(Reply { json, bytes }),
                }
            }
        };
        let reply = exchange();
        self.is_broken = reply.is_err();
        reply.map_err(|error| dropped(&error))
    }

    pub fn is_wanted(&self) -> bool {
        self.turn.as_ref().is_some_and(Turn::is_wanted)
    }

    /// Lets the relay end, without waiting for that.
    pub fn hang_up(&self) {
        let _ = self.stream.get_ref().shutdown(Shutdown::Write);
    }
}

const BUSY: &str = "it allows no further channel on the connection";

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

fn dropped(error: &io::Error) -> ConnectError {
    let what = if is_timeout(error) { "it does not answer" } else { "the connection dropped" };
    ConnectError::new(what, "check that it is on and that you are on its network")
}

impl Drop for Session {
    /// The channel must be closed at the server before the next command has its turn.
    fn drop(&mut self) {
        self.hang_up();
        let deadline = Instant::now() + Duration::from_secs(1);
        while !self.is_broken
            && Instant::now() < deadline
            && matches!(self.ssh.try_wait(), Ok(None))
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.ssh.kill();
        let _ = self.ssh.wait();
    }
}
