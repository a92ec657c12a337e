//! Finds out which data each run really had.
//!
//! A run on the submitter's own machine reads the live data, which may change after the submission.
//! Other machines have copies, which only runs can change.

use std::rc::Rc;
use std::time::{Duration, Instant};

use labq_core::data_fingerprint::{DataFingerprint, DataFingerprints};
use labq_core::job::TRIAL_PREFIX;
use labq_engine::attempt::Attempt;
use labq_store::fingerprints::HashBudget;
use labq_store::fingerprints::data::DataListing;
use labq_store::fingerprints::outputs::{Outputs, judge_run};
use labq_store::{Result, Store};

use super::input_backup::InputBackup;
use super::programs::Programs;
use super::sent_data::SentData;

/// Up to this many files are listed before and after each run.
const FEW_FILES: usize = 100;
/// For each further file, a listing is kept this much longer. Listing then takes a small part of
/// the time, however short the runs are.
const KEPT_PER_FILE: Duration = Duration::from_micros(50);

/// Tracks changes to the data of one job, over its runs under one supervisor.
#[derive(Debug)]
pub struct DataWatch {
    store: Store,
    pub job: String,
    pub programs: Programs,
    sources: Vec<Source>,
    sent: SentData,
    backup: InputBackup,
}

/// One source of the job's data, with its listings.
#[derive(Debug)]
struct Source {
    name: String,
    submitted: Rc<DataListing>,
    submitted_id: String,
    /// The data as it was last listed, and when that was.
    latest: Rc<DataListing>,
    listed: Option<Instant>,
    /// Whether a run has ended since the latest listing.
    has_unchecked_run: bool,
    /// The fingerprint of the data that the current run counts as made from.
    fingerprint: DataFingerprint,
    /// The listing that this fingerprint was taken of.
    fingerprinted: Rc<DataListing>,
}

impl Source {
    /// Returns whether it is time to list the data again.
    fn is_due(&self) -> bool {
        let extra_files = self.latest.files.len().saturating_sub(FEW_FILES) as u32;
        self.listed.is_none_or(|listed| listed.elapsed() >= KEPT_PER_FILE * extra_files)
    }

    /// Lists the data again. Returns the previous listing if the new one differs.
    fn list(&mut self) -> Option<Rc<DataListing>> {
        let listing = DataListing::take(&self.latest.source);
        self.listed = Some(Instant::now());
        if listing == *self.latest {
            return None;
        }
        Some(std::mem::replace(&mut self.latest, Rc::new(listing)))
    }

    /// Lists the data after a run. Returns the run's fingerprint if the data changed under it.
    fn check_run(
        &mut self,
        store: &Store,
        job: &str,
        programs: &Programs,
    ) -> Result<Option<DataFingerprint>> {
        self.has_unchecked_run = false;
        let Some(before) = self.list() else { return Ok(None) };
        let mixed = judge_run(store, job, &self.submitted, (&before, &self.latest), programs)?;
        let Some(listing) = mixed else { return Ok(None) };
        Ok(Some(listing.store(store, HashBudget::BRIEF)?))
    }
}

/// Whether a job's data has changed since the last run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataChange {
    Unchanged,
    /// Staged copies are out of date.
    Changed,
}

impl DataWatch {
    pub fn new(attempt: &Attempt<'_>) -> Result<Self> {
        let store = &attempt.host_submission.store;
        let submission = &attempt.host_submission.submission;
        let mut sources = Vec::new();
        for (name, fingerprint) in &attempt.fingerprints.data {
            if submission.remote.is_none()
                && let Some(listing) = DataListing::load(store, fingerprint).map(Rc::new)
            {
                sources.push(Source {
                    name: name.clone(),
                    latest: Rc::clone(&listing),
                    fingerprinted: Rc::clone(&listing),
                    submitted: listing,
                    submitted_id: fingerprint.listing.clone(),
                    listed: None,
                    has_unchecked_run: false,
                    fingerprint: fingerprint.clone(),
                });
            }
        }
        let programs = Programs::of(attempt);
        let (job, backup) = (attempt.job.name.clone(), InputBackup::default());
        let sent = SentData::new(attempt, &programs)?;
        Ok(Self { store: store.clone(), job, programs, sources, sent, backup })
    }

    /// Returns the job that counts as the writer of new files. A trial writes what its job would.
    fn writer(&self) -> String {
        self.job.strip_prefix(TRIAL_PREFIX).unwrap_or(&self.job).to_owned()
    }

    /// Checks the data again, and stores new fingerprints of what has changed.
    pub fn before_run(&mut self, attempt: &Attempt<'_>) -> Result<DataChange> {
        let writer = self.writer();
        let mut change = DataChange::Unchanged;
        for source in &mut self.sources {
            if source.is_due() && source.has_unchecked_run {
                source.check_run(&self.store, &writer, &self.programs)?;
            } else if source.is_due() {
                source.list();
            }
            let (earlier, latest) = (&source.fingerprinted, &source.latest);
            if !Rc::ptr_eq(earlier, latest) {
                let outputs = Outputs::read(&self.store, [&*writer]);
                if !earlier.differences(latest).all(|difference| outputs.explain(&difference)) {
                    source.fingerprint = latest.store(&self.store, HashBudget::BRIEF)?;
                    change = DataChange::Changed;
                }
                source.fingerprinted = Rc::clone(latest);
            }
        }
        let listings = Vec::from_iter(self.sources.iter().map(|source| &*source.latest));
        if listings.iter().any(|it| !it.files.is_empty()) {
            let outputs = || Outputs::read(&self.store, [&*writer]);
            if change == DataChange::Changed || !self.backup.has_chosen_for(attempt) {
                self.backup.choose(attempt, &self.programs, &listings, &outputs());
            }
            self.backup.before_run(&self.store, outputs)?;
        }
        Ok(change)
    }

    /// Saves the originals of the files that the run has altered, and returns a warning about them.
    pub fn rescue_inputs(&mut self) -> Result<Option<String>> {
        self.backup.after_run(&self.store)
    }

    /// Returns the data that the run had, where that is not what was submitted.
    pub fn after_run(&mut self) -> Result<DataFingerprints> {
        let writer = self.writer();
        let mut other_data = self.sent.altered();
        for source in &mut self.sources {
            source.has_unchecked_run = true;
            let mixed = if source.is_due() {
                source.check_run(&self.store, &writer, &self.programs)?
            } else {
                None
            };
            let fingerprint = mixed.as_ref().unwrap_or(&source.fingerprint);
            if fingerprint.listing != source.submitted_id {
                other_data.insert(source.name.clone(), fingerprint.clone());
            }
        }
        Ok(other_data)
    }
}

impl Drop for DataWatch {
    /// Notes what the last runs wrote, if they were too short to be followed by a listing.
    fn drop(&mut self) {
        let writer = self.writer();
        for source in self.sources.iter_mut().filter(|source| source.has_unchecked_run) {
            // Without the note, those runs count as stale, which is safe.
            let _ = source.check_run(&self.store, &writer, &self.programs).map_err(crate::log);
        }
    }
}
