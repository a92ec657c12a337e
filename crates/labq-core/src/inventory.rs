//! What exists: every known configuration and run of a results tree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::pipeline::Parent;
use crate::provenance::Provenance;
use crate::run::{LedgerRef, RunId, RunProgress, State};
use crate::value::Params;

/// Every known configuration and run of a results tree, by job.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub jobs: BTreeMap<String, JobRuns>,
}

/// The known configurations of one job, with their runs.
#[derive(Debug, Clone, Default)]
pub struct JobRuns {
    pub configs: BTreeMap<u32, Configuration>,
    /// The highest configuration number ever taken, even if its folder is unreadable or in the
    /// trash.
    pub highest: u32,
    /// Lower numbers that were passed over. They are given out first, so that starting one
    /// configuration by name does not change the ids of those to come.
    pub skipped: BTreeSet<u32>,
    /// The values declared for parameters that older configurations lack.
    pub earlier: Params,
}

/// One set of parameter values, with its runs by replication number.
#[derive(Debug, Clone, Default)]
pub struct Configuration {
    pub folder: String,
    /// The parameters as they are stored, without [`JobRuns::earlier`].
    pub params: Params,
    /// Whether the folder could not be read, so that nothing more may be put there.
    pub unreadable: bool,
    /// Whether a search has yet to draw its other parameters.
    pub is_undrawn: bool,
    /// The runs are boxed, since a map makes room for eleven and most configurations have one.
    pub runs: BTreeMap<u32, Box<Run>>,
}

/// One replication of a configuration.
#[derive(Debug, Clone, Default)]
pub struct Run {
    pub name: String,
    /// The run's progress under its latest submission.
    pub progress: RunProgress,
    /// The number of attempts under all of the run's submissions.
    pub attempts: u32,
    /// The run's places in the ledger, oldest first. It is empty for a result that this ledger did
    /// not make.
    pub ledger_refs: Vec<LedgerRef>,
    pub origin: Origin,
    /// Whether the run is done, but its result has not been downloaded yet.
    pub awaits_download: bool,
    /// Whether the run was abandoned, so that its host may still have a result under its name.
    pub needs_new_name: bool,
    /// Why the run's state is unknown, if it is.
    pub unknown_reason: Option<UnknownReason>,
}

/// Why an unfinished run may not be as its journal says.
#[derive(Debug, Clone, PartialEq)]
pub enum UnknownReason {
    /// The run is in another person's queue, or in that of another machine or folder.
    Foreign,
    /// The run's host does not answer, and last did so at `heard`.
    Unreachable { heard: Option<Timestamp> },
}

/// What a run was made with, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Origin {
    /// The run's provenance, or `None` for a result that Ludwig made.
    pub provenance: Option<Arc<Provenance>>,
    pub host: Option<Arc<str>>,
    pub target: Option<Arc<str>>,
    /// The job's `batch` setting when the run was made.
    pub batch: Option<u32>,
    /// The run's seed, or `None` for a result that Ludwig made.
    pub seed: Option<u32>,
    pub parent: Option<Box<Parent>>,
    /// The [`crate::pipeline::Lineages::fingerprint`] that `labq accept` has let the run have.
    pub accepted_lineage: Option<String>,
}

impl Configuration {
    pub fn run(&self, rep: u32) -> Option<&Run> {
        self.runs.get(&rep).map(AsRef::as_ref)
    }
}

impl Run {
    pub fn state(&self) -> State {
        if self.unknown_reason.is_some() { State::Unknown } else { self.progress.state }
    }

    /// Returns whether the latest attempt is on a host that answers, so that this machine has at
    /// most copies of its files.
    pub fn is_elsewhere(&self) -> bool {
        let RunProgress { host, attempts, fetched, .. } = &self.progress;
        host.is_some() && attempts > fetched && self.unknown_reason.is_none()
    }

    /// Returns the run's place in its latest submission.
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

    /// Returns the run's parameters, with the job's earlier values filled in.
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
                config.runs.iter().map(move |(&rep, run)| RunRef {
                    job,
                    number,
                    rep,
                    config,
                    run,
                    earlier,
                })
            })
        })
    }

    pub fn get(&self, id: &RunId) -> Option<RunRef<'_>> {
        let (job, runs) = self.jobs.get_key_value(&id.job)?;
        let config = runs.configs.get(&id.config)?;
        let run = config.runs.get(&id.rep)?;
        Some(RunRef { job, number: id.config, rep: id.rep, config, run, earlier: &runs.earlier })
    }

    /// Returns the latest submission that has a finished or live run of the job.
    pub fn latest_submission(&self, job: &str) -> Option<u32> {
        let runs = self.runs_of(job).map(|run_ref| run_ref.run);
        let ledger_refs =
            runs.filter(|run| !run.state().is_unsuccessful()).filter_map(Run::ledger_ref);
        ledger_refs.map(|ledger_ref| ledger_ref.submission).max()
    }
}
