//! This machine, through its agent.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use labq_core::Refusal;
use labq_core::budget::Capacity;
use labq_core::description::{LOCAL_TARGET, Machine};
use labq_core::gpu::Card;
use labq_core::run::Ticket;
use labq_core::submission::{Owner, Submission};
use labq_node::client::{self, Answer, Pending};
use labq_node::environment::Environment;
use labq_node::gpu::{self, Gpus};
use labq_node::home::Home;
use labq_node::protocol::{Call, Report};
use labq_node::{machine, spool, sys};
use labq_store::{Error, Result, Tree};

use crate::{Fetch, News, Target};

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
    pub fn owner(&self, tree: &Tree, target: &str) -> Owner {
        Owner {
            target: target.to_owned(),
            host: sys::host_name(),
            uid: sys::user_id(),
            home: self.home.root().to_owned(),
            tree: tree.root().to_owned(),
        }
    }

    /// Its cards are those that `CUDA_VISIBLE_DEVICES` leaves the user.
    pub fn capacity(settings: &Machine, needs_cards: bool) -> Result<Capacity> {
        let gpus = if needs_cards { gpu::query_in_full() } else { Ok(Gpus::default()) };
        let help = "a reboot usually brings the driver back in step; or run elsewhere with --on";
        let mut capacity = machine::capacity(
            settings,
            &gpus.map_err(|fault| Error::Unavailable(Refusal::new(fault, help)))?,
        );
        if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
            let is_named = |card: &Card, name: &str| {
                name == card.index.to_string()
                    || (name.starts_with("GPU-") && card.uuid.starts_with(name))
            };
            capacity
                .cards
                .retain(|card| visible.split(',').any(|name| is_named(card, name.trim())));
        }
        Ok(capacity)
    }
}

impl Target for Local {
    fn owns(&self, tree: &Tree, submission: &Submission) -> bool {
        submission.owner == self.owner(tree, LOCAL_TARGET)
    }

    fn stage(&self, number: u32, submission: &Submission) -> Result<()> {
        spool::add(
            &self.home,
            &submission.owner.tree,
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

    fn poll(&self, tree: &Tree, _: Fetch) -> Result<News> {
        let report = client::settled_report(&self.home, tree.root())?;
        Ok(report.map(|report| news(report, tree)).unwrap_or_default())
    }

    fn cancel(&self, tree: &Tree, tickets: &[Ticket]) -> Result<()> {
        let call = Call::Cancel { tree: tree.root().to_owned(), tickets: tickets.to_vec() };
        client::call(&self.home, &call).map(drop)
    }

    fn wait(&self, tree: &Tree, submissions: &[u32], timeout: Duration) -> Result<Option<News>> {
        let mut pending = match self.watch.take() {
            Some((watched, pending)) if watched == submissions => pending,
            _ => {
                let call =
                    Call::Watch { tree: tree.root().to_owned(), submissions: submissions.to_vec() };
                client::send(&self.home, &call)?
            }
        };
        match pending.answer(timeout) {
            Answer::Report(report) => {
                return Ok(Some(News { is_final: true, ..news(report, tree) }));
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
        Ok(Some(news(client::call(&self.home, &Call::Report)?, tree)))
    }

    fn refresh_log(&self, _: &Tree, _: Ticket) -> Result<()> {
        Ok(())
    }
}

fn news(report: Report, tree: &Tree) -> News {
    let mut news = News::default();
    let running: u32 = report.submissions.iter().map(|submission| submission.running).sum();
    for submission in report.submissions.into_iter().filter(|s| s.tree == tree.root()) {
        let place = (submission.number, None);
        news.neighbours.insert(place.clone(), running - submission.running);
        news.halts.extend(submission.halt.map(|halt| (place.clone(), halt)));
        news.waits.extend(submission.waiting.map(|wait| (place, wait)));
        news.unrecorded.insert(submission.number, submission.unrecorded);
    }
    news
}
