//! The relay: a host's end of a client's channel.
//!
//! It keeps nothing and outlives nothing. The host's agent, or the cluster's scheduler, runs what it
//! is handed. Every request can be repeated, so a client that is cut off simply begins again.

mod cluster;
mod compact;
mod deliver;
mod sync;

use labq_core::env::Vars;
use labq_core::host::HostSettings;
use labq_store::Result;
use labq_store::attempt::RunFolder;
use labq_store::transfer::{Disk, OwnDisk};

use crate::agent_client::AgentClient;
use crate::ports::{Ports, Scheduler};
use crate::submitter::Variables;
use crate::wire::{
    CheckInputs, Compact, DeliverSubmission, Exist, Incoming, List, ListReadable, Modes, NoteSent,
    Read, Remove, Reply, Request, SyncRequest, Write,
};

/// The port for what a login gives on this host.
pub trait RelayHost {
    /// The variables that runs get under these settings.
    fn variables(&mut self, settings: &HostSettings) -> Result<Variables>;

    /// The scheduler of this login node, or of the named cluster of its site. The jobs that it
    /// submits inherit the secrets.
    fn scheduler(&mut self, cluster: Option<&str>, secrets: &Vars) -> Result<Box<dyn Scheduler>>;
}

/// Answers a client's requests about submissions and files.
pub struct Relay<'a> {
    pub ports: Ports,
    pub agent: &'a AgentClient,
    pub host: &'a mut dyn RelayHost,
}

impl Relay<'_> {
    /// Answers a request, which came with some bytes.
    pub fn answer(&mut self, request: Incoming, bytes: &[u8]) -> Result<Reply> {
        let fs = self.ports.fs();
        let mut disk = OwnDisk(fs);
        match request.name.as_str() {
            DeliverSubmission::NAME => request.reply(|it| deliver::take(self.ports, &it)),
            Compact::NAME => request.reply(|Compact(submission)| self.compact(&submission, bytes)),
            CheckInputs::NAME => request.reply(|it| deliver::check_inputs(self.ports, it)),
            NoteSent::NAME => request.reply(|NoteSent(results)| {
                let note = |(path, files)| Ok(RunFolder::new(fs, path).note_sent(files)?);
                results.into_iter().try_for_each(note)
            }),
            SyncRequest::NAME => request.reply_with_bytes(|it| self.sync(&it)),
            List::NAME => request.reply(|List(paths)| disk.list(paths)),
            ListReadable::NAME => request.reply(|ListReadable(paths)| {
                paths.iter().map(|path| Ok(disk.list_readable(&path.0)?)).collect()
            }),
            Modes::NAME => request.reply(|Modes(paths)| disk.modes(paths)),
            Read::NAME => request.reply_with_bytes(|Read(chunks)| Ok(((), disk.read(chunks)?))),
            Write::NAME => request.reply(|Write(steps)| disk.write(steps, bytes)),
            Remove::NAME => {
                request.reply(|Remove(paths)| paths.iter().try_for_each(|it| Ok(fs.remove(&it.0)?)))
            }
            Exist::NAME => {
                request.reply(|Exist(paths)| Ok(paths.iter().map(|it| fs.exists_now(it)).collect()))
            }
            _ => Err(request.unknown()),
        }
    }
}
