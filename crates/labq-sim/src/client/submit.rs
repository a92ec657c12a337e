//! `labq run`. Follows `submit/` in the `labq` crate.

use std::collections::BTreeMap;
use std::rc::Rc;

use labq_core::inventory::Inventory;
use labq_core::job::Job;
use labq_core::plan::{Reps, plan};
use labq_core::remote::{Remote, SharedFs};
use labq_core::run::{LedgerRef, State};
use labq_core::slurm::{ClusterConfig, ClusterInfo, ClusterPlanner, RunsToPlace};
use labq_core::submission::{Owner, PlannedRun, Submission, SubmittedJob};

use super::{Client, Purpose};
use crate::catalogue::{Bug, Seen, Step};
use crate::node::agent;
use crate::scenario::Target;
use crate::world::LAPTOP;
use crate::world::files::{Content, Entry, Path};

impl Client {
    /// Of the first few jobs. False if there is nothing to start, or that is refused.
    pub async fn run(&mut self, jobs: usize, target: Target) -> bool {
        let p = self.p.clone();
        loop {
            let project_state = self.project_state().await;
            let Some(entry) = self.propose(&project_state.inventory, jobs, target).map(Rc::new)
            else {
                return false;
            };
            let (mut number, is_local) = (project_state.next_entry, target == Target::Local);
            let earlier = entry
                .runs
                .iter()
                .filter_map(|run| project_state.inventory.get(&run.id)?.run.ledger_ref());
            let journals: Vec<Path> =
                earlier.map(|t| Path::Journal(t.submission, LAPTOP)).collect();
            if !journals.is_empty() && !p.has(Bug::ResubmitUnflushed) {
                p.store().sync(Step::FlushEarlierJournals, &journals).await;
            }
            if is_local {
                agent::add_to_spool(&p, entry.token, number).await;
            }
            while p.has(Bug::CommitWithoutReplanning) && p.store().exists(Path::Entry(number)) {
                number += 1;
            }
            let content = Content::Entry(entry.clone());
            if p.store().take_place(Step::CommitEntry, Path::Entry(number), content).await {
                p.world().check_submission(number, &entry);
                p.count_if(
                    entry.runs.iter().any(|run| run.earlier_attempts > 0),
                    Seen::Resubmitted,
                );
                p.store().sync(Step::SyncEntry, &[]).await;
                self.remote_sync.fresh = Some(number);
                self.poll(Purpose::Look).await;
                return true;
            }
            p.count(Seen::NumberTaken);
            if is_local {
                p.home().remove(Step::RemoveFromSpool, Path::Spool(entry.token)).await;
            }
        }
    }

    fn propose(&self, inventory: &Inventory, jobs: usize, target: Target) -> Option<Entry> {
        let (p, sweeps) = (&self.p, self.p.world().sweeps.clone());
        let name = if target == Target::Local { "local" } else { "remote" };
        let time = name_time(inventory, p.clock().as_second());
        let (mut submitted, mut runs) = (Vec::new(), Vec::new());
        for sweep in sweeps.iter().take(jobs) {
            let start = plan(sweep, Reps::Total, inventory, &time).expect("a plan").start;
            if !start.is_empty() {
                let (job, first) = (sweep.job.clone(), runs.len() as u32);
                runs.extend(start);
                let (waits_for, resumed) = (waits_for(inventory, &job, name)?, BTreeMap::new());
                submitted.push(SubmittedJob {
                    job,
                    runs: first..runs.len() as u32,
                    waits_for,
                    resumed,
                    fingerprints: Default::default(),
                    is_typed: false,
                });
            }
        }
        if runs.is_empty() {
            p.count(Seen::NothingToStart);
            return None;
        }
        p.world().tokens += 1;
        let token = p.world().tokens;
        Some(Entry::new(token, self.describe(submitted, &runs, target, name), runs))
    }

    fn describe(
        &self,
        jobs: Vec<SubmittedJob>,
        runs: &[PlannedRun],
        target: Target,
        name: &str,
    ) -> Submission {
        let scenario = self.p.scenario();
        let cluster = (target == Target::Slurm).then(|| {
            let (rules, facts) = (ClusterConfig::default(), ClusterInfo::default());
            let rules = ClusterConfig { max_jobs: scenario.max_jobs, ..rules };
            let mut planner = ClusterPlanner {
                slots: scenario.slots,
                ..ClusterPlanner::new(name, &rules, &facts)
            };
            let demands: Vec<RunsToPlace<'_>> = jobs
                .iter()
                .map(|own| RunsToPlace { job: &own.job, runs: own.runs.clone() })
                .collect();
            let ids: Vec<_> = runs.iter().map(|run| &run.id).collect();
            planner.plan(&demands, &ids).expect("jobs that the cluster takes")
        });
        let remote = (target != Target::Local).then(|| Remote {
            origin: None,
            shared_fs: if target == Target::Drive { SharedFs::Hosts } else { SharedFs::None },
            folder: String::new(),
            client: String::new(),
            host_setups: target.hosts().map(|host| scenario.host_setup(host)).collect(),
            cluster,
        });
        let (host, uid, home, store) = Default::default();
        let (token, labq_version, user, root, code, python, data) = Default::default();
        let (datasets, built_envs, settings, secrets, notify) = Default::default();
        Submission {
            at: self.p.clock(),
            owner: Owner { target: name.into(), host, uid, home, store },
            capacity: scenario.capacity(),
            slots: scenario.slots,
            jobs,
            remote,
            token,
            labq_version,
            user,
            root,
            code,
            python,
            data,
            datasets,
            built_envs,
            settings,
            secrets,
            notify,
        }
    }
}

/// A run that was given up must not get its old name again.
fn name_time(inventory: &Inventory, now: i64) -> String {
    let is_taken = |time: &String| {
        let mut renamed = inventory.runs().filter(|found| found.run.needs_new_name);
        renamed.any(|found| found.run.name.split('_').next() == Some(time))
    };
    (now..).map(|time| time.to_string()).find(|time| !is_taken(time)).unwrap_or_default()
}

/// The live runs that a job comes after. `None` refuses the submission.
fn waits_for(
    inventory: &Inventory,
    job: &Job,
    target: &str,
) -> Option<BTreeMap<String, Vec<LedgerRef>>> {
    let mut awaited: BTreeMap<String, Vec<LedgerRef>> = BTreeMap::new();
    for found in job.after.iter().flat_map(|name| inventory.runs_of(name)) {
        let (run, state) = (found.run, found.run.state());
        let is_elsewhere = state.is_live() && run.origin.target.as_deref() != Some(target);
        if state == State::Unknown || (state == State::Done && run.is_away) || is_elsewhere {
            return None;
        }
        if state.is_live() {
            awaited.entry(found.job.to_owned()).or_default().extend(run.ledger_ref());
        }
    }
    Some(awaited)
}
