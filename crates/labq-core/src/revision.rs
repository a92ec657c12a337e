//! Revisions: new settings for runs that are still queued.
//!
//! A ledger entry never changes. A revision is a decision in its client log, so the runs keep their
//! code, their place in the ledger, and all that waits for them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::budget::Capacity;
use crate::gpu::GpuNeed;
use crate::job::{ChangedCondition, Escalation, Job, Resources, Shortages};
use crate::run::{EventKind, Exit, RunProgress, State};
use crate::slurm::TierPlan;
use crate::slurm::options::SbatchOptions;
use crate::submission::Submission;
use crate::units::Seconds;

/// The part of a job that can change while its runs are queued.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    pub resources: Resources,
    pub escalation: Escalation,
    pub gpu: GpuNeed,
    pub pack: Option<u32>,
    pub sbatch: SbatchOptions,
    pub retries: u32,
    pub priority: i32,
    pub max_failures: Option<u32>,
    pub stall: Option<Seconds>,
    pub hide_cores: bool,
    pub options: Option<Vec<String>>,
    pub overridden: BTreeMap<String, String>,
}

impl QueueSettings {
    pub fn of(job: &Job) -> Self {
        Self {
            resources: job.resources,
            escalation: job.escalation.clone(),
            gpu: job.gpu.clone(),
            pack: job.pack,
            sbatch: job.sbatch.clone(),
            retries: job.retries,
            priority: job.priority,
            max_failures: job.max_failures,
            stall: job.stall,
            hide_cores: job.hide_cores,
            options: job.options.clone(),
            overridden: job.overridden.clone(),
        }
    }

    /// Returns a job with these settings.
    pub fn applied_to(self, job: &Job) -> Job {
        Job {
            resources: self.resources,
            escalation: self.escalation,
            gpu: self.gpu,
            pack: self.pack,
            sbatch: self.sbatch,
            retries: self.retries,
            priority: self.priority,
            max_failures: self.max_failures,
            stall: self.stall,
            hide_cores: self.hide_cores,
            options: self.options,
            overridden: self.overridden,
            ..job.clone()
        }
    }

    /// Takes a changed key's value from a job. Returns `false` if that key cannot be revised.
    pub fn take(&mut self, change: &ChangedCondition, now: &Job) -> bool {
        match change.key {
            "cpus" => self.resources.cpus = now.resources.cpus,
            "memory" => {
                self.resources.memory = now.resources.memory;
                self.escalation.memory.clone_from(&now.escalation.memory);
            }
            "time" => {
                self.resources.time = now.resources.time;
                self.escalation.time.clone_from(&now.escalation.time);
            }
            "gpus" => (self.gpu.count, self.gpu.share) = (now.gpu.count, now.gpu.share),
            "gpu_model" => self.gpu.models.clone_from(&now.gpu.models),
            "gpu_memory" => self.gpu.memory = now.gpu.memory,
            "pack" => self.pack = now.pack,
            "sbatch" => self.sbatch.clone_from(&now.sbatch),
            "retries" => self.retries = now.retries,
            "priority" => self.priority = now.priority,
            "max_failures" => self.max_failures = now.max_failures,
            "stall" => self.stall = now.stall,
            "hide_cores" => self.hide_cores = now.hide_cores,
            _ => return false,
        }
        let options = self.options.get_or_insert_default();
        options.retain(|key| key != change.key);
        self.overridden.remove(change.key);
        if let Some((key, configured)) = now.overridden.get_key_value(change.key) {
            options.push(key.clone());
            self.overridden.insert(key.clone(), configured.clone());
        }
        true
    }
}

/// New settings for some runs of one job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// Its place among the submission's revisions, from 1.
    pub number: u32,
    /// The runs' indexes, in ascending order.
    pub runs: Vec<Range<u32>>,
    pub settings: QueueSettings,
    /// How many of the submission's runs may go at once from now on.
    pub slots: Option<u32>,
    /// What the machines have, by name. The submission lacks their GPUs if it asked for none.
    pub capacities: BTreeMap<String, Capacity>,
    /// On a cluster, the workers for these runs.
    pub tiers: Vec<TierPlan>,
}

impl Revision {
    /// Joins ascending indexes into ranges.
    pub fn ranges(runs: impl IntoIterator<Item = u32>) -> Vec<Range<u32>> {
        let mut ranges: Vec<Range<u32>> = Vec::new();
        for run in runs {
            match ranges.last_mut() {
                Some(last) if last.end == run => last.end += 1,
                _ => ranges.push(run..run + 1),
            }
        }
        ranges
    }

    fn covers(&self, run: u32) -> bool {
        let next = self.runs.partition_point(|runs| runs.end <= run);
        self.runs.get(next).is_some_and(|runs| runs.contains(&run))
    }
}

/// What the client log says of a submission as a whole.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Amendments {
    /// The revisions in order, each with the job that it makes.
    pub revisions: Vec<(Revision, Job)>,
    /// The hosts that were declared gone.
    pub gone: BTreeSet<String>,
}

/// Which settings an attempt has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tier {
    /// The number of its revision, or 0 for the job as it was submitted.
    pub revision: u32,
    /// How far it has gone up the lists of `memory` and `time`.
    pub shortages: Shortages,
}

impl Amendments {
    fn latest_revision(&self, run: u32) -> u32 {
        let mut revisions = self.revisions.iter().rev();
        revisions.find(|(it, _)| it.covers(run)).map_or(0, |(revision, _)| revision.number)
    }

    fn job(&self, revision: u32) -> Option<&Job> {
        self.revisions.get(revision.checked_sub(1)? as usize).map(|(_, job)| job)
    }

    /// Returns the tier of a queued run's next attempt, and that of any other run's latest. A run in
    /// segments keeps its revision, since the Slurm jobs for those are already in line.
    pub fn tier_of(&self, submitted: &Job, run: u32, progress: &RunProgress) -> Tier {
        let is_waiting = progress.state == State::Queued && !progress.is_paused();
        let revision = if is_waiting { self.latest_revision(run) } else { progress.revision };
        let job = self.job(revision).unwrap_or(submitted);
        Tier { revision, shortages: job.covered(progress.shortages()) }
    }
}

impl Submission {
    /// Takes in an event that concerns the whole submission, and returns whether it was one. A
    /// repeated event changes nothing.
    pub fn amend(&mut self, event: &EventKind) -> bool {
        match event {
            EventKind::Revised(revision) if revision.number == self.next_revision() => {
                self.revise(revision);
            }
            EventKind::Gone { host } => drop(self.amendments.gone.insert(host.clone())),
            _ => return false,
        }
        true
    }

    pub fn next_revision(&self) -> u32 {
        self.amendments.revisions.len() as u32 + 1
    }

    fn revise(&mut self, revision: &Revision) {
        let Some(job) = revision.runs.first().and_then(|runs| self.job_of(runs.start)) else {
            return;
        };
        let job = revision.settings.clone().applied_to(job);
        // On a cluster, each job has a limit of its own.
        if self.cluster().is_none() {
            self.slots = revision.slots;
        }
        let setups = self.remote.iter_mut().flat_map(|remote| &mut remote.host_setups);
        let of_hosts = setups.map(|setup| (setup.host.name(), &mut setup.capacity));
        for (name, capacity) in of_hosts.chain([(self.owner.host.as_str(), &mut self.capacity)]) {
            let Some(now) = revision.capacities.get(name) else { continue };
            if capacity.gpus.is_empty() {
                capacity.gpus.clone_from(&now.gpus);
            }
            capacity.barred.extend(now.barred.clone());
        }
        self.amendments.revisions.push((revision.clone(), job));
    }

    /// Returns the number of the latest revision that covers a run, or 0.
    pub fn latest_revision(&self, run: u32) -> u32 {
        self.amendments.latest_revision(run)
    }

    /// Returns a run's job as a revision has it.
    pub fn revised_job(&self, run: u32, revision: u32) -> Option<&Job> {
        self.amendments.job(revision).or_else(|| self.job_of(run))
    }

    /// Returns a job as its latest revision has it. That decides what holds for all of its runs.
    pub fn latest_job<'a>(&'a self, job: &'a Job) -> &'a Job {
        let mut revised = self.amendments.revisions.iter().rev().map(|(_, job)| job);
        revised.find(|revised| revised.name == job.name).unwrap_or(job)
    }

    /// Returns how many runs may go at once, as that holds for a job now.
    pub fn slots_of(&self, job: &Job) -> Option<u32> {
        let latest =
            self.amendments.revisions.iter().rfind(|(_, revised)| revised.name == job.name);
        latest.filter(|_| self.cluster().is_some()).map_or(self.slots, |(it, _)| it.slots)
    }

    /// See [`Amendments::tier_of`].
    pub fn tier_of(&self, run: u32, progress: &RunProgress) -> Tier {
        self.job_of(run).map(|job| self.amendments.tier_of(job, run, progress)).unwrap_or_default()
    }

    /// Returns a run's job as it is at a tier.
    pub fn job_at(&self, run: u32, tier: Tier) -> Option<Cow<'_, Job>> {
        Some(self.revised_job(run, tier.revision)?.after_shortages(tier.shortages))
    }

    /// Returns a run's job as it is at the run's own tier.
    pub fn job_for(&self, run: u32, progress: &RunProgress) -> Option<Cow<'_, Job>> {
        self.job_at(run, self.tier_of(run, progress))
    }

    /// Returns what a supervisor must know beyond the ledger entry, to run an attempt at a tier.
    pub fn settings_at(&self, run: u32, tier: Tier) -> Option<Box<QueueSettings>> {
        if tier == Tier::default() {
            return None;
        }
        Some(Box::new(QueueSettings::of(self.job_at(run, tier)?.as_ref())))
    }

    /// Returns whether a run gets another attempt if its running one ends in this way. An attempt
    /// with the next `memory` or `time` uses up no retry.
    pub fn gets_another_attempt(&self, run: u32, progress: &RunProgress, exit: &Exit) -> bool {
        let Some(job) = self.revised_job(run, self.latest_revision(run)) else { return false };
        let before = job.covered(progress.shortages());
        let retries = job.retries.saturating_add(before.memory + before.time);
        job.covered(progress.shortages_after(exit)) != before
            || progress.gets_another_attempt(exit.kind, retries)
    }
}
