//! Makes a plan that Slurm takes. Where Slurm and labq disagree about a limit, Slurm is right.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::config::SiteProfile;
use labq_core::job::Job;
use labq_core::slurm::options::{read_time, write_time};
use labq_core::slurm::{
    ClusterInfo, ClusterPlan, ClusterPlanner, Cutback, RunsToPlace, TierPlan, TrialResults,
    WorkerSpec,
};
use labq_core::text::printable;
use labq_core::units::Seconds;
use labq_engine::link::Link;
use labq_engine::ports::ScriptPaths;
use labq_node::relay::requests::{FindRoute, TestSubmit};
use labq_node::{home, sys};
use labq_slurm::script;
use labq_store::{Result, Store};

use super::cluster::target_error;
use super::prepare_request::PrepareRequest;

/// The usual time limits in hours. They are tried on sites that reveal theirs only to `sbatch`.
const USUAL_LIMITS: [f64; 18] =
    [0.25, 0.5, 1., 2., 3., 4., 6., 8., 12., 16., 24., 36., 48., 72., 96., 120., 168., 336.];

/// Plans a submission, and changes what labq has chosen until Slurm would take every job.
pub(super) fn plan_until_accepted(
    link: &mut Link,
    request: &PrepareRequest<'_>,
    profile: &SiteProfile,
    info: &ClusterInfo,
    store: &Path,
) -> Result<ClusterPlan> {
    let mut planning = Planning::new(request, profile, info, store)?;
    for job in 0..request.jobs.len() {
        planning.find_route(link, job)?;
    }
    for job in 0..request.jobs.len() {
        planning.fit(link, job)?;
        planning.test_later_tiers(link, job)?;
    }
    planning.finish()
}

/// A plan in the making. Its jobs are known by their positions.
pub(super) struct Planning<'a> {
    request: &'a PrepareRequest<'a>,
    profile: &'a SiteProfile,
    store: &'a Path,
    binary: PathBuf,
    jobs: Vec<RunsToPlace<'a>>,
    /// It has what the trials have shown so far. Each plan is made by a copy of it.
    planner: ClusterPlanner<'a>,
}

impl<'a> Planning<'a> {
    pub fn new(
        request: &'a PrepareRequest<'a>,
        profile: &'a SiteProfile,
        info: &'a ClusterInfo,
        store: &'a Path,
    ) -> Result<Self> {
        let mut jobs = Vec::new();
        for job in request.jobs {
            let start = jobs.last().map_or(0, |last: &RunsToPlace<'_>| last.runs.end);
            let count = request.runs.iter().filter(|run| run.id.job == job.name).count() as u32;
            jobs.push(RunsToPlace { job, runs: start..start + count });
        }
        let login = request.target.hosts.first();
        let planner = ClusterPlanner {
            slots: request.slots.or(login.and_then(|host| host.settings.slots)),
            ..ClusterPlanner::new(&request.target.name, &profile.config, info)
        };
        let build = home::build_name(&sys::own_binary()?)?;
        let binary = Store::unchecked_at(store).state().join("bin").join(build).join("labq");
        Ok(Self { request, profile, store, binary, jobs, planner })
    }

    /// Returns the final plan, and gives the user its warnings.
    pub fn finish(self) -> Result<ClusterPlan> {
        let (plan, warnings) = self.plan()?;
        for warning in &warnings {
            self.request.progress_sink.warn(warning);
        }
        Ok(plan)
    }

    fn plan(&self) -> Result<(ClusterPlan, Vec<String>)> {
        let mut planner = self.planner.clone();
        let plan = planner.plan(&self.jobs, self.request.runs).map_err(|mut error| {
            if self.profile.config.site.is_some() {
                let SiteProfile { name, checked, .. } = self.profile;
                error.help += &format!(
                    "; the profile of {name} is as of {checked}, and the target's keys override it"
                );
            }
            error
        })?;
        Ok((ClusterPlan { binary: self.binary.clone(), ..plan }, planner.warnings))
    }

    fn spec(&self, job: usize) -> Result<WorkerSpec> {
        Ok(self.plan()?.0.worker_specs.swap_remove(job))
    }

    fn results(&mut self, job: usize) -> &mut TrialResults {
        self.planner.trials.entry(self.jobs[job].job.name.clone()).or_default()
    }

    /// Returns the request that tests a job's script, perhaps with another time.
    fn trial(&self, job: usize, spec: &WorkerSpec, time: Option<Seconds>) -> TestSubmit {
        let time = time.map(|time| format!("--time={}", write_time(time)));
        TestSubmit {
            script: batch_script(self.request, self.jobs[job].job, spec, &self.binary, self.store),
            // A site may have turned arrays off.
            arguments: ["--array=0".to_owned()].into_iter().chain(time).collect(),
            cluster: self.planner.info.cluster.clone(),
        }
    }

    /// Returns Slurm's words if it refuses a request.
    fn refusal(&self, link: &mut Link, trial: &TestSubmit) -> Result<Option<String>> {
        link.ask(trial).map_err(|error| target_error(self.request, &error))
    }

    /// Asks Slurm where it puts a job that seems to exceed a limit.
    fn find_route(&mut self, link: &mut Link, job: usize) -> Result<()> {
        let RunsToPlace { job: described, runs } = &self.jobs[job];
        if let Some(spec) = self.planner.request_beyond_limits(described, runs.len() as u32) {
            let route = link.ask(&FindRoute(self.trial(job, &spec, None)));
            self.results(job).route = route.map_err(|error| target_error(self.request, &error))?;
        }
        Ok(())
    }

    /// Lowers a job's time, and the cores and memory that labq has chosen, until Slurm takes it.
    fn fit(&mut self, link: &mut Link, job: usize) -> Result<()> {
        let wanted = self.spec(job)?;
        let Some(words) = self.refusal(link, &self.trial(job, &wanted, None))? else {
            return Ok(());
        };
        let times = self.times_below(&wanted);
        let shortest = times.first().copied();
        self.results(job).cutback = Cutback::UTMOST;
        // If even the least is refused, the cause is none of these.
        if let Some(words) = self.refusal(link, &self.trial(job, &self.spec(job)?, shortest))? {
            return Err(self.refused(job, &wanted, &words).into());
        }
        let mut tried: Vec<WorkerSpec> = Vec::new();
        for cutback in Cutback::all() {
            self.results(job).cutback = cutback;
            let spec = self.spec(job)?;
            if tried.contains(&spec) {
                continue;
            } else if self.refusal(link, &self.trial(job, &spec, shortest))?.is_some() {
                tried.push(spec);
                continue;
            }
            if spec == wanted || self.refusal(link, &self.trial(job, &spec, None))?.is_some() {
                self.results(job).max_time = self.longest_accepted(link, job, &spec, &times)?;
            }
            break;
        }
        let spec = self.spec(job)?;
        if self.refusal(link, &self.trial(job, &spec, None))?.is_some() {
            return Err(self.refused(job, &wanted, &words).into());
        }
        if self.results(job).cutback != Cutback::default() {
            self.request.progress_sink.warn(&format!(
                "{} refuses the usual cores or memory for {}, which now asks for {}; set `cpus` \
                 and `memory` to choose",
                self.request.target.name,
                self.jobs[job].job.name,
                spec.options.arguments().join(" ")
            ));
        }
        Ok(())
    }

    /// Refuses a job if Slurm would not take it with its last values of `memory` and `time`.
    fn test_later_tiers(&self, link: &mut Link, job: usize) -> Result<()> {
        let is_own = |tier: &&TierPlan| tier.groups.iter().any(|group| group.job == job);
        if !self.jobs[job].job.escalation.is_empty()
            && let Some(TierPlan { spec, .. }) = self.plan()?.0.tiers.iter().rfind(is_own)
            && let Some(words) = self.refusal(link, &self.trial(job, spec, None))?
        {
            return Err(self.refused(job, spec, &words).into());
        }
        Ok(())
    }

    /// Returns the likely time limits that a request exceeds, the shortest first.
    fn times_below(&self, spec: &WorkerSpec) -> Vec<Seconds> {
        let asked = spec.options.value("time").and_then(read_time).map_or(0.0, |time| time.0);
        let named = spec.options.value("partition").unwrap_or_default();
        let partitions = self.planner.info.partitions_named(named);
        let mut times: Vec<Seconds> = partitions.filter_map(|it| it.max_time).collect();
        times.extend(USUAL_LIMITS.map(|hours| Seconds(hours * 3600.0)));
        times.retain(|time| time.0 < asked);
        times.sort_by(|a, b| a.0.total_cmp(&b.0));
        times
    }

    /// Returns the longest of `times` that Slurm takes, given that it takes the first.
    fn longest_accepted(
        &self,
        link: &mut Link,
        job: usize,
        spec: &WorkerSpec,
        times: &[Seconds],
    ) -> Result<Option<Seconds>> {
        let Some((&(mut longest), mut untested)) = times.split_first() else { return Ok(None) };
        while !untested.is_empty() {
            let middle = untested.len() / 2;
            if self.refusal(link, &self.trial(job, spec, Some(untested[middle])))?.is_none() {
                longest = untested[middle];
                untested = &untested[middle + 1..];
            } else {
                untested = &untested[..middle];
            }
        }
        Ok(Some(longest))
    }

    fn refused(&self, job: usize, spec: &WorkerSpec, words: &str) -> UserError {
        let quoted: String = words.lines().map(|line| format!("\n  {}", printable(line))).collect();
        let (target, job) = (&self.request.target.name, &self.jobs[job].job.name);
        let asked = spec.options.directives().join(" ");
        UserError::new(
            format!("{target} refuses {job}, which asks for {asked}:{quoted}"),
            "change the job's resources, or the target's `account` or `partition`; its `sbatch` \
             replaces or drops any option, as in sbatch = { mem = false }",
        )
    }
}

pub(super) fn batch_script(
    request: &PrepareRequest<'_>,
    job: &Job,
    spec: &WorkerSpec,
    binary: &Path,
    store: &Path,
) -> String {
    let logs = &labq_store::cluster::logs(&Store::unchecked_at(store), request.number);
    script::script(job, spec, ScriptPaths { binary, store, number: request.number, logs })
}
