//! Finds what new options and settings mean for the runs that are under way.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use labq_core::job::{ChangedCondition, Job};
use labq_core::remote::TargetKind;
use labq_core::revision::QueueSettings;
use labq_core::run::{RunProgress, State};
use labq_core::submission::Submission;
use labq_core::text::{count, printable};
use labq_store::project_state::ProjectState;

use super::SubmitRequest;
use super::plan::{PlannedJob, SubmitPlan};
use crate::failure::{Result, refuse};

/// The key under which a change of `-j` is listed.
const SLOTS: &str = "-j";

/// Unfinished runs of a job that have other conditions than it has now.
#[derive(Debug, Default)]
struct Outdated {
    runs: usize,
    changes: BTreeSet<ChangedCondition>,
}

impl Outdated {
    fn add(&mut self, changes: &[ChangedCondition]) {
        self.runs += 1;
        self.changes.extend(changes.iter().cloned());
    }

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

/// Runs of one job and submission that are to get new settings for their next attempts.
#[derive(Debug)]
pub(super) struct QueuedChange {
    pub submission: u32,
    /// The job with those settings, and otherwise as it was submitted.
    pub job: Job,
    pub slots: Option<u32>,
    /// The indexes of the runs. Those that are running get the settings if they are tried again.
    pub runs: BTreeSet<u32>,
    /// The hosts that have queued ones which cannot move.
    pub bound_to: BTreeSet<String>,
    queued: usize,
    changes: Vec<ChangedCondition>,
}

impl QueuedChange {
    /// Formats it as in `train: now memory 8G (was 1G) for 2 queued runs`.
    pub fn describe(&self, when: &str) -> String {
        let phrase = |ChangedCondition { key, then, now, .. }: &ChangedCondition| match (then, now)
        {
            (Some(then), Some(now)) => format!("{key} {now} (was {then})"),
            (Some(then), None) => format!("no {key} (was {then})"),
            (None, now) => format!("{key} {}", now.as_deref().unwrap_or_default()),
        };
        let phrases: Vec<String> = self.changes.iter().map(phrase).collect();
        let (job, runs) = (&self.job.name, count(self.queued, "queued run"));
        printable(&format!("{job}: {when} {} for {runs}", phrases.join(", ")))
    }
}

/// A job's unfinished runs that have other conditions than it has now.
#[derive(Debug, Default)]
struct Differences {
    /// What can be revised, by submission and by the revision that the runs have so far.
    revisable: BTreeMap<(u32, u32), QueuedChange>,
    /// This person's queued runs on this target that cannot be revised. They lose no work by being
    /// queued anew.
    fixed: Outdated,
    /// The runs that have started, or are in another queue.
    others: Outdated,
}

impl SubmitRequest<'_> {
    /// Returns the changes that queued runs are to get. Refuses one that they cannot get, and an
    /// option that no run would get, unless this command `has_revised` runs already.
    pub(super) fn check_unfinished(
        &self,
        project_state: &ProjectState,
        submit_plan: &SubmitPlan,
        has_revised: bool,
    ) -> Result<Vec<QueuedChange>> {
        let mut all = Vec::new();
        for (requested, planned) in self.parts.iter().zip(&submit_plan.jobs) {
            if !requested.is_named {
                continue;
            }
            let job = &planned.job.name;
            self.check_other_target(project_state, planned)?;
            let Differences { revisable, fixed, others } = self.differences(project_state, planned);
            if fixed.runs > 0 {
                return refuse(
                    fixed.describe(job, "queued run"),
                    format!(
                        "that cannot change while a run is queued: `labq cancel {job} --state \
                         queued`, then repeat this command"
                    ),
                );
            }
            let before = all.len();
            all.extend(revisable.into_values().filter(|change| change.queued > 0));
            if others.runs == 0 {
                continue;
            }
            let fact = others.describe(job, "unfinished run");
            let help = format!("to start over, `labq cancel {job}`, then repeat this command");
            let has_taker = has_revised
                || all.len() > before
                || !planned.plan.start.is_empty()
                || planned.existing(project_state).any(|found| found.run.state() == State::Queued);
            if !has_taker && others.changes.iter().any(|it| it.is_option) {
                return refuse(fact, help);
            }
            // This waits until the queued runs have their changes, which may yet be refused.
            if all.len() == before {
                self.workspace.warnings.once(&format!("{fact}; {help}"));
            }
        }
        Ok(all)
    }

    /// Says which target to name if a change is meant for runs that are queued on another one.
    fn check_other_target(&self, project_state: &ProjectState, planned: &PlannedJob) -> Result<()> {
        let mut queued =
            planned.existing(project_state).filter(|it| it.run.state() == State::Queued);
        let elsewhere = queued.find_map(|found| {
            let (submission, run) =
                (project_state.submission_of(found.run)?, found.run.ledger_ref()?.index);
            let then = submission.revised_job(run, submission.latest_revision(run))?;
            let target = &submission.owner.target;
            (target != self.target_name()).then(|| (target, planned.job.changes_since(then)))
        });
        let Some((target, changes)) = elsewhere.filter(|(_, changes)| !changes.is_empty()) else {
            return Ok(());
        };
        let fact = format!("the queued runs of {} are on {target}", planned.job.name);
        let help = format!("to change them, add --on {target}");
        if planned.plan.start.is_empty() && changes.iter().any(|change| change.is_option) {
            return refuse(fact, help);
        }
        self.workspace.warnings.once(&format!("{fact}; {help}"));
        Ok(())
    }

    fn differences(&self, project_state: &ProjectState, planned: &PlannedJob) -> Differences {
        let mut found_so_far = Differences::default();
        let Differences { revisable, fixed, others } = &mut found_so_far;
        let mut cache = BTreeMap::new();
        for found in planned.existing(project_state).filter(|found| found.run.state().is_live()) {
            let Some(ledger_ref) = found.run.ledger_ref() else { continue };
            let Some(submission) = project_state.submission_of(found.run) else { continue };
            let (number, run, progress) =
                (ledger_ref.submission, ledger_ref.index, &found.run.progress);
            let mut changes_since = |revision: u32| {
                let then = submission.revised_job(run, revision)?;
                let changes = cache
                    .entry((number, revision))
                    .or_insert_with(|| self.changes(planned, then, submission));
                Some((then, changes.clone()))
            };
            let is_own = submission.owner.target == self.target_name()
                && submission.user == self.workspace.person
                && found.run.state() != State::Unknown;
            let is_waiting = is_own && progress.state == State::Queued && !progress.is_paused();
            let latest = submission.latest_revision(run);
            if !is_waiting
                && let Some((_, mut changes)) =
                    changes_since(submission.tier_of(run, progress).revision)
            {
                // These only hold runs back.
                changes.retain(|it| ![SLOTS, "priority", "max_failures"].contains(&it.key));
                if !changes.is_empty() {
                    others.add(&changes);
                }
            }
            let Some((then, changes)) =
                changes_since(latest).filter(|it| is_own && !it.1.is_empty())
            else {
                continue;
            };
            if let Entry::Vacant(place) = revisable.entry((number, latest)) {
                match self.revised(planned, then, &changes) {
                    Ok(job) => {
                        let has_slots = changes.iter().any(|change| change.key == SLOTS);
                        let slots = if has_slots { self.slots } else { submission.slots_of(then) };
                        let (runs, bound_to) = Default::default();
                        let change = QueuedChange {
                            submission: number,
                            job,
                            slots,
                            runs,
                            bound_to,
                            queued: 0,
                            changes,
                        };
                        place.insert(change);
                    }
                    Err(unrevisable) if is_waiting => fixed.add(&unrevisable),
                    Err(_) => {}
                }
            }
            if let Some(change) = revisable.get_mut(&(number, latest)) {
                change.runs.insert(run);
                change.queued += usize::from(is_waiting);
                if is_waiting && is_bound(project_state, submission, run, progress) {
                    change.bound_to.extend(progress.host.clone());
                }
            }
        }
        found_so_far
    }

    /// Returns a submitted job with some changes, or else those that it cannot take.
    fn revised(
        &self,
        planned: &PlannedJob,
        then: &Job,
        changes: &[ChangedCondition],
    ) -> Result<Job, Vec<ChangedCondition>> {
        let mut settings = QueueSettings::of(then);
        let mut left = changes.to_vec();
        if then.is_steerable {
            left.retain(|change| change.key != SLOTS && !settings.take(change, &planned.job));
        }
        if left.is_empty() { Ok(settings.applied_to(then)) } else { Err(left) }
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
        let slots_then = submission.slots_of(then);
        if let Some(slots) = self.slots
            && slots_then != self.slots
            && planned.plan.start.is_empty()
        {
            add(SLOTS, slots_then, slots.to_string());
        }
        if submission.code.snapshot.is_some() {
            if self.source.in_place {
                add("the option", None, "--in-place".to_owned());
            }
            for link in self.source.links.iter().filter(|it| !submission.code.links.contains(it)) {
                add("--link", None, link.clone());
            }
        }
        // Each target has settings of its own.
        changes.retain(|change| change.is_option || submission.owner.target == self.target_name());
        changes
    }
}

/// Returns whether a queued run must stay on the host that has it.
fn is_bound(
    project_state: &ProjectState,
    submission: &Submission,
    run: u32,
    progress: &RunProgress,
) -> bool {
    let Some(submitted) = submission.submitted_job_of(run) else { return false };
    let mut all_jobs = project_state.submissions.values().flat_map(|other| &other.jobs);
    submission.target_kind() != TargetKind::Hosts
        || !progress.is_movable()
        || submitted.resumed.contains_key(&run)
        || !submitted.job.after.is_empty()
        || all_jobs.any(|later| later.job.after.contains(&submitted.job.name))
}
