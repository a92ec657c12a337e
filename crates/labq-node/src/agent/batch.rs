//! A submission in the agent's care, and its journal.

use std::ffi::OsString;

use jiff::{SignedDuration, Timestamp};
use labq_core::run::{Event, Progress};
use labq_core::submission::Submission;
use labq_store::{Error, Result, Tree, journal, ledger};

use crate::protocol::Request;
use crate::spool::SpoolEntry;
use crate::{log, processes};

const SECRETS_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug)]
pub struct Batch {
    pub entry: SpoolEntry,
    pub tree: Tree,
    pub submission: Submission,
    pub secrets: Vec<(OsString, OsString)>,
    /// Why no more of its runs may start, and what to do.
    pub halt: Option<String>,
    /// Events that the journal has yet to take.
    pub unrecorded: Vec<Event>,
    /// How many supervisors in a row ended before they began a run.
    pub false_starts: u32,
    /// The last ledger entry that was searched for runs that the user gave up.
    pub seen: u32,
    awaits_secrets: bool,
    journal: journal::Writer,
}

impl Batch {
    /// `None` if another submission took the entry's number.
    pub fn load(entry: SpoolEntry) -> Result<Option<Self>> {
        let tree = Tree::open(&entry.tree)?;
        let Some(submission) = ledger::read_submission(&tree, entry.number, &entry.token)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            awaits_secrets: !entry.secret_names.is_empty(),
            journal: journal::Writer::new(&tree, entry.number),
            seen: entry.number,
            entry,
            tree,
            submission,
            secrets: Vec::new(),
            halt: None,
            unrecorded: Vec::new(),
            false_starts: 0,
        }))
    }

    pub fn may_start(&self) -> bool {
        self.halt.is_none() && !self.awaits_secrets
    }

    /// Why none of its runs may start, and what to do.
    pub fn obstacle(&self) -> Option<String> {
        let lost = "its secret variables went with the last agent; any labq command in the project \
                    supplies them again";
        let is_abandoned = || self.awaits_secrets && !processes::is_alive(&self.entry.writer);
        self.halt.clone().or_else(|| is_abandoned().then(|| lost.to_owned()))
    }

    /// A new submission waits for its own client's secrets. They die with an agent, so the next
    /// one takes them from whoever calls from the same project.
    pub fn take_secrets(&mut self, caller: &Request) {
        let entry = &self.entry;
        let is_writer_coming = || {
            entry.at.duration_until(Timestamp::now()).abs() < SECRETS_PATIENCE
                && processes::is_alive(&entry.writer)
        };
        let is_inside =
            [&entry.tree, &self.submission.root].iter().any(|root| caller.folder.starts_with(root));
        if self.awaits_secrets
            && (caller.sender == entry.writer || (is_inside && !is_writer_coming()))
        {
            let is_wanted =
                |name: &OsString| entry.secret_names.iter().any(|n| *n == name.to_string_lossy());
            self.secrets =
                caller.secrets.iter().filter(|(name, _)| is_wanted(name)).cloned().collect();
            self.awaits_secrets = false;
        }
    }

    pub fn lost_secrets(&self) -> Vec<&str> {
        let is_lost =
            |name: &&str| self.secrets.iter().all(|(known, _)| known.to_string_lossy() != *name);
        self.entry.secret_names.iter().map(String::as_str).filter(is_lost).collect()
    }

    /// Whether its ledger entry is no longer there.
    pub fn is_gone(&self) -> bool {
        matches!(
            ledger::read_submission(&self.tree, self.entry.number, &self.entry.token),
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
            log(format_args!("holding back the runs of {}: {cause}", self.tree.root().display()));
            self.halt = Some(cause);
        }
    }

    /// Halts if the tree's disk takes no more, and goes on if it does again.
    pub fn probe(&mut self) {
        // Probing would make the folder anew.
        if !self.tree.root().exists() {
            return self.halt(format!(
                "{} is not there; move it back, or mount it",
                self.tree.root().display()
            ));
        }
        match self.tree.probe() {
            Ok(()) if self.flush() => (self.halt, self.false_starts) = (None, 0),
            Ok(()) => {}
            Err(error) => self.halt(error.in_one_line()),
        }
    }

    pub fn sync(&self) {
        if let Err(error) = self.journal.sync() {
            log(error);
        }
    }
}

/// Where a submission's journal leaves each of its runs.
pub fn read_progress(tree: &Tree, number: u32, runs: u32) -> Result<Vec<Progress>> {
    Ok(journal::replay(runs, &journal::Reader::new(tree, number).read_new()?))
}
