//! The entries of a ledger. Each is written once and never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::budget::Capacity;
use crate::code::Code;
use crate::data::{DatasetSpecs, Locations};
use crate::env::BuiltEnvs;
use crate::host::HostSettings;
use crate::job::Job;
use crate::moved::Move;
use crate::notify_settings::Notify;
use crate::pipeline::{AwaitedParent, Parent};
use crate::provenance::{Beginning, Fingerprints, Provenance, References, file_naming_text};
use crate::remote::{FolderIdentity, HostSetup, Remote, Role, TargetKind};
use crate::revision::Amendments;
use crate::run::{LedgerRef, RunId};
use crate::shared::Shared;
use crate::shared_reads::SharedRead;
use crate::slurm::ClusterPlan;
use crate::value::Params;

/// One change to a project's runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Submit(Box<Submission>),
    /// Runs that go to the trash.
    Remove {
        at: Timestamp,
        runs: Vec<Removed>,
    },
    /// Unsuccessful runs that come back from the trash.
    Restore {
        #[serde(rename = "tickets")]
        ledger_refs: Vec<LedgerRef>,
    },
}

/// One `labq run`: everything but its list of [`PlannedRun`]s.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// Tells this submission from another that tried for the same number.
    pub token: String,
    pub at: Timestamp,
    pub labq_version: String,
    /// The person, who need not have an account of their own.
    pub user: String,
    pub owner: Owner,
    /// The folder with the code.
    pub root: PathBuf,
    /// For a local submission from a disk without symbolic links: the folder on another disk that
    /// has its working copies and environments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_dir: Option<PathBuf>,
    pub code: Code,
    pub python: Option<PathBuf>,
    pub data: Locations,
    #[serde(default)]
    #[serde(rename = "supplies")]
    pub datasets: DatasetSpecs,
    #[serde(default)]
    #[serde(rename = "provisions")]
    pub built_envs: BuiltEnvs,
    #[serde(default)]
    pub settings: HostSettings,
    /// The names of the secrets that come from the submitter, and not from a host's own files.
    #[serde(default)]
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
    pub capacity: Capacity,
    /// How many of these runs may go at once.
    pub slots: Option<u32>,
    pub jobs: Shared<Vec<SubmittedJob>>,
    /// The hosts, or `None` for runs on the machine that submitted them. Each host setup has its
    /// own `python`, `data`, `built_envs`, `settings` and `capacity`.
    pub remote: Option<Remote>,
    /// What has been read of its client log. That is no part of the entry.
    #[serde(skip)]
    pub amendments: Amendments,
}

/// Whose queue a submission is in. Nobody else starts, ends or judges its runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub target: String,
    pub host: String,
    pub uid: u32,
    /// The agent's `LABQ_HOME`.
    pub home: PathBuf,
    /// The folder that holds `runs/` and `.labq/`. A copy of it elsewhere owns nothing.
    #[serde(rename = "tree")]
    pub store: PathBuf,
    /// The identity of that folder's `.labq/`, which stays when the folder is renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<FolderIdentity>,
}

/// One job of a submission.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SubmittedJob {
    pub job: Job,
    /// The indexes of its runs.
    pub runs: Range<u32>,
    /// The unfinished runs of earlier submissions that it comes after, by job.
    pub waits_for: BTreeMap<String, Vec<LedgerRef>>,
    /// The parents that were unfinished, by the index of the run that waits for each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub awaited_parents: BTreeMap<u32, AwaitedParent>,
    /// The runs that go on from what an earlier submission left, each with the host that has it.
    #[serde(default)]
    pub resumed: BTreeMap<u32, Option<String>>,
    /// The runs that have failed on a host that was set aside, each with that host.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub avoided: BTreeMap<u32, String>,
    /// The configuration numbers that it passes over, since only later ones were asked for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<u32>,
    #[serde(default, skip_serializing_if = "Fingerprints::is_empty")]
    pub fingerprints: Fingerprints,
    /// What some of the resumed runs were begun with, since that is not what they have now.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub begun_with: BTreeMap<u32, Beginning>,
    /// What its command and the code take from outside the project.
    #[serde(default, skip_serializing_if = "References::is_empty")]
    pub references: References,
    /// The paths at which its runs watch for one another's writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_reads: Vec<SharedRead>,
    /// Whether it was typed as a command line, and so has no table in `labq.toml`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_typed: bool,
}

impl Submission {
    pub fn run_count(&self) -> u32 {
        self.jobs.last().map_or(0, |last| last.runs.end)
    }

    /// Returns the earlier submissions whose runs were unfinished when this one came after them.
    pub fn awaited(&self) -> BTreeSet<u32> {
        let ledger_refs = self.jobs.iter().flat_map(|job| job.waits_for.values().flatten());
        let parents = self.jobs.iter().flat_map(|job| job.awaited_parents.values());
        let numbers = ledger_refs.map(|ledger_ref| ledger_ref.submission);
        numbers.chain(parents.filter_map(|parent| parent.submission)).collect()
    }

    /// Returns the names of the variables that are secret whatever they look like.
    pub fn secret_names(&self) -> Vec<String> {
        let named = self.jobs.iter().flat_map(|submitted| &submitted.job.env.secrets);
        named.chain(&self.secrets).cloned().collect()
    }

    /// Returns the variable with the webhook's URL. Unlike for other secrets, no run waits for it.
    pub fn webhook(&self) -> Option<&String> {
        self.notify.as_ref()?.webhook.as_ref()
    }

    /// Returns the webhook's variable, unless a job asks for it too. Runs must not get it, since
    /// one that printed its variables would log it.
    pub fn kept_from_runs(&self) -> Option<&String> {
        self.webhook().filter(|name| !self.secret_names().contains(name))
    }

    pub fn has_search(&self) -> bool {
        self.jobs.iter().any(|submitted| submitted.job.search.is_some())
    }

    pub fn target_kind(&self) -> TargetKind {
        self.remote.as_ref().map_or(TargetKind::Local, Remote::kind)
    }

    pub fn cluster(&self) -> Option<&ClusterPlan> {
        self.remote.as_ref()?.cluster.as_ref()
    }

    pub fn host_setup(&self, host: &str) -> Option<&HostSetup> {
        self.remote.as_ref()?.host_setups.iter().find(|host_setup| host_setup.name() == host)
    }

    /// Returns a machine's role. `host` is `None` on the machine that made a local submission.
    pub fn role(&self, host: Option<&str>) -> Role {
        match (self.target_kind(), host) {
            (TargetKind::Local, _) | (_, None) => Role::Alone,
            (TargetKind::Hosts | TargetKind::Cluster, Some(host)) => Role::Assigned(host.into()),
            (TargetKind::Drive | TargetKind::SharedStore, Some(host)) => {
                Role::Claiming(host.into())
            }
        }
    }

    /// Returns the submission as a host sees it, with that host's paths and capacity.
    pub fn at(mut self, host: Option<&str>) -> Self {
        if let Some(host_setup) = host.and_then(|host| self.host_setup(host)).cloned() {
            self.owner.host = host_setup.name().to_owned();
            self.root = host_setup.project;
            self.python = host_setup.python;
            self.data = host_setup.data;
            self.capacity = host_setup.capacity;
            self.built_envs = host_setup.built_envs;
            self.settings = host_setup.host.settings;
        }
        self
    }

    /// Corrects the paths of a submission to this machine whose store is now at `store`. Returns the
    /// move, if there was one.
    pub fn follow(&mut self, store: &Path) -> Option<Move> {
        if self.remote.is_some() || self.owner.store == store {
            return None;
        }
        let from = std::mem::replace(&mut self.owner.store, store.to_owned());
        let moved = Move { from, to: store.to_owned() };
        moved.apply(&mut self.root);
        moved.apply(&mut self.python);
        moved.apply(&mut self.data);
        moved.apply(&mut self.datasets);
        moved.apply(&mut self.built_envs);
        for submitted in self.jobs.iter_mut() {
            moved.apply(&mut submitted.job.env);
        }
        Some(moved)
    }

    /// Returns the state of the code and data from which one of its jobs was submitted.
    pub fn provenance(&self, submitted: &SubmittedJob) -> Provenance {
        Provenance {
            at: self.at,
            command: Some(submitted.job.command_id()),
            text: file_naming_text(&submitted.job),
            code: self.code.clone(),
            fingerprints: submitted.fingerprints.clone(),
            ..Provenance::default()
        }
    }

    pub fn submitted_job_of(&self, index: u32) -> Option<&SubmittedJob> {
        self.jobs.iter().find(|submitted| submitted.runs.contains(&index))
    }

    pub fn job_of(&self, index: u32) -> Option<&Job> {
        self.submitted_job_of(index).map(|submitted| &submitted.job)
    }
}

/// One run of a submission.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlannedRun {
    pub id: RunId,
    /// The configuration's folder, such as `param_001`.
    pub folder: String,
    /// The run's own folder in there.
    pub name: String,
    pub seed: u32,
    /// How many attempts it had under earlier submissions.
    pub earlier_attempts: u32,
    pub params: Params,
    #[serde(default, rename = "from", skip_serializing_if = "Option::is_none")]
    pub parent: Option<Box<Parent>>,
    /// Whether a search has yet to draw its other parameters, and with them its seed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_undrawn: bool,
}

impl PlannedRun {
    /// Returns a run that has nothing but its id, to stand in for one in a preview.
    pub fn bare(id: RunId) -> Self {
        let (folder, name, seed, earlier_attempts, params, parent) = Default::default();
        Self { id, folder, name, seed, earlier_attempts, params, parent, is_undrawn: false }
    }

    pub fn parent_id(&self) -> Option<&RunId> {
        self.parent.as_ref().map(|parent| &parent.id)
    }

    /// Gives the run the parameters that a search has drawn.
    pub fn set_drawn(&mut self, params: Params) {
        self.seed = crate::plan::run_seed(&self.id.job, &params, self.id.rep);
        (self.params, self.is_undrawn) = (params, false);
    }

    /// Returns the run with [example](crate::search::Space::example) values for those that have
    /// yet to be drawn.
    pub fn with_example(&self, job: &Job, number: u32) -> Self {
        let mut run = self.clone();
        if let Some(search) = job.search.as_ref().filter(|_| self.is_undrawn) {
            let mut params = self.params.clone();
            params.overlay(&search.space.example(number));
            run.set_drawn(params);
        }
        run
    }
}

/// A run that was moved to the trash.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Removed {
    pub id: RunId,
    pub folder: String,
    pub name: String,
    pub params: Params,
    pub done: bool,
    #[serde(rename = "tickets")]
    pub ledger_refs: Vec<LedgerRef>,
}
