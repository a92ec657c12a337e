//! Implements the engine's network over OpenSSH, with channels that reconnect by themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use labq_core::host::Host;
use labq_core::text::printable;
use labq_core::units::Size;
use labq_engine::link::{Channel, ChannelState, Link, Network};
use labq_engine::wire::{Outgoing, Reply, protocol_error};
use labq_store::{Error, Result};

use crate::openssh::{AuthMode, ConnectError, Master};
use crate::session::{SURELY_BUFFERED, Session};

const YIELD_EVERY: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_secs(5);

/// The [`Network`] whose channels go through the system's `ssh`.
#[derive(Debug)]
pub struct OpenSsh {
    pub trusts_new_keys: Arc<AtomicBool>,
}

impl Network for OpenSsh {
    fn channel(&self, host: &Host) -> Box<dyn Channel> {
        let trusts_new_keys = self.trusts_new_keys.load(Ordering::Relaxed);
        let auth = if trusts_new_keys { AuthMode::TrustingNew } else { AuthMode::Quiet };
        Box::new(SshChannel { host: host.clone(), auth, state: State::Closed })
    }

    fn for_each(&self, links: Vec<&mut Link>, work: &(dyn Fn(&mut Link) + Sync)) {
        std::thread::scope(|scope| {
            let (finished, reports) = mpsc::channel();
            for link in links {
                let finished = finished.clone();
                scope.spawn(move || {
                    work(link);
                    let _ = finished.send(link);
                });
            }
            drop(finished);
            // Idle channels are yielded. Otherwise two commands could each hold one host's channel
            // while waiting for the other's.
            let mut idle: Vec<&mut Link> = Vec::new();
            loop {
                match reports.recv_timeout(YIELD_EVERY) {
                    Ok(link) => idle.push(link),
                    Err(RecvTimeoutError::Timeout) => {
                        for link in &mut idle {
                            link.channel.yield_if_wanted();
                        }
                    }
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        });
    }
}

/// A channel to one host, which opens its session when it is first needed.
#[derive(Debug)]
struct SshChannel {
    host: Host,
    auth: AuthMode,
    state: State,
}

/// A thread that is opening a session.
type Opening = JoinHandle<Result<Session, ConnectError>>;

#[derive(Debug)]
enum State {
    Closed,
    Opening(Opening),
    Open(Session),
    Down { error: ConnectError, retry_at: Instant, retry: Option<Opening> },
}

impl State {
    fn from_result(opened: Result<Session, ConnectError>) -> Self {
        match opened {
            Ok(session) => Self::Open(session),
            Err(error) => Self::Down { error, retry_at: Instant::now() + RETRY_EVERY, retry: None },
        }
    }
}

impl SshChannel {
    /// Returns a function that opens a session, which can be called in another thread.
    fn opener(&self) -> impl FnOnce() -> Result<Session, ConnectError> + use<> {
        let host = self.host.clone();
        let auth = self.auth;
        move || {
            let started = Instant::now();
            let opened = if host.is_local() {
                Session::local()
            } else {
                Session::open(&host.address, host.settings.binary.as_deref(), auth)
            };
            let outcome = if opened.is_ok() { "connected" } else { "failed to connect" };
            log::debug!("{}: {outcome} ({:.0?})", host.name(), started.elapsed());
            opened
        }
    }

    /// Returns the session, and opens it first if the channel is closed.
    fn session(&mut self) -> Result<&mut Session> {
        self.yield_if_wanted();
        self.state = match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed => State::from_result(self.opener()()),
            State::Opening(opening) => {
                State::from_result(opening.join().unwrap_or_else(|_| self.opener()()))
            }
            other => other,
        };
        match &mut self.state {
            State::Open(session) => Ok(session),
            State::Down { error, .. } => Err(Error::Unavailable(error.user_error.clone())),
            State::Closed | State::Opening(_) => Err(protocol_error("no channel")),
        }
    }

    /// Does some work with the session. If that fails, the channel is down.
    fn with_session<T>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T, ConnectError>,
    ) -> Result<T> {
        let started = Instant::now();
        work(self.session()?).map_err(|error| {
            let unavailable = Error::Unavailable(error.user_error.clone());
            // A host that hangs must not spend most of the time holding up the others.
            let retry_at = Instant::now() + RETRY_EVERY + 4 * started.elapsed();
            self.state = State::Down { error, retry_at, retry: None };
            unavailable
        })
    }

    /// Logs a call for `labq -v`. A request's body is never shown, since it may hold secrets.
    fn log(&self, request: &Outgoing, bytes: usize, reply: Option<&Reply>, started: Instant) {
        let received = reply.map_or(0, |reply| reply.json.len() + reply.bytes.len());
        log::debug!(
            "{}: {}, {} sent, {} received ({:.0?})",
            self.host.name(),
            request.label,
            Size((request.json.len() + bytes) as u64),
            Size(received as u64),
            started.elapsed()
        );
    }
}

impl Channel for SshChannel {
    fn call(&mut self, request: &Outgoing, bytes: &[u8], on_note: &dyn Fn(&str)) -> Result<Reply> {
        let started = Instant::now();
        let on_note = |note: &str| on_note(&printable(note));
        let reply = self.with_session(|session| session.call(request, bytes, &on_note));
        self.log(request, bytes.len(), reply.as_ref().ok(), started);
        reply
    }

    fn call_both(&mut self, first: &Outgoing, second: &Outgoing) -> Result<[Reply; 2]> {
        let (started, name) = (Instant::now(), self.host.name().to_owned());
        let on_note = |note: &str| log::debug!("{name}: {}", printable(note));
        // While the relay works on the first, writing a large second one could time out.
        if second.json.len() > SURELY_BUFFERED {
            return Ok([self.call(first, &[], &on_note)?, self.call(second, &[], &on_note)?]);
        }
        let replies = self.with_session(|session| {
            session.send(first, &[])?;
            session.send(second, &[])?;
            let reply = session.receive(first.patience, &on_note)?;
            Ok([reply, session.receive(second.patience, &on_note)?])
        })?;
        for (request, reply) in [first, second].into_iter().zip(&replies) {
            self.log(request, 0, Some(reply), started);
        }
        Ok(replies)
    }

    fn post(&mut self, request: &Outgoing) -> Result<()> {
        self.log(request, 0, None, Instant::now());
        self.with_session(|session| session.post(request))
    }

    fn state(&self) -> ChannelState {
        match self.state {
            State::Closed | State::Opening(_) => ChannelState::Closed,
            State::Open(_) => ChannelState::Open,
            State::Down { .. } => ChannelState::Down,
        }
    }

    fn connect_early(&mut self) {
        let open = self.opener();
        match &mut self.state {
            State::Closed => {
                if let Ok(opening) = std::thread::Builder::new().spawn(open) {
                    self.state = State::Opening(opening);
                }
            }
            State::Down { error, retry_at, retry } => {
                if let Some(finished) = retry.take_if(|retry| retry.is_finished()) {
                    self.state =
                        State::from_result(finished.join().unwrap_or_else(|_| Err(error.clone())));
                } else if retry.is_none()
                    && Instant::now() > *retry_at
                    && (!error.needs_user || Master::existing(&self.host.address).is_some())
                {
                    *retry = std::thread::Builder::new().spawn(open).ok();
                }
            }
            State::Opening(_) | State::Open(_) => {}
        }
    }

    fn yield_if_wanted(&mut self) {
        if matches!(&self.state, State::Open(session) if session.is_wanted()) {
            self.close();
        }
    }

    fn hang_up(&self) {
        if let State::Open(session) = &self.state {
            session.hang_up();
        }
    }

    fn close(&mut self) {
        self.state = State::Closed;
    }

    fn binary(&mut self) -> Result<String> {
        Ok(self.session()?.binary.clone())
    }
}
