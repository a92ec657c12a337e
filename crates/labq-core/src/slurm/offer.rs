//! Which GPU models a job could get on a cluster.

use super::ClusterPlanner;
use super::options::GPU_OPTIONS;
use super::resources::suits;
use crate::UserError;
use crate::gpu::GpuNeed;
use crate::job::Job;

/// The `sbatch` options with which the user picks nodes in a way that labq cannot follow.
const NODE_OPTIONS: [&str; 3] = ["constraint", "nodelist", "exclude"];

/// The GPU models that a job could get, by Slurm's names. An unnamed model has an empty name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AvailableGpus {
    /// The models that Slurm may give for the request as it is.
    pub possible: Vec<String>,
    /// The models that labq could ask for by name, within what the job says.
    pub choices: Vec<String>,
}

impl ClusterPlanner<'_> {
    /// Returns the GPU models that the job could get on this cluster.
    pub fn available_gpus(&mut self, job: &Job) -> Result<AvailableGpus, UserError> {
        // The site may send the job on to a partition with other GPUs than the default one has.
        self.ignores_limits |= self.choose_gpu_kind(job).is_err();
        let planned = self.choose_gpu_kind(job)?.model;
        let user_options = self.user_options(job);
        let asked = match GPU_OPTIONS.iter().find_map(|name| user_options.value(name)) {
            Some(value) => value.rsplit(':').nth(1).filter(|&model| model != "gpu").unwrap_or(""),
            None => &planned,
        };
        let found = self.gpu_kinds_for(job);
        let mut possible: Vec<String> = if asked.is_empty() && !found.is_empty() {
            found.iter().map(|kind| kind.model.clone()).collect()
        } else {
            vec![asked.to_owned()]
        };
        possible.sort();
        possible.dedup();

        let may_choose =
            !GPU_OPTIONS.iter().chain(&NODE_OPTIONS).any(|name| user_options.mentions(name));
        let known = self.config.gpus.iter().chain(found).map(|kind| kind.model.clone());
        let mut choices: Vec<String> = known
            .filter(|name| may_choose && !name.is_empty())
            .filter(|name| suits(name, &job.gpu.models))
            .collect();
        choices.retain(|model| self.resource_spec(&job.on_model(model), 1).is_ok());
        Ok(AvailableGpus { possible, choices })
    }
}

impl Job {
    /// Returns a copy of the job that asks for this GPU model only.
    pub fn on_model(&self, model: &str) -> Self {
        Self { gpu: GpuNeed { models: vec![model.to_owned()], ..self.gpu.clone() }, ..self.clone() }
    }
}
