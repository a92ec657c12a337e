//! What exists: every known configuration and run of a results tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::provenance::Provenance;
use crate::run::{LedgerRef, RunId, RunProgress, State};
use crate::value::Params;

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub jobs: BTreeMap<String, JobRuns>,
}

#[derive(Debug, Clone, Default)]
pub struct JobRuns {
    pub configs: BTreeMap<u32, Configuration>,
    /// The highest configuration number ever taken, be its folder unreadable or in the trash.
    pub highest: u32,
    /// Values declared for parameters that older configurations lack.
    pub earlier: Params,
}

#[derive(Debug, Clone, Default)]
pub struct Configuration {
    pub folder: String,
    /// As stored, without [`JobRuns::earlier`].
    pub params: Params,
    /// Its folder could not be read, so nothing more may be put there.
    pub unreadable: bool,
    pub runs: BTreeMap<u32, Run>,
}

#[derive(Debug, Clone, Default)]
pub struct Run {
    pub name: String,
    /// Under its latest submission.
    pub progress: RunProgress,
    /// Under all of its submissions.
    pub attempts: u32,
    /// Oldest first. Empty for a result that this ledger did not make.
    pub ledger_refs: Vec<LedgerRef>,
    pub origin: Origin,
    /// It is done, and its result has yet to come home.
    pub is_away: bool,
    /// It was given up, and its host may still have a result under its name.
    pub needs_new_name: bool,
    pub doubt: Option<UnknownReason>,
}

/// Why an unfinished run may not be as its journal says.
#[derive(Debug, Clone, PartialEq)]
pub enum UnknownReason {
    /// It is in another person's queue, or in that of another machine or folder.
    Foreign,
    Unreachable {
        heard: Option<Timestamp>,
    },
}

/// What a run was made with, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Origin {
    /// `None` for a result that Ludwig made.
    pub provenance: Option<Arc<Provenance>>,
    pub host: Option<String>,
    pub target: Option<String>,
    /// The job's `batch` then.
    pub batch: Option<u32>,
}

impl Run {
    pub fn state(&self) -> State {
        if self.doubt.is_some() { State::Unknown } else { self.progress.state }
    }

    /// Its latest attempt is on a host that answers, and here are at most copies.
    pub fn is_elsewhere(&self) -> bool {
        let RunProgress { host, attempts, fetched, .. } = &self.progress;
        host.is_some() && attempts > fetched && self.doubt.is_none()
    }

    pub fn ledger_ref(&self) -> Option<LedgerRef> {
        self.ledger_refs.last().copied()
    }
}

/// A run together with where it belongs.
#[derive(Debug, Clone, Copy)]
pub struct RunRef<'a> {
    pub job: &'a str,
    pub number: u32,
    pub rep: u32,
    pub config: &'a Configuration,
    pub run: &'a Run,
    earlier: &'a Params,
}

impl RunRef<'_> {
    pub fn id(&self) -> RunId {
        RunId { job: self.job.to_owned(), config: self.number, rep: self.rep }
    }

    pub fn params(&self) -> Params {
        let mut params = self.config.params.clone();
        params.fill_from(self.earlier);
        params
    }
}

impl Inventory {
    pub fn runs(&self) -> impl Iterator<Item = RunRef<'_>> {
        self.jobs.keys().flat_map(|job| self.runs_of(job))
    }

    pub fn runs_of<'a>(&'a self, job: &str) -> impl Iterator<Item = RunRef<'a>> + use<'a> {
        self.jobs.get_key_value(job).into_iter().flat_map(|(job, runs)| {
            runs.configs.iter().flat_map(move |(&number, config)| {
                let earlier = &runs.earlier;
                let locate = move |(&rep, run)| RunRef { job, number, rep, config, run, earlier };
                config.runs.iter().map(locate)
            })
        })
    }

    pub fn get(&self, id: &RunId) -> Option<RunRef<'_>> {
        let (job, runs) = self.jobs.get_key_value(&id.job)?;
        let config = runs.configs.get(&id.config)?;
        let run = config.runs.get(&id.rep)?;
        Some(RunRef { job, number: id.config, rep: id.rep, config, run, earlier: &runs.earlier })
    }

    /// The latest submission that has a finished or live run of the job.
    pub fn latest_submission(&self, job: &str) -> Option<u32> {
        let runs = self.runs_of(job).map(|located| located.run);
        let ledger_refs =
            runs.filter(|run| !run.state().is_unsuccessful()).filter_map(Run::ledger_ref);
        ledger_refs.map(|ledger_ref| ledger_ref.submission).max()
    }
}
