//! Joins the ledger and the results tree into the state of a project.
//!
//! The results tree alone says what is done. The ledger adds what is under way and what went wrong.

mod entries;
mod finished;
mod focus;
mod listed;
mod merge;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use labq_core::inventory::{Configuration, Inventory, Run, RunRef, UnknownReason};
use labq_core::job::Job;
use labq_core::run::{Event, LedgerRef, RunId, State};
use labq_core::select::Selector;
use labq_core::submission::{Removed, Submission};

use crate::attempt::{AttemptName, RunFolder};
use crate::{Error, Result, Store, ledger, scan};
use entries::Change;
pub use focus::{Focus, only_job};
use listed::ListedRun;
use merge::Merge;

/// The events that their owner could not write down, by submission.
pub type Unrecorded = BTreeMap<u32, Vec<Event>>;

/// All that is known of a project's runs at one time.
#[derive(Debug)]
pub struct ProjectState {
    pub store: Store,
    pub inventory: Inventory,
    pub submissions: BTreeMap<u32, Box<Submission>>,
    /// The removals, by ledger entry. Runs that have been restored are still listed.
    pub removals: BTreeMap<u32, (Timestamp, Vec<Removed>)>,
    /// The number under which a change that is planned against this state must be committed.
    pub next_entry: u32,
    pub warnings: Vec<String>,
    /// Finished runs whose folders something other than labq has taken out of the results tree.
    pub vanished: BTreeMap<RunId, LedgerRef>,
    /// The error of a ledger entry that could not be read, and so may hide live runs.
    pub damage: Option<Error>,
    /// The part that has been read, unless that is all. Nothing may be planned against a part.
    pub focus: Option<Focus>,
    /// Runs in the trash, by their last ledger reference.
    pub(crate) removed: HashMap<LedgerRef, (RunId, Box<Run>)>,
}

/// The attempts outside the results tree, by run, each with the number of its submission.
#[derive(Debug, Default)]
pub struct KeptAttempts(HashMap<RunId, Vec<(u32, RunFolder)>>);

impl KeptAttempts {
    /// Returns the attempts that a run had under these ledger references.
    pub fn of(&self, id: &RunId, ledger_refs: &[LedgerRef]) -> Vec<RunFolder> {
        let is_listed =
            |number: u32| ledger_refs.iter().any(|ledger_ref| ledger_ref.submission == number);
        let all = self.0.get(id).into_iter().flatten();
        all.filter(|(number, _)| is_listed(*number)).map(|(_, folder)| folder.clone()).collect()
    }
}

impl ProjectState {
    pub fn read(store: &Store, unrecorded: &Unrecorded) -> Result<Self> {
        Self::read_part(store, unrecorded, None)
    }

    /// Reads the runs of a focus and their submissions, or without a focus all of them.
    pub fn read_part(
        store: &Store,
        unrecorded: &Unrecorded,
        focus: Option<&Focus>,
    ) -> Result<Self> {
        let numbers = ledger::numbers(store)?;
        let mut state = Self {
            store: store.clone(),
            inventory: Inventory::default(),
            submissions: BTreeMap::new(),
            removals: BTreeMap::new(),
            next_entry: numbers.last().map_or(1, |last| last.saturating_add(1)),
            warnings: Vec::new(),
            vanished: BTreeMap::new(),
            damage: None,
            focus: focus.cloned(),
            removed: HashMap::new(),
        };
        // The ledger is read first, so a run that finishes meanwhile shows as done, never as
        // missing.
        for (number, change) in entries::read(store, numbers, unrecorded, focus) {
            match change {
                Ok(change) => state.apply(number, change),
                Err(error) => {
                    state.warnings.push(format!("skipping entry {number} of the ledger: {error}"));
                    state.damage = Some(error);
                }
            }
        }
        let Self { inventory: Inventory { jobs }, warnings, vanished, .. } = &mut state;
        jobs.retain(|name, _| focus.is_none_or(|focus| focus.jobs().any(|job| job == name)));
        let mut stored = scan::scan(store, focus, |job| jobs.contains_key(job), warnings)?;
        for name in stored.keys() {
            jobs.entry(name.clone()).or_default();
        }
        for (name, job) in jobs {
            scan::check_link(store.fs(), &store.job_folder(name))?;
            let stored = stored.remove(name).unwrap_or_default();
            Merge::new(store, name, warnings, vanished).job(job, stored);
        }
        Ok(state)
    }

    /// Returns whether a job has at least so many runs, also outside of the focus.
    pub fn has_runs(&self, job: &str, count: usize) -> bool {
        let has_enough = |state: &Self| state.inventory.runs_of(job).take(count).count() == count;
        let selector = |config| Selector { job: job.to_owned(), config, rep: None };
        let first_few = Focus::from_iter((1..=count as u32).map(Some).map(selector));
        let has_enough_in = |focus: &Focus| {
            let state = Self::read_part(&self.store, &Unrecorded::new(), Some(focus));
            state.is_ok_and(|state| has_enough(&state))
        };
        has_enough(self)
            || (self.focus.is_some()
                && [first_few, Focus::from_iter([selector(None)])].iter().any(has_enough_in))
    }

    /// Marks the live runs whose journals may be behind. `judge` gets a run's submission,
    /// and the host that has the run.
    pub fn mark_unknown(
        &mut self,
        judge: impl Fn(&Submission, Option<&str>) -> Option<UnknownReason>,
    ) {
        let configs = self.inventory.jobs.values_mut().flat_map(|job| job.configs.values_mut());
        for run in configs.flat_map(|config| config.runs.values_mut()) {
            if run.state().is_live()
                && let Some(ledger_ref) = run.ledger_ref()
                && let Some(submission) = self.submissions.get(&ledger_ref.submission)
            {
                run.unknown_reason = judge(submission, run.progress.host.as_deref());
            }
        }
    }

    /// Returns the submissions that have a live run, oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = (u32, &Submission)> {
        let live = self.inventory.runs().filter(|found| found.run.state().is_live());
        let numbers: BTreeSet<u32> =
            live.filter_map(|found| Some(found.run.ledger_ref()?.submission)).collect();
        numbers.into_iter().filter_map(|number| Some((number, &**self.submissions.get(&number)?)))
    }

    pub fn submission_of(&self, run: &Run) -> Option<&Submission> {
        self.submissions.get(&run.ledger_ref()?.submission).map(Box::as_ref)
    }

    /// Returns a run's job as that was last submitted.
    pub fn job_of(&self, run: &Run) -> Option<&Job> {
        self.submission_of(run)?.job_of(run.ledger_ref()?.index)
    }

    /// Returns the folder of a finished run, or else of its latest attempt. A result that has yet
    /// to be downloaded has none.
    pub fn folder_of(&self, found: &RunRef<'_>) -> Option<RunFolder> {
        if found.run.awaits_download { None } else { self.files_of(found) }
    }

    /// Like [`Self::folder_of`], but for a result that is still on its host, it returns the folder
    /// with the local copies of its files.
    pub fn files_of(&self, found: &RunRef<'_>) -> Option<RunFolder> {
        let RunRef { job, config, run, .. } = found;
        if run.state() == State::Done && !run.awaits_download {
            return Some(RunFolder::new(
                self.store.fs(),
                self.store.run_folder(job, &config.folder, &run.name),
            ));
        }
        let (submission, attempt) = (run.ledger_ref()?.submission, run.progress.attempts);
        let name = AttemptName { id: found.id(), submission, attempt };
        (attempt > 0).then(|| name.folder(&self.store))
    }

    /// Returns the folders of all of a run's attempts, oldest first.
    pub fn attempts_of(&self, found: &RunRef<'_>) -> Result<Vec<RunFolder>> {
        let mut folders = self.kept_attempts()?.of(&found.id(), &found.run.ledger_refs);
        if found.run.state() == State::Done {
            folders.extend(self.folder_of(found));
        }
        Ok(folders)
    }

    /// Lists the folders of all attempts outside the results tree, oldest first.
    pub fn kept_attempts(&self) -> Result<KeptAttempts> {
        let mut kept = KeptAttempts::default();
        for (name, path) in crate::attempt::list(self.store.fs(), &self.store.attempts())? {
            kept.0
                .entry(name.id)
                .or_default()
                .push((name.submission, RunFolder::new(self.store.fs(), path)));
        }
        Ok(kept)
    }

    fn apply(&mut self, number: u32, change: Change) {
        match change {
            Change::Submit(submission, runs) => {
                self.add_runs(&submission, runs);
                self.submissions.insert(number, submission);
            }
            Change::Remove(at, runs) => {
                for removed in &runs {
                    self.remove(removed);
                }
                self.removals.insert(number, (at, runs));
            }
            Change::Restore(ledger_refs) => {
                for (id, run) in
                    ledger_refs.iter().filter_map(|ledger_ref| self.removed.remove(ledger_ref))
                {
                    if let Some(config) = config_of(&mut self.inventory, &id) {
                        config.runs.entry(id.rep).or_insert(run);
                    }
                }
            }
        }
    }

    fn add_runs(&mut self, submission: &Submission, runs: Vec<ListedRun>) {
        let mut runs = runs.into_iter().peekable();
        for submitted in &submission.jobs {
            let job = self.inventory.jobs.entry(submitted.job.name.clone()).or_default();
            job.skipped.extend(&submitted.skipped);
            while let Some(listed) = runs.next_if(|listed| listed.index < submitted.runs.end) {
                listed.add_to(job);
            }
        }
    }

    fn remove(&mut self, removed: &Removed) {
        let job = self.inventory.jobs.entry(removed.id.job.clone()).or_default();
        job.highest = job.highest.max(removed.id.config);
        // The number stays with its configuration, for a rerun or a restore.
        let config = job.configs.entry(removed.id.config).or_insert_with(|| Configuration {
            folder: removed.folder.clone(),
            params: removed.params.clone(),
            ..Configuration::default()
        });
        if let Some(&ledger_ref) = removed.ledger_refs.last()
            && let Some(run) = config.runs.remove(&removed.id.rep)
        {
            self.removed.insert(ledger_ref, (removed.id.clone(), run));
        }
    }
}

fn config_of<'a>(inventory: &'a mut Inventory, id: &RunId) -> Option<&'a mut Configuration> {
    inventory.jobs.get_mut(&id.job)?.configs.get_mut(&id.config)
}
