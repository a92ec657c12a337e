//! The agent's socket, and the lock that makes it the only agent.

use std::fs::TryLockError;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fs_err as fs;
use labq_core::UserError;
use labq_store::{Result, files};

use crate::channel::Channel;
use crate::home::Home;
use crate::{log, processes};

/// The time limit for a write to a client. A suspended client must not hold up the queue.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// The socket on which the agent accepts clients. Dropping it removes the socket and the agent
/// file.
#[derive(Debug)]
pub struct Listener {
    listener: UnixListener,
    socket: PathBuf,
    agent_file: PathBuf,
    _lock: fs::File,
}

impl Listener {
    /// Takes the agent's lock and binds its socket, or returns `None` if there is another agent.
    pub fn open(home: &Home) -> Result<Option<Self>> {
        let socket = home.socket()?;
        let lock = fs::File::create(socket.with_extension("lock"))?;
        match lock.file().try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // Whatever cleans /tmp may have deleted the lock of an agent that still runs.
        if home.live_agent().is_some() {
            return Ok(None);
        }
        let identity = processes::myself();
        let agent_file = home.agent_file();
        if let Err(error) =
            home.create().and_then(|()| Ok(files::real_fs().replace_json(&agent_file, &identity)?))
        {
            log(error);
        }
        Ok(Some(Self { listener: bind(&socket)?, socket, agent_file, _lock: lock }))
    }

    /// Accepts a client, if one is waiting.
    pub fn accept(&self) -> Option<Channel> {
        let (stream, _) = self.listener.accept().ok()?;
        stream.set_nonblocking(false).ok()?;
        stream.set_write_timeout(Some(SEND_TIMEOUT)).ok()?;
        Some(Channel::new(stream))
    }

    /// Binds the socket again if it was deleted. Clients make its folder again.
    pub fn rebind_if_deleted(&mut self) {
        if !files::exists(&self.socket)
            && let Ok(listener) = bind(&self.socket)
        {
            self.listener = listener;
        }
    }
}

fn bind(socket: &Path) -> Result<UnixListener> {
    files::remove(socket)?;
    let listener = UnixListener::bind(socket).map_err(|error| {
        let message = format!("cannot listen at {}: {error}", socket.display());
        UserError::new(message, "name a short path on a local disk in LABQ_RUNTIME_DIR")
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The next agent replaces whatever is left.
        let _ = files::remove(&self.socket);
        let _ = files::remove(&self.agent_file);
    }
}
