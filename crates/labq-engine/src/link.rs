//! A client's links to hosts, and the port behind them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use labq_core::host::Host;
use labq_store::Result;
use labq_store::transfer::{AnyPath, Contents, Disk, FileChunk, WriteOp};

use crate::wire::{self, Outgoing, Reply, Request, protocol_error};

/// The port for calls to other machines.
pub trait Network: Debug + Send + Sync {
    /// A channel to a host's relay. It connects when it is first used.
    fn channel(&self, host: &Host) -> Box<dyn Channel>;

    /// Does some work on each link, on all of them at once.
    fn for_each(&self, links: Vec<&mut Link>, work: &(dyn Fn(&mut Link) + Sync));
}

/// A channel to one host's relay, which reconnects by itself.
pub trait Channel: Debug + Send {
    /// Sends a request and waits for its reply. `hear` gets lines for the user meanwhile.
    fn call(&mut self, request: &Outgoing, bytes: &[u8], hear: &dyn Fn(&str)) -> Result<Reply>;

    /// Makes two calls in order. It may send both before it waits, which saves a round trip.
    fn call_both(&mut self, first: &Outgoing, second: &Outgoing) -> Result<[Reply; 2]> {
        Ok([self.call(first, &[], &|_| ())?, self.call(second, &[], &|_| ())?])
    }

    /// Makes a call whose failure is only worth a warning. It may return before the reply has come.
    fn post(&mut self, request: &Outgoing) -> Result<()> {
        self.call(request, &[], &|_| ()).map(drop)
    }

    fn state(&self) -> ChannelState;

    /// Begins to connect in the background: for a first call, or again once a retry is due.
    fn connect_early(&mut self);

    /// Closes the channel if another command is waiting for it.
    fn yield_if_wanted(&mut self);

    /// Lets the relay end for good. Neither this nor dropping the channel waits for that.
    fn hang_up(&self);

    fn close(&mut self);

    /// The path of labq on the host. It connects to find out.
    fn binary(&mut self) -> Result<String>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelState {
    /// It is not connected yet.
    Closed,
    Open,
    /// Its last call failed, and calls fail at once until it has reconnected.
    Down,
}

/// The reply to a request, and the bytes beside it.
type WithBytes<R> = (<R as Request>::Reply, Vec<u8>);

/// A host that can be asked things.
#[derive(Debug)]
pub struct Link {
    pub host: Host,
    pub channel: Box<dyn Channel>,
}

impl Link {
    pub fn is_down(&self) -> bool {
        self.channel.state() == ChannelState::Down
    }

    pub fn ask<R: Request>(&mut self, request: &R) -> Result<R::Reply> {
        Ok(self.ask_with_bytes(request, &[])?.0)
    }

    /// Sends bytes beside a request, and returns those beside the reply.
    pub fn ask_with_bytes<R: Request>(
        &mut self,
        request: &R,
        bytes: &[u8],
    ) -> Result<(R::Reply, Vec<u8>)> {
        let host = self.host.name().to_owned();
        self.call(request, bytes, &|line| log::debug!("{host}: {line}"))
    }

    /// Asks two things in one round trip, and returns the bytes beside the second reply too. The
    /// second is carried out even if the first fails.
    pub fn ask_both<A: Request, B: Request>(
        &mut self,
        first: &A,
        second: &B,
    ) -> Result<(A::Reply, WithBytes<B>)> {
        let [first, second] =
            self.channel.call_both(&Outgoing::new(first)?, &Outgoing::new(second)?)?;
        Ok((first.read::<A>()?.0, second.read::<B>()?))
    }

    /// Asks for long work. `hear` gets lines for the user meanwhile.
    pub fn ask_with_progress<R: Request>(
        &mut self,
        request: &R,
        hear: &dyn Fn(&str),
    ) -> Result<R::Reply> {
        Ok(self.call(request, &[], hear)?.0)
    }

    fn call<R: Request>(
        &mut self,
        request: &R,
        bytes: &[u8],
        hear: &dyn Fn(&str),
    ) -> Result<(R::Reply, Vec<u8>)> {
        self.channel.call(&Outgoing::new(request)?, bytes, hear)?.read::<R>()
    }

    /// Deletes files or folders on the host.
    pub fn remove(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        self.ask(&wire::Remove(paths.into_iter().map(AnyPath).collect()))
    }

    /// Has spare copies deleted on the host, and does not wait for that.
    pub fn discard(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        self.channel.post(&Outgoing::new(&wire::Remove(paths.into_iter().map(AnyPath).collect()))?)
    }
}

impl Disk for Link {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        let asked = paths.len();
        let listed = self.ask(&wire::List(paths))?;
        if listed.len() == asked { Ok(listed) } else { Err(protocol_error("a short listing")) }
    }

    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>> {
        self.ask(&wire::Modes(paths))
    }

    fn read(&mut self, chunks: Vec<FileChunk>) -> Result<Vec<u8>> {
        self.ask_with_bytes(&wire::Read(chunks), &[]).map(|((), bytes)| bytes)
    }

    fn write(&mut self, steps: Vec<WriteOp>, bytes: &[u8]) -> Result<()> {
        self.ask_with_bytes(&wire::Write(steps), bytes).map(drop)
    }
}

/// One command's links, by address.
#[derive(Debug)]
pub struct Links {
    network: Box<dyn Network>,
    links: BTreeMap<String, Link>,
}

/// Links that the parts of one command share, since a host may allow only one channel.
#[derive(Debug, Clone)]
pub struct SharedLinks(Arc<Mutex<Links>>);

impl SharedLinks {
    pub fn new(network: Box<dyn Network>) -> Self {
        Self(Arc::new(Mutex::new(Links { network, links: BTreeMap::new() })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Links> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Links {
    pub fn to(&mut self, host: &Host) -> &mut Link {
        let new = || Link { host: host.clone(), channel: self.network.channel(host) };
        self.links.entry(host.address.clone()).or_insert_with(new)
    }

    pub fn is_open(&self, host: &Host) -> bool {
        let link = self.links.get(&host.address);
        link.is_some_and(|link| link.channel.state() == ChannelState::Open)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.values_mut()
    }

    /// Lets other commands have the channels that they wait for. Call it while idle.
    pub fn yield_channels(&mut self) {
        for link in self.all() {
            link.channel.yield_if_wanted();
        }
    }

    /// Does some work on one host, while the other channels can be yielded.
    pub fn on_one(
        &mut self,
        host: &Host,
        work: impl Fn(&mut Link) -> Result<()> + Sync,
    ) -> Result<()> {
        self.on_each(&[host], |host| host, |link, _| work(link)).into_iter().collect()
    }

    /// Does the tasks of all hosts at once, and those of one host in order. Returns their results
    /// in the order of the tasks.
    pub fn on_each<Task: Sync, T: Send>(
        &mut self,
        tasks: &[Task],
        host_of: impl Fn(&Task) -> &Host + Sync,
        work: impl Fn(&mut Link, &Task) -> T + Sync,
    ) -> Vec<T> {
        for task in tasks {
            self.to(host_of(task));
        }
        let is_for = |task: &Task, link: &Link| host_of(task).address == link.host.address;
        // Open links without a task go along, so that they can be yielded meanwhile.
        let links = self.links.values_mut().filter(|link| {
            link.channel.state() == ChannelState::Open
                || tasks.iter().any(|task| is_for(task, link))
        });
        let results = Mutex::new(BTreeMap::new());
        self.network.for_each(links.collect(), &|link| {
            for (position, task) in tasks.iter().enumerate() {
                if is_for(task, link) {
                    let result = work(link, task);
                    results.lock().unwrap_or_else(PoisonError::into_inner).insert(position, result);
                }
            }
        });
        results.into_inner().unwrap_or_else(PoisonError::into_inner).into_values().collect()
    }
}

impl Drop for Links {
    /// Hangs up on all at once, so that the command does not wait for one round trip after another.
    fn drop(&mut self) {
        for link in self.links.values() {
            link.channel.hang_up();
        }
    }
}
