//! The submitter's variables that a spool entry does not show.
//!
//! A new submission waits for its own client to bring them. They die with the agent, so the next
//! agent takes them from whoever calls from the same project.

use std::ffi::OsStr;

use jiff::SignedDuration;
use labq_core::submission::Submission;
use labq_store::ports::Fs;

use crate::messages::AgentRequest;
use crate::ports::Ports;
use crate::spool::SpoolEntry;
use crate::submitter::{self, Submitter, Variables};

/// Tells a supervisor which variables its submitter had, and it has not.
pub const LOST_SECRETS: &str = "LABQ_LOST_SECRETS";

/// For this long after a submission, only its own client may bring its secrets.
const WRITER_PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// The secrets of one submission.
#[derive(Debug)]
pub struct Secrets {
    values: Variables,
    /// No run starts until a caller has brought them.
    pub are_awaited: bool,
    /// The lost ones that the runs cannot do without. They are looked for only once.
    needed: Option<Vec<String>>,
    /// The needed ones that the latest caller did not have.
    missing: Vec<String>,
}

impl Secrets {
    pub fn new(fs: Fs, submitter: &Submitter) -> Self {
        let values = submitter.encrypted.as_ref().and_then(|it| it.read(fs)).unwrap_or_default();
        let mut secrets = Self { values, are_awaited: false, needed: None, missing: Vec::new() };
        secrets.are_awaited = !secrets.lost(submitter).is_empty();
        secrets
    }

    /// The names of those whose values the agent does not have.
    fn lost(&self, submitter: &Submitter) -> Vec<String> {
        let is_lost =
            |name: &&String| self.values.keys().all(|key| key.to_string_lossy() != **name);
        submitter.secret_names.iter().filter(is_lost).cloned().collect()
    }

    /// Whether a caller may supply a submission's secrets.
    pub fn may_come_from(
        ports: Ports,
        caller: &AgentRequest,
        entry: &SpoolEntry,
        submission: &Submission,
    ) -> bool {
        let is_writer_coming = || {
            entry.at.duration_until(ports.now()).abs() < WRITER_PATIENCE
                && ports.processes.is_alive(&entry.writer)
        };
        let is_inside =
            caller.folder.starts_with(&entry.store) || caller.folder.starts_with(&submission.root);
        caller.sender == entry.writer || (is_inside && !is_writer_coming())
    }

    /// Takes the lost values from a caller's variables, if all are there that the runs use. A run
    /// that reads a variable would quietly do something else without it.
    pub fn take(
        &mut self,
        mut offered: Variables,
        submitter: &Submitter,
        used_among: impl FnOnce(&[String]) -> Vec<String>,
    ) {
        let lost = self.lost(submitter);
        offered.retain(|name, _| lost.iter().any(|lost| *lost == name.to_string_lossy()));
        if offered.len() < lost.len() {
            self.missing = self.needed.get_or_insert_with(|| used_among(&lost)).clone();
            self.missing.retain(|name| !offered.contains_key(OsStr::new(name)));
            if !self.missing.is_empty() {
                return;
            }
        }
        self.values.extend(offered);
        self.are_awaited = false;
    }

    /// Says what the runs wait for, and what to do.
    pub fn describe_missing(&self) -> String {
        if self.missing.is_empty() {
            let lost = "its secret variables went with the last agent; any labq command in the \
                        project supplies them again";
            return lost.to_owned();
        }
        format!(
            "its runs use {}, whose value went with the last agent; set that again, and use any \
             labq command in the project",
            self.missing.join(", ")
        )
    }

    /// All of the submitter's variables that the agent has.
    pub fn with_plain(&self, submitter: &Submitter) -> Variables {
        let mut variables = self.values.clone();
        submitter::extend(&mut variables, &submitter.env);
        variables
    }

    /// The same, with the names of the lost ones in [`LOST_SECRETS`].
    pub fn for_supervisor(&self, submitter: &Submitter) -> Variables {
        let (mut variables, lost) = (self.with_plain(submitter), self.lost(submitter));
        if !lost.is_empty() {
            variables.insert(LOST_SECRETS.into(), lost.join(", ").into());
        }
        variables
    }
}
