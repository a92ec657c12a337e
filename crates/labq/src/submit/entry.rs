//! Puts together the ledger entry of a submission.

use std::collections::BTreeMap;

use jiff::Timestamp;
use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::budget::Capacity;
use labq_core::code::Code;
use labq_core::job::Job;
use labq_core::run::LedgerRef;
use labq_core::submission::{Submission, SubmittedJob};
use labq_node::VERSION;
use labq_node::environment::Environment;
use labq_store::files;
use labq_store::project_state::ProjectState;

use super::plan::{PlannedJob, SubmitPlan};
use super::resuming::Resuming;
use super::{HERE, SubmitRequest, notifications};
use crate::failure::Result;
use crate::provenance::{CurrentInputs, described};
use crate::workspace::Workspace;

impl SubmitRequest<'_> {
    /// The jobs that have runs to start, each with the fingerprints of what those are made from.
    pub(super) fn submitted_jobs(
        &self,
        project_state: &ProjectState,
        proposal: &SubmitPlan,
        resuming: &Resuming<'_>,
        (present, code): (&CurrentInputs<'_>, &Code),
    ) -> Result<Vec<SubmittedJob>> {
        let (mut jobs, mut start, target) = (Vec::new(), 0, self.target_name());
        for (part, PlannedJob { job, plan, .. }) in self.parts.iter().zip(&proposal.jobs) {
            if plan.start.is_empty() {
                continue;
            }
            let runs = start..start + plan.start.len() as u32;
            start = runs.end;
            let indexed = runs.clone().zip(&plan.start);
            let resumed =
                indexed.filter_map(|(index, run)| Some((index, resuming.host_of(&run.id)?)));
            let params = plan.start.iter().map(|run| &run.params);
            let mut fingerprints = present.store(&part.sweep, code, params, target)?;
            // On Ludwig's drive, `-e` puts the data in place.
            if self.is_on_drive {
                fingerprints.data.clear();
            }
            for (name, upstream) in proposal.upstream_of(job) {
                let mut fingerprint = upstream.fingerprint();
                if fingerprint.latest == project_state.next_entry {
                    fingerprint.latest = proposal.number(project_state);
                }
                fingerprints.after.insert(name, fingerprint);
            }
            jobs.push(SubmittedJob {
                job: job.clone(),
                waits_for: waits_for(project_state, proposal, job, target)?,
                resumed: resumed.collect(),
                runs,
                fingerprints,
                is_typed: described(self.source.project, &part.sweep.job.name).is_none(),
            });
        }
        Ok(jobs)
    }

    /// Prepares the target, and returns the submission with the locks on its data there.
    pub(super) fn describe(
        &self,
        project_state: &ProjectState,
        proposal: &SubmitPlan,
        jobs: Vec<SubmittedJob>,
        code: Code,
        mut capacity: Capacity,
    ) -> Result<(Submission, Vec<std::fs::File>)> {
        let (project, Workspace { store, client, ssh, person, .. }) =
            (self.source.project, self.workspace);
        let prepare = |target| {
            self.with_order(target, project_state, proposal, &code, |order| {
                ssh.prepare(store, order)
            })
        };
        let (remote, data_locks) = match self.target.as_ref().map(prepare).transpose()? {
            Some(prepared) => (Some(prepared.remote), prepared.data_locks),
            None => (None, Vec::new()),
        };
        let (starting, target_ops) = (proposal.starting(), self.target_ops(proposal, &code)?);
        let built_envs =
            remote.is_none().then(|| target_ops.provide_here(&starting, &code)).transpose()?;
        if let Some(built_envs) = &built_envs {
            let mut here = [CandidateMachine { name: HERE, capacity: &mut capacity, built_envs }];
            let findings = starting.iter().flat_map(|job| placement::on_machines(job, &mut here));
            placement::enforce(findings.collect(), |warning| {
                self.workspace.warnings.once(warning)
            })?;
        }
        // Here all are kept out of the queue's files, and elsewhere only these jobs' are sent.
        let of_others =
            project.config.sweeps.iter().flat_map(|sweep| &sweep.env).filter(|_| remote.is_none());
        let mut secrets: Vec<&String> =
            of_others.flat_map(|layer| layer.secrets.iter().flatten()).collect();
        secrets.extend(starting.iter().flat_map(|job| &job.env.secrets));
        let python = match starting.iter().any(|job| job.needs_default_python()) {
            _ if remote.is_some() => None,
            true => Some(project.python()?),
            false if starting.iter().any(|job| job.calls_python()) => project.python().ok(),
            false => None,
        };
        // The trials of `labq scale` are no sweep of the user's.
        let notify = starting.iter().all(|job| job.scale_trial.is_none()).then(|| {
            let cluster = remote.as_ref().and_then(|remote| remote.cluster.as_ref());
            let site = cluster
                .map(|cluster| notifications::ClusterTraits { is_offline: cluster.is_offline });
            notifications::plan(&project.settings, site, &self.workspace.warnings)
        });
        let submission = Submission {
            token: files::unique_token(),
            at: Timestamp::now(),
            labq_version: VERSION.to_owned(),
            user: person.clone(),
            owner: client.owner(self.target_name()),
            root: project.root.clone(),
            code,
            python,
            data: project.data(),
            datasets: target_ops.datasets,
            built_envs: built_envs.unwrap_or_default(),
            settings: project.settings.local.clone(),
            secrets: Environment::own().pick(&secrets).into_keys().collect(),
            notify: notify.flatten(),
            capacity,
            slots: self.slots,
            jobs,
            remote,
        };
        Ok((submission, data_locks))
    }
}

/// The live runs of earlier submissions that a job comes after.
pub(super) fn waits_for(
    project_state: &ProjectState,
    proposal: &SubmitPlan,
    job: &Job,
    target: &str,
) -> Result<BTreeMap<String, Vec<LedgerRef>>> {
    let after = job.after.iter().filter(|name| proposal.has_real(name));
    Ok(labq_engine::client::waits_for(&project_state.inventory, &job.name, after, target)?)
}
