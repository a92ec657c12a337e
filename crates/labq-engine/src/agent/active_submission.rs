//! A submission in the agent's care, and its journal.

use std::path::PathBuf;

use labq_core::moved::Move;
use labq_core::notification;
use labq_core::notify_settings::{Topic, Url};
use labq_core::remote::Role;
use labq_core::run::{Event, RunProgress};
use labq_core::submission::Submission;
use labq_store::ports::Deadline;
use labq_store::{Error, Result, Store, durable, journal, ledger};

use super::secrets::Secrets;
use crate::attempt::{self, HostSubmission};
use crate::messages::AgentRequest;
use crate::notification::url_in;
use crate::ports::{Lease, Ports, SupervisorLaunch, TrackedFolder};
use crate::spool::SpoolEntry;

/// How long a notification waits for the client that brings the webhook's URL. Runs never do.
const URL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// A submission that the agent has loaded.
#[derive(Debug)]
pub struct ActiveSubmission {
    pub ports: Ports,
    pub entry: SpoolEntry,
    pub store: Store,
    /// It has this host's paths and capacity.
    pub submission: Submission,
    pub role: Role,
    /// The folder for its working copies.
    pub work: PathBuf,
    pub secrets: Secrets,
    pub notifications: NotificationState,
    /// Why no more of its runs may start, and what to do.
    pub halt: Option<String>,
    /// What its next run waited for when it was last tried.
    pub waiting: Option<String>,
    /// How many supervisors in a row ended before they began a run.
    pub false_starts: u32,
    /// Events that the journal has yet to take.
    pub unrecorded: Vec<Event>,
    /// Reads what the client and other hosts write about its runs.
    pub others: journal::Reader,
    journal: journal::Writer,
    /// The project's folder, for a submission from this machine.
    project: Option<Box<dyn TrackedFolder>>,
}

/// What the agent knows of a submission's notifications.
#[derive(Debug)]
pub struct NotificationState {
    pub url: Option<Url>,
    pub url_deadline: Deadline,
    /// One of this host's runs has failed.
    pub has_failure: bool,
    /// The topic of the latest notification.
    pub sent: Option<Topic>,
}

impl ActiveSubmission {
    /// Loads a submission, with where the journals leave each run. Returns `None` if another
    /// submission has taken its number.
    pub fn load(ports: Ports, entry: SpoolEntry) -> Result<Option<(Self, Vec<RunProgress>)>> {
        let (store, host) = (ports.open_store(&entry.store)?, entry.host.as_deref());
        let Some(submission) = ledger::read_submission(&store, entry.number, &entry.token)? else {
            return Ok(None);
        };
        let mut others = journal::Reader::new(&store, entry.number);
        let events = others.read_new()?;
        let progress = journal::replay(submission.run_count(), &events);
        others.exclude_journal_of(host);
        let role = submission.role(host);
        let notifications = NotificationState {
            url: None,
            url_deadline: ports.deadline(URL_PATIENCE),
            has_failure: progress
                .iter()
                .any(|run| role.holds(run) && notification::is_failure(run)),
            sent: None,
        };
        let mut active = Self {
            ports,
            project: if role == Role::Alone { ports.machine.track(store.root()) } else { None },
            secrets: Secrets::new(ports.fs(), &entry.submitter),
            journal: journal::Writer::new(&store, entry.number, host),
            work: attempt::work_folder(&store, entry.number, &submission, host),
            submission: submission.at(host),
            role,
            notifications,
            others,
            entry,
            store,
            halt: None,
            waiting: None,
            unrecorded: Vec::new(),
            false_starts: 0,
        };
        for event in &events {
            active.submission.amend(&event.kind);
        }
        Ok(Some((active, progress)))
    }

    /// Goes on in the project's new place, if it has been renamed. Returns whether it has.
    pub fn follow_project(&mut self) -> bool {
        let moved = self.project.as_ref().and_then(|it| it.moved_from(self.store.root()));
        let Some(root) = moved else { return false };
        let number = self.entry.number;
        self.store = Store::unchecked(self.store.system(), &root);
        self.entry.store = root;
        self.work = self.store.work(number);
        self.journal = journal::Writer::new(&self.store, number, None);
        self.others = journal::Reader::new(&self.store, number);
        self.others.exclude_journal_of(None);
        true
    }

    pub fn host_submission(&self) -> Result<HostSubmission> {
        let (submission, host) = (self.submission.clone(), self.entry.host.as_deref());
        HostSubmission::new(
            self.ports.work_folders,
            &self.store,
            self.entry.number,
            submission,
            host,
        )
    }

    /// What a supervisor for its runs is started with.
    pub fn launch<'a>(&'a self, lease: Option<&'a Lease>) -> SupervisorLaunch<'a> {
        let SpoolEntry { store, number, token, host, submitter, .. } = &self.entry;
        let mut variables = self.secrets.for_supervisor(submitter);
        if self.role == Role::Alone && self.submission.owner.store != *store {
            // `PATH` may lead to an environment in the project.
            let moved = Move { from: self.submission.owner.store.clone(), to: store.clone() };
            for value in variables.values_mut() {
                *value = value.to_str().map_or_else(|| value.clone(), |it| moved.text(it).into());
            }
        }
        SupervisorLaunch {
            store,
            number: *number,
            token,
            host: host.as_deref(),
            submitter: Some(submitter),
            variables,
            lease,
        }
    }

    pub fn may_start(&self) -> bool {
        self.halt.is_none() && !self.secrets.are_awaited
    }

    /// Says which secrets its runs wait for, unless its own client is still there to bring them.
    pub fn missing_secrets(&self) -> Option<String> {
        let is_stuck =
            self.secrets.are_awaited && !self.ports.processes.is_alive(&self.entry.writer);
        is_stuck.then(|| self.secrets.describe_missing())
    }

    /// Takes the secrets and the webhook's URL that it lacks from a caller who may supply them.
    pub fn take_secrets(&mut self, caller: &AgentRequest) {
        let lacks_any = self.secrets.are_awaited || self.lacks_webhook();
        if !lacks_any || !Secrets::may_come_from(self.ports, caller, &self.entry, &self.submission)
        {
            return;
        }
        let offered = caller.secrets.iter().cloned().collect();
        if self.lacks_webhook() {
            let notify = self.submission.notify.as_ref();
            self.notifications.url = notify.and_then(|notify| url_in(&offered, notify));
        }
        if self.secrets.are_awaited {
            let code =
                self.host_submission().map_or_else(|_| self.store.clone(), |it| it.local_dir);
            let used = |names: &[String]| {
                self.ports.machine.variables_used(names, &self.submission, &code)
            };
            self.secrets.take(offered, &self.entry.submitter, used);
        }
    }

    pub fn lacks_webhook(&self) -> bool {
        self.submission.webhook().is_some() && self.notifications.url.is_none()
    }

    /// Whether a notification is due at its end, and has not been sent.
    pub fn owes_last_notification(&self) -> bool {
        let notify = self.submission.notify.as_ref();
        let due = notify.and_then(|notify| notify.due(true, self.notifications.has_failure));
        due.is_some() && due != self.notifications.sent
    }

    /// Whether its ledger entry is no longer there.
    pub fn is_deleted(&self) -> bool {
        matches!(
            ledger::read_submission(&self.store, self.entry.number, &self.entry.token),
            Ok(None)
        )
    }

    /// Whether the whole project is missing, as when it was moved to another disk.
    pub fn is_store_missing(&self) -> bool {
        !self.ports.fs().is_folder(self.store.root())
    }

    /// Writes the unrecorded events to the journal. If that fails, they stay, and it halts.
    pub fn write_events(&mut self) {
        if self.unrecorded.is_empty() {
            return;
        }
        match self.journal.append(&self.unrecorded) {
            Ok(()) => self.unrecorded = Vec::new(),
            Err(error) => self.halt(Error::from(error).in_one_line()),
        }
    }

    /// Writes the unrecorded events to the journal, and flushes it.
    pub fn flush_events(&mut self) {
        self.write_events();
        self.sync_journal();
    }

    /// Flushes the journal, with the lines that an earlier agent wrote and did not get to flush.
    pub fn sync_journal(&self) {
        let (number, host) = (self.entry.number, self.entry.host.as_deref());
        if let Err(error) = durable::flush_journal(&self.store, number, host) {
            log::warn!("{error}");
        }
    }

    /// Holds its runs back.
    pub fn halt(&mut self, cause: String) {
        if self.halt.is_none() {
            log::warn!("holding back the runs of {}: {cause}", self.store.root().display());
            self.halt = Some(cause);
        }
    }

    /// Halts if the store's disk takes no more, and goes on if it does again.
    pub fn probe_disk(&mut self) {
        // Probing would make the folder anew.
        if self.is_store_missing() {
            let root = self.store.root().display();
            return self.halt(format!("{root} is not there; move it back, or mount it"));
        }
        if let Err(error) = self.store.probe() {
            return self.halt(error.in_one_line());
        }
        self.write_events();
        if self.unrecorded.is_empty() {
            self.halt = self.disk_obstacle();
            self.false_starts = 0;
        }
    }

    /// Says which of its disks is too full for a run to start, if one is.
    pub fn disk_obstacle(&self) -> Option<String> {
        let obstacle = |path| self.ports.fs().disk_obstacle(path, self.submission.capacity.disk);
        match obstacle(self.store.root()) {
            None if self.entry.host.is_some() || self.submission.local_dir.is_some() => {
                obstacle(&self.work)
            }
            found => found,
        }
    }
}
