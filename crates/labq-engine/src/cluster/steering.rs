//! Which runs a worker group serves, on which nodes, and whether their job has been given up.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use labq_core::health::{FAILURES_IN_A_ROW, Health};
use labq_core::job::{Job, Shortages};
use labq_core::notification::is_failure;
use labq_core::revision::Tier;
use labq_core::run::{EventKind, Exit, State};
use labq_core::slurm::listing::JobListing;
use labq_core::slurm::{TierPlan, WorkerGroup};
use labq_core::submission::SubmittedJob;
use labq_store::{Error, Result, client_log, cluster};

use super::submission::ClusterSubmission;
use crate::ports::Scheduler;

/// How many of a job's finished runs say which nodes are sound. Each costs two reads.
const SUCCESSES_READ: usize = 200;

impl ClusterSubmission {
    /// Adds the worker groups of some tiers behind those that it has.
    pub(super) fn add_tiers(&mut self, revision: u32, tiers: Vec<TierPlan>) -> Result<()> {
        for TierPlan { shortages, spec, groups } in tiers {
            let jobs = self.on_host.submission.jobs.len();
            if groups.iter().any(|it| it.job >= jobs || it.follows >= Some(groups.len())) {
                let folder = cluster::folder(self.store(), self.number());
                return Err(Error::damaged(&folder, "a worker group fits none of its jobs"));
            }
            let first = self.plan.groups.len();
            for group in groups {
                let follows = group.follows.map(|ahead| ahead + first);
                self.plan.groups.push(WorkerGroup { follows, ..group });
                self.tiers.push((Tier { revision, shortages }, self.plan.worker_specs.len()));
            }
            self.plan.worker_specs.push(spec);
        }
        Ok(())
    }

    /// Takes in the revisions that are new in the client log.
    pub(super) fn read_revisions(&mut self) -> Result<()> {
        for decision in client_log::since(self.store(), self.number(), self.decisions)? {
            self.decisions += 1;
            for event in client_log::revisions(&decision) {
                if self.on_host.submission.amend(&event)
                    && let EventKind::Revised(revision) = event
                {
                    self.add_tiers(revision.number, revision.tiers)?;
                }
            }
        }
        Ok(())
    }

    /// Like [`Self::read_revisions`], past a cache that may hide the newest.
    pub(super) fn look_for_revisions(&mut self) -> Result<()> {
        client_log::look_for_next(self.store(), self.number(), self.decisions);
        self.read_revisions()
    }

    pub(super) fn is_member(&self, group: usize, run: u32) -> bool {
        let tier_of = |progress| self.on_host.submission.tier_of(run, progress);
        self.run_log.get(run).map(tier_of) == Some(self.tiers[group].0)
    }

    /// Those of some runs in a group's range that the group serves, and that are in some state.
    pub(super) fn members(
        &self,
        group: usize,
        runs: Range<u32>,
        state: State,
    ) -> impl Iterator<Item = u32> {
        self.run_log.with_state(runs, state).filter(move |&run| self.is_member(group, run))
    }

    fn submitted(&self, group: usize) -> &SubmittedJob {
        &self.on_host.submission.jobs[self.plan.groups[group].job]
    }

    /// A group's job, as it is at the group's tier.
    pub(super) fn job(&self, group: usize) -> Cow<'_, Job> {
        let SubmittedJob { job, runs, .. } = self.submitted(group);
        let at_tier = self.on_host.submission.job_at(runs.start, self.tiers[group].0);
        at_tier.unwrap_or(Cow::Borrowed(job))
    }

    /// How a group's queued runs end, if too many of its job's have failed.
    pub(super) fn too_many_failures(&self, group: usize) -> Option<Exit> {
        let SubmittedJob { job, runs, .. } = self.submitted(group);
        let job = self.on_host.submission.latest_job(job);
        job.max_failures?;
        let failed = self.run_log.progress(runs.clone()).iter().filter(|run| is_failure(run));
        job.too_many_failures(failed.count())
    }

    /// How many of a search's runs may wait for more memory or time before a group starts no more.
    /// It is `None` if the group never pauses.
    pub(super) fn search_pauses_at(&self, group: usize) -> Option<u32> {
        let job = self.job(group);
        let has_first_values = self.tiers[group].0.shortages == Shortages::default();
        if !has_first_values || job.escalation.is_empty() {
            return None;
        }
        job.search.as_ref()?.most_at_once()
    }

    /// Whether a group starts no more runs for now, because a whole round of its search waits for
    /// larger workers. New runs would be drawn with nothing learnt from those.
    pub(super) fn is_search_pausing(&self, group: usize) -> bool {
        let Some(most) = self.search_pauses_at(group) else { return false };
        let is_escalated = |&run: &u32| {
            let tier_of = |progress| self.on_host.submission.tier_of(run, progress);
            self.run_log
                .get(run)
                .map(tier_of)
                .is_some_and(|it| it.shortages != Shortages::default())
        };
        let queued = self.run_log.with_state(self.submitted(group).runs.clone(), State::Queued);
        let own = |state| self.members(group, self.plan.groups[group].runs.clone(), state);
        // A run that has begun needs the group's workers for its retries and its segments.
        let needs_workers = own(State::Queued)
            .any(|run| self.run_log.get(run).is_some_and(|it| it.attempts > 0))
            || (self.spec(group).chain_length() > 1 && own(State::Running).next().is_some());
        queued.filter(is_escalated).count() >= most as usize && !needs_workers
    }

    /// How the runs of a group's job and tier have gone on each node. It is `None` unless some node
    /// has had at least so many errors, and labq is free to choose the nodes.
    pub(super) fn health(&mut self, group: usize, errors: usize) -> Result<Option<Health>> {
        let runs = self.submitted(group).runs.clone();
        let mut by_node: BTreeMap<&str, usize> = BTreeMap::new();
        for (node, _) in self.run_log.progress(runs.clone()).iter().flat_map(|run| run.errors()) {
            *by_node.entry(node).or_default() += 1;
        }
        if by_node.values().all(|&count| count < errors)
            || self.job(group).spans_nodes()
            || self.spec(group).options.mentions("nodelist")
        {
            return Ok(None);
        }
        let done: Vec<u32> = self.run_log.with_state(runs.clone(), State::Done).collect();
        let first = done.len().checked_sub(SUCCESSES_READ).map_or(runs.start, |at| done[at]);
        for &run in done.iter().filter(|&&run| run >= first) {
            self.run_log.read_in_full(run)?;
        }
        let members = (first..runs.end).filter(|&run| self.is_member(group, run));
        Ok(Some(Health::of(members.filter_map(|run| self.run_log.get(run)))))
    }

    /// The nodes on which a group's workers must not start, with those that the user has excluded.
    /// It is `None` if no node has had enough errors for labq to add any.
    pub(super) fn excluded_nodes(&mut self, group: usize) -> Result<Option<Vec<String>>> {
        let Some(health) = self.health(group, FAILURES_IN_A_ROW)? else { return Ok(None) };
        let own = self.spec(group).options.value("exclude").map(str::to_owned);
        Ok(Some(own.into_iter().chain(health.barred(self.store().clock().now())).collect()))
    }

    /// Keeps the waiting workers off the nodes that are set aside, and lets them back on others.
    pub(super) fn steer_waiting_workers(
        &mut self,
        scheduler: &dyn Scheduler,
        listing: &JobListing,
    ) -> Result<()> {
        let mut by_spec: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (group, &(_, spec)) in self.tiers.iter().enumerate() {
            by_spec.entry(spec).or_default().push(group);
        }
        for (spec, groups) in by_spec {
            let arrays = groups.iter().flat_map(|&group| self.arrays.of(group));
            let waiting = arrays.filter(|it| listing.of_array(&it.id).any(|job| job.is_waiting()));
            let waiting: Vec<String> = waiting.map(|array| array.id.clone()).collect();
            if waiting.is_empty() {
                continue;
            }
            let Some(nodes) = self.excluded_nodes(groups[0])? else { continue };
            // The note spares the scheduler a call at each reconciling.
            let fs = self.store().fs();
            let note =
                cluster::folder(self.store(), self.number()).join(format!("excluded-{spec}"));
            if fs.read_to_string(&note).unwrap_or_default() != nodes.join(",") {
                scheduler.exclude_nodes(&waiting, &nodes);
                fs.replace(&note, nodes.join(",").as_bytes())?;
            }
        }
        Ok(())
    }
}
