//! The agent: one user's queue on one machine.
//!
//! It decides what starts, and is the only writer of its submissions' journals. Secrets aside, it
//! holds nothing that the spool and the journals do not, so it can be killed at any moment.

mod active_submission;
mod boot;
mod dispatch;
mod load;
mod notifications;
mod orphan;
mod recovery;
mod secrets;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use labq_core::gpu::Gpu;
use labq_core::queue::{Queue, RunKey, SubmissionKey};
use labq_core::remote::Role;
use labq_core::run::LedgerRef;
use labq_store::ports::Deadline;

use crate::messages::{AgentReport, AgentRequest, Call, PROTOCOL, SubmissionReport};
use crate::ports::{Gpus, Lease, Ports, Supervisors};
use crate::spool::Spool;
use crate::supervisor_handle::SupervisorHandle;
use crate::{HomePaths, VERSION};
use active_submission::ActiveSubmission;
use orphan::Orphan;
pub use secrets::LOST_SECRETS;

/// How often the agent looks at the spool, and at submissions that are held back.
pub const CHORES_EVERY: Duration = Duration::from_secs(3);
/// How often it looks for what no socket announces: an orphan's end, or a free GPU.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const READ_DRIVE_EVERY: Duration = Duration::from_millis(500);

/// The agent's state. Its main loop waits for [`Self::pause`] or until somebody speaks. It then
/// calls [`Self::handle_supervisor_events`], [`Self::take_request`] for each new call, [`Self::advance`],
/// and [`Self::answer`] for each open call.
pub struct Agent<'a> {
    ports: Ports,
    home: HomePaths,
    spool: Spool,
    supervisors: &'a dyn Supervisors,
    gpus: Box<dyn Gpus>,
    queue: Queue,
    submissions: BTreeMap<SubmissionKey, ActiveSubmission>,
    next_key: SubmissionKey,
    children: Vec<Child>,
    orphans: Vec<Orphan>,
    /// Submissions that could not be loaded at the last look.
    unloadable: Vec<SubmissionReport>,
    /// The agent keeps each lease too, for a run that outlives its supervisor and has closed its own.
    leases: BTreeMap<RunKey, Lease>,
    /// What it has last told the machine about the next boot.
    starts_at_boot: Option<bool>,
    next_chores: Deadline,
    next_drive_read: Deadline,
}

/// A supervisor that this agent has started.
#[derive(Debug)]
struct Child {
    handle: SupervisorHandle,
    submission: SubmissionKey,
    /// It was born with a lease. It then serves one run only, since the GPUs are free when both
    /// are gone.
    has_lease: bool,
    /// The GPUs of its latest run.
    gpus: Vec<Gpu>,
}

impl<'a> Agent<'a> {
    pub fn new(
        ports: Ports,
        home: HomePaths,
        supervisors: &'a dyn Supervisors,
        gpus: Box<dyn Gpus>,
    ) -> Self {
        Self {
            ports,
            spool: Spool::new(ports, &home),
            home,
            supervisors,
            gpus,
            queue: Queue::default(),
            submissions: BTreeMap::new(),
            next_key: 0,
            children: Vec::new(),
            orphans: Vec::new(),
            unloadable: Vec::new(),
            leases: BTreeMap::new(),
            starts_at_boot: None,
            next_chores: ports.deadline(CHORES_EVERY),
            next_drive_read: ports.deadline(READ_DRIVE_EVERY),
        }
    }

    /// Whether it has runs to see through. One that has none for a while exits.
    pub fn has_work(&self) -> bool {
        !self.submissions.is_empty()
            || self.unloadable.iter().any(|report| report.waiting.is_some())
    }

    /// How long it may sleep if nobody speaks. With nothing in its care, there is no limit.
    pub fn pause(&self) -> Option<Duration> {
        let depends_on_others = |active: &ActiveSubmission| {
            active.waiting.is_some() || matches!(active.role, Role::Claiming(_))
        };
        if !self.orphans.is_empty() || self.submissions.values().any(depends_on_others) {
            Some(LOOK_EVERY)
        } else if self.submissions.is_empty() && self.unloadable.is_empty() {
            None
        } else {
            Some(CHORES_EVERY)
        }
    }

    /// Does what a client asks. Its answer comes from [`Self::answer`].
    pub fn take_request(&mut self, request: &AgentRequest) {
        self.reload_from_disk(Some(request));
        match &request.call {
            Call::Cancel { store, ledger_refs } => {
                let mut runs = self.keys(store, ledger_refs);
                // Only a claim keeps another host from starting a run.
                runs.retain(|&run| self.claim(run));
                self.queue.cancel(runs, self.ports.now());
            }
            Call::HandBack { store, ledger_refs, fetched } => {
                for key in self.keys(store, ledger_refs) {
                    let attempts = fetched.get(&key.run).copied().unwrap_or(0);
                    self.queue.hand_back(key, attempts, self.ports.now());
                }
            }
            Call::Report | Call::Watch { .. } => {}
        }
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        if self.next_chores.has_passed() {
            self.next_chores = self.ports.deadline(CHORES_EVERY);
            self.drop_deleted();
            self.reload_from_disk(None);
        }
        if self.next_drive_read.has_passed() {
            self.next_drive_read = self.ports.deadline(READ_DRIVE_EVERY);
            self.read_others(|active| matches!(active.role, Role::Claiming(_)));
        }
        self.record_ended_orphans();
        self.start_runs();
        self.send_notifications();
        self.drop_idle_and_finished();
        if !self.has_work() {
            self.start_at_boot(false);
        }
    }

    /// The answer to a call, if that is due.
    pub fn answer(&self, call: &Call) -> Option<AgentReport> {
        if let Call::Watch { store, submissions } = call {
            let mut keys = submissions.iter().filter_map(|&number| self.find(store, number));
            if keys.any(|key| self.is_moving(key)) {
                return None;
            }
        }
        let loaded = self.submissions.iter().map(|(&key, active)| self.report(key, active));
        Some(AgentReport {
            protocol: PROTOCOL,
            version: VERSION.into(),
            pid: self.ports.processes.myself().pid.unsigned_abs(),
            submissions: loaded.chain(self.unloadable.clone()).collect(),
        })
    }

    fn report(&self, key: SubmissionKey, active: &ActiveSubmission) -> SubmissionReport {
        let gpu_fault = active.waiting.as_ref().and(self.gpus.fault());
        let gpu_fault = gpu_fault.map(|fault| format!("{fault}; ask the machine's admin"));
        SubmissionReport {
            store: active.entry.store.clone(),
            number: active.entry.number,
            queued: self.queue.queued(key),
            running: self.unsettled(key),
            recovering: self.orphans.iter().any(|o| o.submission == key && o.is_recovering()),
            halt: active.halt.clone().or_else(|| active.missing_secrets()).or(gpu_fault),
            waiting: active.waiting.clone(),
            lacks_secrets: active.secrets.are_awaited,
            lacks_webhook: active.lacks_webhook(),
            unrecorded: active.unrecorded.clone(),
        }
    }

    /// Whether a submission has a run going, or one that will start unaided.
    fn is_moving(&self, key: SubmissionKey) -> bool {
        self.unsettled(key) > 0
            || (self.submissions[&key].halt.is_none() && self.queue.live(key) > 0)
    }

    /// How many of a submission's attempts have started and are not yet recorded as ended.
    fn unsettled(&self, key: SubmissionKey) -> u32 {
        let children = self.children.iter().filter(|child| child.submission == key);
        let orphans = self.orphans.iter().filter(|orphan| orphan.submission == key);
        let counts = children.map(|child| child.handle.unsettled().len());
        counts.chain(orphans.map(|orphan| orphan.attempts.len())).sum::<usize>() as u32
    }

    fn find(&self, store: &Path, number: u32) -> Option<SubmissionKey> {
        let mut all = self.submissions.iter();
        let found = all.find(|(_, it)| it.entry.number == number && it.store.root() == store);
        found.map(|(&key, _)| key)
    }

    fn keys(&self, store: &Path, ledger_refs: &[LedgerRef]) -> Vec<RunKey> {
        let key = |it: &LedgerRef| {
            Some(RunKey { submission: self.find(store, it.submission)?, run: it.index })
        };
        ledger_refs.iter().filter_map(key).collect()
    }
}
