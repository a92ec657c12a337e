//! The submissions that this machine's agent has to see through, one file each.
//!
//! The file is written before its ledger entry is committed, so a client that dies in between
//! leaves a harmless file, never a submission that nobody knows of.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use labq_core::run::ProcessId;
use labq_core::submission::Submission;
use labq_store::format::{self, Versioned};
use labq_store::{Error, FORMAT, Result, Store, files, ledger};
use serde::{Deserialize, Serialize};

use crate::encrypted::Encrypted;
use crate::environment::Environment;
use crate::home::Home;
use crate::{processes, sys};

/// How long a ledger may be missing, as on a drive that is not mounted.
const KEEP_WITHOUT_LEDGER: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SpoolEntry {
    pub format: u32,
    #[serde(rename = "tree")]
    pub store: PathBuf,
    pub number: u32,
    pub token: String,
    /// This host's name in a submission that came from another machine.
    #[serde(rename = "station")]
    pub host_setup: Option<String>,
    pub at: Timestamp,
    pub writer: ProcessId,
    /// The pinned binary that supervises its runs.
    pub binary: PathBuf,
    pub umask: u32,
    pub limits: sys::Limits,
    pub env: BTreeMap<String, String>,
    /// The submitter's other variables. A client supplies those that the agent cannot read.
    pub secret_names: Vec<String>,
    /// Their values, but for those that the description calls secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<Encrypted>,
}

/// An entry that a later release wrote.
#[derive(Debug)]
pub(crate) struct Newer {
    pub head: Head,
    pub error: Error,
}

/// The fields that every format keeps.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Head {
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

impl SpoolEntry {
    /// Whether its ledger entry is there to be read, which in a later format must be assumed.
    pub fn is_committed(&self) -> bool {
        Store::open(&self.store)
            .map_or_else(|error| error.is_newer(), |store| ledger::has_entry(&store, self.number))
    }

    /// Whether its ledger entry, which is not there now, will never be.
    pub fn is_void(&self) -> bool {
        let has_ledger = Store::open(&self.store).is_ok_and(|store| store.state().exists());
        !processes::is_alive(&self.writer)
            && (has_ledger || self.at.duration_until(Timestamp::now()) > KEEP_WITHOUT_LEDGER)
    }
}

fn path(home: &Home, token: &str) -> PathBuf {
    home.queue().join(format!("{token}.json"))
}

/// Files a submission with the environment of its runs, and this process's limits.
pub fn add(
    home: &Home,
    store: &Path,
    number: u32,
    submission: &Submission,
    host_setup: Option<&str>,
    environment: &Environment,
) -> Result<()> {
    let mut environment = environment.clone();
    submission.kept_from_runs().inspect(|name| environment.remove(name));
    environment.leave_repository(&submission.code);
    let declared = submission.secret_names();
    let (env, mut rest) = environment.split(&declared);
    let secret_names = rest.names();
    declared.iter().for_each(|name| rest.remove(name));
    let entry = SpoolEntry {
        format: FORMAT,
        store: store.to_owned(),
        number,
        token: submission.token.clone(),
        host_setup: host_setup.map(str::to_owned),
        at: Timestamp::now(),
        writer: processes::myself(),
        binary: home.pin_binary()?,
        umask: sys::umask(),
        limits: sys::own_limits(),
        env,
        secret_names,
        // Without room for the pad, the agent still gets them from this process.
        encrypted: Encrypted::new(rest).ok(),
    };
    home.create()?;
    Ok(files::replace_json(&path(home, &entry.token), &entry)?)
}

pub fn contains(home: &Home, token: &str) -> bool {
    files::exists(&path(home, token))
}

pub fn remove(home: &Home, token: &str) {
    if let Ok(SpoolEntry { encrypted: Some(encrypted), .. }) = files::read_json(&path(home, token))
    {
        encrypted.destroy();
    }
    // An entry that stays is found to be finished, or void, at the next look.
    let _ = files::remove(&path(home, token));
}

/// Whether there is anything for an agent to do, if only to say that it is too old.
pub fn has_work(home: &Home) -> Result<bool> {
    Ok(read_other_than(home, |_| false)?.any(|entry| entry.map_or(true, |e| e.is_committed())))
}

/// The pinned binaries that entries of any format name.
pub(crate) fn binaries(home: &Home) -> Result<Vec<PathBuf>> {
    let binary =
        |entry: Result<SpoolEntry, Newer>| entry.map_or_else(|n| n.head.binary, |e| e.binary);
    Ok(read_other_than(home, |_| false)?.map(binary).collect())
}

/// In the order of their ledgers, since one may wait for an earlier one, and a clock can go back.
pub(crate) fn list_other_than(
    home: &Home,
    is_known: impl Fn(&str) -> bool,
) -> Result<Vec<Result<SpoolEntry, Newer>>> {
    let mut entries: Vec<_> = read_other_than(home, is_known)?.collect();
    entries.sort_by_key(|entry| entry.as_ref().ok().map(|entry| (entry.number, entry.at)));
    Ok(entries)
}

/// A file that cannot be read is left for a labq that can.
fn read_other_than(
    home: &Home,
    is_known: impl Fn(&str) -> bool,
) -> Result<impl Iterator<Item = Result<SpoolEntry, Newer>>> {
    let is_new = move |name: &str| name.strip_suffix(".json").is_some_and(|token| !is_known(token));
    let read = |path: PathBuf| match format::read(&path) {
        Err(error) if error.is_newer() => {
            Some(Err(Newer { head: files::read_json(&path).unwrap_or_default(), error }))
        }
        other => other.ok().map(Ok),
    };
    Ok((files::entries(&home.queue())?.into_iter())
        .filter(move |file| file.file_name().to_str().is_some_and(&is_new))
        .filter_map(move |file| read(file.path())))
}
