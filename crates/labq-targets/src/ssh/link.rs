//! A host as the rest of the target sees it: something to ask, which reconnects by itself.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use labq_core::Refusal;
use labq_core::description::Host;
use labq_core::text::printable;
use labq_node::relay::wire::{Ask, Reply};
use labq_store::transfer::{AnyPath, Contents, Disk, Piece, Step};
use labq_store::{Error, Result};
use serde::de::DeserializeOwned;

use super::openssh::{Manner, Master, Trouble};
use super::session::Session;

const GIVE_WAY_EVERY: Duration = Duration::from_millis(20);
const RETRY_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Link {
    pub host: Host,
    manner: Manner,
    state: State,
}

#[derive(Debug)]
enum State {
    Closed,
    Opening(JoinHandle<Result<Session, Trouble>>),
    Open(Session),
    /// With the time at which to try again.
    Down {
        trouble: Trouble,
        at: Instant,
        retry: Option<JoinHandle<Result<Session, Trouble>>>,
    },
}

impl State {
    fn after(opening: Result<Session, Trouble>) -> Self {
        opening.map_or_else(
            |trouble| Self::Down { trouble, at: Instant::now() + RETRY_EVERY, retry: None },
            Self::Open,
        )
    }
}

impl Link {
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    pub fn is_down(&self) -> bool {
        matches!(self.state, State::Down { .. })
    }

    fn opener(&self) -> impl FnOnce() -> Result<Session, Trouble> + use<> {
        let (host, manner) = (self.host.clone(), self.manner);
        move || match host.is_here() {
            true => Session::here(),
            false => Session::open(&host.address, host.settings.binary.as_deref(), manner),
        }
    }

    /// Opens the channel in the background, for a question that is soon to come.
    pub fn anticipate(&mut self) {
        if matches!(self.state, State::Closed)
            && let Ok(opening) = std::thread::Builder::new().spawn(self.opener())
        {
            self.state = State::Opening(opening);
        }
    }

    /// Tries a host that is down again, in the background, so that it holds up no other.
    pub fn revive(&mut self) {
        let open = self.opener();
        let State::Down { trouble, at, retry } = &mut self.state else { return };
        if let Some(finished) = retry.take_if(|retry| retry.is_finished()) {
            self.state = State::after(finished.join().unwrap_or_else(|_| Err(trouble.clone())));
        } else if retry.is_none()
            && Instant::now() > *at
            && (!trouble.needs_user || Master::existing(&self.host.address).is_some())
        {
            *retry = std::thread::Builder::new().spawn(open).ok();
        }
    }

    /// Closes the channel if another command is waiting for it.
    pub fn give_way(&mut self) {
        if matches!(&self.state, State::Open(session) if session.is_wanted()) {
            self.close();
        }
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.give_way();
        self.state = match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed => State::after(self.opener()()),
            State::Opening(opening) => {
                State::after(opening.join().unwrap_or_else(|_| self.opener()()))
            }
            other => other,
        };
        match &mut self.state {
            State::Open(session) => Ok(session),
            State::Down { trouble, .. } => Err(Error::Unavailable(trouble.refusal.clone())),
            State::Closed | State::Opening(_) => Err(nonsense("no channel")),
        }
    }

    /// The path of labq on the host.
    pub fn binary(&mut self) -> Result<String> {
        Ok(self.session()?.binary.clone())
    }

    pub fn ask<T: DeserializeOwned>(&mut self, ask: &Ask) -> Result<T> {
        Ok(self.exchange(ask, &[])?.0)
    }

    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        ask: &Ask,
        bytes: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        self.converse(ask, bytes, &|_| ())
    }

    pub fn converse<T: DeserializeOwned>(
        &mut self,
        ask: &Ask,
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
                self.state = State::Down { trouble, at, retry: None };
                error
            })?;
        match serde_json::from_slice(&json).map_err(nonsense)? {
            Reply::Answer(answer) => Ok((answer, bytes)),
            Reply::Complaint { message, help } => {
                let lines: Vec<String> = message.split('\n').map(printable).collect();
                Err(Error::Unavailable(Refusal::new(lines.join("\n"), printable(&help))))
            }
        }
    }

    pub fn hashes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<String>>> {
        let asked = paths.len();
        let hashes: Vec<Option<String>> =
            if asked == 0 { Vec::new() } else { self.ask(&Ask::Hash(paths))? };
        if hashes.len() == asked { Ok(hashes) } else { Err(nonsense("too few hashes")) }
    }

    pub fn remove(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            Ok(())
        } else {
            self.ask(&Ask::Remove(paths.into_iter().map(AnyPath).collect()))
        }
    }
}

pub fn nonsense(what: impl std::fmt::Display) -> Error {
    let message = format!(
        "its labq gave an answer that makes no sense here: {}",
        printable(&what.to_string())
    );
    Error::Unavailable(Refusal::new(
        message,
        "install the same version of labq there, or name one in `binary`",
    ))
}

impl Disk for Link {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        let asked = paths.len();
        let listed: Vec<Contents> = self.ask(&Ask::List(paths))?;
        if listed.len() == asked { Ok(listed) } else { Err(nonsense("a short listing")) }
    }

    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>> {
        self.ask(&Ask::Modes(paths))
    }

    fn read(&mut self, pieces: Vec<Piece>) -> Result<Vec<u8>> {
        self.exchange(&Ask::Read(pieces), &[]).map(|((), bytes)| bytes)
    }

    fn write(&mut self, steps: Vec<Step>, bytes: &[u8]) -> Result<()> {
        self.exchange(&Ask::Write(steps), bytes).map(|((), _)| ())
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
        let manner = if self.trusts_new_keys { Manner::TrustingNew } else { Manner::Quiet };
        let new = || Link { host: host.clone(), manner, state: State::Closed };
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
            if let State::Open(session) = &link.state {
                session.hang_up();
            }
        }
    }
}
