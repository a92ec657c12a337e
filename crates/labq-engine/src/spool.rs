//! The spool: the submissions that this machine's agent has to see through, one file each.
//!
//! The file is written before its ledger entry is committed, so a client that dies in between
//! leaves a harmless file, never a submission that nobody knows of.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use labq_core::run::ProcessId;
use labq_store::format::{self, Versioned};
use labq_store::{Error, FORMAT, Result, ledger};
use serde::{Deserialize, Serialize};

use crate::HomePaths;
use crate::ports::Ports;
use crate::submitter::Submitter;

/// How long a ledger may be missing, as on a drive that is not mounted.
const KEEP_WITHOUT_LEDGER: SignedDuration = SignedDuration::from_hours(30 * 24);

/// One submission that the agent has to see through.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SpoolEntry {
    pub format: u32,
    #[serde(rename = "tree")]
    pub store: PathBuf,
    pub number: u32,
    pub token: String,
    /// This host's name, in a submission that came from another machine.
    #[serde(rename = "station")]
    pub host: Option<String>,
    pub at: Timestamp,
    pub writer: ProcessId,
    #[serde(flatten)]
    pub submitter: Submitter,
}

/// An entry that a later release wrote.
#[derive(Debug)]
pub(crate) struct NewerEntry {
    pub head: EntryHead,
    pub error: Error,
}

/// The fields that an entry has in every format.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct EntryHead {
    #[serde(rename = "tree")]
    pub store: PathBuf,
    pub number: u32,
    binary: PathBuf,
}

impl Versioned for SpoolEntry {
    fn format(&self) -> u32 {
        self.format
    }
}

/// One user's spool on this machine.
#[derive(Debug, Clone)]
pub struct Spool {
    ports: Ports,
    folder: PathBuf,
}

impl Spool {
    pub fn new(ports: Ports, home: &HomePaths) -> Self {
        Self { ports, folder: home.spool() }
    }

    fn path(&self, token: &str) -> PathBuf {
        self.folder.join(format!("{token}.json"))
    }

    pub(crate) fn add(
        &self,
        store: &Path,
        number: u32,
        token: &str,
        host: Option<&str>,
        submitter: Submitter,
    ) -> Result<()> {
        let entry = SpoolEntry {
            format: FORMAT,
            store: store.to_owned(),
            number,
            token: token.to_owned(),
            host: host.map(str::to_owned),
            at: self.ports.now(),
            writer: self.ports.processes.myself(),
            submitter,
        };
        Ok(self.ports.fs().replace_json(&self.path(token), &entry)?)
    }

    /// Has an entry name the place to which its store was moved. Returns whether it named another.
    pub(crate) fn redirect(&self, token: &str, store: &Path) -> Result<bool> {
        let (fs, path) = (self.ports.fs(), self.path(token));
        match format::read::<SpoolEntry>(fs, &path) {
            Ok(entry) if entry.store != store => {
                fs.replace_json(&path, &SpoolEntry { store: store.to_owned(), ..entry })?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    pub(crate) fn contains(&self, token: &str) -> bool {
        self.ports.fs().exists(&self.path(token))
    }

    pub(crate) fn remove(&self, token: &str) {
        let (fs, path) = (self.ports.fs(), self.path(token));
        if let Ok(SpoolEntry { submitter, .. }) = fs.read_json(&path)
            && let Some(encrypted) = submitter.encrypted
        {
            encrypted.destroy(fs);
        }
        // An entry that stays is found to be finished, or void, at the next look.
        let _ = fs.remove(&path);
    }

    /// Whether an entry's submission is in its ledger, which in a later format must be assumed.
    pub(crate) fn is_committed(&self, entry: &SpoolEntry) -> bool {
        match self.ports.open_store(&entry.store) {
            Ok(store) => ledger::has_entry(&store, entry.number),
            Err(error) => error.is_newer(),
        }
    }

    /// Whether an entry's submission, if it is not in its ledger now, will never be.
    pub(crate) fn is_void(&self, entry: &SpoolEntry) -> bool {
        let store = self.ports.open_store(&entry.store);
        let has_ledger = store.is_ok_and(|store| store.fs().is_folder(&store.state()));
        !self.ports.processes.is_alive(&entry.writer)
            && (has_ledger || entry.at.duration_until(self.ports.now()) > KEEP_WITHOUT_LEDGER)
    }

    /// Whether there is anything for an agent to do, if only to say that it is too old.
    pub fn has_work(&self) -> Result<bool> {
        Ok(self.read(|_| true)?.any(|entry| entry.map_or(true, |entry| self.is_committed(&entry))))
    }

    /// The pinned binaries that entries of any format name.
    pub fn binaries(&self) -> Result<Vec<PathBuf>> {
        let binary = |entry: Result<SpoolEntry, NewerEntry>| match entry {
            Ok(entry) => entry.submitter.binary,
            Err(newer) => newer.head.binary,
        };
        Ok(self.read(|_| true)?.map(binary).collect())
    }

    /// The entries with some tokens, in the order of their ledgers. One may wait for an earlier
    /// one, and a clock can go back.
    pub(crate) fn list(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Result<SpoolEntry, NewerEntry>>> {
        let mut entries: Vec<_> = self.read(is_wanted)?.collect();
        entries.sort_by_key(|entry| entry.as_ref().ok().map(|entry| (entry.number, entry.at)));
        Ok(entries)
    }

    /// Reads the entries with some tokens. One that cannot be read is left for a labq that can.
    fn read(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<impl Iterator<Item = Result<SpoolEntry, NewerEntry>>> {
        let fs = self.ports.fs();
        let mut names = fs.text_names(&self.folder)?;
        names.retain(|name| name.strip_suffix(".json").is_some_and(&is_wanted));
        let read = move |path: PathBuf| match format::read(fs, &path) {
            Err(error) if error.is_newer() => {
                Some(Err(NewerEntry { head: fs.read_json(&path).unwrap_or_default(), error }))
            }
            other => other.ok().map(Ok),
        };
        Ok(names.into_iter().map(|name| self.folder.join(name)).filter_map(read))
    }
}
