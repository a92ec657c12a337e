//! What really happened, kept apart from labq's own records, and the promises that it must keep.
//!
//! Runs that the user has abandoned are exempt, as they are in the product.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use labq_core::remote::TargetKind;
use labq_core::run::{Event, EventKind, LedgerRef, RunId, State};
use labq_core::submission::PlannedRun;
use labq_core::value::{Params, Value};
use labq_engine::attempt::Attempt;

use crate::coverage::Counter;
use crate::scenario::{JOBS, LAPTOP, MachineId, Scenario};
use crate::submit::FIRST_MEMORY;
use crate::world::disk::Disk;
use crate::world::{Pid, World};

/// The names of a result's two files begin with these, and end with the number of their execution.
pub const OUTPUT: &str = "output-";
pub const LARGE: &str = "large-";
pub const METRIC: &str = "loss";
pub const CHECKPOINT: &str = "checkpoint";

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
    /// labq has cancelled a pending worker whose flag may show late, or that was requeued. It may
    /// then take its own cancel for somebody else's, or for a failure to start.
    pub has_mixup: bool,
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
}

/// The executions whose files some disks hold.
#[derive(Default)]
struct Holdings {
    results: BTreeSet<usize>,
    large_files: BTreeSet<usize>,
    logs: BTreeSet<usize>,
    /// A result whose output is missing or incomplete.
    torn_result: Option<String>,
}

impl Holdings {
    /// Looks at all files under a top folder, or under any.
    fn of<'a>(disks: impl IntoIterator<Item = &'a Disk>, top: Option<&str>) -> Self {
        let mut found = Self::default();
        for disk in disks {
            let (mut recorded, mut whole) = (BTreeSet::new(), BTreeSet::new());
            disk.visit_files(&mut |above, name, content| {
                if top.is_some_and(|top| above.first() != Some(&top)) {
                    return;
                }
                let number =
                    |prefix| name.strip_prefix(prefix).and_then(|it| it.parse::<usize>().ok());
                let is_result = above.contains(&"runs");
                if name == "output.log" {
                    found.logs.extend(String::from_utf8_lossy(content).parse::<usize>());
                } else if name == "run.json" && is_result {
                    recorded.insert(above.to_vec());
                } else if content == b"whole" {
                    found.large_files.extend(number(LARGE));
                    if is_result && let Some(number) = number(OUTPUT) {
                        found.results.insert(number);
                        whole.insert(above[..above.len() - 1].to_vec());
                    }
                }
            });
            if let Some(torn) = recorded.difference(&whole).next() {
                found.torn_result = Some(torn.join("/"));
            }
        }
        found
    }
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
            State::Cancelled | State::Failed if self.has_mixup => true,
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

impl World {
    fn holdings(&self) -> Holdings {
        Holdings::of(self.machines.iter().map(|machine| &machine.disk).chain([&self.drive]), None)
    }

    pub fn check_submission(&mut self, submission: u32, runs: &[PlannedRun]) {
        let checker = &mut self.checker;
        for (index, run) in (0..).zip(runs) {
            let key = Key::of(run);
            checker.keys.insert(run.id.clone(), key.clone());
            if let Some(parent) = run.parent_id().and_then(|id| checker.keys.get(id)).cloned() {
                if parent.rep != key.rep || !key.params.starts_with(&parent.params) {
                    checker.accuse(
                        Promise::StartsWhatIsMissing,
                        format!("{key:?} comes from {parent:?}"),
                    );
                }
                checker.parents.insert(key.clone(), parent);
            }
            if checker.counted(&key).any(|it| it.is_published) {
                checker.accuse(
                    Promise::StartsWhatIsMissing,
                    format!("{key:?} is submitted although it is done"),
                );
            } else if checker.counted(&key).any(|it| self.processes[it.pid].is_alive) {
                checker.accuse(
                    Promise::StartsWhatIsMissing,
                    format!("{key:?} is submitted although it runs"),
                );
            }
            checker.submitted.insert(LedgerRef { submission, index }, key);
        }
    }

    /// Checks an event that an agent, a worker or a relay records.
    pub fn check_event(&mut self, submission: u32, event: &Event) {
        let run = LedgerRef { submission, index: event.run };
        self.note(|| format!("  records {run:?} {:?}", event.kind));
        let is_setback = match &event.kind {
            EventKind::Ended { exit, .. } => !exit.is_success(),
            EventKind::Cancelled | EventKind::Blocked { .. } | EventKind::Dropped { .. } => true,
            _ => false,
        };
        if matches!(event.kind, EventKind::Started { .. }) {
            self.checker.begun.insert(run);
        }
        if is_setback {
            self.checker.set_back.insert(run);
        }
        let is_running = |it: &Execution| it.run == run && self.processes[it.pid].is_alive;
        if matches!(event.kind, EventKind::Ended { .. } | EventKind::NeverBegan { .. })
            && self.checker.executions.values().any(is_running)
        {
            self.checker
                .accuse(Promise::OneAttempt, format!("{run:?} is recorded as ended while it runs"));
        }
    }

    /// Checks that an attempt's program may start, with so many checkpoints behind it.
    pub fn check_start(
        &mut self,
        attempt: &Attempt<'_>,
        number: usize,
        pid: Pid,
        epochs: Option<usize>,
    ) {
        let run = LedgerRef { submission: attempt.host_submission.number, index: attempt.index };
        let (key, machine) = (Key::of(&attempt.run), self.me().machine);
        self.note(|| format!("runs {key:?} of {run:?} as execution {number}, Program {pid}"));
        if epochs > Some(0) {
            self.count(Counter::Resumed);
        }
        if attempt.run.parent.is_some() {
            self.count(Counter::ChildStarted);
        }
        // A revision is known by the priority that it sets.
        let revision = attempt.job.priority as u32;
        let is_escalated = attempt.job.resources.memory != Some(FIRST_MEMORY);
        for (is_so, counter) in
            [(revision > 0, Counter::StartedRevised), (is_escalated, Counter::Escalated)]
        {
            if is_so {
                self.count(counter);
            }
        }
        self.check_draw(attempt, &key, run);
        let checker = &self.checker;
        let own = || checker.counted(&key).filter(|it| it.run == run);
        let is_done =
            |key: &Key| checker.executions.values().any(|it| it.key == *key && it.is_published);
        let is_undone_input = |(earlier, of): (&LedgerRef, &Key)| {
            checker.waits_for(&key, of) && *earlier < run && !is_done(of)
        };
        let has_used_retries =
            own().filter(|it| it.has_failed).count() > self.scenario.retries as usize;
        // A success takes the checkpoint along, and is run again if a power cut makes it doubtful.
        let has_lost_checkpoint = own().any(|it| it.epochs > epochs)
            && !own().any(|it| it.has_succeeded || it.is_stopped);
        let revised = checker.revisions.get(&(run.submission, revision));
        let is_covered = revised.into_iter().flatten().any(|runs| runs.contains(&run.index));
        let has_run_out = own().any(|it| it.is_out_of_memory);
        let complaint = if checker.exempt.contains(&run) {
            None
        } else if checker.counted(&key).any(|it| self.is_alive(it.pid)) {
            Some((Promise::OneAttempt, "has two live attempts"))
        } else if checker.counted(&key).any(|it| it.is_published) {
            Some((Promise::OneAttempt, "starts although it is done"))
        } else if checker.submitted.iter().any(|(other, of)| *of == key && *other > run) {
            Some((Promise::StartsWhatIsMissing, "starts although a later submission has it"))
        } else if checker.submitted.iter().any(is_undone_input) {
            Some((Promise::StartsWhatIsMissing, "starts before what it comes after is done"))
        } else if checker.shown_ended.contains(&run) && !checker.has_power_cut {
            Some((Promise::StartsWhatIsMissing, "starts although it was shown as ended"))
        } else if has_used_retries && !checker.has_upset {
            Some((Promise::StartsWhatIsMissing, "starts although it has used up its retries"))
        } else if revision > 0 && !is_covered {
            Some((Promise::StartsWhatIsMissing, "starts with the settings of other runs"))
        } else if checker.heard.get(&run).is_some_and(|&heard| heard > revision) {
            Some((Promise::StartsWhatIsMissing, "starts with settings that have been revised"))
        } else if is_escalated != has_run_out && !checker.has_upset {
            Some((Promise::StartsWhatIsMissing, "starts with the wrong value of `memory`"))
        } else if has_lost_checkpoint {
            Some((Promise::NothingIsLost, "starts without its last checkpoint"))
        } else {
            None
        };
        if let Some((promise, what)) = complaint {
            self.checker.accuse(promise, format!("{key:?} of {run:?} {what}"));
        }
        let execution = Execution {
            key,
            run,
            params: attempt.run.params.clone(),
            pid,
            machine,
            epochs,
            has_failed: false,
            is_out_of_memory: false,
            has_succeeded: false,
            is_stopped: false,
            is_published: false,
            is_confirmed: false,
            has_torn_log: false,
        };
        self.checker.executions.insert(number, execution);
    }

    /// Returns the executions whose whole logs are on a machine's own disk or on the drive.
    pub fn logs_in_reach(&self, machine: MachineId) -> BTreeSet<usize> {
        Holdings::of([&self.machines[machine].disk, &self.drive], None).logs
    }

    /// Excuses what a machine's own programs had not yet flushed, and then checks all files.
    /// `logs_before` is what [`Self::logs_in_reach`] said before the cut.
    pub fn check_after_power_cut(&mut self, machine: MachineId, logs_before: &BTreeSet<usize>) {
        let logs_after = self.logs_in_reach(machine);
        let (holdings, ledger) = (self.holdings(), self.scenario.project().join(".labq/ledger"));
        self.checker.has_power_cut = true;
        for (number, execution) in &mut self.checker.executions {
            if execution.machine == machine {
                execution.is_published &=
                    execution.is_confirmed || holdings.results.contains(number);
                execution.has_torn_log |=
                    logs_before.contains(number) && !logs_after.contains(number);
            }
        }
        // Nobody has been told of an entry that was not flushed, so it may go.
        if self.scenario.target != TargetKind::SharedStore {
            let disk = &mut self.machines[LAPTOP].disk;
            let mut has_entry =
                |number: u32| disk.find(&ledger.join(format!("{number:06}")), None).is_ok();
            self.checker.submitted.retain(|run, _| has_entry(run.submission));
        }
        self.check_files();
    }

    /// Checks that no result is torn, and that no result or log is lost.
    pub fn check_files(&mut self) {
        let (holdings, checker) = (self.holdings(), &mut self.checker);
        if let Some(torn) = &holdings.torn_result {
            checker
                .accuse(Promise::NothingIsLost, format!("the result in {torn} lacks its output"));
        }
        let loss = checker.executions.iter().find_map(|(number, it)| {
            let has_result =
                holdings.results.contains(number) && holdings.large_files.contains(number);
            if it.is_published && !checker.exempt.contains(&it.run) && !has_result {
                return Some(format!("the result of {:?}, execution {number}, is lost", it.key));
            }
            let has_log = it.has_torn_log || holdings.logs.contains(number);
            (!has_log).then(|| format!("the log of {:?}, execution {number}, is lost", it.key))
        });
        if let Some(loss) = loss {
            checker.accuse(Promise::NothingIsLost, loss);
        }
    }

    /// Checks that the project has every result and log, once `labq run` finds nothing more to do.
    pub fn check_end(&mut self) {
        self.check_files();
        let scenario = self.scenario;
        let home = match scenario.target {
            TargetKind::SharedStore => Holdings::of([&self.drive], None),
            _ => Holdings::of([&self.machines[LAPTOP].disk], Some("project")),
        };
        let checker = &mut self.checker;
        let is_home = |number| home.results.contains(number) && home.large_files.contains(number);
        let done = checker.executions.iter().filter(|(number, _)| is_home(*number));
        let done: BTreeSet<&Key> = done.map(|(_, it)| &it.key).collect();
        let asked = checker.done_in_search.unwrap_or(scenario.runs());
        if done.len() != asked as usize {
            let what =
                format!("repeating `run` brings the results {done:?}, and {asked} were asked for");
            return checker.accuse(Promise::StartsWhatIsMissing, what);
        }
        let is_live_or_unfetched =
            |it: &Execution| !it.has_torn_log && !checker.exempt.contains(&it.run);
        let away = checker
            .executions
            .iter()
            .find(|(number, it)| is_live_or_unfetched(it) && !home.logs.contains(number));
        if let Some((number, _)) = away {
            checker.accuse(
                Promise::NothingIsLost,
                format!("the log of execution {number} is never downloaded"),
            );
        }
    }
}
