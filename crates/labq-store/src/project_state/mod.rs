//! Joins the ledger and the results tree into the state of a project.
//!
//! The results tree alone says what is done. The ledger adds what is under way and what went wrong.

mod merge;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use labq_core::data_fingerprint::DataFingerprints;
use labq_core::inventory::{Configuration, Inventory, Origin, Run, RunRef, UnknownReason};
use labq_core::provenance::{Beginning, ExternalInputs, Provenance};
use labq_core::remote::SharedFs;
use labq_core::run::{Event, Exit, LedgerRef, RunId, State};
use labq_core::submission::{Entry, Removed, Submission, SubmittedJob};
use serde::Serialize;

use crate::attempt::{AttemptName, RunFolder};
use crate::{Error, Result, Store, journal, ledger, scan};
use merge::Merge;

/// The events that their owner could not write down, by submission.
pub type Unrecorded = BTreeMap<u32, Vec<Event>>;

/// All that is known of a project's runs at one time.
#[derive(Debug)]
pub struct ProjectState {
    pub store: Store,
    pub inventory: Inventory,
    pub submissions: BTreeMap<u32, Submission>,
    /// The removals, by ledger entry. Runs that have been restored are still listed.
    pub removals: BTreeMap<u32, (Timestamp, Vec<Removed>)>,
    /// The number under which a change that is planned against this state must be committed.
    pub next_entry: u32,
    pub warnings: Vec<String>,
    /// Finished runs whose folders something other than labq has taken out of the results tree.
    pub vanished: BTreeMap<RunId, LedgerRef>,
    /// The error of a ledger entry that could not be read, and so may hide live runs.
    pub damage: Option<Error>,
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
            removed: HashMap::new(),
        };
        // The ledger is read first, so a run that finishes meanwhile shows as done, never as
        // missing.
        for number in numbers {
            if let Err(error) = state.read_entry(number, unrecorded) {
                state.warnings.push(format!("skipping entry {number} of the ledger: {error}"));
                state.damage = Some(error);
            }
        }
        let jobs = &mut state.inventory.jobs;
        let mut stored = scan::scan(store, |job| jobs.contains_key(job), &mut state.warnings)?;
        for name in stored.keys() {
            jobs.entry(name.clone()).or_default();
        }
        for (name, job) in jobs {
            scan::check_link(store.fs(), &store.job_folder(name))?;
            let stored = stored.remove(name).unwrap_or_default();
            Merge::new(store, name, &mut state.warnings, &mut state.vanished).job(job, stored);
        }
        Ok(state)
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
        numbers.into_iter().filter_map(|number| Some((number, self.submissions.get(&number)?)))
    }

    pub fn submission_of(&self, run: &Run) -> Option<&Submission> {
        self.submissions.get(&run.ledger_ref()?.submission)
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

    fn read_entry(&mut self, number: u32, unrecorded: &Unrecorded) -> Result<()> {
        match ledger::read_entry(&self.store, number)? {
            Entry::Submit(mut submission) => {
                let unrecorded_events = unrecorded.get(&number).map_or(&[][..], Vec::as_slice);
                self.read_submission(number, &mut submission, unrecorded_events)?;
                self.submissions.insert(number, *submission);
            }
            Entry::Remove { at, runs } => {
                for removed in &runs {
                    self.remove(removed);
                }
                self.removals.insert(number, (at, runs));
            }
            Entry::Restore { ledger_refs } => {
                for (id, run) in
                    ledger_refs.iter().filter_map(|ledger_ref| self.removed.remove(ledger_ref))
                {
                    if let Some(config) = config_of(&mut self.inventory, &id) {
                        config.runs.entry(id.rep).or_insert(run);
                    }
                }
            }
        }
        Ok(())
    }

    fn read_submission(
        &mut self,
        number: u32,
        submission: &mut Submission,
        unrecorded_events: &[Event],
    ) -> Result<()> {
        let planned = ledger::read_runs(&self.store, number)?;
        let events = journal::Reader::new(&self.store, number).read_new()?;
        for event in &events {
            submission.amend(&event.kind);
        }
        let progress =
            journal::replay(planned.len() as u32, events.iter().chain(unrecorded_events));
        let mut runs = (0..).zip(planned.into_iter().zip(progress));
        for submitted in &submission.jobs {
            let as_submitted = Arc::new(submission.provenance(submitted));
            let mut variants = HashMap::new();
            let origin = Origin {
                provenance: Some(Arc::clone(&as_submitted)),
                host: Some(submission.owner.host.clone()),
                target: Some(submission.owner.target.clone()),
                batch: submitted.job.each.as_ref().map(|each| each.batch),
                ..Origin::default()
            };
            let job = self.inventory.jobs.entry(submitted.job.name.clone()).or_default();
            job.skipped.extend(&submitted.skipped);
            for (index, (planned, progress)) in runs.by_ref().take(submitted.runs.len()) {
                job.highest = job.highest.max(planned.id.config);
                let config =
                    job.configs.entry(planned.id.config).or_insert_with(|| Configuration {
                        folder: planned.folder,
                        is_undrawn: true,
                        ..Configuration::default()
                    });
                if config.is_undrawn {
                    (config.params, config.is_undrawn) = (planned.params, planned.is_undrawn);
                }
                let earlier = config
                    .runs
                    .remove(&planned.id.rep)
                    .filter(|r| r.name == planned.name || r.needs_new_name);
                let mut ledger_refs = earlier.map(|run| run.ledger_refs).unwrap_or_default();
                ledger_refs.push(LedgerRef { submission: number, index });
                let attempts = planned.earlier_attempts.saturating_add(progress.attempts);
                let host = if submission.remote.is_some() { &progress.host } else { &origin.host };
                let node = progress.allocation.as_ref().map(|allocation| allocation.node.clone());
                let mut origin = Origin {
                    host: node.or_else(|| host.clone()),
                    seed: Some(planned.seed),
                    parent: planned.parent,
                    ..origin.clone()
                };
                let variant = Variant::of(submitted, index, progress.exit.as_deref());
                if let Some(key) = variant.key() {
                    let own = variants.entry(key).or_insert_with(|| variant.apply(&as_submitted));
                    origin.provenance = Some(Arc::clone(own));
                }
                let awaits_download = progress.awaits_download();
                // In a store that the hosts share, the one name lets only one result in.
                let has_own_store = submission
                    .remote
                    .as_ref()
                    .is_some_and(|r| r.shared_fs != SharedFs::HostsAndClient);
                let needs_new_name = progress.is_abandoned && has_own_store;
                let run = Run {
                    name: planned.name,
                    progress,
                    attempts,
                    ledger_refs,
                    origin,
                    awaits_download,
                    needs_new_name,
                    unknown_reason: None,
                };
                config.runs.insert(planned.id.rep, Box::new(run));
            }
        }
        Ok(())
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

/// What a run was made from beyond what its submission says.
#[derive(Default, PartialEq, Serialize)]
struct Variant<'a> {
    other_data: Option<&'a DataFingerprints>,
    external: Option<&'a ExternalInputs>,
    begun_with: Option<&'a Beginning>,
}

impl<'a> Variant<'a> {
    fn of(submitted: &'a SubmittedJob, index: u32, exit: Option<&'a Exit>) -> Self {
        Self {
            other_data: exit.map(|exit| &exit.other_data).filter(|data| !data.is_empty()),
            external: exit.map(|exit| &exit.external).filter(|inputs| !inputs.is_empty()),
            begun_with: submitted.begun_with.get(&index),
        }
    }

    /// Returns a key under which runs share one provenance, or `None` for a run as submitted.
    fn key(&self) -> Option<String> {
        if *self == Self::default() { None } else { serde_json::to_string(self).ok() }
    }

    fn apply(&self, submitted: &Provenance) -> Arc<Provenance> {
        let mut provenance = submitted.clone();
        let fingerprints = &mut provenance.fingerprints;
        fingerprints.data.extend(self.other_data.cloned().unwrap_or_default());
        fingerprints.external = self.external.cloned().unwrap_or_default();
        fingerprints.begun_with = self.begun_with.cloned();
        Arc::new(provenance)
    }
}
