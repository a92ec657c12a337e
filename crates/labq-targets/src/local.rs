//! This machine, through its agent.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use labq_core::budget::Capacity;
use labq_core::description::Settings;
use labq_core::run::Ticket;
use labq_core::submission::{Owner, Submission};
use labq_core::units::Size;
use labq_node::client::{self, Answer, Pending};
use labq_node::home::Home;
use labq_node::protocol::{Call, Report};
use labq_node::{spool, sys};
use labq_store::{Result, Tree};

use crate::{News, Target};

/// A process that is stuck in the kernel outlasts any signal.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Local {
    home: Home,
    settings: Settings,
    /// The unanswered watch, and the submissions that it is about.
    watch: RefCell<Option<(Vec<u32>, Pending)>>,
}

impl Local {
    pub const NAME: &str = "local";

    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self { home: Home::locate()?, settings, watch: RefCell::new(None) })
    }
}

impl Target for Local {
    fn owner(&self, tree: &Tree) -> Owner {
        Owner {
            target: Self::NAME.to_owned(),
            host: sys::host_name(),
            uid: sys::user_id(),
            home: self.home.root().to_owned(),
            tree: tree.root().to_owned(),
        }
    }

    fn capacity(&self) -> Capacity {
        let mut cores = sys::usable_cores();
        cores.truncate(self.settings.cpus.map_or(usize::MAX, |cpus| cpus as usize));
        let memory = self.settings.memory.unwrap_or_else(|| Size(sys::usable_memory()));
        Capacity { cores, memory, slots: self.settings.slots }
    }

    fn stage(&self, number: u32, submission: &Submission) -> Result<()> {
        spool::add(&self.home, number, submission)
    }

    fn has(&self, submission: &Submission) -> bool {
        spool::contains(&self.home, &submission.token)
    }

    fn withdraw(&self, submission: &Submission) {
        spool::remove(&self.home, &submission.token);
    }

    fn poll(&self, tree: &Tree) -> Result<News> {
        let deadline = Instant::now() + RECOVERY_PATIENCE;
        while spool::has_work(&self.home)? {
            let report = client::call(&self.home, &Call::Report)?;
            // Runs that are about to be found lost would pass for running, and not be started.
            let is_recovering =
                report.submissions.iter().any(|s| s.recovering && s.tree == tree.root());
            if !is_recovering || Instant::now() > deadline {
                return Ok(news(report, tree));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(News::default())
    }

    fn cancel(&self, tree: &Tree, tickets: &[Ticket]) -> Result<News> {
        let call = Call::Cancel { tree: tree.root().to_owned(), tickets: tickets.to_vec() };
        Ok(news(client::call(&self.home, &call)?, tree))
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
            Answer::Report(report) => return Ok(Some(news(report, tree))),
            Answer::NotYet => *self.watch.borrow_mut() = Some((submissions.to_vec(), pending)),
            // This fails if no agent can be kept alive.
            Answer::AgentGone => drop(client::call(&self.home, &Call::Report)?),
        }
        Ok(None)
    }
}

fn news(report: Report, tree: &Tree) -> News {
    let mut news = News::default();
    for submission in report.submissions.into_iter().filter(|s| s.tree == tree.root()) {
        news.halts.extend(submission.halt.map(|halt| (submission.number, halt)));
        news.unrecorded.insert(submission.number, submission.unrecorded);
    }
    news
}
