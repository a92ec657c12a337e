//! Which GPUs, cores and memory a job's workers ask Slurm for.

use super::limits::Resource;
use super::listing::Partition;
use super::options::SbatchOptions;
use super::{ClusterPlanner, GpuKind, WorkerSpec};
use crate::UserError;
use crate::gpu::{Gpu, GpuNeed, is_model};
use crate::job::Job;
use crate::text::{count, first_few};
use crate::units::Size;

/// The cores for each GPU where nothing else sets them. One core would starve the GPU.
const DEFAULT_CPUS_PER_GPU: u32 = 4;

impl<'a> ClusterPlanner<'a> {
    /// Returns a worker spec that has all the resources except the time.
    pub(super) fn resource_spec(&mut self, job: &Job, runs: u32) -> Result<WorkerSpec, UserError> {
        let gpus = job.gpu.count.unwrap_or(0);
        let kind = if gpus > 0 { self.choose_gpu_kind(job)? } else { GpuKind::default() };
        let per_gpu = job.gpu.runs_per_gpu();
        let usual_width = per_gpu.min(self.slots_for(job).unwrap_or(u32::MAX));
        let mut width = job.pack.unwrap_or(usual_width).min(runs.max(1));
        let gpus_for = |runs: u32| gpus.saturating_mul(runs.div_ceil(per_gpu));
        let mut held_gpus = gpus_for(width);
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
                    "`gpus` is for each node: ask for fewer, and for more `nodes`"
                },
            ));
        }
        let takes_whole_node =
            self.config.whole_nodes.is_some_and(|from| from > 0 && held_gpus >= from);
        if takes_whole_node
            && job.spans_nodes()
            && let Some(per_node) = kind.per_node
        {
            held_gpus = per_node;
            if gpus < per_node {
                self.warnings.push(format!(
                    "{} wants every GPU of a node used, and {} would leave {} idle on each; set \
                     gpus = {per_node}",
                    self.target,
                    job.name,
                    count(per_node - gpus, "GPU"),
                ));
            }
        } else if takes_whole_node && let Some(per_node) = kind.per_node {
            held_gpus = per_node;
            let most = (per_node / gpus).saturating_mul(per_gpu);
            width = job.pack.unwrap_or(most).min(most);
            let idle = runs.div_ceil(width).saturating_mul(per_node).saturating_sub(gpus_for(runs));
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

        let (cpus, memory) = self.cpus_and_memory(job, &kind, width);
        let mut options = SbatchOptions::default();
        options.set("nodes", job.node_count());
        if job.spans_nodes() {
            options.set("ntasks-per-node", 1);
        }
        options.set("cpus-per-task", cpus.saturating_mul(width));
        if let Some(memory) = memory {
            let mib = times(memory, width).0.div_ceil(1 << 20);
            options.set(
                "mem",
                if mib.is_multiple_of(1024) {
                    format!("{}G", mib / 1024)
                } else {
                    format!("{mib}M")
                },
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
            match self.config.gpu_option.as_deref() {
                None | Some("gres") => options.set("gres", format!("gpu:{wanted}")),
                // `--gpus` counts those of all nodes together.
                Some(_) if job.spans_nodes() => options.set("gpus-per-node", wanted),
                Some(option) => options.set(option, wanted),
            }
        }
        Ok(WorkerSpec {
            options,
            runs_in_parallel: width,
            runs_in_series: 1,
            cpus,
            gpus,
            runs_per_gpu: (per_gpu > 1).then_some(per_gpu),
            held_gpus,
            segment: None,
            segments: 1,
            extra_jobs: 0,
            job_cap: None,
            slots: self.slots_for(job),
        })
    }

    /// Returns the cores and the memory of each of `width` parallel runs. What the job leaves open
    /// goes with its GPUs, as far as the limits allow.
    fn cpus_and_memory(&self, job: &Job, kind: &GpuKind, width: u32) -> (u32, Option<Size>) {
        let gpus = job.gpu.count.unwrap_or(0);
        let mut options = SbatchOptions::default();
        if let Some(partition) = &kind.partition {
            options.set("partition", partition);
        }
        let limits = self.limits(job, &options.overridden_by(&self.user_options(job)));
        let most = |resource| {
            let ceiling = limits.ceilings.get(&resource);
            ceiling.map_or(u64::MAX, |ceiling| ceiling.most / u64::from(width.max(1)))
        };
        let cutback = self.trial_results(job).cutback;

        let per_gpu = self.config.cpus_per_gpu.or(kind.cpus).unwrap_or(DEFAULT_CPUS_PER_GPU);
        let sharers = job.gpu.runs_per_gpu();
        let usual_cpus = per_gpu.saturating_mul(gpus) / sharers;
        let allowed_cpus = u64::from(usual_cpus).min(most(Resource::Cpus)) as u32;
        let asked_per_gpu =
            self.user_options(job).value("cpus-per-gpu").and_then(|it| it.parse().ok());
        let of_run = |each: u32| (each.saturating_mul(gpus.max(1)) / sharers).max(1);
        let asked = job.resources.cpus.or(asked_per_gpu.map(of_run));
        let cpus = asked.unwrap_or((allowed_cpus >> cutback.halvings).max(1));
        if job.resources.memory.is_some() || cutback.omits_memory {
            return (cpus, job.resources.memory);
        }
        // For more memory than this, Slurm would add cores.
        let with_cpus = limits.max_memory_per_cpu.map_or(u64::MAX, |each| times(each, cpus).0);
        let of_run = |each| Size((times(each, gpus).0 / u64::from(sharers)) >> cutback.halvings);
        let of_gpus = kind.memory.map(of_run);
        let usual = of_gpus.or(self.config.memory_per_cpu.map(|memory| times(memory, cpus)));
        let allowed_mib = most(Resource::Memory).min(with_cpus) >> 20;
        (cpus, usual.map(|memory| memory.min(Size(allowed_mib.max(1) << 20))))
    }

    /// Returns the kinds of GPU in the job's partition, or else all that the cluster shows.
    pub(super) fn gpu_kinds_for(&self, job: &Job) -> Vec<&'a GpuKind> {
        self.gpu_partitions(job).into_iter().flat_map(|partition| &partition.kinds).collect()
    }

    fn gpu_partitions(&self, job: &Job) -> Vec<&'a Partition> {
        let route = self.route(job, &self.user_options(job));
        let own: Vec<_> = self.info.partitions_named(&route.partition).collect();
        let may_be_any = self.ignores_limits && route.partition.is_empty();
        if !may_be_any && own.iter().any(|partition| !partition.kinds.is_empty()) {
            own
        } else {
            self.info.partitions.iter().filter(|partition| !partition.is_hidden).collect()
        }
    }

    /// Chooses the kind of GPU that the job asks Slurm for.
    pub(super) fn choose_gpu_kind(&mut self, job: &Job) -> Result<GpuKind, UserError> {
        let found = self.gpu_kinds_for(job);
        // Slurm may have a longer name for a model than the target or its profile has.
        let filled = |kind: &GpuKind| {
            let exact = found.iter().find(|seen| seen.model == kind.model);
            let models = std::slice::from_ref(&kind.model);
            match exact.or(found.iter().find(|seen| suits(&seen.model, models))) {
                Some(seen) => GpuKind { model: seen.model.clone(), ..kind.clone().or(seen) },
                None => kind.clone(),
            }
        };
        let mut known: Vec<GpuKind> = self.config.gpus.iter().map(filled).collect();
        if job.gpu.models.is_empty() && known.is_empty() {
            // Slurm may give any GPU, so ask only for what goes with the smallest of them. A slice's
            // share would starve a whole one.
            let has_whole = found.iter().any(|kind| !kind.is_slice());
            let counted = || found.iter().filter(|kind| !has_whole || !kind.is_slice());
            let per_node = self.gpu_partitions(job).iter().map(|it| it.gpus_per_node).max();
            known.push(GpuKind {
                per_node: per_node.filter(|&gpus| gpus > 0),
                cpus: counted().map(|kind| kind.cpus).min().flatten(),
                memory: counted().map(|kind| kind.memory).min().flatten(),
                ..GpuKind::default()
            });
        }
        known.extend(found.iter().map(|&kind| kind.clone()));

        let fits = |kind: &&GpuKind| {
            let memory = kind.gpu_memory;
            let needed_memory = if memory.is_some() { job.gpu.memory } else { None };
            let need = GpuNeed { memory: needed_memory, ..GpuNeed::default() };
            let is_memory_settled =
                self.config.gpus.is_empty() || job.gpu.memory.is_none() || memory.is_some();
            is_memory_settled
                && suits(&kind.model, &job.gpu.models)
                && need.accepts(&Gpu { memory, ..Gpu::default() })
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
}

fn times(size: Size, factor: u32) -> Size {
    Size(size.0.saturating_mul(factor.into()))
}

/// Whether the GPU that Slurm calls `name` is one of the models, or there are none. A MIG slice is
/// not the model that it is a part of.
pub(super) fn suits(name: &str, models: &[String]) -> bool {
    let is_slice = |name: &str| GpuKind::sevenths_of_slice(name).is_some();
    let is_meant = |model: &String| is_model(name, model) && is_slice(name) == is_slice(model);
    models.is_empty() || models.iter().any(is_meant)
}
