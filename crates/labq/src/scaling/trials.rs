//! Runs a job with several requests, and measures each trial.

use std::collections::BTreeSet;

use labq_advice::scaling::{self, Trial, TrialResources};
use labq_core::gpu::GpuAmount;
use labq_core::grid::ParamOption;
use labq_core::job::{Job, ScaleTrial, TRIAL_PREFIX};
use labq_core::run::{RunId, State};
use labq_core::text::{count, first_few};
use labq_core::units::Seconds;
use labq_engine::client::Fetch;
use labq_node::machine;
use labq_store::project_state::ProjectState;

use super::results::{TrialResults, describe};
use crate::failure::{CliError, Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::project::Project;
use crate::run_request::RunOptions;
use crate::submit::RequestedJob;
use crate::ui;
use crate::workspace::Workspace;

/// The time that a Slurm job gets beyond the trial's own, to start and to stage.
const STARTUP_SECONDS: f64 = 10.0 * 60.0;
const STAGING_SECONDS: f64 = 50.0 * 60.0;

/// What to try. The fields are the options of `labq scale`.
#[derive(Debug)]
pub struct ScaleOptions {
    pub job: String,
    pub cpus: Vec<u32>,
    pub gpus: Vec<GpuAmount>,
    pub stage: Staging,
    pub time: Seconds,
    pub reps: u32,
    pub progress: Option<String>,
    pub params: Vec<ParamOption>,
    pub on: Option<String>,
    pub allow_writes: bool,
}

/// Whether trials copy their data to the fast disk first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Staging {
    Yes,
    No,
    Both,
}

/// Runs all the trials and returns their results, or `None` after Ctrl-C.
pub fn run_trials(
    options: &ScaleOptions,
    project: &Project,
    workspace: &Workspace,
) -> Result<Option<TrialResults>> {
    let mut runner = TrialRunner::new(options, project, workspace)?;
    let requests = runner.requests()?;
    ui::say(format_args!(
        "Trying {} of {}, for at most {} each",
        count(requests.len(), "request"),
        options.job,
        options.time
    ));

    // The largest goes first: the first trial meets cold caches, and must not flatter the others.
    let schedule = (0..options.reps).flat_map(|_| requests.iter().rev().copied());
    let mut results = TrialResults::default();
    let mut started = Vec::new();
    let mut pending = Vec::new();
    let mut last_error = None;
    for request in schedule {
        match runner.start(request) {
            Ok((ids, runs)) => {
                started.push((request, ids));
                pending.extend(runs);
            }
            Err(CliError::Refused(error)) => {
                results.leave_out(request, None, &error.message);
                last_error = Some(error);
            }
            Err(failure) => return Err(failure),
        }
        // Trials on one machine would slow each other. Slurm keeps them apart, and has a queue.
        if !runner.is_on_cluster
            && runner.wait_for(std::mem::take(&mut pending))? == Outcome::Interrupted
        {
            return Ok(None);
        }
    }
    if started.is_empty()
        && let Some(error) = last_error
    {
        return Err(error.into());
    }
    if runner.wait_for(pending)? == Outcome::Interrupted {
        return Ok(None);
    }
    runner.collect(&started, &mut results)?;
    Ok(Some(results))
}

/// Whether jobs may write to a data set.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    ReadOnly,
    Writable,
}

/// The job to try, and where.
struct TrialRunner<'a> {
    options: &'a ScaleOptions,
    project: &'a Project,
    workspace: &'a Workspace,
    /// The jobs that it comes after.
    earlier: Vec<RequestedJob>,
    own: RequestedJob,
    place: String,
    is_on_cluster: bool,
}

impl<'a> TrialRunner<'a> {
    fn new(
        options: &'a ScaleOptions,
        project: &'a Project,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        let run = RunOptions::trial(&options.job, options.on.clone(), &options.params);
        let mut earlier = run.jobs_with_inputs(project, workspace)?;
        let Some(mut own) = earlier.pop() else { return refuse("there is no job", "name one") };
        // A trial builds on existing results, and starts none of the jobs that it comes after.
        for job in &mut earlier {
            job.sweep.reps = 0;
        }
        own.trial = own.trial.first_only();
        let place = run.place(&own.sweep).to_owned();
        let is_on_cluster =
            project.settings.target(&place)?.is_some_and(|target| target.cluster.is_some());
        let runner = Self { options, project, workspace, earlier, own, place, is_on_cluster };
        runner.check()?;
        Ok(runner)
    }

    fn job(&self) -> &Job {
        &self.own.trial.job
    }

    /// Returns the names of the job's data sets of one kind.
    fn datasets(&self, access: Access) -> Vec<&String> {
        let are_writable = access == Access::Writable;
        let datasets =
            self.project.config.data.iter().filter(|(_, set)| set.writable == are_writable);
        datasets.map(|(name, _)| name).filter(|name| self.job().data.contains(name)).collect()
    }

    /// Refuses a job that has nothing to build on, or whose trials could spoil what real runs made.
    fn check(&self) -> Result<()> {
        let job = self.job();
        let writable = self.datasets(Access::Writable);
        let checkpoint = job.resume.iter().flat_map(|resume| &resume.checkpoint);
        let places = writable.iter().map(|name| format!("the data set {name}"));
        let paths = checkpoint.filter(|at| at.starts_with('/')).chain(&self.own.sweep.link);
        let places = first_few(places.chain(paths.cloned()), 3);
        if !places.is_empty() && !self.options.allow_writes {
            return refuse(
                format!(
                    "trials of {} could write over what its real runs keep in {places}",
                    job.name
                ),
                "if it only reads there, or that does no harm, add --allow-writes",
            );
        }
        let project_state = self.workspace.project_state()?;
        let is_done = |name: &&String| {
            project_state.inventory.runs_of(name).any(|found| found.run.state() == State::Done)
        };
        match job.earlier_jobs().find(|name| !is_done(name)) {
            Some(name) => refuse(
                format!("{} comes after {name}, which has no results", job.name),
                format!("first `labq run {name}`"),
            ),
            None => Ok(()),
        }
    }

    /// Returns the requests to try, the smallest first.
    fn requests(&self) -> Result<Vec<TrialResources>> {
        let ScaleOptions { cpus, gpus, stage, .. } = self.options;
        let job = self.job();
        let mut most = job.resources.cpus.unwrap_or(0).saturating_mul(2).max(8);
        if self.project.settings.target(&self.place)?.is_none() {
            most = most
                .min(machine::local_capacity(&self.project.settings.local, false)?.cores.len()
                    as u32);
        }
        let cpus = if cpus.is_empty() { scaling::doublings(most) } else { cpus.clone() };
        let mut gpus = gpus.clone();
        if gpus.is_empty() {
            let counts = scaling::doublings(job.gpu.count.unwrap_or(0)).into_iter().map(f64::from);
            gpus.extend(counts.chain(job.gpu.share).map(GpuAmount));
        }
        let staging: &[bool] = match (stage, self.stageable().is_empty()) {
            (Staging::Yes, true) => {
                let help = "declare one as [data.NAME], and use it as {data.NAME}";
                return refuse(format!("{} has no data set to stage", job.name), help);
            }
            (Staging::Yes, false) => &[true],
            (Staging::Both, false) => &[false, true],
            (Staging::No | Staging::Both, _) => &[false],
        };
        let mut requests = BTreeSet::new();
        for &gpus in &gpus {
            for &cpus in &cpus {
                requests.extend(staging.iter().map(|&staged| TrialResources {
                    gpus: gpus.count(),
                    runs_per_gpu: gpus.runs_per_gpu(),
                    cpus,
                    staged,
                }));
            }
        }
        Ok(requests.into_iter().collect())
    }

    /// Returns the job's data sets that can be staged on a fast disk.
    fn stageable(&self) -> Vec<String> {
        let mut sweep = self.own.trial.clone();
        sweep.stage = Some(self.datasets(Access::ReadOnly).into_iter().cloned().collect());
        self.project.bind_data(&mut sweep);
        sweep.job.staged
    }

    /// Submits a trial. Returns the ids of its own runs, and all that were started for it.
    fn start(&self, request: TrialResources) -> Result<(Vec<RunId>, Vec<Tracked>)> {
        let mut own = self.own.clone();
        let length = self.options.time;
        own.trial.reps = request.runs_per_gpu;
        let job = &mut own.trial.job;
        job.resources.cpus = Some(request.cpus);
        job.resources.time = Some(Seconds(
            length.0 + STARTUP_SECONDS + if request.staged { STAGING_SECONDS } else { 0.0 },
        ));
        if job.gpu.count.is_some() || request.gpus > 0 {
            (job.gpu.count, job.gpu.share) = (Some(request.gpus), request.gpu_amount().share());
        }
        job.staged = if request.staged { self.stageable() } else { Vec::new() };
        job.scale_trial = Some(ScaleTrial { length, progress: self.options.progress.clone() });
        job.resume = None;
        job.retries = 0;
        job.escalation = Default::default();
        job.pack = None;
        own.sweep.job = job.clone();

        ui::say(ui::paint(ui::BOLD, format_args!("With {}:", describe(request))));
        let jobs = [&self.earlier[..], std::slice::from_ref(&own)].concat();
        let placed = RunOptions::trial(&self.options.job, Some(self.place.clone()), &[]);
        let runs = placed.request(self.project, self.workspace, jobs, &[own])?.submit()?.runs;
        let name = format!("{TRIAL_PREFIX}{}", self.options.job);
        let own = runs.iter().filter(|run| run.id.job == name).map(|run| run.id.clone());
        let ids: Vec<RunId> = own.collect();
        if ids.is_empty() {
            return refuse(
                format!("{} cannot start", self.options.job),
                "see `labq run --dry-run`",
            );
        }
        Ok((ids, runs))
    }

    /// Follows runs until they end, or until Ctrl-C.
    fn wait_for(&mut self, runs: Vec<Tracked>) -> Result<Outcome> {
        let followed = follow(self.workspace, runs, Show::Progress)?;
        if followed.was_interrupted {
            let name = format!("{TRIAL_PREFIX}{}", self.options.job);
            ui::say(format_args!("\nStopped. `labq cancel {name}` ends the trials under way."));
        }
        // Hosts differ, so the other trials go where the first went.
        let host = followed.runs.last().and_then(|run| run.progress.host.as_ref());
        if !self.is_on_cluster
            && let Some(host) = host
        {
            self.place = format!("{}:{host}", self.place.split(':').next().unwrap_or_default());
        }
        Ok(if followed.was_interrupted { Outcome::Interrupted } else { Outcome::Success })
    }

    /// Reads the measurements of the trials that were started.
    fn collect(
        &self,
        started: &[(TrialResources, Vec<RunId>)],
        results: &mut TrialResults,
    ) -> Result<()> {
        let (project_state, _) = self.workspace.poll_project_state(Fetch::Everything)?;
        let mut trials = Vec::new();
        for (request, ids) in started {
            if ids.len() > 1 && were_apart(&project_state, ids) {
                let reason =
                    "its runs were not on one GPU at once, as when there are too few cores";
                results.leave_out(*request, ids.first(), reason);
            } else {
                trials.extend(ids.iter().map(|id| (request, id)));
            }
        }
        for (request, id) in trials {
            let Some(found) = project_state.inventory.get(id) else { continue };
            let folder = project_state.folder_of(&found);
            let exit = found.run.progress.exit.as_deref();
            let record = folder.as_ref().and_then(|folder| folder.read_record().ok());
            // After a warning, a trial with staging may have run without it.
            let fault = exit.and_then(|exit| match &exit.cause {
                None if request.staged => exit.warning.as_ref(),
                cause => cause.as_ref(),
            });
            match record.filter(|record| record.is_success() && fault.is_none()) {
                Some(record) => {
                    let has_finished = record.exit.is_some_and(|exit| exit.code.is_some());
                    let ended = if has_finished { record.ended } else { None };
                    let took =
                        ended.map(|end| Seconds(end.duration_since(record.started).as_secs_f64()));
                    let usage =
                        folder.and_then(|folder| folder.read_usage().ok()).unwrap_or_default();
                    if usage.core_shortfall(&usage.total()).is_some() {
                        let request = describe(*request);
                        ui::warn(format_args!(
                            "other processes slowed the trial with {request} ({id}); try again \
                             when the machine is quiet"
                        ));
                    }
                    results
                        .add(id, Trial { request: *request, took, throughput: usage.throughput });
                }
                None => {
                    let state = format!("it is {}", found.run.state());
                    results.leave_out(*request, Some(id), fault.unwrap_or(&state));
                }
            }
        }
        Ok(())
    }
}

/// Returns whether some runs have all succeeded, but not side by side on one GPU.
fn were_apart(project_state: &ProjectState, ids: &[RunId]) -> bool {
    let success = |id| {
        let record =
            project_state.folder_of(&project_state.inventory.get(id)?)?.read_record().ok()?;
        record.is_success().then_some(record)
    };
    let Some(records) = ids.iter().map(success).collect::<Option<Vec<_>>>() else { return false };
    let last_start = records.iter().map(|record| record.started).max();
    let first_end = records.iter().filter_map(|record| record.ended).min();
    let is_elsewhere = records.windows(2).any(|pair| pair[0].gpus != pair[1].gpus);
    is_elsewhere || last_start >= first_end
}
