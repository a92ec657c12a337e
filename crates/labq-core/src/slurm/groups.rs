//! Dividing a job's runs into worker groups, with workers that suit those.

use std::ops::Range;

use super::plan::{MAX_CHAINS, SHORT_RUN_SECONDS};
use super::{ClusterPlanner, RunsToPlace, WorkerGroup, WorkerSpec, families};
use crate::UserError;
use crate::job::Job;
use crate::submission::PlannedRun;

/// The most sets of parallel runs that each get a named array. More share an array where they can,
/// since each `sbatch` takes a second.
const MAX_NAMED_ARRAYS: u32 = 20;

impl ClusterPlanner<'_> {
    /// Plans the workers of the job at a position. A worker serves only its own group, so it asks
    /// for no more time than the largest group can use.
    pub(super) fn spec_and_groups(
        &mut self,
        position: usize,
        to_place: &RunsToPlace<'_>,
        max_workers: u32,
        all: &[&PlannedRun],
    ) -> Result<(WorkerSpec, Vec<WorkerGroup>), UserError> {
        let (job, runs) = (to_place.job, to_place.runs.len() as u32);
        let undivided = self.clone().worker_spec(job, runs, max_workers, u32::MAX)?;
        let groups = self.groups(position, to_place, &undivided, max_workers, all);
        let largest = groups.iter().map(|group| group.runs.len() as u32).max().unwrap_or(1);
        let max_rounds = largest.div_ceil(undivided.runs_in_parallel);
        let spec = self.worker_spec(job, runs, max_workers, max_rounds)?;
        let groups = self.groups(position, to_place, &spec, max_workers, all);
        Ok((spec, groups))
    }

    /// Divides a job's runs into worker groups. Each `follows` counts from the first of these
    /// groups.
    fn groups(
        &self,
        job: usize,
        to_place: &RunsToPlace<'_>,
        spec: &WorkerSpec,
        max_workers: u32,
        all: &[&PlannedRun],
    ) -> Vec<WorkerGroup> {
        let RunsToPlace { job: Job { name, resources, .. }, runs } = to_place;
        let run_sets = (runs.len() as u32).div_ceil(spec.runs_in_parallel);
        let is_long = spec.runs_in_series == 1
            && resources.time.is_some_and(|time| time.0 >= SHORT_RUN_SECONDS);
        let at_once =
            self.slots_for(to_place.job).map(|slots| (slots / spec.runs_in_parallel).max(1));
        let name_of = |runs: &Range<u32>| {
            let first = all.get(runs.start as usize).map_or(name.clone(), |run| run.id.to_string());
            if runs.len() > 1 { format!("{first}+{}", runs.len() - 1) } else { first }
        };
        // In a shared array, the segments of all runs would be used up as soon as one run had
        // ended.
        if spec.chain_length() > 1 || (is_long && run_sets <= MAX_NAMED_ARRAYS && at_once.is_none())
        {
            let own = |(position, first): (usize, u32)| {
                let runs = first..first.saturating_add(spec.runs_in_parallel).min(runs.end);
                let follows = at_once.and_then(|max| position.checked_sub(max as usize));
                WorkerGroup {
                    name: name_of(&runs),
                    job,
                    runs,
                    workers: spec.chain_length(),
                    share: spec.chain_length(),
                    at_once: Some(1),
                    follows,
                }
            };
            return runs
                .clone()
                .step_by(spec.runs_in_parallel as usize)
                .enumerate()
                .map(own)
                .collect();
        }
        let mut parts = vec![runs.clone()];
        if to_place.job.has_children || to_place.job.from.is_some() {
            let most = max_workers.min(if is_long { MAX_CHAINS } else { MAX_NAMED_ARRAYS });
            parts = families::divide(to_place.job, runs.clone(), all, spec.runs_in_parallel, most);
        }
        let count = parts.len() as u32;
        let group = |(position, runs): (usize, Range<u32>)| {
            let run_sets = (runs.len() as u32).div_ceil(spec.runs_in_parallel);
            let workers =
                spec.workers_for(runs.len() as u32).max(run_sets.min(max_workers / count));
            WorkerGroup {
                name: if count == 1 { name.clone() } else { name_of(&runs) },
                job,
                runs,
                workers,
                share: workers,
                at_once: at_once.map(|most| (most / count).max(1)),
                follows: at_once.and_then(|most| position.checked_sub(most as usize)),
            }
        };
        parts.into_iter().enumerate().map(group).collect()
    }
}
