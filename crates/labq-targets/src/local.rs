//! This machine, through its agent.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::budget::Capacity;
use labq_core::gpu::Gpu;
use labq_core::host::{HostSettings, LOCAL_TARGET};
use labq_core::run::LedgerRef;
use labq_core::submission::{Owner, Submission};
use labq_node::client::{self, Answer, Pending};
use labq_node::environment::Environment;
use labq_node::gpu::{self, GpuQuery};
use labq_node::home::Home;
use labq_node::protocol::{AgentReport, Call};
use labq_node::{machine, spool, sys};
use labq_store::{Error, Result, Store};

use crate::{Fetch, PollReport, Target};

const REPORT_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Local {
    home: Home,
    /// The unanswered watch, and the submissions that it is about.
    watch: RefCell<Option<(Vec<u32>, Pending)>>,
    last_report: Cell<Instant>,
}

impl Local {
    pub fn new() -> Result<Self> {
        Ok(Self {
            home: Home::locate()?,
            watch: RefCell::new(None),
            last_report: Instant::now().into(),
        })
    }

    /// Who a submission from this tree belongs to.
    pub fn owner(&self, store: &Store, target: &str) -> Owner {
        Owner {
            target: target.to_owned(),
            host: sys::host_name(),
            uid: sys::user_id(),
            home: self.home.root().to_owned(),
            store: store.root().to_owned(),
        }
    }

    /// Its cards are those that `CUDA_VISIBLE_DEVICES` leaves the user.
    pub fn capacity(settings: &HostSettings, needs_gpus: bool) -> Result<Capacity> {
        let gpus = if needs_gpus { gpu::query_in_full() } else { Ok(GpuQuery::default()) };
        let help = "a reboot usually brings the driver back in step; or run elsewhere with --on";
        let mut capacity = machine::capacity(
            settings,
            &gpus.map_err(|fault| Error::Unavailable(UserError::new(fault, help)))?,
        );
        if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
            let is_named = |gpu: &Gpu, name: &str| {
                name == gpu.index.to_string()
                    || (name.starts_with("GPU-") && gpu.uuid.starts_with(name))
            };
            capacity.gpus.retain(|gpu| visible.split(',').any(|name| is_named(gpu, name.trim())));
        }
        Ok(capacity)
    }
}

impl Target for Local {
    fn owns(&self, store: &Store, submission: &Submission) -> bool {
        submission.owner == self.owner(store, LOCAL_TARGET)
    }

    fn stage(&self, number: u32, submission: &Submission) -> Result<()> {
        spool::add(
            &self.home,
            &submission.owner.store,
            number,
            submission,
            None,
            &Environment::own(),
        )
    }

    fn has(&self, submission: &Submission) -> bool {
        spool::contains(&self.home, &submission.token)
    }

    fn withdraw(&self, submission: &Submission) {
        spool::remove(&self.home, &submission.token);
    }

    fn poll(&self, store: &Store, _: Fetch) -> Result<PollReport> {
        let report = client::settled_report(&self.home, store.root())?;
        Ok(report.map(|report| poll_report(report, store)).unwrap_or_default())
    }

    fn cancel(&self, store: &Store, ledger_refs: &[LedgerRef]) -> Result<()> {
        let call =
            Call::Cancel { store: store.root().to_owned(), ledger_refs: ledger_refs.to_vec() };
        client::call(&self.home, &call).map(drop)
    }

    fn wait(
        &self,
        store: &Store,
        submissions: &[u32],
        timeout: Duration,
    ) -> Result<Option<PollReport>> {
        let mut pending = match self.watch.take() {
            Some((watched, pending)) if watched == submissions => pending,
            _ => {
                let call = Call::Watch {
                    store: store.root().to_owned(),
                    submissions: submissions.to_vec(),
                };
                client::send(&self.home, &call)?
            }
        };
        match pending.answer(timeout) {
            Answer::Report(report) => {
                return Ok(Some(PollReport { is_final: true, ..poll_report(report, store) }));
            }
            Answer::Foreign(agent) => return Err(agent.into()),
            Answer::NotYet => {
                *self.watch.borrow_mut() = Some((submissions.to_vec(), pending));
                if self.last_report.get().elapsed() < REPORT_EVERY {
                    return Ok(None);
                }
            }
            Answer::AgentGone => {}
        }
        self.last_report.set(Instant::now());
        // This fails if no agent can be kept alive.
        Ok(Some(poll_report(client::call(&self.home, &Call::Report)?, store)))
    }

    fn refresh_log(&self, _: &Store, _: LedgerRef) -> Result<()> {
        Ok(())
    }
}

fn poll_report(report: AgentReport, store: &Store) -> PollReport {
    let mut poll_report = PollReport::default();
    let running: u32 = report.submissions.iter().map(|submission| submission.running).sum();
    for submission in report.submissions.into_iter().filter(|s| s.store == store.root()) {
        let place = (submission.number, None);
        poll_report.other_running.insert(place.clone(), running - submission.running);
        poll_report.halts.extend(submission.halt.map(|halt| (place.clone(), halt)));
        poll_report.waits.extend(submission.waiting.map(|wait| (place, wait)));
        poll_report.unrecorded.insert(submission.number, submission.unrecorded);
    }
    poll_report
}
