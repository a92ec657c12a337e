//! A submission in the agent's care, and its journal.

use std::ffi::OsString;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use labq_core::notification;
use labq_core::remote::Role;
use labq_core::run::{Event, RunProgress};
use labq_core::submission::Submission;
use labq_store::{Error, Result, Store, journal, ledger};

use super::notifications::Notifications;
use super::used_variables;
use crate::encrypted::Encrypted;
use crate::protocol::AgentRequest;
use crate::spool::SpoolEntry;
use crate::supervisor::{self, HostSubmission};
use crate::{log, machine, notifier, processes};

const SECRETS_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug)]
pub struct ActiveSubmission {
    pub entry: SpoolEntry,
    pub store: Store,
    /// As this host sees it.
    pub submission: Submission,
    /// The submitter's variables that the queue file does not show.
    pub secrets: Vec<(OsString, OsString)>,
    /// Those of them that are lost, and that its runs cannot do without. Looked for only once.
    needed: Option<Vec<String>>,
    /// Those of the needed that the latest caller did not have.
    awaited: Vec<String>,
    /// Why no more of its runs may start, and what to do.
    pub halt: Option<String>,
    /// Events that the journal has yet to take.
    pub unrecorded: Vec<Event>,
    /// How many supervisors in a row ended before they began a run.
    pub false_starts: u32,
    /// What its next run waited for when it was last tried.
    pub waiting: Option<String>,
    pub role: Role,
    /// Holds its working copies.
    pub work: PathBuf,
    /// What others write about its runs.
    pub others: journal::Reader,
    pub awaits_secrets: bool,
    pub notifications: Notifications,
    journal: journal::Writer,
}

impl ActiveSubmission {
    /// With where the journals leave each run. `None` if another submission took the number.
    pub fn load(entry: SpoolEntry) -> Result<Option<(Self, Vec<RunProgress>)>> {
        let (store, host_setup) = (Store::open(&entry.store)?, entry.host_setup.as_deref());
        let Some(submission) = ledger::read_submission(&store, entry.number, &entry.token)? else {
            return Ok(None);
        };
        let mut others = journal::Reader::new(&store, entry.number);
        let progress = journal::replay(submission.run_count(), &others.read_new()?);
        others.pass_over(host_setup);
        let role = submission.role(host_setup);
        let has_failure =
            progress.iter().any(|run| role.holds(run) && notification::is_failure(run));
        let mut batch = Self {
            notifications: Notifications::new(has_failure),
            awaits_secrets: false,
            secrets: entry.encrypted.as_ref().and_then(Encrypted::read).unwrap_or_default(),
            needed: None,
            awaited: Vec::new(),
            journal: journal::Writer::new(&store, entry.number, host_setup),
            role,
            work: supervisor::work_folder(&store, entry.number, &submission, host_setup),
            submission: submission.at(host_setup),
            others,
            entry,
            store,
            halt: None,
            waiting: None,
            unrecorded: Vec::new(),
            false_starts: 0,
        };
        batch.awaits_secrets = !batch.lost_secrets().is_empty();
        Ok(Some((batch, progress)))
    }

    pub fn host_submission(&self) -> Result<HostSubmission> {
        HostSubmission::new(
            &self.store,
            self.entry.number,
            self.submission.clone(),
            self.entry.host_setup.as_deref(),
        )
    }

    pub fn may_start(&self) -> bool {
        self.halt.is_none() && !self.awaits_secrets
    }

    /// Why none of its runs may start, and what to do.
    pub fn obstacle(&self) -> Option<String> {
        let is_abandoned = self.awaits_secrets && !processes::is_alive(&self.entry.writer);
        if self.halt.is_some() || !is_abandoned {
            return self.halt.clone();
        }
        if self.awaited.is_empty() {
            let lost = "its secret variables went with the last agent; any labq command in the \
                        project supplies them again";
            return Some(lost.to_owned());
        }
        Some(format!(
            "its runs use {}, whose value went with the last agent; set that again, and use any \
             labq command in the project",
            self.awaited.join(", ")
        ))
    }

    /// A new submission waits for its own client's secrets. They die with an agent, as the other
    /// variables do with the machine, so the next agent takes them from whoever calls from the same
    /// project.
    pub fn take_secrets(&mut self, caller: &AgentRequest) {
        let entry = &self.entry;
        let is_writer_coming = || {
            entry.at.duration_until(Timestamp::now()).abs() < SECRETS_PATIENCE
                && processes::is_alive(&entry.writer)
        };
        let is_inside = [&entry.store, &self.submission.root]
            .iter()
            .any(|root| caller.folder.starts_with(root));
        let may_supply = (self.awaits_secrets || self.lacks_webhook())
            && (caller.sender == entry.writer || (is_inside && !is_writer_coming()));
        if may_supply && self.lacks_webhook() {
            let (offered, notify) =
                (caller.secrets.iter().cloned().collect(), &self.submission.notify);
            self.notifications.url =
                notify.as_ref().and_then(|notify| notifier::url_in(&offered, notify));
        }
        if may_supply && self.awaits_secrets {
            let lost: Vec<String> = self.lost_secrets().into_iter().map(str::to_owned).collect();
            let mut offered = caller.secrets.clone();
            offered.retain(|(name, _)| lost.iter().any(|lost| *lost == name.to_string_lossy()));
            if offered.len() == lost.len() || self.has_all_needed(&offered, &lost) {
                self.secrets.extend(offered);
                self.awaits_secrets = false;
            }
        }
    }

    /// A run that reads a variable would quietly do something else without it.
    fn has_all_needed(&mut self, offered: &[(OsString, OsString)], lost: &[String]) -> bool {
        if self.needed.is_none() {
            let local_dir =
                self.host_submission().map_or_else(|_| self.store.clone(), |own| own.local_dir);
            self.needed = Some(used_variables::among(lost, &self.submission, &local_dir));
        }
        self.awaited = self.needed.clone().unwrap_or_default();
        self.awaited.retain(|name| offered.iter().all(|(known, _)| known != name.as_str()));
        self.awaited.is_empty()
    }

    pub fn lost_secrets(&self) -> Vec<&str> {
        let is_lost =
            |name: &&str| self.secrets.iter().all(|(known, _)| known.to_string_lossy() != *name);
        self.entry.secret_names.iter().map(String::as_str).filter(is_lost).collect()
    }

    /// Whether its ledger entry is no longer there.
    pub fn is_gone(&self) -> bool {
        matches!(
            ledger::read_submission(&self.store, self.entry.number, &self.entry.token),
            Ok(None)
        )
    }

    /// Writes down the unrecorded events. False, and halted, if that fails.
    pub fn flush(&mut self) -> bool {
        if self.unrecorded.is_empty() {
            return true;
        }
        match self.journal.append(&self.unrecorded) {
            Ok(()) => self.unrecorded = Vec::new(),
            Err(error) => self.halt(Error::from(error).in_one_line()),
        }
        self.unrecorded.is_empty()
    }

    pub fn halt(&mut self, cause: String) {
        if self.halt.is_none() {
            log(format_args!("holding back the runs of {}: {cause}", self.store.root().display()));
            self.halt = Some(cause);
        }
    }

    /// Halts if the tree's disk takes no more, and goes on if it does again.
    pub fn probe(&mut self) {
        // Probing would make the folder anew.
        if !self.store.root().exists() {
            return self.halt(format!(
                "{} is not there; move it back, or mount it",
                self.store.root().display()
            ));
        }
        match self.store.probe() {
            Ok(()) if self.flush() => (self.halt, self.false_starts) = (self.disk_obstacle(), 0),
            Ok(()) => {}
            Err(error) => self.halt(error.in_one_line()),
        }
    }

    pub fn disk_obstacle(&self) -> Option<String> {
        let limit = self.submission.capacity.disk;
        let other_disk = self.entry.host_setup.as_ref().map(|_| self.work.as_path());
        [self.store.root()]
            .into_iter()
            .chain(other_disk)
            .find_map(|path| machine::disk_obstacle(path, limit))
    }

    pub fn sync(&self) {
        if let Err(error) = self.journal.sync() {
            log(error);
        }
    }
}
