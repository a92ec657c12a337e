//! Checks for options and settings that come too late for runs that are under way.

use std::collections::{BTreeMap, BTreeSet};

use labq_core::job::{ChangedCondition, Job};
use labq_core::run::State;
use labq_core::submission::Submission;
use labq_core::text::{count, printable};
use labq_store::project_state::ProjectState;

use super::SubmitRequest;
use super::plan::{PlannedJob, SubmitPlan};
use crate::failure::{Result, refuse};

/// The unfinished runs of a job that were submitted with other conditions than it has now.
#[derive(Default)]
struct Outdated {
    runs: usize,
    changes: BTreeSet<ChangedCondition>,
}

impl Outdated {
    /// Formats them as in `train has 2 queued runs with memory 1G, not 8G`.
    fn describe(&self, job: &str, noun: &str) -> String {
        let phrase = |ChangedCondition { key, then, now, .. }: &ChangedCondition| match (then, now)
        {
            (Some(then), Some(now)) => format!("with {key} {then}, not {now}"),
            (Some(then), None) => format!("with {key} {then}, which is now unset"),
            (None, now) => format!("without {key} {}", now.as_deref().unwrap_or_default()),
        };
        let phrases: Vec<String> = self.changes.iter().map(phrase).collect();
        printable(&format!("{job} has {} {}", count(self.runs, noun), phrases.join("; ")))
    }
}

impl SubmitRequest<'_> {
    /// Refuses a change that queued runs would not get, and an option that no run would get.
    pub(super) fn check_unfinished(
        &self,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
    ) -> Result<()> {
        for (requested, planned) in self.parts.iter().zip(&submit_plan.jobs) {
            if !requested.is_named {
                continue;
            }
            let job = &planned.job.name;
            let (queued, others) = self.outdated(project_state, planned);
            if queued.runs > 0 {
                return refuse(
                    queued.describe(job, "queued run"),
                    format!(
                        "a run keeps what it was queued with: `labq cancel {job} --state queued`, \
                         then repeat this command"
                    ),
                );
            }
            if others.runs == 0 {
                continue;
            }
            let fact = others.describe(job, "unfinished run");
            let help = format!("to start over, `labq cancel {job}`, then repeat this command");
            if planned.plan.start.is_empty() && others.changes.iter().any(|it| it.is_option) {
                return refuse(fact, help);
            }
            self.workspace.warnings.once(&format!("{fact}; {help}"));
        }
        Ok(())
    }

    /// Returns a job's outdated runs in two groups. The first are this user's queued runs on this
    /// target, which lose no work by being queued anew. The second are the rest.
    fn outdated(&self, project_state: &ProjectState, planned: &PlannedJob) -> (Outdated, Outdated) {
        let (mut queued, mut others) = (Outdated::default(), Outdated::default());
        let mut changes_cache = BTreeMap::new();
        for found in planned.existing(project_state).filter(|found| found.run.state().is_live()) {
            let Some(ledger_ref) = found.run.ledger_ref() else { continue };
            let Some(submission) = project_state.submission_of(found.run) else { continue };
            let Some(then) = submission.job_of(ledger_ref.index) else { continue };
            let is_here = submission.owner.target == self.target_name();
            let is_queued = found.run.state() == State::Queued;
            let changes =
                changes_cache.entry((ledger_ref.submission, is_queued)).or_insert_with(|| {
                    let mut changes = self.changes(planned, then, submission);
                    // Each target has settings of its own, and -j only holds runs back.
                    changes.retain(|it| (is_here || it.is_option) && (is_queued || it.key != "-j"));
                    changes
                });
            if !changes.is_empty() {
                let is_own = submission.user == self.workspace.person;
                let kind = if is_queued && is_here && is_own { &mut queued } else { &mut others };
                kind.runs += 1;
                kind.changes.extend(changes.iter().cloned());
            }
        }
        (queued, others)
    }

    /// Returns what has changed in the job, and in the options that hold for a whole submission.
    fn changes(
        &self,
        planned: &PlannedJob,
        then: &Job,
        submission: &Submission,
    ) -> Vec<ChangedCondition> {
        let mut changes = planned.job.changes_since(then);
        let mut add = |key, then: Option<u32>, now: String| {
            let then = then.map(|then| then.to_string());
            changes.push(ChangedCondition { key, then, now: Some(now), is_option: true });
        };
        // -j limits the runs of one command, so any that this one starts have it to themselves.
        if let Some(slots) = self.slots
            && submission.slots != self.slots
            && planned.plan.start.is_empty()
        {
            add("-j", submission.slots, slots.to_string());
        }
        if submission.code.snapshot.is_some() {
            if self.source.in_place {
                add("the option", None, "--in-place".to_owned());
            }
            for link in self.source.links.iter().filter(|it| !submission.code.links.contains(it)) {
                add("--link", None, link.clone());
            }
        }
        changes
    }
}
