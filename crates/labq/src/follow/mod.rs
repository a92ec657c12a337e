//! Watching runs until they end, through their journals.

mod display;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use labq_core::inventory::{Doubt, Located};
use labq_core::run::{Change, Event, Progress, RunId, State, Ticket};
use labq_core::submission::PlannedRun;
use labq_core::value::Params;
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::survey::Survey;
use labq_store::{Tree, journal};
use labq_targets::News;

use crate::failure::{Outcome, Result};
use crate::log_tail::LogTail;
use crate::workspace::Workspace;
use crate::{interrupt, ui};
use display::Display;
pub use display::Show;
pub use summary::mention_offline_logs;

pub const TICK: Duration = Duration::from_millis(100);
/// Longer than a program has between `SIGTERM` and `SIGKILL`.
const SLOW_STOP: Duration = Duration::from_secs(15);

/// A run that is being followed.
#[derive(Debug)]
pub struct Tracked {
    pub id: RunId,
    pub ticket: Ticket,
    pub progress: Progress,
    pub is_remote: bool,
    /// It is in a queue that this command cannot ask.
    pub is_foreign: bool,
    params: Params,
    config_folder: String,
    name: String,
}

impl Tracked {
    pub fn new(run: &PlannedRun, ticket: Ticket, is_remote: bool) -> Self {
        let PlannedRun { id, params, folder: config_folder, name, .. } = run.clone();
        let progress = Progress::default();
        Self { id, ticket, progress, is_remote, is_foreign: false, params, config_folder, name }
    }

    /// `None` for a result that this ledger did not make.
    pub fn of(survey: &Survey, found: &Located<'_>) -> Option<Self> {
        Some(Self {
            ticket: found.run.ticket()?,
            id: found.id(),
            progress: found.run.progress.clone(),
            is_remote: survey.submission_of(found.run)?.remote.is_some(),
            is_foreign: found.run.doubt == Some(Doubt::Foreign),
            params: found.params(),
            config_folder: found.config.folder.clone(),
            name: found.run.name.clone(),
        })
    }

    /// A run that is yet to end, or whose result is yet to come home.
    pub fn if_unfinished(survey: &Survey, found: &Located<'_>) -> Option<Self> {
        (found.run.state().is_live() || found.run.is_away).then(|| Self::of(survey, found))?
    }

    fn state(&self) -> State {
        if self.is_foreign { State::Unknown } else { self.progress.state }
    }

    fn is_under_way(&self) -> bool {
        matches!(self.state(), State::Queued | State::Running)
    }

    pub fn has_files_away(&self) -> bool {
        !self.is_foreign && !self.progress.is_abandoned && !self.progress.unfetched().is_empty()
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
    let Workspace { tree, targets, .. } = workspace;
    let began = Instant::now();
    interrupt::catch()?;

    let is_pending =
        |run: &Tracked| run.is_under_way() || (show != Show::Nothing && run.has_files_away());
    let mut pending: HashMap<Ticket, usize> = HashMap::new();
    let mut journals = BTreeMap::new();
    // The submissions that are still to be waited for, by whether they are remote.
    let mut awaited: BTreeMap<bool, Vec<u32>> = BTreeMap::new();
    for (position, run) in runs.iter().enumerate().filter(|(_, run)| is_pending(run)) {
        pending.insert(run.ticket, position);
        journals.entry(run.ticket.submission).or_insert_with_key(|&number| {
            awaited.entry(run.is_remote).or_default().push(number);
            journal::Reader::new(tree, number)
        });
    }

    let mut display = Display::new(tree, &runs, show);
    let mut halts = Vec::new();
    while !awaited.is_empty() && !pending.is_empty() && !interrupt::take() {
        let mut all_news: Vec<News> = Vec::new();
        for (is_remote, numbers) in awaited.clone() {
            let Some(mut news) = targets.of(is_remote).wait(tree, &numbers, TICK)? else {
                continue;
            };
            news.halts.retain(|(number, _), _| numbers.contains(number));
            news.delays.retain(|number, _| numbers.contains(number));
            news.waits.retain(|(number, _), _| numbers.contains(number));
            if news.is_final {
                awaited.remove(&is_remote);
                halts.extend(std::mem::take(&mut news.halts).iter().map(ui::at_place));
            }
            all_news.push(news);
        }
        for (&submission, journal) in &mut journals {
            let unrecorded = all_news.iter().filter_map(|news| news.unrecorded.get(&submission));
            let mut events: Vec<Event> = journal.read_new()?;
            events.extend(unrecorded.flatten().cloned());
            // Where a run was dealt is read last, and says whether its end is all there is to wait for.
            events.sort_by_key(|event| !matches!(event.change, Change::Placed { .. }));
            for event in &events {
                let ticket = Ticket { submission, index: event.run };
                let Some(run) = pending.get(&ticket).map(|&at| &mut runs[at]) else { continue };
                let before = run.progress.state;
                run.progress.apply(event);
                if run.progress.state != before {
                    display.change(run, before)?;
                }
                if !is_pending(run) {
                    pending.remove(&ticket);
                }
            }
        }
        for news in &all_news {
            display.mention(workspace, news);
        }
        if show == Show::Nothing && began.elapsed() > SLOW_STOP {
            workspace.warnings.once(
                "some have yet to stop, as on a node that is down. Ctrl-C leaves them to it, and \
                 `labq cancel --force` then gives them up",
            );
        }
        display.refresh()?;
    }
    let was_interrupted = !awaited.is_empty() && !pending.is_empty();
    Ok(Followed { runs, was_interrupted, halts, took: began.elapsed(), show })
}

impl Followed {
    pub fn is_all_done(&self) -> bool {
        !self.was_interrupted
            && self.runs.iter().all(|run| run.state() == State::Done && !run.has_files_away())
    }

    pub fn outcome(&self) -> Outcome {
        if self.was_interrupted {
            Outcome::Interrupted
        } else if self.is_all_done() && !self.runs.iter().any(|run| run.progress.is_partial()) {
            Outcome::Success
        } else {
            Outcome::Unsuccessful
        }
    }
}
