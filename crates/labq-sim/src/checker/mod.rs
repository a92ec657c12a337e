//! What really happened, kept apart from labq's own records, and the promises that it must keep.
//!
//! Runs that the user has abandoned are exempt, as they are in the product.

mod cluster;
mod files;
mod search;
mod starts;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use labq_core::remote::TargetKind;
use labq_core::run::{LedgerRef, RunId, State};
use labq_core::slurm::scaling::MOST_FALSE_STARTS;
use labq_core::submission::PlannedRun;
use labq_core::value::{Params, Value};
use labq_engine::attempt::Attempt;

use crate::scenario::{JOBS, MachineId, Scenario};
use crate::world::Pid;

/// The names of a result's two files begin with these, and end with the number of their execution.
pub const OUTPUT: &str = "output-";
pub const LARGE: &str = "large-";
pub const METRIC: &str = "loss";
pub const CHECKPOINT: &str = "checkpoint";
pub const WORKER_LOG: &[u8] = b"a worker's last words";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    /// `labq run` starts what is missing, and nothing else.
    StartsWhatIsMissing,
    /// A run has at most one live attempt, and is done once.
    OneAttempt,
    /// No result, log, checkpoint or queued run is lost.
    NothingIsLost,
    /// A search spends exactly its budget, and a run keeps the parameters that it has drawn.
    KeepsItsDraws,
    /// Once faults are over, everything comes to an end.
    Progress,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.promise, self.what)
    }
}

/// A run as the user thinks of it, whatever numbers labq gives it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Its position in [`JOBS`].
    job: usize,
    params: String,
    rep: u32,
}

impl Key {
    fn of(run: &PlannedRun) -> Self {
        let job = JOBS.iter().position(|job| *job == run.id.job).expect("a known job");
        let is_drawn = run.is_undrawn || matches!(run.params.get("x"), Some(Value::Float(_)));
        if is_drawn {
            return Self::in_search(&run.id);
        }
        Self { job, params: run.params.to_string(), rep: run.id.rep }
    }

    /// A search's run has only its number until it starts.
    fn in_search(id: &RunId) -> Self {
        Self { job: 0, params: format!("#{}", id.config), rep: id.rep }
    }
}

/// One start of a run's program.
struct Execution {
    key: Key,
    run: LedgerRef,
    params: Params,
    pid: Pid,
    machine: MachineId,
    /// The checkpoints that were safe when it ended, if it resumes.
    epochs: Option<usize>,
    has_failed: bool,
    /// It has run out of its first `memory`, which uses up no retry.
    is_out_of_memory: bool,
    has_succeeded: bool,
    is_stopped: bool,
    /// It has been renamed into a results tree.
    is_published: bool,
    /// Whoever did that has gone on to flush it, so no power cut may take it back.
    is_confirmed: bool,
    /// Its own machine lost power before its log was flushed.
    has_torn_log: bool,
}

#[derive(Default)]
pub struct Checker {
    pub violation: Option<Violation>,
    /// Something has happened after which a run may fail through no fault of its program.
    pub has_upset: bool,
    pub has_foreign_cancel: bool,
    /// labq has cancelled a pending worker that was requeued, and may take that for somebody else's
    /// cancel.
    pub has_mixup: bool,
    /// How many workers have ended in any other way than by returning.
    pub cut_off_workers: usize,
    /// The logs that workers have flushed, relative to the store.
    pub worker_logs: BTreeSet<PathBuf>,
    /// The runs that the user has tried to cancel.
    pub cancelled: BTreeSet<LedgerRef>,
    /// The runs that each revision is for, by its submission and its number.
    pub revisions: BTreeMap<(u32, u32), Vec<Range<u32>>>,
    /// The latest revision of each run that its machine is known to have heard of.
    heard: BTreeMap<LedgerRef, u32>,
    has_power_cut: bool,
    /// The runs for which a start has been recorded.
    begun: BTreeSet<LedgerRef>,
    numbers: usize,
    executions: BTreeMap<usize, Execution>,
    submitted: BTreeMap<LedgerRef, Key>,
    /// The parent of each run that has one.
    parents: BTreeMap<Key, Key>,
    /// The run behind each id, as of the latest submission.
    keys: BTreeMap<RunId, Key>,
    exempt: BTreeSet<LedgerRef>,
    /// The runs that the user has been shown as ended.
    shown_ended: BTreeSet<LedgerRef>,
    shown_stopped: BTreeSet<LedgerRef>,
    /// How many runs of a search are done at the end.
    done_in_search: Option<u32>,
    /// The runs for which something bad has been recorded, even if a power cut took that back.
    set_back: BTreeSet<LedgerRef>,
    /// The runs that a search has been recorded to have stopped.
    stopped: BTreeSet<LedgerRef>,
}

impl Checker {
    pub fn accuse(&mut self, promise: Promise, what: String) {
        self.violation.get_or_insert(Violation { promise, what });
    }

    /// The executions of a run that the promises are about.
    fn counted<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Execution> {
        self.executions.values().filter(move |it| it.key == *key && !self.exempt.contains(&it.run))
    }

    /// Whether a run waits for another: for its parent, or else for all of the job before it.
    fn waits_for(&self, key: &Key, earlier: &Key) -> bool {
        self.parents.get(key).map_or(earlier.job + 1 == key.job, |parent| parent == earlier)
    }

    fn execution(&mut self, number: usize) -> &mut Execution {
        self.executions.get_mut(&number).expect("an execution that has started")
    }

    /// A number for an execution that is about to start.
    pub fn reserve_number(&mut self) -> usize {
        self.numbers += 1;
        // All have the same length, so that a torn log never reads as another number.
        1000 + self.numbers
    }

    pub fn note_failure(&mut self, number: usize) {
        self.execution(number).has_failed = true;
    }

    pub fn note_out_of_memory(&mut self, number: usize) {
        self.execution(number).is_out_of_memory = true;
    }

    pub fn is_out_of_memory(&self, pid: Pid) -> bool {
        self.executions.values().any(|it| it.pid == pid && it.is_out_of_memory)
    }

    /// Notes that a revision has reached the machine of these runs. One that is on its way to its
    /// supervisor just then has begun, as far as labq goes.
    pub fn note_revision_heard(&mut self, runs: &[LedgerRef], revision: u32) {
        let unbegun = runs.iter().filter(|run| !self.begun.contains(run));
        self.heard.extend(unbegun.map(|&run| (run, revision)));
    }

    pub fn note_success(&mut self, number: usize) {
        self.execution(number).has_succeeded = true;
    }

    pub fn note_checkpoint(&mut self, number: usize, epochs: usize) {
        self.execution(number).epochs = Some(epochs);
    }

    /// A host may lack the result that a run comes after, if that was moved or made elsewhere.
    pub fn note_missing_input(&mut self) {
        self.has_upset = true;
    }

    pub fn has_succeeded(&self, pid: Pid) -> bool {
        self.executions.values().any(|it| it.pid == pid && it.has_succeeded)
    }

    /// Returns a submitted run that is neither done nor stopped by its search.
    pub fn unfinished_run(&self) -> Option<LedgerRef> {
        let has_ended = |run: &LedgerRef| {
            self.stopped.contains(run)
                || self.executions.values().any(|it| it.run == *run && it.is_published)
        };
        self.submitted.keys().copied().find(|run| !has_ended(run))
    }

    pub fn note_shown(&mut self, run: LedgerRef, state: State) {
        if !state.is_live() {
            self.shown_ended.insert(run);
        }
        if state == State::Stopped {
            self.shown_stopped.insert(run);
        }
    }

    pub fn note_abandoned(&mut self, run: LedgerRef, has_drive: bool) {
        self.exempt.insert(run);
        // On a drive, one host may block later runs while another has not heard, and starts them.
        if has_drive && let Some(key) = self.submitted.get(&run) {
            let later =
                self.submitted.iter().filter(|(other, of)| **other > run && of.job > key.job);
            self.exempt.extend(later.map(|(other, _)| *other));
        }
    }

    pub fn check_published(&mut self, number: usize) {
        let execution = self.execution(number);
        // A second publishing is that of the downloaded copy.
        execution.is_confirmed |= execution.is_published;
        execution.is_published = true;
        let key = execution.key.clone();
        if self.counted(&key).filter(|it| it.is_published).count() > 1 {
            self.accuse(Promise::OneAttempt, format!("{key:?} is done twice"));
        }
    }

    /// Notes that a supervisor has finished publishing an attempt.
    pub fn confirm_published(&mut self, attempt: &Attempt<'_>) {
        let run = LedgerRef { submission: attempt.host_submission.number, index: attempt.index };
        for execution in self.executions.values_mut().filter(|it| it.run == run) {
            execution.is_confirmed |= execution.is_published;
        }
    }

    /// Checks that a run which has come to rest has a reason for its state.
    pub fn check_ending(&mut self, run: LedgerRef, state: State, scenario: &Scenario) {
        let key = &self.submitted[&run];
        let failures = self.executions.values().filter(|it| it.run == run && it.has_failed).count();
        let is_obstacle = |(other, of): (&LedgerRef, &Key)| {
            let sets = [&self.exempt, &self.set_back, &self.cancelled];
            self.waits_for(key, of) && sets.iter().any(|runs| runs.contains(other))
        };
        let is_given_up = scenario.max_failures.is_some()
            && self
                .set_back
                .iter()
                .chain(&self.exempt)
                .any(|other| other.submission == run.submission && *other != run);
        let has_reason = match state {
            _ if self.exempt.contains(&run) => true,
            State::Done => self.executions.values().any(|it| it.key == *key && it.is_published),
            State::Stopped => self.executions.values().any(|it| it.run == run && it.is_stopped),
            State::Cancelled if self.has_mixup => true,
            State::Failed
                if scenario.target == TargetKind::Cluster && !self.begun.contains(&run) =>
            {
                self.cut_off_workers >= MOST_FALSE_STARTS
            }
            State::Cancelled => {
                self.cancelled.contains(&run) || self.has_foreign_cancel || is_given_up
            }
            State::Blocked => self.submitted.iter().any(is_obstacle),
            State::Failed | State::Lost => {
                self.has_upset
                    || self.cancelled.contains(&run)
                    || failures > scenario.retries as usize
            }
            State::Queued | State::Running | State::Unknown => false,
        };
        if !has_reason {
            self.accuse(
                Promise::NothingIsLost,
                format!("{key:?} of {run:?} is left {state} for no reason"),
            );
        }
    }
}
