//! The plans of all the jobs of one request, made against one survey.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use labq_core::inventory::{Current, Located, Run, Stale};
use labq_core::job::{Job, Sweep, TRIAL_PREFIX};
use labq_core::plan::{Plan, Reps, plan};
use labq_core::run::{NAME_TIME_FORMAT, RunId, State, Ticket};
use labq_core::submission::PlannedRun;
use labq_core::text::first_few;
use labq_core::{Refusal, inputs};
use labq_store::survey::Survey;

use super::{Mode, Part, Rerun};
use crate::clock;
use crate::follow::Tracked;
use crate::project::Staleness;

#[derive(Debug)]
pub struct Proposal {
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
    /// Which files differ from the code of the latest stale run.
    pub changes: Option<String>,
    /// The job whose bad files keep this one from starting.
    pub held_by: Option<String>,
}

impl PlannedJob {
    fn is_trial(&self) -> bool {
        self.job.name != self.described_as
    }

    fn to_trash(&self) -> impl Iterator<Item = &RunId> {
        self.plan.redo.iter().chain(&self.plan.dissolved)
    }

    pub fn existing<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = Located<'a>> {
        self.plan.existing.iter().filter_map(|id| survey.inventory.get(id))
    }
}

impl Proposal {
    /// `trashed` has the runs that an earlier try at this request has already moved to the trash.
    pub fn new(
        survey: &Survey,
        parts: &[Part],
        mode: Mode,
        trashed: &BTreeSet<RunId>,
        staleness: &Staleness<'_>,
    ) -> Result<Self, Refusal> {
        let (inventory, time) = (&survey.inventory, name_time(survey, mode));
        let mut proposal = Self { jobs: Vec::new() };
        for Part { sweep, trial, is_named } in parts {
            let current = proposal.current(survey, &sweep.job);
            let stale = |run: &Run| staleness.of(survey, run, &current);
            let is_stale = |run: &Run| stale(run).is_some();
            let reps = match mode {
                _ if !is_named => Reps::Total,
                _ if !trashed.is_empty() => Reps::Replacing(trashed),
                Mode::TopUp | Mode::Trial => Reps::Total,
                Mode::Rerun(Rerun::Stale) => Reps::Redoing(&is_stale),
                Mode::Rerun(Rerun::All) => Reps::Redoing(&|_| true),
                Mode::Rerun(Rerun::Partial) => Reps::Redoing(&|run| run.progress.is_partial()),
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
            let held_by = proposal.holder(survey, &job).filter(|_| !plan.start.is_empty());
            if held_by.is_some() {
                plan = Plan { existing: plan.existing, ..Plan::default() };
            }
            let described_as = sweep.job.name.clone();
            let existing = plan.existing.iter().filter_map(|id| inventory.get(id));
            let (done, live): (Vec<_>, Vec<_>) = existing
                .filter_map(|found| Some((found.run, stale(found.run)?)))
                .partition(|(run, _)| run.state() == State::Done);
            let mut reasons = BTreeMap::new();
            done.iter().for_each(|&(_, reason)| *reasons.entry(reason).or_default() += 1);
            let changes = staleness.changes(survey, done.iter().chain(&live).copied());
            let outdated_live = live.len();
            let planned = PlannedJob {
                job,
                described_as,
                plan,
                stale: reasons,
                outdated_live,
                changes,
                held_by,
            };
            proposal.jobs.push(planned);
        }
        Ok(proposal)
    }

    /// The job before this one that has partial results, which this one does not accept.
    fn holder(&self, survey: &Survey, job: &Job) -> Option<String> {
        let mut earlier = self.jobs.iter().filter(|planned| job.after.contains(&planned.job.name));
        earlier.find_map(|planned| {
            let stays = |found: &Located<'_>| planned.to_trash().all(|id| *id != found.id());
            let mut partial = survey
                .inventory
                .runs_of(&planned.job.name)
                .filter(|found| found.run.progress.is_partial());
            let holds =
                !job.allow_partial && !planned.is_trial() && partial.any(|found| stays(&found));
            planned.held_by.clone().or(holds.then(|| planned.job.name.clone()))
        })
    }

    fn current(&self, survey: &Survey, job: &Job) -> Current {
        let gets_new_inputs = self.starting().iter().any(|other| job.after.contains(&other.name));
        let inputs = match gets_new_inputs {
            true => Some(survey.next_entry),
            false => survey.inventory.latest_submission(&job.after),
        };
        Current { command: Some(job.command_id()), code: None, inputs }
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
        self.jobs.iter().flat_map(PlannedJob::to_trash)
    }

    /// For each job that a starting one comes after, where its results are or will be.
    pub fn outputs(&self, survey: &Survey) -> Vec<(&str, Vec<(RunId, PathBuf)>)> {
        let awaited: HashSet<&String> =
            self.starting().into_iter().flat_map(|j| &j.after).collect();
        let outputs = |planned: &PlannedJob| {
            let mut folders = BTreeMap::new();
            let known = survey.inventory.runs_of(&planned.job.name).filter(|_| !planned.is_trial());
            for found in known.filter(|found| !found.run.state().is_unsuccessful()) {
                let folder =
                    survey.tree.run_folder(found.job, &found.config.folder, &found.run.name);
                folders.insert(found.id(), folder);
            }
            folders.retain(|id, _| !planned.plan.dissolved.contains(id));
            let new = planned.plan.start.iter();
            folders.extend(new.map(|run| (run.id.clone(), survey.tree.destination(run))));
            folders.into_iter().collect()
        };
        let jobs = self.jobs.iter().filter(|planned| awaited.contains(&planned.described_as));
        jobs.map(|planned| (planned.described_as.as_str(), outputs(planned))).collect()
    }

    /// Warns of results that `{after.JOB}` has although their configuration has left the grid.
    pub fn unrequested_inputs(&self, survey: &Survey) -> Vec<String> {
        let is_read = |planned: &&PlannedJob| {
            let placeholder = format!("after.{}", planned.job.name);
            self.starting().iter().any(|job| job.mentions(&placeholder))
        };
        let warning = |PlannedJob { job, plan, .. }: &PlannedJob| {
            let requested: HashSet<&RunId> =
                plan.existing.iter().chain(&plan.redo).chain(&plan.dissolved).collect();
            let done = survey.inventory.runs_of(&job.name).filter(|l| l.run.state() == State::Done);
            let others = first_few(done.map(|l| l.id()).filter(|id| !requested.contains(id)), 4);
            (!others.is_empty()).then(|| {
                format!(
                    "{{after.{}}} also has {others}, which the grid does not ask for; `labq rm` \
                     takes runs out",
                    job.name
                )
            })
        };
        self.jobs.iter().filter(is_read).filter_map(warning).collect()
    }

    /// The runs to follow, once this is committed under `number`.
    pub fn track(&self, survey: &Survey, number: u32, is_remote: bool) -> Vec<Tracked> {
        let existing = self.jobs.iter().flat_map(|planned| planned.existing(survey));
        let live = existing.filter_map(|found| Tracked::if_unfinished(survey, &found));
        let ticket = |index| Ticket { submission: number, index };
        live.chain(
            (0..).zip(self.runs()).map(|(index, run)| Tracked::new(run, ticket(index), is_remote)),
        )
        .collect()
    }
}

/// The time for new names. A run must not get the name of one in the trash, as it would when it
/// is redone within a second.
fn name_time(survey: &Survey, mode: Mode) -> String {
    let removed = survey.removals.values().flat_map(|(_, runs)| runs).map(|run| &run.name);
    let redoable = survey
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
