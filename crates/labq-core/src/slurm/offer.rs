//! Which models of card a job could get on a cluster.

use super::ClusterPlanner;
use crate::UserError;
use crate::gpu::{Gpu, GpuNeed};
use crate::job::Job;

/// Each takes `[gpu:][MODEL:]COUNT`, and replaces labq's own request.
const GPU_OPTIONS: [&str; 4] = ["gres", "gpus", "gpus-per-node", "gpus-per-task"];
/// With these the user picks nodes in a way that labq cannot follow.
const NODE_OPTIONS: [&str; 3] = ["constraint", "nodelist", "exclude"];

/// Slurm's names. Cards that have none have an empty one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AvailableGpus {
    /// What Slurm may give for the request as it is.
    pub possible: Vec<String>,
    /// What labq could ask for by name, within what the job says.
    pub choices: Vec<String>,
}

impl ClusterPlanner<'_> {
    pub fn offer(&mut self, job: &Job) -> Result<AvailableGpus, UserError> {
        let (planned, theirs) =
            (self.kind(job)?.model, self.rules.options.clone().then(&job.sbatch));
        let asked = match GPU_OPTIONS.iter().find_map(|name| theirs.value(name)) {
            Some(value) => value.rsplit(':').nth(1).filter(|&model| model != "gpu").unwrap_or(""),
            None => &planned,
        };
        let found = self.kinds_in(&theirs);
        let mut possible: Vec<String> = match asked.is_empty() && !found.is_empty() {
            true => found.iter().map(|kind| kind.model.clone()).collect(),
            false => vec![asked.to_owned()],
        };
        possible.sort();
        possible.dedup();

        let is_free = !GPU_OPTIONS.iter().chain(&NODE_OPTIONS).any(|name| theirs.mentions(name));
        let known = self.rules.gpus.iter().chain(found).map(|kind| kind.model.clone());
        let by_name = GpuNeed { memory: None, ..job.gpu.clone() };
        let mut choices: Vec<String> = known
            .filter(|name| is_free && !name.is_empty())
            .filter(|name| by_name.accepts(&Gpu { name: name.clone(), ..Gpu::default() }))
            .collect();
        choices.retain(|model| self.request(&job.on_model(model), 1).is_ok());
        Ok(AvailableGpus { possible, choices })
    }
}

impl Job {
    pub fn on_model(&self, model: &str) -> Self {
        Self { gpu: GpuNeed { models: vec![model.to_owned()], ..self.gpu.clone() }, ..self.clone() }
    }
}
