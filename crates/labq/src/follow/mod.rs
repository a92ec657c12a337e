//! Follows runs through their journals until they end.

mod display;
mod summary;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use labq_core::inventory::{RunRef, UnknownReason};
use labq_core::run::{Event, EventKind, LedgerRef, RunId, RunProgress, State};
use labq_core::submission::PlannedRun;
use labq_core::value::Params;
use labq_engine::client::{PollReport, Side};
use labq_store::attempt::{AttemptName, RunFolder};
use labq_store::project_state::ProjectState;
use labq_store::search_log::SearchLog;
use labq_store::{Store, journal};

use crate::failure::{Outcome, Result};
use crate::log_tail::LogTail;
use crate::workspace::Workspace;
use crate::{interrupt, ui};
use display::Display;
pub use display::Show;
pub use summary::mention_offline_logs;

/// How long one wait for news lasts.
pub const TICK: Duration = Duration::from_millis(100);
/// The time after which stopping counts as slow. It is longer than a program has between `SIGTERM`
/// and `SIGKILL`.
const SLOW_STOP: Duration = Duration::from_secs(15);

/// A run that is being followed.
#[derive(Debug)]
pub struct Tracked {
    pub id: RunId,
    pub ledger_ref: LedgerRef,
    pub progress: RunProgress,
    pub side: Side,
    /// Whether it is in a queue that this command cannot ask.
    pub is_foreign: bool,
    pub params: Params,
    /// Whether a search has yet to draw its other parameters.
    is_undrawn: bool,
    config_folder: String,
    name: String,
}

impl Tracked {
    pub fn new(run: &PlannedRun, ledger_ref: LedgerRef, side: Side) -> Self {
        let PlannedRun { id, params, folder: config_folder, name, is_undrawn, .. } = run.clone();
        let progress = RunProgress::default();
        Self {
            id,
            ledger_ref,
            progress,
            side,
            is_foreign: false,
            params,
            is_undrawn,
            config_folder,
            name,
        }
    }

    /// Tracks an existing run. Returns `None` for a result that this ledger did not make.
    pub fn of(project_state: &ProjectState, found: &RunRef<'_>) -> Option<Self> {
        Some(Self {
            ledger_ref: found.run.ledger_ref()?,
            id: found.id(),
            progress: found.run.progress.clone(),
            side: Side::of(project_state.submission_of(found.run)?),
            is_foreign: found.run.unknown_reason == Some(UnknownReason::Foreign),
            params: found.params(),
            is_undrawn: found.config.is_undrawn,
            config_folder: found.config.folder.clone(),
            name: found.run.name.clone(),
        })
    }

    /// Tracks a run only if it is yet to end, or its result is yet to be downloaded.
    pub fn if_unfinished(project_state: &ProjectState, found: &RunRef<'_>) -> Option<Self> {
        if found.run.state().is_live() || found.run.awaits_download {
            Self::of(project_state, found)
        } else {
            None
        }
    }

    pub fn state(&self) -> State {
        if self.is_foreign { State::Unknown } else { self.progress.state }
    }

    fn is_under_way(&self) -> bool {
        matches!(self.state(), State::Queued | State::Running)
    }

    /// Returns whether it is yet to end, or to be downloaded.
    pub fn is_pending(&self) -> bool {
        self.is_under_way() || self.awaits_download()
    }

    /// Returns whether some of its files are yet to be downloaded.
    pub fn awaits_download(&self) -> bool {
        !self.is_foreign && !self.progress.is_abandoned && !self.progress.unfetched().is_empty()
    }

    /// Returns a reader of the log of its latest attempt.
    pub fn log(&self, store: &Store) -> LogTail {
        let submission = self.ledger_ref.submission;
        let attempt = self.progress.attempts;
        let attempt = AttemptName { id: self.id.clone(), submission, attempt }.folder(store);
        let result =
            RunFolder::on_disk(store.run_folder(&self.id.job, &self.config_folder, &self.name));
        LogTail::new([&attempt, &result])
    }
}

/// The state of the runs when following ended.
#[derive(Debug)]
pub struct Followed {
    pub runs: Vec<Tracked>,
    pub was_interrupted: bool,
    /// The reasons why queued runs do not start.
    held_back: Vec<String>,
    took: Duration,
    show: Show,
}

/// Follows the runs until none can get any further, or until Ctrl-C.
pub fn follow(workspace: &Workspace, runs: Vec<Tracked>, show: Show) -> Result<Followed> {
    follow_until(workspace, runs, show, Instant::now(), |_| false)
}

/// Works like [`follow`], but also stops once `is_enough` holds. The time counts from `began`.
pub fn follow_until(
    workspace: &Workspace,
    mut runs: Vec<Tracked>,
    show: Show,
    began: Instant,
    is_enough: impl Fn(&[Tracked]) -> bool,
) -> Result<Followed> {
    let Workspace { store, client, .. } = workspace;
    interrupt::catch()?;

    let is_pending =
        |run: &Tracked| run.is_under_way() || (show != Show::Nothing && run.awaits_download());
    let mut pending: HashMap<LedgerRef, usize> = HashMap::new();
    let mut indexes: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
    // These are the submissions that are still to be waited for, by where they run.
    let mut awaited: BTreeMap<Side, Vec<u32>> = BTreeMap::new();
    for (position, run) in runs.iter().enumerate().filter(|(_, run)| is_pending(run)) {
        pending.insert(run.ledger_ref, position);
        let of_submission =
            indexes.entry(run.ledger_ref.submission).or_insert_with_key(|&number| {
                awaited.entry(run.side).or_default().push(number);
                BTreeSet::new()
            });
        of_submission.insert(run.ledger_ref.index);
    }
    let mut journals = BTreeMap::new();
    for (number, indexes) in indexes {
        journals.entry(number).or_insert(journal::Reader::new(store, number)).limit_to(indexes);
    }

    let mut display = Display::new(store, &runs, show);
    let mut held_back = Vec::new();
    // A queued run is cancelled by the time that its queue answers, so that needs no wait.
    let mut patience = if show == Show::Nothing { Duration::ZERO } else { TICK };
    while !awaited.is_empty() && !pending.is_empty() && !interrupt::take() {
        let mut all_reports: Vec<PollReport> = Vec::new();
        for (side, numbers) in awaited.clone() {
            let Some(mut poll_report) = client.wait(side, &numbers, patience)? else {
                continue;
            };
            poll_report.held_back.retain(|(number, _), _| numbers.contains(number));
            poll_report.slurm_delays.retain(|number, _| numbers.contains(number));
            poll_report.resource_waits.retain(|(number, _), _| numbers.contains(number));
            if poll_report.is_final {
                awaited.remove(&side);
                held_back
                    .extend(std::mem::take(&mut poll_report.held_back).iter().map(ui::at_place));
            }
            all_reports.push(poll_report);
        }
        patience = TICK;
        for (&submission, journal) in &mut journals {
            let unrecorded = all_reports
                .iter()
                .filter_map(|poll_report| poll_report.unrecorded.get(&submission));
            let mut events: Vec<Event> = journal.read_new()?;
            events.extend(unrecorded.flatten().cloned());
            // A run's assignment to a host is read last, but is applied first, since it says
            // whether the run's end is all there is to wait for. A download ends the wait.
            events.sort_by_key(|event| match event.kind {
                EventKind::Placed { .. } => 0,
                EventKind::Fetched { .. } => 2,
                _ => 1,
            });
            for event in &events {
                let ledger_ref = LedgerRef { submission, index: event.run };
                let Some(run) = pending.get(&ledger_ref).map(|&at| &mut runs[at]) else { continue };
                let before = run.progress.state;
                run.progress.apply(event);
                if run.progress.state != before {
                    if run.is_undrawn
                        && let Some(params) = SearchLog::of(store, submission).drawn(event.run)?
                    {
                        (run.params, run.is_undrawn) = (params, false);
                        display.note_draw(run);
                    }
                    display.show_change(run, before)?;
                }
                if !is_pending(run) {
                    pending.remove(&ledger_ref);
                }
            }
        }
        display.mention_set_aside(&runs);
        for poll_report in &all_reports {
            display.mention(workspace, poll_report);
        }
        if show == Show::Nothing && began.elapsed() > SLOW_STOP {
            workspace.warnings.once(
                "some have yet to stop, as on a node that is down. Ctrl-C leaves them to it, and \
                 `labq cancel --force` then gives them up",
            );
        }
        display.refresh()?;
        if is_enough(&runs) {
            awaited.clear();
        }
    }
    let was_interrupted = !awaited.is_empty() && !pending.is_empty();
    Ok(Followed { runs, was_interrupted, held_back, took: began.elapsed(), show })
}

impl Followed {
    fn is_all_done(&self) -> bool {
        let has_ended_well = |run: &Tracked| matches!(run.state(), State::Done | State::Stopped);
        !self.was_interrupted
            && self.runs.iter().all(|run| has_ended_well(run) && !run.awaits_download())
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
