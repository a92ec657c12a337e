//! Planning which workers to ask for, from the jobs and the cluster's limits.

use std::collections::BTreeMap;
use std::ops::Range;

use super::limits::{JobCap, Route};
use super::options::{SbatchOptions, read_time, write_time};
use super::{
    ClusterConfig, ClusterInfo, ClusterPlan, TierPlan, TrialResults, WorkerGroup, WorkerSpec,
};
use crate::UserError;
use crate::job::Job;
use crate::submission::PlannedRun;
use crate::text::{count, thousands};
use crate::units::Seconds;

/// The time for a job that names none. It is the shortest tier of many sites.
const DEFAULT_TIME: Seconds = Seconds(3.0 * 3600.0);
/// The duration below which a run counts as short. Sites ask that short runs share a Slurm job.
pub(super) const SHORT_RUN_SECONDS: f64 = 3600.0;
/// The time asked for on top of a job's `time`, for starting up and for writing records.
const SPARE_SECONDS: f64 = 180.0;
/// How long before its time limit a worker stops its runs.
const STOP_SECONDS: f64 = 60.0;
const DEFAULT_MAX_ARRAY: u32 = 1001;
const DEFAULT_POLL: Seconds = Seconds(30.0);
/// The most sets of parallel runs that each get an array only to have extra jobs. Each `sbatch`
/// takes a second.
pub(super) const MAX_CHAINS: u32 = 200;
const MAX_EXTRA_JOBS: u32 = 10;
/// The extra rounds for a job with `each`. Finding a bad file, and doing the rest of its batch
/// again, each take up to the time of the batch.
const BISECTION_ROUNDS: u32 = 2;

/// The runs of one job in a submission.
#[derive(Debug, Clone)]
pub struct RunsToPlace<'a> {
    pub job: &'a Job,
    pub runs: Range<u32>,
}

/// Plans the Slurm workers for a submission's jobs, and collects warnings for the user.
#[derive(Debug, Clone)]
pub struct ClusterPlanner<'a> {
    pub target: &'a str,
    pub config: &'a ClusterConfig,
    pub info: &'a ClusterInfo,
    /// What trial submissions have shown, by job name.
    pub trials: BTreeMap<String, TrialResults>,
    /// Whether to plan as if partitions, QOS and accounts had no limits.
    pub ignores_limits: bool,
    /// How many runs may go at once.
    pub slots: Option<u32>,
    pub warnings: Vec<String>,
}

impl<'a> ClusterPlanner<'a> {
    pub fn new(target: &'a str, rules: &'a ClusterConfig, facts: &'a ClusterInfo) -> Self {
        Self {
            target,
            config: rules,
            info: facts,
            trials: BTreeMap::new(),
            ignores_limits: false,
            slots: None,
            warnings: Vec::new(),
        }
    }

    /// Returns the options for `salloc`: what one run of the job would get, with no time to spare.
    pub fn interactive_options(&mut self, job: &Job) -> Result<SbatchOptions, UserError> {
        let mut options = self.resource_spec(job, 1)?.options;
        let user_options = &self.user_options(job);
        let limit = self
            .time_limit(job, &options.clone().overridden_by(user_options))
            .map_or(SHORT_RUN_SECONDS, |limit| limit.0);
        if let Some(cluster) = &self.info.cluster {
            options.set("clusters", cluster);
        }
        options.set("job-name", "interactive");
        options.set(
            "time",
            write_time(job.resources.time.unwrap_or(Seconds(limit.min(SHORT_RUN_SECONDS)))),
        );
        options = options.overridden_by(user_options);
        // `salloc` does not know these.
        options.remove(&["requeue", "no-requeue", "batch"]);
        Ok(options)
    }

    /// Plans the workers of all jobs. `all` has every run of the submission. The plan's `binary` is
    /// left for the caller to fill in.
    pub fn plan(
        &mut self,
        jobs: &[RunsToPlace<'_>],
        all: &[&PlannedRun],
    ) -> Result<ClusterPlan, UserError> {
        let mut worker_specs = Vec::new();
        let (mut groups, mut tiers) = (Vec::new(), Vec::new());
        for (position, to_place) in jobs.iter().enumerate() {
            let max_workers = self.most_workers(to_place.job, jobs.len() as u32);
            let (spec, own) = self.spec_and_groups(position, to_place, max_workers, all)?;
            let offset = groups.len();
            groups.extend(own.into_iter().map(|group| WorkerGroup {
                follows: group.follows.map(|ahead| ahead + offset),
                ..group
            }));
            worker_specs.push(spec);
            tiers.extend(self.tiers(position, to_place, max_workers, all)?);
        }
        self.share_caps(&worker_specs, &mut groups);
        Ok(ClusterPlan {
            worker_specs,
            groups,
            tiers,
            max_jobs: self.config.max_jobs,
            max_array: self.max_array(),
            poll: self.config.poll.unwrap_or(DEFAULT_POLL),
            submit_pause: self.config.submit_pause.unwrap_or(Seconds(0.0)),
            purge: self.config.purge.clone().filter(|purge| !purge.is_empty()),
            binary: Default::default(),
            is_offline: self.config.internet == Some(false),
            cluster: self.info.cluster.clone(),
            reads_folded: true,
        })
    }

    /// Returns how many of a job's runs may go at once.
    pub(super) fn slots_for(&self, job: &Job) -> Option<u32> {
        self.slots.into_iter().chain(job.search.as_ref().and_then(|search| search.at_once)).min()
    }

    /// Plans the workers for each of a job's later values of `memory` and `time`.
    fn tiers(
        &self,
        position: usize,
        to_place: &RunsToPlace<'_>,
        max_workers: u32,
        all: &[&PlannedRun],
    ) -> Result<Vec<TierPlan>, UserError> {
        let tier = |shortages| {
            let job = &*to_place.job.after_shortages(shortages);
            let to_place = RunsToPlace { job, ..to_place.clone() };
            // The copy takes the warnings, which the first values have given already.
            let (spec, groups) =
                self.clone().spec_and_groups(position, &to_place, max_workers, all)?;
            Ok(TierPlan { shortages, spec, groups })
        };
        to_place.job.escalations().map(tier).collect()
    }

    fn max_array(&self) -> u32 {
        let limits = self.config.max_array.into_iter().chain(self.info.max_array);
        limits.min().unwrap_or(DEFAULT_MAX_ARRAY).max(1)
    }

    /// Returns the target's own cap, which counts all of the user's jobs.
    fn overall_cap(&self) -> Option<JobCap> {
        self.config.max_jobs.map(|jobs| JobCap { jobs, route: Route::default() })
    }

    /// Returns how many more jobs fit under a cap now.
    fn room_under(&self, cap: &JobCap) -> u32 {
        let counted = self.info.jobs_by_route.iter().filter(|(route, _)| cap.route.includes(route));
        counted.fold(cap.jobs, |room, (_, jobs)| room.saturating_sub(*jobs))
    }

    /// Returns how many workers a job may have at a time, if it is one of `jobs` in its submission.
    pub(super) fn most_workers(&self, job: &Job, jobs: u32) -> u32 {
        let own_cap = self.limits(job, &self.user_options(job)).cap;
        let caps = own_cap.into_iter().chain(self.overall_cap());
        let room = caps.map(|cap| self.room_under(&cap)).min().unwrap_or(u32::MAX);
        (room / jobs).clamp(1, self.max_array())
    }

    /// Divides each cap between the groups that it holds for, and warns of one that they exceed.
    fn share_caps(&mut self, specs: &[WorkerSpec], groups: &mut [WorkerGroup]) {
        let overall = self.overall_cap();
        let mut caps: Vec<&JobCap> = Vec::new();
        for cap in specs.iter().flat_map(|spec| &spec.job_cap).chain(&overall) {
            if !caps.contains(&cap) {
                caps.push(cap);
            }
        }
        for cap in caps {
            let is_under_cap = |group: &&mut WorkerGroup| {
                [&specs[group.job].job_cap, &overall].iter().any(|it| it.as_ref() == Some(cap))
            };
            let under_cap: Vec<&mut WorkerGroup> = groups.iter_mut().filter(is_under_cap).collect();
            let needs = under_cap.iter().map(|it| specs[it.job].workers_for(it.runs.len() as u32));
            self.warn_of_cap(cap, needs.fold(0, u32::saturating_add));
            share_job_cap(under_cap, cap.jobs);
        }
    }

    /// Warns if the plan needs more Slurm jobs than a cap leaves room for.
    fn warn_of_cap(&mut self, cap: &JobCap, needed: u32) {
        let room = self.room_under(cap);
        if needed > room {
            self.warnings.push(format!(
                "this may need {}, and {} takes {} of yours at a time, with room for {} now; the \
                 rest, later segments of a run too, are submitted as room comes free and a labq \
                 command looks, so keep `labq wait` going or call `labq status` now and then",
                count(needed, "Slurm job"),
                self.target,
                thousands(cap.jobs.into()),
                thousands(room.into()),
            ));
        }
    }

    /// Returns the complete spec of a job's workers, given that it may have `max_workers` of them.
    /// Each has time for at most `max_rounds` runs in a row.
    pub(super) fn worker_spec(
        &mut self,
        job: &Job,
        runs: u32,
        max_workers: u32,
        max_rounds: u32,
    ) -> Result<WorkerSpec, UserError> {
        let mut spec = self.resource_spec(job, runs)?;
        let user_options = self.user_options(job);
        let user_time = user_options.value("time").and_then(read_time);
        let options = spec.options.clone().overridden_by(&user_options);
        let limit = user_time.or(self.time_limit(job, &options));
        let max_wall = limit.map_or(f64::MAX, |limit| limit.0);
        // A run set is the runs that one worker does side by side.
        let run_sets = runs.div_ceil(spec.runs_in_parallel);
        let need = self.run_time(job, limit, &user_options)?;
        self.check_nodes_option(job, &user_options)?;

        let mut wall = need.0;
        if job.resources.time.is_some() {
            let at_once = self.slots_for(job).map_or(max_workers, |slots| {
                slots.div_ceil(spec.runs_in_parallel).min(max_workers)
            });
            let wanted =
                run_sets.div_ceil(at_once).max(run_sets.min((SHORT_RUN_SECONDS / need.0) as u32));
            // Each run takes a moment more than its own time.
            let each = need.0 + 1.0;
            let retries = if need.0 < SHORT_RUN_SECONDS { job.retries } else { 0 };
            let fitting = (((max_wall - SPARE_SECONDS) / each) as u32).max(1);
            let is_segmented = job.resume.is_some() && need.0 + SPARE_SECONDS > max_wall;
            spec.runs_in_series =
                if is_segmented { 1 } else { wanted.min(max_rounds).clamp(1, fitting) };
            let bisection = if job.each.is_some() { BISECTION_ROUNDS } else { 0 };
            wall = f64::from(spec.runs_in_series.saturating_add(retries.max(bisection))) * each
                + SPARE_SECONDS;
        }
        // Slurm rounds up, and a limit that the user set need not be whole minutes.
        wall = user_time.map_or((wall / 60.0).ceil() * 60.0, |time| time.0).min(max_wall);
        let segment = wall - STOP_SECONDS.min(wall / 10.0);
        if job.resume.is_some() && need.0 > segment {
            // A program may exit as soon as it is warned.
            let warning = job.resume.as_ref().and_then(|resume| resume.warning.as_ref());
            let lead = warning.map_or(0.0, |warning| warning.lead_within(Seconds(segment)).0);
            spec.segments = (need.0 / (segment - lead)).ceil() as u32;
        }
        // Extra jobs cover what is lost between a checkpoint and a stop, and retries. A worker has
        // no time to retry a long run, and may be unable to submit another worker.
        let is_long = spec.runs_in_series == 1 && (need.0 >= SHORT_RUN_SECONDS || wall >= max_wall);
        if spec.segments > 1 || (is_long && run_sets <= MAX_CHAINS) {
            spec.extra_jobs = job.retries.min(MAX_EXTRA_JOBS) + u32::from(job.resume.is_some());
        }
        if user_time.is_some() || !user_options.mentions("time") {
            spec.segment = Some(Seconds(segment));
        }
        check_signal_lead(job, Seconds(segment.min(need.0)))?;
        if let Some(least) = self.config.min_time.filter(|least| wall < least.0) {
            self.warnings.push(format!(
                "{} asks that jobs last {least} or more, except for tests, and those of {} ask for {}",
                self.target,
                job.name,
                Seconds(wall)
            ));
        }
        spec.options.set("time", write_time(Seconds(wall)));
        spec.options = spec.options.overridden_by(&user_options);
        spec.job_cap = self.limits(job, &options).cap;
        self.check_limits(job, &spec)?;
        Ok(spec)
    }

    /// Compares a `--nodes` among the user's own options with the job's `nodes`.
    fn check_nodes_option(&mut self, job: &Job, options: &SbatchOptions) -> Result<(), UserError> {
        let (name, nodes) = (&job.name, job.node_count().to_string());
        if !options.mentions("nodes") || options.value("nodes") == Some(nodes.as_str()) {
            return Ok(());
        } else if job.spans_nodes() {
            let message = format!("{name} asks for {nodes} nodes, but `sbatch` changes --nodes");
            return Err(UserError::new(message, "remove that option from `sbatch`"));
        } else if options.value("nodes").is_some() {
            self.warnings.push(format!(
                "the runs of {name} use only the first of its --nodes; set `nodes` to start on each"
            ));
        }
        Ok(())
    }

    /// Returns the time that one run needs.
    fn run_time(
        &mut self,
        job: &Job,
        limit: Option<Seconds>,
        user_options: &SbatchOptions,
    ) -> Result<Seconds, UserError> {
        let limiter = match (user_options.value("time"), user_options.value("partition")) {
            (Some(_), _) => "the --time in `sbatch`".to_owned(),
            (None, Some(partition)) => format!("in the partition {partition}, {}", self.target),
            (None, None) => self.target.to_owned(),
        };
        match (job.resources.time, limit) {
            (Some(need), Some(limit)) if need.0 > limit.0 && job.resume.is_none() => {
                Err(UserError::new(
                    format!("{} needs {need}, and {limiter} allows {limit} for a job", job.name),
                    "if the program goes on from its own checkpoint, add resume = true, and labq cuts \
                 the run into segments; otherwise lower `time`",
                ))
            }
            (Some(need), _) => Ok(need),
            (None, _) => {
                let usual =
                    Seconds(limit.map_or(DEFAULT_TIME.0, |limit| limit.0.min(DEFAULT_TIME.0)));
                self.warnings.push(format!(
                    "{} names no `time`, so each of its Slurm jobs asks for {usual}",
                    job.name
                ));
                Ok(usual)
            }
        }
    }
}

/// Divides the cap on jobs between the groups. Every group gets a share, or a group that comes
/// after another could not go on unattended.
fn share_job_cap(mut by_size: Vec<&mut WorkerGroup>, mut room: u32) {
    by_size.sort_by_key(|group| group.share);
    let all = by_size.len();
    for (position, group) in by_size.into_iter().enumerate() {
        group.share = group.share.min(room / (all - position) as u32).max(1);
        room = room.saturating_sub(group.share);
    }
}

/// Refuses a `signal_lead` that is as long as an attempt, or longer.
fn check_signal_lead(job: &Job, attempt: Seconds) -> Result<(), UserError> {
    let lead = job.resume.as_ref().and_then(|resume| resume.warning.as_ref()?.lead);
    if let Some(lead) = lead
        && lead.0 >= attempt.0
    {
        return Err(UserError::new(
            format!(
                "{} is to be warned {lead} ahead, and each segment lasts only {attempt}",
                job.name
            ),
            "lower `signal_lead` to what saving takes",
        ));
    }
    Ok(())
}
