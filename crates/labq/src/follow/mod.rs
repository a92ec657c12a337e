//! Watching runs until they end, through their journals.

mod display;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use labq_core::inventory::Located;
use labq_core::run::{Event, Progress, RunId, State, Ticket};
use labq_core::submission::PlannedRun;
use labq_core::value::Params;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::{Tree, journal};

use crate::failure::{Outcome, Result};
use crate::interrupt;
use crate::log_tail::LogTail;
use crate::workspace::Workspace;
use display::Display;
pub use display::Show;

const TICK: Duration = Duration::from_millis(100);

/// A run that is being followed.
#[derive(Debug)]
pub struct Tracked {
    pub id: RunId,
    pub ticket: Ticket,
    pub progress: Progress,
    params: Params,
    config_folder: String,
    name: String,
}

impl Tracked {
    pub fn new(run: &PlannedRun, ticket: Ticket) -> Self {
        let PlannedRun { id, params, folder: config_folder, name, .. } = run.clone();
        Self { id, ticket, progress: Progress::default(), params, config_folder, name }
    }

    pub fn if_live(found: &Located<'_>) -> Option<Self> {
        Some(Self {
            ticket: found.run.ticket().filter(|_| found.run.state().is_live())?,
            id: found.id(),
            progress: found.run.progress.clone(),
            params: found.params(),
            config_folder: found.config.folder.clone(),
            name: found.run.name.clone(),
        })
    }

    /// Whether it will end, and can be seen to.
    fn is_pending(&self) -> bool {
        matches!(self.progress.state, State::Queued | State::Running)
    }

    /// The log of its latest attempt.
    pub fn log(&self, tree: &Tree) -> LogTail {
        let (submission, attempt) = (self.ticket.submission, self.progress.attempts);
        let attempt = AttemptName { id: self.id.clone(), submission, attempt }.folder(tree);
        let result = RunFolder(tree.run_folder(&self.id.job, &self.config_folder, &self.name));
        LogTail::new([&attempt, &result])
    }
}

/// Where following left the runs.
#[derive(Debug)]
pub struct Followed {
    pub runs: Vec<Tracked>,
    pub was_interrupted: bool,
    /// Why queued runs do not start.
    halts: Vec<String>,
    took: Duration,
    show: Show,
}

/// Returns when no run can get any further, or at Ctrl-C.
pub fn follow(workspace: &Workspace, mut runs: Vec<Tracked>, show: Show) -> Result<Followed> {
    let Workspace { tree, target, .. } = workspace;
    let began = Instant::now();
    interrupt::catch()?;

    let pending = runs.iter().enumerate().filter(|(_, run)| run.is_pending());
    let mut pending: HashMap<Ticket, usize> = pending.map(|(at, run)| (run.ticket, at)).collect();
    let mut journals = BTreeMap::new();
    for &Ticket { submission, .. } in pending.keys() {
        journals.entry(submission).or_insert_with(|| journal::Reader::new(tree, submission));
    }
    let numbers: Vec<u32> = journals.keys().copied().collect();

    let mut display = Display::new(tree, &runs, show);
    let mut halts = None;
    while halts.is_none() && !pending.is_empty() && !interrupt::take() {
        let news = target.wait(tree, &numbers, TICK)?;
        for (&submission, journal) in &mut journals {
            let unrecorded = news.iter().filter_map(|news| news.unrecorded.get(&submission));
            let events: Vec<Event> = journal.read_new()?;
            for event in events.iter().chain(unrecorded.flatten()) {
                let ticket = Ticket { submission, index: event.run };
                let Some(run) = pending.get(&ticket).map(|&at| &mut runs[at]) else { continue };
                let before = run.progress.state;
                run.progress.apply(event);
                if run.progress.state != before {
                    display.change(run, before)?;
                }
                if !run.is_pending() {
                    pending.remove(&ticket);
                }
            }
        }
        display.refresh()?;
        halts = news.map(|mut news| numbers.iter().filter_map(|n| news.halts.remove(n)).collect());
    }
    let was_interrupted = halts.is_none() && !pending.is_empty();
    Ok(Followed {
        runs,
        was_interrupted,
        halts: halts.unwrap_or_default(),
        took: began.elapsed(),
        show,
    })
}

impl Followed {
    pub fn outcome(&self) -> Outcome {
        if self.was_interrupted {
            Outcome::Interrupted
        } else if self.runs.iter().all(|run| run.progress.state == State::Done) {
            Outcome::Success
        } else {
            Outcome::Unsuccessful
        }
    }
}
