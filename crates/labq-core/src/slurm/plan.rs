//! From jobs and a cluster's rules to the workers that are asked for.

use std::ops::Range;

use super::listing::Partition;
use super::options::{SbatchOptions, read_time, write_time};
use super::{ClusterConfig, ClusterInfo, ClusterPlan, GpuKind, WorkerGroup, WorkerSpec};
use crate::UserError;
use crate::gpu::{Gpu, GpuNeed};
use crate::job::Job;
use crate::run::RunId;
use crate::text::{count, first_few, thousands};
use crate::units::{Seconds, Size};

/// For a job that names none. The shortest tier of many sites.
const USUAL_TIME: Seconds = Seconds(3.0 * 3600.0);
/// Sites ask that shorter runs share a job.
const SHORT: f64 = 3600.0;
/// Asked for on top of a job's `time`, for starting up and for writing records.
const SPARE_SECONDS: f64 = 180.0;
const STOP_SECONDS: f64 = 60.0;
/// Where nobody says. One core would starve the card.
const USUAL_CPUS_PER_GPU: u32 = 4;
const USUAL_MAX_ARRAY: u32 = 1001;
const USUAL_POLL: Seconds = Seconds(30.0);
/// Beyond these, groups of runs share an array where they can, since each `sbatch` takes a second.
const MOST_NAMED: u32 = 20;
const MOST_CHAINS: u32 = 200;
const MOST_SPARES: u32 = 10;
/// Finding a bad file, and doing the rest of its batch again, each take up to the time of the batch.
const SIFTING_ROUNDS: u32 = 2;

/// The runs of one job in a submission.
#[derive(Debug, Clone)]
pub struct RunsToPlace<'a> {
    pub job: &'a Job,
    pub runs: Range<u32>,
}

#[derive(Debug)]
pub struct ClusterPlanner<'a> {
    pub target: &'a str,
    pub rules: &'a ClusterConfig,
    pub facts: &'a ClusterInfo,
    /// By job: a time limit that only trying has shown.
    pub tried_limits: Vec<(String, Seconds)>,
    /// How many runs may go at once.
    pub slots: Option<u32>,
    pub warnings: Vec<String>,
}

impl<'a> ClusterPlanner<'a> {
    pub fn new(target: &'a str, rules: &'a ClusterConfig, facts: &'a ClusterInfo) -> Self {
        Self { target, rules, facts, tried_limits: Vec::new(), slots: None, warnings: Vec::new() }
    }

    /// For `salloc`: what one run of the job would get, with no time to spare.
    pub fn interactive_options(&mut self, job: &Job) -> Result<SbatchOptions, UserError> {
        let (mut options, theirs) = (self.request(job, 1)?.options, &self.rules.options);
        let limit = self.limit(job, &options.clone().then(theirs)).map_or(SHORT, |limit| limit.0);
        options.set("job-name", "interactive");
        options.set("time", write_time(job.resources.time.unwrap_or(Seconds(limit.min(SHORT)))));
        Ok(options.then(theirs))
    }

    /// `ids` has every run of the submission. The binary is left for the caller to fill in.
    pub fn plan(
        &mut self,
        demands: &[RunsToPlace<'_>],
        ids: &[&RunId],
    ) -> Result<ClusterPlan, UserError> {
        let max_jobs = least([self.rules.max_jobs, self.facts.max_jobs]);
        let max_array = least([self.rules.max_array, self.facts.max_array]);
        let max_array = max_array.unwrap_or(USUAL_MAX_ARRAY).max(1);
        let room = max_jobs.map_or(u32::MAX, |most| most.saturating_sub(self.facts.jobs));
        let (mut shapes, mut groups) = (Vec::new(), Vec::new());
        for (position, demand) in demands.iter().enumerate() {
            let seats = (room / demands.len() as u32).clamp(1, max_array);
            let shape = self.shape(demand.job, demand.runs.len() as u32, seats)?;
            let own = self.groups(position, demand, &shape, seats, ids);
            let offset = groups.len();
            groups.extend(own.into_iter().map(|group| WorkerGroup {
                follows: group.follows.map(|ahead| ahead + offset),
                ..group
            }));
            shapes.push(shape);
        }
        share_out(&mut groups, max_jobs.unwrap_or(u32::MAX));
        let cluster = ClusterPlan {
            worker_specs: shapes,
            groups,
            max_jobs,
            max_array,
            poll: self.rules.poll.unwrap_or(USUAL_POLL),
            submit_pause: self.rules.submit_pause.unwrap_or(Seconds(0.0)),
            purge: self.rules.purge.clone().filter(|purge| !purge.is_empty()),
            binary: Default::default(),
            is_offline: self.rules.internet == Some(false),
        };
        self.warn_of_cap(&cluster, room);
        Ok(cluster)
    }

    fn warn_of_cap(&mut self, cluster: &ClusterPlan, room: u32) {
        let needed = |group: &WorkerGroup| {
            cluster.worker_specs[group.job].workers_for(group.runs.len() as u32)
        };
        let needed = cluster.groups.iter().map(needed).fold(0, u32::saturating_add);
        if let Some(most) = cluster.max_jobs.filter(|_| needed > room) {
            self.warnings.push(format!(
                "this may need {}, and {} takes {} of yours at a time, with room for {} now; the \
                 rest, later pieces of a run too, are submitted as room comes free and a labq \
                 command looks, so keep `labq wait` going or call `labq status` now and then",
                count(needed, "Slurm job"),
                self.target,
                thousands(most.into()),
                thousands(room.into()),
            ));
        }
    }

    fn shape(&mut self, job: &Job, runs: u32, seats: u32) -> Result<WorkerSpec, UserError> {
        let mut shape = self.request(job, runs)?;
        let theirs = self.rules.options.clone().then(&job.sbatch);
        let named = theirs.value("time").and_then(read_time);
        let limit = named.or(self.limit(job, &shape.options.clone().then(&theirs)));
        let (most, run_sets) =
            (limit.map_or(f64::MAX, |limit| limit.0), runs.div_ceil(shape.runs_in_parallel));
        let need = self.need(job, limit, &theirs)?;
        if theirs.value("nodes").is_some_and(|nodes| nodes != "1") {
            self.warnings
                .push(format!("the runs of {} use only the first of its --nodes", job.name));
        }

        let mut wall = need.0;
        if job.resources.time.is_some() {
            let at_once =
                self.slots.map_or(seats, |slots| slots.div_ceil(shape.runs_in_parallel).min(seats));
            let wanted = run_sets.div_ceil(at_once).max(run_sets.min((SHORT / need.0) as u32));
            // Each run takes a moment more than its own time.
            let (each, retries) = (need.0 + 1.0, if need.0 < SHORT { job.retries } else { 0 });
            let fitting = (((most - SPARE_SECONDS) / each) as u32).max(1);
            let is_cut = job.resume.is_some() && need.0 + SPARE_SECONDS > most;
            shape.runs_in_series = if is_cut { 1 } else { wanted.clamp(1, fitting) };
            let sifting = job.each.as_ref().map_or(0, |_| SIFTING_ROUNDS);
            wall = f64::from(shape.runs_in_series.saturating_add(retries.max(sifting))) * each
                + SPARE_SECONDS;
        }
        // Slurm rounds up, and a limit that the user set need not be whole minutes.
        wall = named.map_or((wall / 60.0).ceil() * 60.0, |named| named.0).min(most);
        let piece = wall - STOP_SECONDS.min(wall / 10.0);
        if job.resume.is_some() && need.0 > piece {
            // A program may exit as soon as it is warned.
            let warning = job.resume.as_ref().and_then(|resume| resume.warning.as_ref());
            let lead = warning.map_or(0.0, |warning| warning.lead_within(Seconds(piece)).0);
            shape.segments = (need.0 / (piece - lead)).ceil() as u32;
        }
        // For what is lost between a checkpoint and a stop, and for retries: a worker has no time
        // for one of a long run, and may be unable to submit another.
        let is_long = shape.runs_in_series == 1 && (need.0 >= SHORT || wall >= most);
        if shape.segments > 1 || (is_long && run_sets <= MOST_CHAINS) {
            shape.extra_jobs = job.retries.min(MOST_SPARES) + u32::from(job.resume.is_some());
        }
        shape.segment =
            Some(Seconds(piece)).filter(|_| named.is_some() || !theirs.mentions("time"));
        check_lead(job, Seconds(piece.min(need.0)))?;
        if let Some(least) = self.rules.min_time.filter(|least| wall < least.0) {
            self.warnings.push(format!(
                "{} asks that jobs last {least} or more, except for tests, and those of {} ask for {}",
                self.target,
                job.name,
                Seconds(wall)
            ));
        }
        shape.options.set("time", write_time(Seconds(wall)));
        shape.options = shape.options.then(&theirs);
        Ok(shape)
    }

    /// The time of one run.
    fn need(
        &mut self,
        job: &Job,
        limit: Option<Seconds>,
        theirs: &SbatchOptions,
    ) -> Result<Seconds, UserError> {
        let limiter = match (theirs.value("time"), theirs.value("partition")) {
            (Some(_), _) => "the --time in `sbatch`".to_owned(),
            (None, Some(partition)) => format!("in the partition {partition}, {}", self.target),
            (None, None) => self.target.to_owned(),
        };
        match (job.resources.time, limit) {
            (Some(need), Some(limit)) if need.0 > limit.0 && job.resume.is_none() => {
                Err(UserError::new(
                    format!("{} needs {need}, and {limiter} allows {limit} for a job", job.name),
                    "if the program goes on from its own checkpoint, add resume = true, and labq cuts \
                 the run into pieces; otherwise lower `time`",
                ))
            }
            (Some(need), _) => Ok(need),
            (None, _) => {
                let usual = Seconds(limit.map_or(USUAL_TIME.0, |limit| limit.0.min(USUAL_TIME.0)));
                self.warnings.push(format!(
                    "{} names no `time`, so each of its Slurm jobs asks for {usual}",
                    job.name
                ));
                Ok(usual)
            }
        }
    }

    /// All but the time.
    pub(super) fn request(&mut self, job: &Job, runs: u32) -> Result<WorkerSpec, UserError> {
        let gpus = job.gpu.count.unwrap_or(0);
        let kind = if gpus > 0 { self.kind(job)? } else { GpuKind::default() };
        let mut width = job.pack.unwrap_or(1).min(runs.max(1));
        let mut held_gpus = gpus.saturating_mul(width);
        if let Some(per_node) = kind.per_node.filter(|&per_node| held_gpus > per_node) {
            return Err(UserError::new(
                format!(
                    "{} needs {} on one node, and those of {} have {per_node}",
                    job.name,
                    count(held_gpus, "GPU"),
                    self.target
                ),
                if width > 1 {
                    "lower `pack`"
                } else {
                    "ask for fewer GPUs; a run cannot span nodes"
                },
            ));
        }
        let is_whole = self.rules.whole_nodes.is_some_and(|from| from > 0 && held_gpus >= from);
        if let Some(per_node) = kind.per_node.filter(|_| is_whole) {
            (held_gpus, width) =
                (per_node, job.pack.unwrap_or(per_node / gpus).min(per_node / gpus));
            let idle = runs.div_ceil(width).saturating_mul(per_node) - runs.saturating_mul(gpus);
            if idle > 0 {
                self.warnings.push(format!(
                    "{} wants every GPU of a node used, and {} of {} would leave {} idle; make the \
                     number of runs a multiple of {width}, or change `gpus`",
                    self.target,
                    count(runs, "run"),
                    job.name,
                    count(idle, "GPU"),
                ));
            }
        }

        let per_gpu = self.rules.cpus_per_gpu.or(kind.cpus).unwrap_or(USUAL_CPUS_PER_GPU);
        let cpus = job.resources.cpus.unwrap_or(per_gpu.saturating_mul(gpus).max(1));
        let times = |size: Size, factor: u32| Size(size.0.saturating_mul(factor.into()));
        let memory = (job.resources.memory)
            .or(kind.memory.map(|memory| times(memory, gpus)))
            .or(self.rules.memory_per_cpu.map(|memory| times(memory, cpus)));
        let mut options = SbatchOptions::default();
        options.set("nodes", 1);
        options.set("cpus-per-task", cpus.saturating_mul(width));
        if let Some(memory) = memory {
            let mib = times(memory, width).0.div_ceil(1 << 20);
            options.set(
                "mem",
                if mib % 1024 == 0 { format!("{}G", mib / 1024) } else { format!("{mib}M") },
            );
        }
        if let Some(partition) = &kind.partition {
            options.set("partition", partition);
        }
        if gpus > 0 {
            let is_named = !kind.model.is_empty() && kind.partition.is_none();
            let wanted = if is_named {
                format!("{}:{held_gpus}", kind.model)
            } else {
                held_gpus.to_string()
            };
            match self.rules.gpu_option.as_deref() {
                None | Some("gres") => options.set("gres", format!("gpu:{wanted}")),
                Some(option) => options.set(option, wanted),
            }
        }
        Ok(WorkerSpec {
            options,
            runs_in_parallel: width,
            runs_in_series: 1,
            cpus,
            gpus,
            held_gpus,
            segment: None,
            segments: 1,
            extra_jobs: 0,
        })
    }

    fn partitions<'p>(&'p self, named: Option<&'p str>) -> impl Iterator<Item = &'p Partition> {
        self.facts.partitions.iter().filter(move |partition| match named {
            Some(names) => names.split(',').any(|name| name == partition.name),
            None => partition.is_default,
        })
    }

    fn limit(&self, job: &Job, options: &SbatchOptions) -> Option<Seconds> {
        let named = options.value("partition");
        // A site may send jobs on from its default partition, so a known limit is trusted over it.
        let partitions =
            self.partitions(named).filter(|_| named.is_some() || self.rules.max_time.is_none());
        let tried = self.tried_limits.iter().find(|(name, _)| *name == job.name);
        let limits = [self.rules.max_time, self.facts.max_time, tried.map(|&(_, limit)| limit)];
        let limits = limits.into_iter().chain(partitions.map(|partition| partition.max_time));
        limits.flatten().min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Those of the partition, or else all of the cluster's.
    pub(super) fn kinds_in<'p>(&'p self, theirs: &'p SbatchOptions) -> Vec<&'p GpuKind> {
        let own: Vec<_> =
            self.partitions(theirs.value("partition")).flat_map(|p| &p.kinds).collect();
        match own.is_empty() {
            true => self.facts.partitions.iter().flat_map(|partition| &partition.kinds).collect(),
            false => own,
        }
    }

    pub(super) fn kind(&mut self, job: &Job) -> Result<GpuKind, UserError> {
        let theirs = self.rules.options.clone().then(&job.sbatch);
        let found = self.kinds_in(&theirs);
        let filled = |kind: &GpuKind| match found.iter().find(|seen| seen.model == kind.model) {
            Some(seen) => kind.clone().or(seen),
            None => kind.clone(),
        };
        let mut known: Vec<GpuKind> = self.rules.gpus.iter().map(filled).collect();
        if job.gpu.models.is_empty() && known.is_empty() {
            // Any card may come, so ask for what goes with the least of them.
            known.push(GpuKind {
                per_node: found.iter().map(|kind| kind.per_node).max().flatten(),
                cpus: found.iter().map(|kind| kind.cpus).min().flatten(),
                memory: found.iter().map(|kind| kind.memory).min().flatten(),
                ..GpuKind::default()
            });
        }
        known.extend(found.iter().map(|&kind| kind.clone()));

        let fits = |kind: &&GpuKind| {
            let (name, memory) = (kind.model.clone(), kind.gpu_memory);
            let need =
                GpuNeed { memory: job.gpu.memory.filter(|_| memory.is_some()), ..job.gpu.clone() };
            let is_placed =
                self.rules.gpus.is_empty() || job.gpu.memory.is_none() || memory.is_some();
            is_placed && need.accepts(&Gpu { name, memory, ..Gpu::default() })
        };
        let exact = known.iter().filter(fits).find(|kind| job.gpu.models.contains(&kind.model));
        let mut models: Vec<&str> = known.iter().map(|kind| kind.model.as_str()).collect();
        models.sort_unstable();
        models.dedup();
        models.retain(|model| !model.is_empty());
        let kind = match (exact.or(known.iter().find(fits)), job.gpu.models.first()) {
            (Some(kind), _) => kind.clone(),
            (None, Some(model)) if models.is_empty() => {
                GpuKind { model: model.clone(), ..Default::default() }
            }
            (None, _) => {
                let asked = job.gpu.describe(job.gpu.count.unwrap_or(1));
                return Err(UserError::new(
                    format!(
                        "{} asks for {asked}, and {} has {}",
                        job.name,
                        self.target,
                        first_few(models, 8)
                    ),
                    format!(
                        "name one of those as `gpu_model` under [jobs.{}.on.{}]",
                        job.name, self.target
                    ),
                ));
            }
        };
        if job.gpu.memory.is_some() && kind.gpu_memory.is_none() && job.gpu.models.is_empty() {
            self.warnings.push(format!(
                "Slurm cannot be asked for the `gpu_memory` of {}; name a `gpu_model` that has it",
                job.name
            ));
        }
        Ok(kind)
    }

    /// Each `follows` counts from the first of these.
    fn groups(
        &self,
        job: usize,
        demand: &RunsToPlace<'_>,
        shape: &WorkerSpec,
        seats: u32,
        ids: &[&RunId],
    ) -> Vec<WorkerGroup> {
        let RunsToPlace { job: Job { name, resources, .. }, runs } = demand;
        let run_sets = (runs.len() as u32).div_ceil(shape.runs_in_parallel);
        let is_long =
            shape.runs_in_series == 1 && resources.time.is_some_and(|time| time.0 >= SHORT);
        let at_once = self.slots.map(|slots| (slots / shape.runs_in_parallel).max(1));
        // In one array, the pieces of all would be used up as soon as one run had ended.
        if shape.depth() > 1 || (is_long && run_sets <= MOST_NAMED && at_once.is_none()) {
            let own = |(position, first): (usize, u32)| {
                let runs = first..first.saturating_add(shape.runs_in_parallel).min(runs.end);
                let mut name = ids.get(first as usize).map_or(name.clone(), ToString::to_string);
                name.extend((runs.len() > 1).then(|| format!("+{}", runs.len() - 1)));
                let follows = at_once.and_then(|most| position.checked_sub(most as usize));
                WorkerGroup {
                    name,
                    job,
                    runs,
                    workers: shape.depth(),
                    share: 0,
                    at_once: Some(1),
                    follows,
                }
            };
            return runs
                .clone()
                .step_by(shape.runs_in_parallel as usize)
                .enumerate()
                .map(own)
                .collect();
        }
        let (name, runs) = (name.clone(), runs.clone());
        let workers = shape.workers_for(runs.len() as u32).max(run_sets.min(seats));
        vec![WorkerGroup { name, job, runs, workers, share: 0, at_once, follows: None }]
    }
}

fn least<const N: usize>(numbers: [Option<u32>; N]) -> Option<u32> {
    numbers.into_iter().flatten().min()
}

/// Every crew gets some of the room, or one that comes after another could not go on unattended.
fn share_out(groups: &mut [WorkerGroup], mut room: u32) {
    let mut by_size: Vec<&mut WorkerGroup> = groups.iter_mut().collect();
    by_size.sort_by_key(|group| group.workers);
    let all = by_size.len();
    for (position, group) in by_size.into_iter().enumerate() {
        group.share = group.workers.min(room / (all - position) as u32).max(1);
        room = room.saturating_sub(group.share);
    }
}

fn check_lead(job: &Job, attempt: Seconds) -> Result<(), UserError> {
    let lead = job.resume.as_ref().and_then(|resume| resume.warning.as_ref()?.lead);
    match lead.filter(|lead| lead.0 >= attempt.0) {
        None => Ok(()),
        Some(lead) => Err(UserError::new(
            format!(
                "{} is to be warned {lead} ahead, and each piece lasts only {attempt}",
                job.name
            ),
            "lower `signal_lead` to what saving takes",
        )),
    }
}
