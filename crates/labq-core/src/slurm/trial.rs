//! Which options and limits a job is planned with, and what only trying it on the cluster shows.

use super::limits::{JobLimits, Resource, Route, shortest};
use super::options::{GPU_OPTIONS, MEMORY_OPTIONS, SbatchOptions, read_memory, read_time};
use super::{ClusterPlanner, WorkerSpec};
use crate::UserError;
use crate::job::Job;
use crate::units::Seconds;

/// What trial submissions of a job have shown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TrialResults {
    /// Where Slurm puts the job. A site's plugin may choose another partition or QOS for it.
    pub route: Option<Route>,
    /// A time limit that only `sbatch` knows.
    pub max_time: Option<Seconds>,
    pub cutback: Cutback,
}

/// How far labq lowers the cores and the memory that it chooses for a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cutback {
    pub halvings: u32,
    /// Whether the memory is left to Slurm.
    pub omits_memory: bool,
}

impl Cutback {
    const MOST_HALVINGS: u32 = 5;
    pub const UTMOST: Self = Self { halvings: Self::MOST_HALVINGS, omits_memory: true };

    /// Returns all cutbacks in the order in which they are tried. The first lowers nothing.
    pub fn all() -> impl Iterator<Item = Self> {
        [false, true].into_iter().flat_map(|omits_memory| {
            (0..=Self::MOST_HALVINGS).map(move |halvings| Self { halvings, omits_memory })
        })
    }
}

impl ClusterPlanner<'_> {
    pub(super) fn trial_results(&self, job: &Job) -> TrialResults {
        self.trials.get(&job.name).cloned().unwrap_or_default()
    }

    /// Returns the user's own options for a job: those of the `SBATCH_` variables, the target and
    /// the job. As on the command line of `sbatch`, what the job itself asks for beats a variable.
    pub(super) fn user_options(&self, job: &Job) -> SbatchOptions {
        let mut defaults = self.info.default_options.clone();
        let own: [(bool, &[&str]); 4] = [
            (job.resources.time.is_some(), &["time"]),
            (job.resources.cpus.is_some(), &["cpus-per-gpu"]),
            (job.resources.memory.is_some(), &MEMORY_OPTIONS),
            (job.gpu.count.is_some(), &GPU_OPTIONS),
        ];
        for (is_set, names) in own {
            if is_set {
                defaults.remove(names);
            }
        }
        defaults.overridden_by(&self.config.options).overridden_by(&job.sbatch)
    }

    /// Returns where a job with these options goes.
    pub(super) fn route(&self, job: &Job, options: &SbatchOptions) -> Route {
        self.trial_results(job).route.unwrap_or_else(|| Route::of(options))
    }

    /// Returns the limits of a job with these options, as far as labq can work them out.
    pub(super) fn limits(&self, job: &Job, options: &SbatchOptions) -> JobLimits {
        if self.ignores_limits {
            return JobLimits::default();
        }
        let nodes = options.value("nodes").and_then(|nodes| nodes.split('-').next()?.parse().ok());
        self.info.limits(&self.route(job, options), nodes.unwrap_or(job.node_count()))
    }

    /// Returns the shortest time limit that applies to the job.
    pub(super) fn time_limit(&self, job: &Job, options: &SbatchOptions) -> Option<Seconds> {
        let tried = self.trial_results(job).max_time;
        shortest([self.config.max_time, self.slurms_time_limit(job, options), tried])
    }

    fn slurms_time_limit(&self, job: &Job, options: &SbatchOptions) -> Option<Seconds> {
        let is_unknown = self.trial_results(job).route.is_none() && self.may_be_sent_on(options);
        self.limits(job, options).max_time.filter(|_| !is_unknown)
    }

    /// Whether the target's `max_time` is trusted over the limits of the default partition, until a
    /// trial shows more. Many sites send a job on from there, by its time.
    fn may_be_sent_on(&self, options: &SbatchOptions) -> bool {
        self.config.max_time.is_some() && options.value("partition").is_none()
    }

    /// Refuses a request that Slurm would queue and never start, in any of its partitions.
    pub(super) fn check_limits(&self, job: &Job, spec: &WorkerSpec) -> Result<(), UserError> {
        let route = self.route(job, &spec.options);
        if !route.partition.contains(',') {
            return self.check_in_one_partition(job, spec);
        }
        let check_in = |partition: &str| {
            let route = Some(Route { partition: partition.to_owned(), ..route.clone() });
            let trials = [(job.name.clone(), TrialResults { route, ..self.trial_results(job) })];
            Self { trials: trials.into(), ..self.clone() }.check_in_one_partition(job, spec)
        };
        let refusal = route.partition.split(',').map(check_in).reduce(Result::or).unwrap_or(Ok(()));
        refusal.map_err(|mut error| {
            error.message += ", and it fits no other of its partitions either";
            error
        })
    }

    fn check_in_one_partition(&self, job: &Job, spec: &WorkerSpec) -> Result<(), UserError> {
        let (name, target) = (&job.name, self.target);
        let limits = self.limits(job, &spec.options);
        if let Some(exclusion) = limits.exclusion {
            let message = format!("{name} would never start on {target}: {exclusion}");
            return Err(UserError::new(message, "name another `partition`, or --qos in `sbatch`"));
        }
        if let (Some(time), Some(limit)) = (
            spec.options.value("time-min").or(spec.options.value("time")).and_then(read_time),
            self.slurms_time_limit(job, &spec.options),
        ) && time.0 > limit.0
        {
            return Err(UserError::new(
                format!(
                    "{name} would never start on {target}: its --time is {time}, over the limit of {limit}"
                ),
                "lower or remove the --time in `sbatch`, or SBATCH_TIMELIMIT",
            ));
        }
        let cpus = spec.options.value("cpus-per-task").and_then(|cpus| cpus.parse().ok());
        let amounts = [
            (Resource::Nodes, Some(job.node_count().into()), "nodes"),
            (Resource::Gpus, Some(spec.held_gpus.into()), "gpus"),
            (Resource::Cpus, cpus, "cpus"),
            (Resource::Memory, spec.options.value("mem").and_then(read_memory), "memory"),
        ];
        for (resource, amount, key) in amounts {
            if let (Some(amount), Some(ceiling)) = (amount, limits.ceilings.get(&resource))
                && amount > ceiling.most
            {
                let pack = if spec.runs_in_parallel > 1 { " or `pack`" } else { "" };
                return Err(UserError::new(
                    format!(
                        "{name} would never start on {target}: it asks for {}, and {} allows {}",
                        resource.describe(amount),
                        ceiling.source,
                        resource.describe(ceiling.most)
                    ),
                    format!(
                        "lower `{key}`{pack}, or name another `partition`, or --qos in `sbatch`"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// Returns what a job would ask for without the limits that labq has worked out, if those refuse
    /// it or cut its time. Slurm should then be asked where such a request really goes.
    pub fn request_beyond_limits(&self, job: &Job, runs: u32) -> Option<WorkerSpec> {
        let spec =
            |mut planner: Self| planner.worker_spec(job, runs, self.most_workers(job, 1), u32::MAX);
        let free = spec(Self { ignores_limits: true, ..self.clone() }).ok()?;
        let unmoved = TrialResults { route: Some(Route::of(&free.options)), ..Default::default() };
        let trials = [(job.name.clone(), unmoved)].into();
        let Ok(limited) = spec(Self { trials, ..self.clone() }) else { return Some(free) };
        let is_shorter = limited.options.value("time") != free.options.value("time");
        // Segments cost little, and a partition that the user has named is seldom changed.
        let is_cut = limited.segments > free.segments && free.options.value("partition").is_none();
        (is_cut || (is_shorter && self.may_be_sent_on(&free.options))).then_some(free)
    }
}
