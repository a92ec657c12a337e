//! A host as the rest of the target sees it: something to ask, which reconnects by itself.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::host::Host;
use labq_core::text::printable;
use labq_node::relay::wire::{Request, Response};
use labq_store::transfer::{AnyPath, Contents, Disk, FileChunk, WriteOp};
use labq_store::{Error, Result};
use serde::de::DeserializeOwned;

use super::openssh::{AuthMode, ConnectError, Master};
use super::session::Session;

const GIVE_WAY_EVERY: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Link {
    pub host: Host,
    manner: AuthMode,
    state: LinkState,
}

#[derive(Debug)]
enum LinkState {
    Closed,
    Opening(JoinHandle<Result<Session, ConnectError>>),
    Open(Session),
    /// With the time at which to try again.
    Down {
        trouble: ConnectError,
        at: Instant,
        retry: Option<JoinHandle<Result<Session, ConnectError>>>,
    },
}

impl LinkState {
    fn after(opening: Result<Session, ConnectError>) -> Self {
        opening.map_or_else(
            |trouble| Self::Down { trouble, at: Instant::now() + RETRY_EVERY, retry: None },
            Self::Open,
        )
    }
}

impl Link {
    pub fn is_open(&self) -> bool {
        matches!(self.state, LinkState::Open(_))
    }

    pub fn is_down(&self) -> bool {
        matches!(self.state, LinkState::Down { .. })
    }

    fn opener(&self) -> impl FnOnce() -> Result<Session, ConnectError> + use<> {
        let (host, manner) = (self.host.clone(), self.manner);
        move || match host.is_here() {
            true => Session::here(),
            false => Session::open(&host.address, host.settings.binary.as_deref(), manner),
        }
    }

    /// Opens the channel in the background, for a question that is soon to come.
    pub fn anticipate(&mut self) {
        if matches!(self.state, LinkState::Closed)
            && let Ok(opening) = std::thread::Builder::new().spawn(self.opener())
        {
            self.state = LinkState::Opening(opening);
        }
    }

    /// Tries a host that is down again, in the background, so that it holds up no other.
    pub fn revive(&mut self) {
        let open = self.opener();
        let LinkState::Down { trouble, at, retry } = &mut self.state else { return };
        if let Some(finished) = retry.take_if(|retry| retry.is_finished()) {
            self.state = LinkState::after(finished.join().unwrap_or_else(|_| Err(trouble.clone())));
        } else if retry.is_none()
            && Instant::now() > *at
            && (!trouble.needs_user || Master::existing(&self.host.address).is_some())
        {
            *retry = std::thread::Builder::new().spawn(open).ok();
        }
    }

    /// Closes the channel if another command is waiting for it.
    pub fn give_way(&mut self) {
        if matches!(&self.state, LinkState::Open(session) if session.is_wanted()) {
            self.close();
        }
    }

    pub fn close(&mut self) {
        self.state = LinkState::Closed;
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.give_way();
        self.state = match std::mem::replace(&mut self.state, LinkState::Closed) {
            LinkState::Closed => LinkState::after(self.opener()()),
            LinkState::Opening(opening) => {
                LinkState::after(opening.join().unwrap_or_else(|_| self.opener()()))
            }
            other => other,
        };
        match &mut self.state {
            LinkState::Open(session) => Ok(session),
            LinkState::Down { trouble, .. } => Err(Error::Unavailable(trouble.refusal.clone())),
            LinkState::Closed | LinkState::Opening(_) => Err(nonsense("no channel")),
        }
    }

    /// The path of labq on the host.
    pub fn binary(&mut self) -> Result<String> {
        Ok(self.session()?.binary.clone())
    }

    pub fn ask<T: DeserializeOwned>(&mut self, ask: &Request) -> Result<T> {
        Ok(self.exchange(ask, &[])?.0)
    }

    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        ask: &Request,
        bytes: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        self.converse(ask, bytes, &|_| ())
    }

    pub fn converse<T: DeserializeOwned>(
        &mut self,
        ask: &Request,
        bytes: &[u8],
        hear: &dyn Fn(&str),
    ) -> Result<(T, Vec<u8>)> {
        let began = Instant::now();
        let (json, bytes) = self
            .session()?
            .call(ask, bytes, &|note| hear(&printable(note)))
            .map_err(|trouble| {
                let error = Error::Unavailable(trouble.refusal.clone());
                // A host that hangs must not spend most of the time holding up the others.
                let at = Instant::now() + RETRY_EVERY + 4 * began.elapsed();
                self.state = LinkState::Down { trouble, at, retry: None };
                error
            })?;
        match serde_json::from_slice(&json).map_err(nonsense)? {
            Response::Ok(answer) => Ok((answer, bytes)),
            Response::Error { message, help } => {
                let lines: Vec<String> = message.split('\n').map(printable).collect();
                Err(Error::Unavailable(UserError::new(lines.join("\n"), printable(&help))))
            }
        }
    }

    pub fn hashes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<String>>> {
        let asked = paths.len();
        let hashes: Vec<Option<String>> =
            if asked == 0 { Vec::new() } else { self.ask(&Request::Hash(paths))? };
        if hashes.len() == asked { Ok(hashes) } else { Err(nonsense("too few hashes")) }
    }

    pub fn remove(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            Ok(())
        } else {
            self.ask(&Request::Remove(paths.into_iter().map(AnyPath).collect()))
        }
    }
}

pub fn nonsense(what: impl std::fmt::Display) -> Error {
    let message = format!(
        "its labq gave an answer that makes no sense here: {}",
        printable(&what.to_string())
    );
    Error::Unavailable(UserError::new(
        message,
        "install the same version of labq there, or name one in `binary`",
    ))
}

impl Disk for Link {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        let asked = paths.len();
        let listed: Vec<Contents> = self.ask(&Request::List(paths))?;
        if listed.len() == asked { Ok(listed) } else { Err(nonsense("a short listing")) }
    }

    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>> {
        self.ask(&Request::Modes(paths))
    }

    fn read(&mut self, pieces: Vec<FileChunk>) -> Result<Vec<u8>> {
        self.exchange(&Request::Read(pieces), &[]).map(|((), bytes)| bytes)
    }

    fn write(&mut self, steps: Vec<WriteOp>, bytes: &[u8]) -> Result<()> {
        self.exchange(&Request::Write(steps), bytes).map(|((), _)| ())
    }
}

/// By address.
#[derive(Debug, Default)]
pub struct Links {
    links: BTreeMap<String, Link>,
    pub trusts_new_keys: bool,
}

impl Links {
    pub fn to(&mut self, host: &Host) -> &mut Link {
        let manner = if self.trusts_new_keys { AuthMode::TrustingNew } else { AuthMode::Quiet };
        let new = || Link { host: host.clone(), manner, state: LinkState::Closed };
        self.links.entry(host.address.clone()).or_insert_with(new)
    }

    pub fn is_open(&self, host: &Host) -> bool {
        self.links.get(&host.address).is_some_and(Link::is_open)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.values_mut()
    }

    pub fn on_one(
        &mut self,
        host: &Host,
        work: impl Fn(&mut Link) -> Result<()> + Sync,
    ) -> Result<()> {
        self.on_each(&[host], |host| host, |link, _| work(link)).into_iter().collect()
    }

    /// Does the tasks of all hosts at once, and those of one host in order. Gives their results in
    /// the order of the tasks.
    pub fn on_each<Task: Sync, T: Send>(
        &mut self,
        tasks: &[Task],
        host_of: impl Fn(&Task) -> &Host + Sync,
        work: impl Fn(&mut Link, &Task) -> T + Sync,
    ) -> Vec<T> {
        for task in tasks {
            self.to(host_of(task));
        }
        let serve = |link: &mut Link| -> Vec<(usize, T)> {
            let address = link.host.address.clone();
            let own = tasks.iter().enumerate().filter(|(_, task)| host_of(task).address == address);
            own.map(|(position, task)| (position, work(link, task))).collect()
        };
        let is_busy =
            |link: &Link| tasks.iter().any(|task| host_of(task).address == link.host.address);
        let links = self.links.values_mut().filter(|link| is_busy(link) || link.is_open());
        let mut results = Vec::new();
        std::thread::scope(|scope| {
            let (finished, reports) = mpsc::channel();
            for link in links {
                let (finished, serve) = (finished.clone(), &serve);
                scope.spawn(move || drop(finished.send((serve(link), link))));
            }
            drop(finished);
            // Or two commands could each hold one host's channel while waiting for the other's.
            let mut idle: Vec<&mut Link> = Vec::new();
            loop {
                match reports.recv_timeout(GIVE_WAY_EVERY) {
                    Ok((served, link)) => {
                        results.extend(served);
                        idle.push(link);
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        idle.iter_mut().for_each(|link| link.give_way())
                    }
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        });
        results.sort_by_key(|&(position, _)| position);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

impl Drop for Links {
    /// All at once, so that the command does not wait for one round trip after another.
    fn drop(&mut self) {
        for link in self.links.values() {
            if let LinkState::Open(session) = &link.state {
                session.hang_up();
            }
        }
    }
}
