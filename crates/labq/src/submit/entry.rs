//! Puts together the ledger entry of a submission.

use std::collections::BTreeMap;

use jiff::Timestamp;
use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::budget::Capacity;
use labq_core::code::Code;
use labq_core::job::Job;
use labq_core::run::LedgerRef;
use labq_core::submission::{PlannedRun, Submission, SubmittedJob};
use labq_engine::client::{avoided_hosts, awaited_parents};
use labq_node::VERSION;
use labq_node::environment::Environment;
use labq_ssh::PrepareRequest;
use labq_store::files;
use labq_store::project_state::ProjectState;

use super::plan::{PlannedJob, SubmitPlan};
use super::resuming::Resuming;
use super::{HERE, SubmitRequest, notifications, remade_data};
use crate::failure::Result;
use crate::local_dir;
use crate::provenance::{CurrentInputs, described, variable_fingerprints};
use crate::workspace::Workspace;

impl SubmitRequest<'_> {
    /// Returns the jobs that have runs to start, each with the fingerprints of what those are made
    /// from. It stores the lists behind the fingerprints.
    pub(super) fn submitted_jobs(
        &self,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
        resuming: &Resuming<'_>,
        current: &CurrentInputs<'_>,
        code: &Code,
    ) -> Result<Vec<SubmittedJob>> {
        let target = self.target_name();
        let mut jobs = Vec::new();
        let mut start = 0;
        let all: Vec<&PlannedRun> = submit_plan.runs().collect();
        for (requested, planned) in self.parts.iter().zip(&submit_plan.jobs) {
            let PlannedJob { job, plan, .. } = planned;
            if plan.start.is_empty() {
                continue;
            }
            let runs = start..start + plan.start.len() as u32;
            start = runs.end;
            let indexed = runs.clone().zip(&plan.start);
            let resumed = indexed
                .clone()
                .filter_map(|(index, run)| Some((index, resuming.host_of(&run.id)?)));
            let possible = plan.possible_runs(job);
            let params = possible.iter().map(|run| &run.params);
            let mut fingerprints = current.store(&requested.sweep, code, params.clone(), target)?;
            let references = current.references(job, code, params);
            if self.target.is_none() {
                fingerprints.variables = variable_fingerprints(job, &references)?;
            }
            let begun_with = |(index, run): (u32, &PlannedRun)| {
                Some((index, resuming.begun_with(&run.id, code, &fingerprints.variables)?))
            };
            let begun_with = indexed.filter_map(begun_with).collect();
            // On Ludwig's drive, `-e` puts the data in place.
            if self.is_on_drive {
                fingerprints.data.clear();
            }
            for (name, upstream) in submit_plan.upstream_of(job) {
                let mut fingerprint = upstream.fingerprint();
                if fingerprint.latest == project_state.next_entry {
                    fingerprint.latest = submit_plan.number(project_state);
                }
                fingerprints.after.insert(name, fingerprint);
            }
            jobs.push(SubmittedJob {
                job: Job {
                    search: self.submitted_search(project_state, planned, resuming)?,
                    ..job.clone()
                },
                waits_for: waits_for(project_state, submit_plan, job, target)?,
                awaited_parents: awaited_parents(
                    &project_state.inventory,
                    &all,
                    runs.clone(),
                    target,
                )?,
                resumed: resumed.collect(),
                avoided: avoided_hosts(project_state, target, runs.clone().zip(&plan.start)),
                skipped: plan.skipped(project_state.inventory.jobs.get(&job.name)),
                begun_with,
                references,
                shared_reads: Vec::new(),
                runs,
                fingerprints,
                is_typed: described(self.source.project, &requested.sweep.job.name).is_none(),
            });
        }
        Ok(jobs)
    }

    /// Prepares the target, and returns the submission with the locks on its data there.
    pub(super) fn prepare_submission(
        &self,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
        jobs: Vec<SubmittedJob>,
        code: Code,
        mut capacity: Capacity,
    ) -> Result<(Submission, Vec<std::fs::File>)> {
        let project = self.source.project;
        let Workspace { store, client, ssh, person, .. } = self.workspace;
        let (remote, data_locks) = match &self.target {
            Some(target) => {
                let relied_on = remade_data::relied_on(store, &jobs);
                let prepared = self.with_prepare_request(
                    target,
                    project_state,
                    submit_plan,
                    &code,
                    |request| {
                        let (relied_on, keeps_data) = (Some(&relied_on), self.wishes.keeps_data);
                        ssh.prepare(
                            store,
                            &PrepareRequest { relied_on, keeps_data, ..request.clone() },
                        )
                    },
                )?;
                (Some(prepared.remote), prepared.data_locks)
            }
            None => (None, Vec::new()),
        };
        let starting = submit_plan.starting();
        let target_ops = self.target_ops(submit_plan, &code)?;
        let built_envs = if remote.is_none() {
            Some(target_ops.provision_local(
                &starting,
                &Vec::from_iter(submit_plan.runs()),
                &code,
            )?)
        } else {
            None
        };
        if let Some(built_envs) = &built_envs {
            let mut here = [CandidateMachine { name: HERE, capacity: &mut capacity, built_envs }];
            let findings = starting.iter().flat_map(|job| placement::on_machines(job, &mut here));
            placement::enforce(findings.collect(), |warning| {
                self.workspace.warnings.once(warning)
            })?;
        }
        // On this machine the secrets of all jobs are kept out of the queue's files. To a remote
        // target, only those of the starting jobs are sent.
        let mut secrets: Vec<&String> = Vec::new();
        if remote.is_none() {
            let layers = project.config.sweeps.iter().flat_map(|sweep| &sweep.env);
            secrets.extend(layers.flat_map(|layer| layer.secrets.iter().flatten()));
        }
        secrets.extend(starting.iter().flat_map(|job| &job.env.secrets));
        let python = if remote.is_some() {
            None
        } else if starting.iter().any(|job| job.needs_default_python()) {
            Some(project.python()?)
        } else if starting.iter().any(|job| job.calls_python()) {
            project.python().ok()
        } else {
            None
        };
        // The trials of `labq scale` are no sweep of the user's, so they send no notifications.
        let notify = if starting.iter().all(|job| job.scale_trial.is_none()) {
            let cluster = remote.as_ref().and_then(|remote| remote.cluster.as_ref());
            let traits = cluster
                .map(|cluster| notifications::ClusterTraits { is_offline: cluster.is_offline });
            notifications::plan(&project.settings, traits, &self.workspace.warnings)
        } else {
            None
        };
        let local_dir =
            if remote.is_none() { local_dir::prepare(self.workspace, &code)? } else { None };
        let submission = Submission {
            token: files::unique_token(),
            at: Timestamp::now(),
            labq_version: VERSION.to_owned(),
            user: person.clone(),
            owner: client.owner(self.target_name()),
            root: project.root.clone(),
            local_dir,
            code,
            python,
            data: project.data(),
            datasets: target_ops.datasets,
            built_envs: built_envs.unwrap_or_default(),
            settings: project.settings.local.clone(),
            secrets: Environment::own().pick(&secrets).into_keys().collect(),
            notify,
            capacity,
            slots: self.slots,
            jobs: jobs.into(),
            remote,
            amendments: Default::default(),
        };
        Ok((submission, data_locks))
    }
}

/// Returns the live runs of earlier submissions that a job comes after.
pub(super) fn waits_for(
    project_state: &ProjectState,
    submit_plan: &SubmitPlan,
    job: &Job,
    target: &str,
) -> Result<BTreeMap<String, Vec<LedgerRef>>> {
    let after = job.after.iter().filter(|name| submit_plan.has_real(name));
    Ok(labq_engine::client::waits_for(&project_state.inventory, &job.name, after, target)?)
}
