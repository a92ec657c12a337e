//! Sleeping until a socket can be read or a signal arrives.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};

/// The signals that this process has received, and a socket that wakes it for each.
#[derive(Debug)]
pub struct Signals {
    wake: UnixStream,
    shutdown: Arc<AtomicBool>,
    cancel: Arc<AtomicBool>,
    continued: Arc<AtomicBool>,
}

impl Signals {
    /// Installs the handlers. That also undoes an inherited `nohup`, so that runs can be signalled
    /// as usual.
    pub fn install() -> io::Result<Self> {
        let (wake, waker) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        let (shutdown, cancel, continued) = Default::default();
        let signals = Self { wake, shutdown, cancel, continued };
        signal_hook::flag::register(SIGCONT, Arc::clone(&signals.continued))?;
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, Arc::clone(&signals.shutdown))?;
        }
        signal_hook::flag::register(SIGUSR1, Arc::clone(&signals.cancel))?;
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
        }
        Ok(signals)
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.load(Ordering::Relaxed)
    }

    /// Returns whether `SIGUSR1` has come. It cancels the attempt of a supervisor that has lost its
    /// agent.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    /// Returns whether `SIGCONT` has come since the last call.
    pub fn was_continued(&self) -> bool {
        self.continued.swap(false, Ordering::Relaxed)
    }

    /// Waits for a socket, a signal or the timeout, and returns which of the sockets can be read.
    pub fn wait(&self, sockets: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Vec<bool> {
        let mut ready = readable(&[sockets, &[self.wake.as_fd()]].concat(), timeout);
        if ready.pop() == Some(true) {
            // The bytes mean nothing; the flags say what happened.
            let _ = (&self.wake).read(&mut [0; 256]);
        }
        ready
    }
}

/// The descriptor is readable when a signal has arrived that [`Signals::wait`] has not seen.
impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake.as_fd()
    }
}

/// Waits for the sockets, and returns which can be read. It returns early, with none readable, when
/// a signal arrives.
pub fn readable(sockets: &[BorrowedFd<'_>], timeout: Option<Duration>) -> Vec<bool> {
    let mut polled: Vec<_> = sockets.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    // Some systems take the timeout as 32 bits of milliseconds.
    let timeout = timeout.map(|timeout| timeout.min(Duration::from_secs(3600)));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = rustix::event::poll(&mut polled, timeout.as_ref());
    polled.iter().map(|polled| !polled.revents().is_empty()).collect()
}
