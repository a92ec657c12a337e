//! Which GPUs, cores and memory a job's workers ask Slurm for.

use super::options::SbatchOptions;
use super::{ClusterPlanner, GpuKind, WorkerSpec};
use crate::UserError;
use crate::gpu::{Gpu, GpuNeed};
use crate::job::Job;
use crate::text::{count, first_few};
use crate::units::Size;

/// The cores for each GPU where nothing else sets them. One core would starve the GPU.
const DEFAULT_CPUS_PER_GPU: u32 = 4;

impl ClusterPlanner<'_> {
    /// Returns a worker spec that has all the resources except the time.
    pub(super) fn resource_spec(&mut self, job: &Job, runs: u32) -> Result<WorkerSpec, UserError> {
        let gpus = job.gpu.count.unwrap_or(0);
        let kind = if gpus > 0 { self.choose_gpu_kind(job)? } else { GpuKind::default() };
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
            width = job.pack.unwrap_or(per_node / gpus).min(per_node / gpus);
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

        let per_gpu = self.config.cpus_per_gpu.or(kind.cpus).unwrap_or(DEFAULT_CPUS_PER_GPU);
        let cpus = job.resources.cpus.unwrap_or(per_gpu.saturating_mul(gpus).max(1));
        let times = |size: Size, factor: u32| Size(size.0.saturating_mul(factor.into()));
        let memory = (job.resources.memory)
            .or(kind.memory.map(|memory| times(memory, gpus)))
            .or(self.config.memory_per_cpu.map(|memory| times(memory, cpus)));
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
            held_gpus,
            segment: None,
            segments: 1,
            extra_jobs: 0,
        })
    }

    /// Returns the partition's kinds of GPU, or else all of the cluster's.
    pub(super) fn gpu_kinds_in<'p>(&'p self, user_options: &'p SbatchOptions) -> Vec<&'p GpuKind> {
        let own: Vec<_> =
            self.partitions(user_options.value("partition")).flat_map(|p| &p.kinds).collect();
        if own.is_empty() {
            self.info.partitions.iter().flat_map(|partition| &partition.kinds).collect()
        } else {
            own
        }
    }

    /// Chooses the kind of GPU that the job asks Slurm for.
    pub(super) fn choose_gpu_kind(&mut self, job: &Job) -> Result<GpuKind, UserError> {
        let user_options = self.config.options.clone().overridden_by(&job.sbatch);
        let found = self.gpu_kinds_in(&user_options);
        let filled = |kind: &GpuKind| match found.iter().find(|seen| seen.model == kind.model) {
            Some(seen) => kind.clone().or(seen),
            None => kind.clone(),
        };
        let mut known: Vec<GpuKind> = self.config.gpus.iter().map(filled).collect();
        if job.gpu.models.is_empty() && known.is_empty() {
            // Slurm may give any GPU, so ask only for what goes with the smallest of them.
            known.push(GpuKind {
                per_node: found.iter().map(|kind| kind.per_node).max().flatten(),
                cpus: found.iter().map(|kind| kind.cpus).min().flatten(),
                memory: found.iter().map(|kind| kind.memory).min().flatten(),
                ..GpuKind::default()
            });
        }
        known.extend(found.iter().map(|&kind| kind.clone()));

        let fits = |kind: &&GpuKind| {
            let name = kind.model.clone();
            let memory = kind.gpu_memory;
            let needed_memory = if memory.is_some() { job.gpu.memory } else { None };
            let need = GpuNeed { memory: needed_memory, ..job.gpu.clone() };
            let is_memory_settled =
                self.config.gpus.is_empty() || job.gpu.memory.is_none() || memory.is_some();
            is_memory_settled && need.accepts(&Gpu { name, memory, ..Gpu::default() })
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
