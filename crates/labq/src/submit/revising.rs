//! Gives queued runs the settings that their job has now.

use std::collections::BTreeMap;

use labq_advice::torch::placement::{self, CandidateMachine};
use labq_core::budget::Capacity;
use labq_core::job::Job;
use labq_core::revision::{QueueSettings, Revision};
use labq_core::run::EventKind;
use labq_core::submission::Submission;
use labq_core::text::first_few;
use labq_ssh::PrepareRequest;
use labq_store::ledger::RunList;
use labq_store::ports::Commit;
use labq_store::project_state::ProjectState;

use super::unfinished::QueuedChange;
use super::{HERE, SubmitRequest};
use crate::failure::{Result, refuse};
use crate::target_ops::TargetOps;
use crate::ui;

impl SubmitRequest<'_> {
    /// Checks that the target can give some queued runs what they now ask for, and revises them.
    /// Another command may have been quicker, so the caller looks at the project again either way.
    pub(super) fn revise(&self, project_state: &ProjectState, change: &QueuedChange) -> Result<()> {
        let Some(submission) = project_state.submissions.get(&change.submission) else {
            return Ok(());
        };
        let mut revision = Revision {
            number: submission.next_revision(),
            runs: Revision::ranges(change.runs.iter().copied()),
            settings: QueueSettings::of(&change.job),
            slots: change.slots,
            ..Revision::default()
        };
        match &self.target {
            None => {
                let capacity = self.capacity_for(submission, &change.job)?;
                revision.capacities.insert(submission.owner.host.clone(), capacity);
            }
            Some(_) => self.plan_on_target(submission, change, &mut revision)?,
        }
        if self.workspace.client.revise(change.submission, submission, revision)? == Commit::Won {
            ui::say(change.describe("now"));
        }
        Ok(())
    }

    /// Returns this machine's capacity for a revised job, and refuses one that does not fit.
    fn capacity_for(&self, submission: &Submission, job: &Job) -> Result<Capacity> {
        let mut capacity = self.local_capacity(&[job])?;
        // The queue goes by the budget that the runs were submitted with.
        let (cores, memory) = (submission.capacity.cores.clone(), submission.capacity.memory);
        Capacity { cores, memory, ..capacity.clone() }.check(job, HERE)?;
        let built_envs =
            &self.revised_ops(submission).provision_local(&[job], &[], &submission.code)?;
        let mut here = [CandidateMachine { name: HERE, capacity: &mut capacity, built_envs }];
        let warn = |warning: &str| self.workspace.warnings.once(warning);
        placement::enforce(placement::on_machines(job, &mut here), warn)?;
        Ok(capacity)
    }

    fn revised_ops(&self, submission: &Submission) -> TargetOps<'_> {
        TargetOps::new(self.source.project, self.workspace, submission.datasets.clone())
    }

    /// Asks the target as for a new submission, and adds its answer to the revision.
    fn plan_on_target(
        &self,
        submission: &Submission,
        change: &QueuedChange,
        revision: &mut Revision,
    ) -> Result<()> {
        let (Some(target), Some(&first), Some(&last)) =
            (&self.target, change.runs.first(), change.runs.last())
        else {
            return Ok(());
        };
        let store = &self.workspace.store;
        let planned = RunList::open(store, change.submission)?;
        let runs = (first..=last).map(|index| planned.get(index));
        let runs = runs.collect::<labq_store::Result<Vec<_>>>()?;
        let target_ops = self.revised_ops(submission);
        let request = PrepareRequest {
            jobs: &[&change.job],
            runs: &runs.iter().collect::<Vec<_>>(),
            slots: change.slots,
            number: change.submission,
            code: &submission.code,
            is_on_drive: self.is_on_drive,
            ..target_ops.order(target)?
        };
        let remote = self.workspace.ssh.prepare(store, &request)?.remote;
        if let Some(plan) = remote.cluster {
            let position = submission.jobs.partition_point(|job| job.runs.end <= first);
            revision.tiers = plan.into_tiers(position, first);
            return Ok(());
        }
        let hosts = remote.host_setups.into_iter();
        revision.capacities =
            hosts.map(|host| (host.name().to_owned(), host.capacity)).collect::<BTreeMap<_, _>>();
        check_hosts(submission, change, revision)
    }
}

/// Refuses a revision that would leave a run with no host to start on.
fn check_hosts(submission: &Submission, change: &QueuedChange, revision: &Revision) -> Result<()> {
    let mut revised = submission.clone();
    revised.amend(&EventKind::Revised(Box::new(revision.clone())));
    let (job, first) = (&change.job, revision.runs.first().map_or(0, |runs| runs.start));
    let jobs = || submission.job_of(first).into_iter().chain([job]);
    let hosts = || revised.remote.iter().flat_map(|remote| &remote.host_setups);
    let fits = |name: &str| {
        let host = revised.host_setup(name).filter(|_| !revised.amendments.gone.contains(name));
        host.is_some_and(|host| jobs().all(|job| host.capacity.fits(job)))
    };
    let too_small: Vec<&str> = if hosts().any(|host| fits(host.name())) {
        change.bound_to.iter().map(String::as_str).filter(|host| !fits(host)).collect()
    } else {
        hosts().map(|host| host.name()).collect()
    };
    if too_small.is_empty() {
        return Ok(());
    }
    refuse(
        format!(
            "queued runs of {} must start on {}, where they would no longer fit",
            job.name,
            first_few(too_small, 4)
        ),
        format!("`labq cancel {} --state queued`, then repeat this command", job.name),
    )
}
