//! The plans of all the jobs of one request, made against one project state.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use labq_core::inventory::{Configuration, Run, RunRef};
use labq_core::job::{Job, Sweep, TRIAL_PREFIX};
use labq_core::plan::{Plan, Reps, plan};
use labq_core::provenance::Stale;
use labq_core::run::{LedgerRef, NAME_TIME_FORMAT, RunId};
use labq_core::select::plan_selected;
use labq_core::submission::PlannedRun;
use labq_core::value::Params;
use labq_core::{inputs, search};
use labq_engine::client::Side;
use labq_store::project_state::ProjectState;

use super::search::Excuses;
use super::sources::{self, Parents, Sources};
use super::{Mode, RequestedJob, Rerun, SubmitRequest};
use crate::clock;
use crate::failure::Result;
use crate::follow::Tracked;
use crate::provenance::upstream::Upstream;
use crate::provenance::{CurrentInputs, Staleness, Subject};

/// What a request would start, job by job.
#[derive(Debug)]
pub struct SubmitPlan {
    pub jobs: Vec<PlannedJob>,
}

/// One job with its plan, and what is out of date among its existing runs.
#[derive(Debug)]
pub struct PlannedJob {
    pub job: Job,
    /// Its name in `labq.toml`. A trial's own name differs from this.
    pub config_name: String,
    pub plan: Plan,
    /// How many of the finished runs that stay are stale, by reason.
    pub stale: BTreeMap<Stale, usize>,
    /// How many unfinished runs were submitted with other code or another command.
    pub outdated_live: usize,
    /// The runs that stay, and are of another version than today's.
    pub outdated: HashSet<RunId>,
    /// What has changed since the latest stale run.
    pub changes: Option<String>,
    /// The runs to start whose earlier attempts were made from something else.
    pub stale_attempts: BTreeMap<RunId, Stale>,
    /// What the jobs that come after it get, if there are any.
    pub upstream: Option<Rc<Upstream>>,
    /// What keeps its runs from starting.
    pub hold: Option<Hold>,
    pub parents: Parents,
    /// Whether it asks for no runs, and is only there for later jobs to build on.
    pub is_idle: bool,
    /// A sentence that names the winners that it takes.
    pub winners: Option<String>,
    /// The values that its older runs count as having.
    pub earlier_values: Params,
}

/// Why none of a job's runs start.
#[derive(Debug, Clone, PartialEq)]
pub enum Hold {
    /// This job has left bad files out.
    BadFiles(String),
    /// The winners of this job are not known yet.
    Winners(String),
}

impl PlannedJob {
    fn is_trial(&self) -> bool {
        self.job.name != self.config_name
    }

    /// Notes which of the runs that stay or resume were made from something other than today's.
    fn note_staleness(&mut self, project_state: &ProjectState, staleness: &Staleness<'_>) {
        let mut outdated = Vec::new();
        for found in self.plan.existing.iter().filter_map(|id| project_state.inventory.get(id)) {
            let subject = Subject::from(&found);
            let Some(reason) = staleness.of(subject) else { continue };
            self.outdated.insert(found.id());
            if !found.run.state().is_live() {
                *self.stale.entry(reason).or_default() += 1;
            } else {
                self.outdated_live += 1;
            }
            outdated.push((subject, reason));
        }
        self.changes = staleness.changes(outdated);
        let unselected =
            self.plan.unselected.iter().filter_map(|id| project_state.inventory.get(id));
        let stale = unselected.filter(|found| staleness.of(Subject::from(found)).is_some());
        self.outdated.extend(stale.map(|found| found.id()));
        let begun = self.plan.start.iter().filter(|run| run.earlier_attempts > 0);
        let begun = begun.filter_map(|run| project_state.inventory.get(&run.id));
        let reason = |found| {
            Some((RunRef::id(&found), staleness.reason_besides_code(Subject::from(&found))?))
        };
        self.stale_attempts = begun.filter_map(reason).collect();
    }

    fn as_upstream(&self, project_state: &ProjectState, current: &CurrentInputs<'_>) -> Upstream {
        if self.is_trial() {
            return Upstream::of_trial(project_state, &self.plan);
        }
        Upstream::new(project_state, current.project(), &self.job.name, &self.plan)
    }

    /// Returns the runs that are asked for and are done or under way already.
    pub fn existing<'a>(
        &'a self,
        project_state: &'a ProjectState,
    ) -> impl Iterator<Item = RunRef<'a>> {
        self.plan.existing.iter().filter_map(|id| project_state.inventory.get(id))
    }
}

impl SubmitPlan {
    /// Plans each job. `trashed` has the runs that an earlier try at this request has already moved
    /// to the trash.
    pub fn new(
        request: &SubmitRequest<'_>,
        project_state: &ProjectState,
        trashed: &BTreeSet<RunId>,
        current: &CurrentInputs<'_>,
    ) -> Result<Self> {
        let (inventory, requested_jobs, mode) =
            (&project_state.inventory, &request.parts, request.mode);
        let time = name_time(project_state, mode);
        let mut submit_plan = Self { jobs: Vec::new() };
        for requested in requested_jobs {
            let RequestedJob { sweep, trial, is_named, only, .. } = requested;
            let upstream = submit_plan.upstream_of(&sweep.job);
            let mut staleness = Staleness::new(current, project_state, sweep.clone(), upstream);
            let mut sweep = sweep.clone();
            let mut hold = submit_plan.awaited_winners(project_state, &sweep);
            let mut found = Sources::default();
            let earlier = submit_plan.job_named(sweep.job.from.as_ref());
            if let Some(earlier) = earlier.filter(|_| hold.is_none()) {
                staleness.count_as_submitted(submit_plan.runs());
                sweep.inherit_earlier_values(&earlier.earlier_values);
                found = match sweep.best.as_ref().filter(|_| !earlier.is_trial()) {
                    Some(best) => Sources::of_winners(
                        request.workspace,
                        project_state,
                        &sweep,
                        earlier,
                        best,
                    )?,
                    None => {
                        Sources::of_runs(project_state, requested, earlier, request.target_name())
                    }
                };
                sweep.sources = found.sources;
            }
            let sweep = &sweep;
            let is_stale = |config: &Configuration, run: &Run| {
                staleness.is_worth_redoing(Subject { job: &sweep.job.name, config, run })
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
            let mut real = None;
            if mode != Mode::Trial || !(*is_named || earlier.is_some_and(PlannedJob::is_trial)) {
                let real_plan = match &sweep.job.search {
                    Some(search) if only.is_empty() => {
                        let excuses = Excuses::of(project_state, &sweep.job);
                        let is_excused = |config: &Configuration, run: &Run| {
                            let subject = Subject { job: &sweep.job.name, config, run };
                            staleness.reason(subject).is_some() || excuses.cover(run)
                        };
                        search::plan(sweep, search, reps, inventory, &time, &is_excused)?
                    }
                    _ => plan_selected(sweep, only, reps, inventory, &time)?,
                };
                // A trial builds on real results where they are complete, and never makes any.
                if mode != Mode::Trial || real_plan.start.is_empty() {
                    real = Some(real_plan);
                }
            }
            let (mut job, mut plan) = match real {
                Some(plan) => (sweep.job.clone(), plan),
                None => {
                    let mut trial = submit_plan.rename_for_trial(trial.clone());
                    trial.sources.clone_from(&sweep.sources);
                    trial.keep_first_source();
                    (trial.job.clone(), plan(&trial, Reps::Additional, inventory, &time)?)
                }
            };
            if let Some(each) = &mut job.each {
                each.controls = inputs::controls(&sweep.files, inventory.jobs.get(&sweep.job.name));
            }
            if hold.is_none() && !plan.start.is_empty() {
                hold = submit_plan.blocking_job(project_state, &job).map(Hold::BadFiles);
            }
            if hold.is_some() {
                plan = Plan { existing: plan.existing, ..Plan::default() };
            }
            plan.warnings.extend(found.warnings);
            let known = inventory.jobs.get(&sweep.job.name);
            let mut earlier_values = known.map(|it| it.earlier.clone()).unwrap_or_default();
            earlier_values.overlay(&sweep.earlier);
            let mut planned = PlannedJob {
                job,
                config_name: sweep.job.name.clone(),
                plan,
                stale: BTreeMap::new(),
                outdated_live: 0,
                outdated: HashSet::new(),
                changes: None,
                stale_attempts: BTreeMap::new(),
                upstream: None,
                hold,
                parents: found.parents,
                is_idle: sweep.reps == 0,
                winners: found.note,
                earlier_values,
            };
            planned.note_staleness(project_state, &staleness);
            if requested_jobs
                .iter()
                .any(|requested| requested.sweep.job.after.contains(&sweep.job.name))
            {
                planned.upstream = Some(Rc::new(planned.as_upstream(project_state, current)));
            }
            submit_plan.jobs.push(planned);
        }
        submit_plan.keep_ancestors_of_named_runs(requested_jobs);
        Ok(submit_plan)
    }

    /// Narrows a job that is only there for the sake of some named runs to their ancestors.
    fn keep_ancestors_of_named_runs(&mut self, requested_jobs: &[RequestedJob]) {
        let mut narrowed: HashSet<&String> = HashSet::new();
        let mut parents: HashSet<RunId> = HashSet::new();
        for (requested, planned) in requested_jobs.iter().zip(&mut self.jobs).rev() {
            let name = &requested.sweep.job.name;
            let sweeps = requested_jobs.iter().map(|it| &it.sweep);
            let mut later = sweeps.filter(|it| it.job.builds_on(name)).peekable();
            let needs_only_parents = |it: &Sweep| {
                narrowed.contains(&it.job.name) && it.best.is_none() && !it.job.after.contains(name)
            };
            if !requested.is_named && later.peek().is_some() && later.all(needs_only_parents) {
                planned.plan.start.retain(|run| parents.contains(&run.id));
                planned.plan.existing.retain(|id| parents.contains(id));
                planned.plan.rebatched.retain(|_| !planned.plan.start.is_empty());
            } else if requested.only.is_empty() {
                continue;
            }
            narrowed.insert(name);
            parents.extend(planned.plan.start.iter().filter_map(|run| run.parent_id().cloned()));
        }
    }

    /// Returns the job with this name in `labq.toml`.
    fn job_named(&self, name: Option<&String>) -> Option<&PlannedJob> {
        self.jobs.iter().find(|planned| Some(&planned.config_name) == name)
    }

    /// Returns the hold on a job that builds on winners that are not known yet, however indirectly.
    fn awaited_winners(&self, project_state: &ProjectState, sweep: &Sweep) -> Option<Hold> {
        let earlier = self.jobs.iter().filter(|planned| sweep.job.builds_on(&planned.config_name));
        let mut holds = earlier.clone().filter_map(|planned| planned.hold.clone());
        holds
            .find(|hold| matches!(hold, Hold::Winners(_)))
            .or_else(|| {
                // Nobody knows beforehand which runs of a search will have results.
                let is_searching = |it: &&PlannedJob| {
                    let is_live =
                        it.existing(project_state).any(|found| found.run.state().is_live());
                    it.job.search.is_some() && (is_live || !it.plan.start.is_empty())
                };
                earlier
                    .clone()
                    .find(is_searching)
                    .map(|search| Hold::Winners(search.job.name.clone()))
            })
            .or_else(|| {
                let ranked = self.job_named(sweep.best.as_ref().and(sweep.job.from.as_ref()))?;
                let is_open = ranked.hold.is_some() || sources::is_undecided(project_state, ranked);
                (is_open && !ranked.is_trial()).then(|| Hold::Winners(ranked.job.name.clone()))
            })
    }

    /// Returns the earlier job whose partial results this job does not accept.
    fn blocking_job(&self, project_state: &ProjectState, job: &Job) -> Option<String> {
        let mut earlier = self.jobs.iter().filter(|planned| job.after.contains(&planned.job.name));
        earlier.find_map(|planned| {
            let stays = |found: &RunRef<'_>| planned.plan.to_trash().all(|id| *id != found.id());
            let mut partial = project_state
                .inventory
                .runs_of(&planned.job.name)
                .filter(|found| found.run.progress.is_partial());
            let holds =
                !job.allow_partial && !planned.is_trial() && partial.any(|found| stays(&found));
            match &planned.hold {
                Some(Hold::BadFiles(by)) => Some(by.clone()),
                _ if planned.parents.are_partial => planned.job.from.clone(),
                _ => holds.then(|| planned.job.name.clone()),
            }
        })
    }

    /// Returns the jobs that `job` comes after, by their names in `labq.toml`.
    pub fn upstream_of(&self, job: &Job) -> BTreeMap<String, Rc<Upstream>> {
        let earlier = self.jobs.iter().filter(|planned| job.after.contains(&planned.config_name));
        earlier.filter_map(|it| Some((it.config_name.clone(), it.upstream.clone()?))).collect()
    }

    /// Gives a sweep its trial name, and makes it wait for earlier trials. The real names stay in
    /// `after`, for the sake of `{after.JOB}`.
    fn rename_for_trial(&self, mut sweep: Sweep) -> Sweep {
        let job = &mut sweep.job;
        job.name.insert_str(0, TRIAL_PREFIX);
        let trials = self.jobs.iter().filter(|other| other.is_trial());
        let awaited = trials.filter(|other| job.after.contains(&other.config_name));
        job.after.extend(awaited.map(|other| other.job.name.clone()).collect::<Vec<_>>());
        job.from = self.job_named(job.from.as_ref()).map(|earlier| earlier.job.name.clone());
        sweep
    }

    /// Returns whether the results of a job of this name are built on, and not a trial of it.
    pub fn has_real(&self, name: &str) -> bool {
        self.jobs.iter().any(|planned| planned.job.name == name && !planned.is_trial())
    }

    /// Returns the jobs that have a run to start.
    pub fn starting(&self) -> Vec<&Job> {
        let starting = self.jobs.iter().filter(|planned| !planned.plan.start.is_empty());
        starting.map(|planned| &planned.job).collect()
    }

    /// Returns the runs to start, in the order of their indexes in the submission.
    pub fn runs(&self) -> impl Iterator<Item = &PlannedRun> {
        self.jobs.iter().flat_map(|planned| &planned.plan.start)
    }

    /// Returns the finished runs that are done again.
    pub fn redo(&self) -> impl Iterator<Item = &RunId> {
        self.jobs.iter().flat_map(|planned| &planned.plan.redo)
    }

    /// Returns the runs that go to the trash before the submission is committed.
    pub fn to_trash(&self) -> impl Iterator<Item = &RunId> {
        self.jobs.iter().flat_map(|planned| planned.plan.to_trash())
    }

    /// Returns the number that the submission is to get. Moving runs to the trash takes a number
    /// first.
    pub fn number(&self, project_state: &ProjectState) -> u32 {
        project_state.next_entry.saturating_add(self.to_trash().next().is_some().into())
    }

    /// Returns where the results are or will be, for each job that a starting job comes after.
    pub fn outputs(&self) -> Vec<(&str, Vec<(RunId, PathBuf)>)> {
        let awaited: HashSet<&String> =
            self.starting().into_iter().flat_map(|job| &job.after).collect();
        let jobs = self.jobs.iter().filter(|planned| awaited.contains(&planned.config_name));
        jobs.filter_map(|it| Some((it.config_name.as_str(), it.upstream.as_ref()?.folders())))
            .collect()
    }

    /// Returns the runs to follow, once this plan is committed under `number`.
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

/// Returns the time to put in new runs' names. A run must not get the name of one in the trash, as
/// it would when it is redone within a second.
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
