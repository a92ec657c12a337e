//! The submissions to this machine, through its agent.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use labq_core::run::LedgerRef;
use labq_core::submission::Submission;
use labq_store::ports::Deadline;
use labq_store::{Result, Store};

use super::poll_report::PollReport;
use crate::agent_client::{AgentClient, Answer, PendingCall};
use crate::messages::{AgentReport, Call};
use crate::ports::Ports;

const REPORT_EVERY: Duration = Duration::from_secs(2);

/// A store's part in this machine's queue.
#[derive(Debug)]
pub struct LocalQueue {
    ports: Ports,
    store: Store,
    pub agent: AgentClient,
    watch: RefCell<Option<PendingWatch>>,
    next_report: Cell<Deadline>,
}

/// A [`Call::Watch`] that has not been answered.
#[derive(Debug)]
struct PendingWatch {
    submissions: Vec<u32>,
    call: Box<dyn PendingCall>,
}

impl LocalQueue {
    pub fn new(ports: Ports, store: Store, agent: AgentClient) -> Self {
        let next_report = Cell::new(ports.deadline(REPORT_EVERY));
        Self { ports, store, agent, watch: RefCell::new(None), next_report }
    }

    pub fn add_to_spool(&self, number: u32, submission: &Submission) -> Result<()> {
        self.agent.add_to_spool(self.store.root(), number, submission, None)
    }

    pub fn poll(&self) -> Result<PollReport> {
        let report = self.agent.report_after_recovery(self.store.root())?;
        Ok(report.map(|report| self.poll_report(report)).unwrap_or_default())
    }

    pub fn cancel(&self, runs: &[LedgerRef]) -> Result<()> {
        let store = self.store.root().to_owned();
        self.agent.call(Call::Cancel { store, ledger_refs: runs.to_vec() }).map(drop)
    }

    pub fn wait(&self, numbers: &[u32], timeout: Duration) -> Result<Option<PollReport>> {
        let mut watch = match self.watch.take() {
            Some(watch) if watch.submissions == numbers => watch,
            _ => {
                let store = self.store.root().to_owned();
                let call = self.agent.send(Call::Watch { store, submissions: numbers.to_vec() })?;
                PendingWatch { submissions: numbers.to_vec(), call }
            }
        };
        match watch.call.answer(timeout) {
            Answer::Report(report) => {
                return Ok(Some(PollReport { is_final: true, ..self.poll_report(report) }));
            }
            Answer::Foreign(agent) => return Err(agent.into()),
            Answer::NotYet => {
                self.watch.replace(Some(watch));
                if !self.next_report.get().has_passed() {
                    return Ok(None);
                }
            }
            Answer::AgentGone => {}
        }
        self.next_report.set(self.ports.deadline(REPORT_EVERY));
        // This fails if no agent can be kept alive.
        Ok(Some(self.poll_report(self.agent.call(Call::Report)?)))
    }

    /// What an agent's report says of this store.
    fn poll_report(&self, report: AgentReport) -> PollReport {
        let mut polled = PollReport::default();
        let running: u32 = report.submissions.iter().map(|submission| submission.running).sum();
        for submission in report.submissions.into_iter().filter(|it| it.store == self.store.root())
        {
            let place = (submission.number, None);
            polled.other_running.insert(place.clone(), running - submission.running);
            polled.held_back.extend(submission.halt.map(|halt| (place.clone(), halt)));
            polled.resource_waits.extend(submission.waiting.map(|wait| (place, wait)));
            polled.unrecorded.insert(submission.number, submission.unrecorded);
        }
        polled
    }
}
