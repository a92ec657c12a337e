//! The plans of all the jobs of one request, made against one survey.

use labq_engine::client::Side;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use labq_core::inventory::{Configuration, Run, RunRef};
use labq_core::job::{Job, Sweep, TRIAL_PREFIX};
use labq_core::plan::{Plan, Reps, plan};
use labq_core::provenance::Stale;
use labq_core::run::{LedgerRef, NAME_TIME_FORMAT, RunId, State};
use labq_core::submission::PlannedRun;
use labq_core::{UserError, inputs};
use labq_store::project_state::ProjectState;

use super::{Mode, RequestedJob, Rerun};
use crate::clock;
use crate::follow::Tracked;
use crate::provenance::upstream::Upstream;
use crate::provenance::{CurrentInputs, Staleness, Subject, described};

#[derive(Debug)]
pub struct SubmitPlan {
    pub jobs: Vec<PlannedJob>,
}

#[derive(Debug)]
pub struct PlannedJob {
    pub job: Job,
    /// Its name in the description, which a trial's differs from.
    pub described_as: String,
    pub plan: Plan,
    /// Of the finished runs that stay.
    pub stale: BTreeMap<Stale, usize>,
    /// Unfinished runs that were submitted with other code or another command.
    pub outdated_live: usize,
    /// What has changed since the latest stale run.
    pub changes: Option<String>,
    /// The runs to start whose earlier attempts were made from something else.
    pub begun_otherwise: BTreeMap<RunId, Stale>,
    /// What the jobs that come after it get, if there are any.
    pub upstream: Option<Rc<Upstream>>,
    /// The job whose bad files keep this one from starting.
    pub held_by: Option<String>,
}

impl PlannedJob {
    fn is_trial(&self) -> bool {
        self.job.name != self.described_as
    }

    /// Notes which of the runs that stay or resume were made from something other than today's.
    fn judge(&mut self, project_state: &ProjectState, staleness: &Staleness<'_>) {
        let mut outdated = Vec::new();
        for found in self.plan.existing.iter().filter_map(|id| project_state.inventory.get(id)) {
            let subject = Subject::from(&found);
            let Some(reason) = staleness.of(subject) else { continue };
            if found.run.state() == State::Done {
                *self.stale.entry(reason).or_default() += 1;
            } else {
                self.outdated_live += 1;
            }
            outdated.push((subject, reason));
        }
        self.changes = staleness.changes(outdated);
        let begun = self.plan.start.iter().filter(|run| run.earlier_attempts > 0);
        let begun = begun.filter_map(|run| project_state.inventory.get(&run.id));
        let reason = |found| {
            Some((RunRef::id(&found), staleness.reason_besides_code(Subject::from(&found))?))
        };
        self.begun_otherwise = begun.filter_map(reason).collect();
    }

    fn as_upstream(&self, project_state: &ProjectState, present: &CurrentInputs<'_>) -> Upstream {
        if self.is_trial() {
            return Upstream::of_trial(project_state, &self.plan);
        }
        let sweep = described(present.project(), &self.job.name);
        Upstream::new(project_state, &self.job.name, sweep.as_ref(), &self.plan)
    }

    pub fn existing<'a>(
        &'a self,
        project_state: &'a ProjectState,
    ) -> impl Iterator<Item = RunRef<'a>> {
        self.plan.existing.iter().filter_map(|id| project_state.inventory.get(id))
    }
}

impl SubmitPlan {
    /// `trashed` has the runs that an earlier try at this request has already moved to the trash.
    pub fn new(
        project_state: &ProjectState,
        parts: &[RequestedJob],
        mode: Mode,
        trashed: &BTreeSet<RunId>,
        present: &CurrentInputs<'_>,
    ) -> Result<Self, UserError> {
        let (inventory, time) = (&project_state.inventory, name_time(project_state, mode));
        let mut proposal = Self { jobs: Vec::new() };
        for RequestedJob { sweep, trial, is_named } in parts {
            let upstream = proposal.upstream_of(&sweep.job);
            let staleness = Staleness::new(present, project_state, sweep.clone(), upstream);
            let is_stale = |config: &Configuration, run: &Run| {
                staleness.of(Subject { job: &sweep.job.name, config, run }).is_some()
            };
            let reps = match mode {
                _ if !is_named => Reps::Total,
                _ if !trashed.is_empty() => Reps::Replacing(trashed),
                Mode::TopUp | Mode::Trial => Reps::Total,
                Mode::Rerun(Rerun::Stale) => Reps::Redoing(&is_stale),
                Mode::Rerun(Rerun::All) => Reps::Redoing(&|_, _| true),
                Mode::Rerun(Rerun::Partial) => Reps::Redoing(&|_, run| run.progress.is_partial()),
                Mode::Add => Reps::Additional,
            };
            let real = (mode != Mode::Trial || !is_named)
                .then(|| plan(sweep, reps, inventory, &time))
                .transpose()?
                // A trial builds on real results where they are complete, and never makes any.
                .filter(|plan| mode != Mode::Trial || plan.start.is_empty());
            let (mut job, mut plan) = match real {
                Some(plan) => (sweep.job.clone(), plan),
                None => {
                    let trial = proposal.rename_for_trial(trial.clone());
                    (trial.job.clone(), plan(&trial, Reps::Additional, inventory, &time)?)
                }
            };
            if let Some(each) = &mut job.each {
                each.controls = inputs::controls(&sweep.files, inventory.jobs.get(&sweep.job.name));
            }
            let held_by = proposal.holder(project_state, &job).filter(|_| !plan.start.is_empty());
            if held_by.is_some() {
                plan = Plan { existing: plan.existing, ..Plan::default() };
            }
            let mut planned = PlannedJob {
                job,
                described_as: sweep.job.name.clone(),
                plan,
                stale: BTreeMap::new(),
                outdated_live: 0,
                changes: None,
                begun_otherwise: BTreeMap::new(),
                upstream: None,
                held_by,
            };
            planned.judge(project_state, &staleness);
            if parts.iter().any(|part| part.sweep.job.after.contains(&sweep.job.name)) {
                planned.upstream = Some(Rc::new(planned.as_upstream(project_state, present)));
            }
            proposal.jobs.push(planned);
        }
        Ok(proposal)
    }

    /// The job before this one that has partial results, which this one does not accept.
    fn holder(&self, project_state: &ProjectState, job: &Job) -> Option<String> {
        let mut earlier = self.jobs.iter().filter(|planned| job.after.contains(&planned.job.name));
        earlier.find_map(|planned| {
            let stays = |found: &RunRef<'_>| planned.plan.to_trash().all(|id| *id != found.id());
            let mut partial = project_state
                .inventory
                .runs_of(&planned.job.name)
                .filter(|found| found.run.progress.is_partial());
            let holds =
                !job.allow_partial && !planned.is_trial() && partial.any(|found| stays(&found));
            planned.held_by.clone().or(holds.then(|| planned.job.name.clone()))
        })
    }

    /// The jobs that one comes after, by their names in the description.
    pub fn upstream_of(&self, job: &Job) -> BTreeMap<String, Rc<Upstream>> {
        let earlier = self.jobs.iter().filter(|planned| job.after.contains(&planned.described_as));
        earlier.filter_map(|it| Some((it.described_as.clone(), it.upstream.clone()?))).collect()
    }

    /// The real names stay in `after`, for the sake of `{after.JOB}`.
    fn rename_for_trial(&self, mut sweep: Sweep) -> Sweep {
        let job = &mut sweep.job;
        job.name.insert_str(0, TRIAL_PREFIX);
        let trials = self.jobs.iter().filter(|other| other.is_trial());
        let awaited = trials.filter(|other| job.after.contains(&other.described_as));
        job.after.extend(awaited.map(|other| other.job.name.clone()).collect::<Vec<_>>());
        sweep
    }

    /// Whether the results of a job of this name are built on, and not a trial of it.
    pub fn has_real(&self, name: &str) -> bool {
        self.jobs.iter().any(|planned| planned.job.name == name && !planned.is_trial())
    }

    /// The jobs that have a run to start.
    pub fn starting(&self) -> Vec<&Job> {
        let starting = self.jobs.iter().filter(|planned| !planned.plan.start.is_empty());
        starting.map(|planned| &planned.job).collect()
    }

    /// In the order of their indexes in the submission.
    pub fn runs(&self) -> impl Iterator<Item = &PlannedRun> {
        self.jobs.iter().flat_map(|planned| &planned.plan.start)
    }

    pub fn redo(&self) -> impl Iterator<Item = &RunId> {
        self.jobs.iter().flat_map(|planned| &planned.plan.redo)
    }

    pub fn to_trash(&self) -> impl Iterator<Item = &RunId> {
        self.jobs.iter().flat_map(|planned| planned.plan.to_trash())
    }

    /// The number that its submission is to get. Moving runs to the trash takes one first.
    pub fn number(&self, project_state: &ProjectState) -> u32 {
        project_state.next_entry.saturating_add(self.to_trash().next().is_some().into())
    }

    /// For each job that a starting one comes after, where its results are or will be.
    pub fn outputs(&self) -> Vec<(&str, Vec<(RunId, PathBuf)>)> {
        let awaited: HashSet<&String> =
            self.starting().into_iter().flat_map(|j| &j.after).collect();
        let jobs = self.jobs.iter().filter(|planned| awaited.contains(&planned.described_as));
        jobs.filter_map(|it| Some((it.described_as.as_str(), it.upstream.as_ref()?.folders())))
            .collect()
    }

    /// The runs to follow, once this is committed under `number`.
    pub fn track(&self, project_state: &ProjectState, number: u32, side: Side) -> Vec<Tracked> {
        let existing = self.jobs.iter().flat_map(|planned| planned.existing(project_state));
        let live = existing.filter_map(|found| Tracked::if_unfinished(project_state, &found));
        let ledger_ref = |index| LedgerRef { submission: number, index };
        live.chain(
            (0..).zip(self.runs()).map(|(index, run)| Tracked::new(run, ledger_ref(index), side)),
        )
        .collect()
    }
}

/// The time for new names. A run must not get the name of one in the trash, as it would when it
/// is redone within a second.
fn name_time(project_state: &ProjectState, mode: Mode) -> String {
    let removed = project_state.removals.values().flat_map(|(_, runs)| runs).map(|run| &run.name);
    let redoable = project_state
        .inventory
        .runs()
        .filter(|found| found.run.needs_new_name || matches!(mode, Mode::Rerun(_)));
    let names = removed.chain(redoable.map(|found| &found.run.name));
    let taken: HashSet<&str> = names.filter_map(|name| Some(name.rsplit_once('_')?.0)).collect();
    let mut now = clock::local(Timestamp::now());
    loop {
        let time = now.strftime(NAME_TIME_FORMAT).to_string();
        if !taken.contains(time.as_str()) {
            return time;
        }
        now = now.saturating_add(SignedDuration::from_secs(1));
    }
}
