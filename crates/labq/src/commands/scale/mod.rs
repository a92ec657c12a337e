mod report;

use labq_advice::scaling::{self, Trial, TrialResources};
use labq_core::grid::ParamOption;
use labq_core::job::{Job, ScaleTrial, TRIAL_PREFIX};
use labq_core::run::{RunId, State};
use labq_core::text::{count, first_few};
use labq_core::units::Seconds;
use labq_engine::client::Fetch;

use super::{positive, run, with_help};
use crate::failure::{CliError, Outcome, Result, refuse};
use crate::follow::{Show, Tracked, follow};
use crate::project::Project;
use crate::submit::RequestedJob;
use crate::ui;
use crate::workspace::Workspace;
use report::{ScaleReport, describe};

/// What a Slurm job gets beyond the trial's own time, to start and to stage.
const GROUNDWORK: f64 = 10.0 * 60.0;
const STAGING: f64 = 50.0 * 60.0;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A job from labq.toml
    job: String,
    /// The core counts to try [default: 1,2,4,8, and on to twice the job's own]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = positive())]
    cpus: Vec<u32>,
    /// The GPU counts to try [default: 1,2,4 and so on, up to the job's own]
    #[arg(long, value_name = "N,N", value_delimiter = ',')]
    gpus: Vec<u32>,
    /// Whether its data is copied to the fast disk first
    #[arg(long, value_name = "WHICH", default_value = "both")]
    stage: Staging,
    /// Stop each trial after this long
    #[arg(long, default_value = "2m", value_parser = with_help::<Seconds>)]
    time: Seconds,
    /// How often to try each request; the median counts
    #[arg(short, long, default_value = "1", value_parser = positive())]
    reps: u32,
    /// A pattern in the log whose group counts the work done, such as 'epoch (\d+)'
    #[arg(long, value_name = "REGEX", value_parser = counter)]
    progress: Option<String>,
    /// A value in place of the first configuration's
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = with_help::<ParamOption>)]
    params: Vec<ParamOption>,
    /// A target, or one of its hosts as TARGET:HOST [default: the job's, or this machine]
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    /// Try a job that can write outside its own folders, as to a writable data set or a link
    #[arg(long)]
    allow_writes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Staging {
    Yes,
    No,
    Both,
}

fn counter(pattern: &str) -> Result<String, String> {
    match regex::Regex::new(pattern).map_err(|error| error.to_string())?.captures_len() {
        2 => Ok(pattern.to_owned()),
        _ => Err(r"put the count in one group, as in 'epoch (\d+)'".to_owned()),
    }
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let project = Project::around_here()?;
        let workspace = Workspace::open(&project.root, &project.settings)?;
        let mut bench = Bench::new(&self, &project, &workspace)?;
        let requests = bench.requests()?;
        ui::say(format_args!(
            "Trying {} of {}, for at most {} each",
            count(requests.len(), "request"),
            self.job,
            self.time
        ));

        // The largest first: the first trial meets cold caches, and must not flatter the others.
        let order = (0..self.reps).flat_map(|_| requests.iter().rev().copied());
        let (mut report, mut started) = (ScaleReport::new(&self.job, self.time), Vec::new());
        let (mut pending, mut refusal) = (Vec::new(), None);
        for request in order {
            match bench.start(request) {
                Ok((id, runs)) => {
                    started.push((request, id));
                    pending.extend(runs);
                }
                Err(CliError::Refused(refused)) => {
                    report.leave_out(request, None, &refused.message);
                    refusal = Some(refused);
                }
                Err(failure) => return Err(failure),
            }
            // Trials on one machine would slow each other. Slurm keeps them apart, and has a queue.
            if !bench.is_on_cluster && !bench.see_through(std::mem::take(&mut pending))? {
                return Ok(Outcome::Interrupted);
            }
        }
        if let Some(refusal) = refusal.filter(|_| started.is_empty()) {
            return Err(refusal.into());
        } else if !bench.see_through(pending)? {
            return Ok(Outcome::Interrupted);
        }
        bench.collect(&started, &mut report)?;
        report.show(self.json)
    }
}

/// The job to try, and where.
struct Bench<'a> {
    args: &'a Args,
    project: &'a Project,
    workspace: &'a Workspace,
    /// Those that it comes after, and itself.
    earlier: Vec<RequestedJob>,
    own: RequestedJob,
    place: String,
    is_on_cluster: bool,
}

impl<'a> Bench<'a> {
    fn new(args: &'a Args, project: &'a Project, workspace: &'a Workspace) -> Result<Self> {
        let run = run::Args::trial(&args.job, args.on.clone(), &args.params);
        let mut earlier = run.parts(project)?;
        for part in &mut earlier {
            let target = project.settings.target(run.place(&part.sweep))?;
            part.find_inputs(project, workspace, target.as_ref())?;
        }
        let Some(mut own) = earlier.pop() else { return refuse("there is no job", "name one") };
        // It builds on the results that there are, and starts no job that it comes after.
        earlier.iter_mut().for_each(|part| part.sweep.reps = 0);
        own.trial = own.trial.first_only();
        let place = run.place(&own.sweep).to_owned();
        let is_on_cluster = project.settings.target(&place)?.is_some_and(|t| t.cluster.is_some());
        let bench = Self { args, project, workspace, earlier, own, place, is_on_cluster };
        bench.check()?;
        Ok(bench)
    }

    fn job(&self) -> &Job {
        &self.own.trial.job
    }

    fn sets(&self, are_writable: bool) -> Vec<&String> {
        let sets = self.project.config.data.iter().filter(|(_, set)| set.writable == are_writable);
        sets.map(|(name, _)| name).filter(|name| self.job().data.contains(name)).collect()
    }

    /// A trial that is cut short must not spoil what real runs have made.
    fn check(&self) -> Result<()> {
        let (job, writable) = (self.job(), self.sets(true));
        let checkpoint = job.resume.iter().flat_map(|resume| &resume.checkpoint);
        let places = writable.iter().map(|name| format!("the data set {name}"));
        let paths = checkpoint.filter(|at| at.starts_with('/')).chain(&self.own.sweep.link);
        let places = first_few(places.chain(paths.cloned()), 3);
        if !places.is_empty() && !self.args.allow_writes {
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
            project_state.inventory.runs_of(name).any(|l| l.run.state() == State::Done)
        };
        match job.after.iter().find(|name| !is_done(name)) {
            Some(name) => refuse(
                format!("{} comes after {name}, which has no results", job.name),
                format!("first `labq run {name}`"),
            ),
            None => Ok(()),
        }
    }

    /// The smallest first.
    fn requests(&self) -> Result<Vec<TrialResources>> {
        let (Args { cpus, gpus, stage, .. }, job) = (self.args, self.job());
        let mut most = job.resources.cpus.unwrap_or(0).saturating_mul(2).max(8);
        if self.project.settings.target(&self.place)?.is_none() {
            most = most.min(
                labq_node::machine::local_capacity(&self.project.settings.local, false)?.cores.len()
                    as u32,
            );
        }
        let or_doublings = |given: &[u32], most| {
            if given.is_empty() { scaling::doublings(most) } else { given.to_vec() }
        };
        let (cpus, gpus) =
            (or_doublings(cpus, most), or_doublings(gpus, job.gpu.count.unwrap_or(0)));
        let staging: &[bool] = match (stage, self.stageable().is_empty()) {
            (Staging::Yes, true) => {
                let help = "declare one as [data.NAME], and use it as {data.NAME}";
                return refuse(format!("{} has no data set to stage", job.name), help);
            }
            (Staging::Yes, false) => &[true],
            (Staging::Both, false) => &[false, true],
            (Staging::No | Staging::Both, _) => &[false],
        };
        let mut requests = std::collections::BTreeSet::new();
        for (&gpus, &cpus) in gpus.iter().flat_map(|gpus| cpus.iter().map(move |cpus| (gpus, cpus)))
        {
            requests.extend(staging.iter().map(|&staged| TrialResources { gpus, cpus, staged }));
        }
        Ok(requests.into_iter().collect())
    }

    /// The data sets that can follow it to a fast disk.
    fn stageable(&self) -> Vec<String> {
        let mut sweep = self.own.trial.clone();
        sweep.stage = Some(self.sets(false).into_iter().cloned().collect());
        self.project.bind_data(&mut sweep);
        sweep.job.staged
    }

    /// Gives the trial's id, and all the runs that were started for it.
    fn start(&self, request: TrialResources) -> Result<(RunId, Vec<Tracked>)> {
        let (mut own, length) = (self.own.clone(), self.args.time);
        let job = &mut own.trial.job;
        job.resources.cpus = Some(request.cpus);
        job.resources.time =
            Some(Seconds(length.0 + GROUNDWORK + if request.staged { STAGING } else { 0.0 }));
        job.gpu.count = job.gpu.count.or((request.gpus > 0).then_some(0)).map(|_| request.gpus);
        job.staged = if request.staged { self.stageable() } else { Vec::new() };
        job.scale_trial = Some(ScaleTrial { length, progress: self.args.progress.clone() });
        (job.resume, job.retries, job.pack) = (None, 0, None);
        own.sweep.job = job.clone();

        ui::say(ui::paint(ui::BOLD, format_args!("With {}:", describe(request))));
        let parts = [&self.earlier[..], std::slice::from_ref(&own)].concat();
        let placed = run::Args::trial(&self.args.job, Some(self.place.clone()), &[]);
        let runs = placed.request(self.project, self.workspace, parts, &[own])?.submit()?.runs;
        let name = format!("{TRIAL_PREFIX}{}", self.args.job);
        match runs.iter().rfind(|run| run.id.job == name) {
            Some(run) => Ok((run.id.clone(), runs)),
            None => refuse(format!("{} cannot start", self.args.job), "see `labq run --dry-run`"),
        }
    }

    /// False at Ctrl-C.
    fn see_through(&mut self, runs: Vec<Tracked>) -> Result<bool> {
        let followed = follow(self.workspace, runs, Show::Progress)?;
        if followed.was_interrupted {
            let name = format!("{TRIAL_PREFIX}{}", self.args.job);
            ui::say(format_args!("\nStopped. `labq cancel {name}` ends the trials under way."));
        }
        // Hosts differ, so the others go where the first went.
        let host = followed.runs.last().and_then(|run| run.progress.host.as_ref());
        if let Some(host) = host.filter(|_| !self.is_on_cluster) {
            self.place = format!("{}:{host}", self.place.split(':').next().unwrap_or_default());
        }
        Ok(!followed.was_interrupted)
    }

    fn collect(&self, started: &[(TrialResources, RunId)], report: &mut ScaleReport) -> Result<()> {
        let (project_state, _) = self.workspace.poll_project_state(Fetch::Everything)?;
        for (request, id) in started {
            let Some(found) = project_state.inventory.get(id) else { continue };
            let (folder, exit) =
                (project_state.folder_of(&found), found.run.progress.exit.as_deref());
            let record = folder.as_ref().and_then(|folder| folder.read_record().ok());
            // It would pass for a trial with staging, and be none.
            let fault = exit.and_then(|exit| {
                exit.cause.as_ref().or(exit.warning.as_ref().filter(|_| request.staged))
            });
            match record.filter(|record| record.is_success() && fault.is_none()) {
                Some(record) => {
                    let has_finished = record.exit.is_some_and(|exit| exit.code.is_some());
                    let ended = record.ended.filter(|_| has_finished);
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
                    report.add(id, Trial { request: *request, took, throughput: usage.throughput });
                }
                None => {
                    let state = format!("it is {}", found.run.state());
                    report.leave_out(*request, Some(id), fault.unwrap_or(&state));
                }
            }
        }
        Ok(())
    }
}
