//! What a cluster allows: as its profile and the target say, and as Slurm itself does.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::limits::{Policy, Route};
use super::options::SbatchOptions;
use crate::units::{Seconds, Size};

/// The keys of a Slurm target, which a site's profile has too.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterConfig {
    pub site: Option<String>,
    /// Which of the site's clusters is meant, unless it is that of the login node.
    pub cluster: Option<String>,
    /// The options for every `sbatch`, including `account` and `partition`.
    pub options: SbatchOptions,
    pub max_time: Option<Seconds>,
    pub min_time: Option<Seconds>,
    pub max_jobs: Option<u32>,
    pub max_array: Option<u32>,
    /// Requests for this many GPUs or more get a whole node. Zero means never.
    pub whole_nodes: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub memory_per_cpu: Option<Size>,
    /// The `sbatch` option that asks for GPUs: `gres` or `gpus-per-node`.
    pub gpu_option: Option<String>,
    /// The cluster's kinds of GPU. A job that names no model takes the first.
    pub gpus: Vec<GpuKind>,
    /// What becomes of files that stay in the work folder. It is empty where they are kept.
    pub purge: Option<String>,
    /// Whether jobs can reach the internet.
    pub internet: Option<bool>,
    pub poll: Option<Seconds>,
    pub submit_pause: Option<Seconds>,
}

/// One GPU model of a cluster, and the resources that go with it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuKind {
    /// Slurm's name for the model. It is empty where the cluster does not name its GPUs.
    pub model: String,
    pub per_node: Option<u32>,
    /// The node's cores that go with each GPU.
    pub cpus: Option<u32>,
    /// The node's memory that goes with each GPU.
    pub memory: Option<Size>,
    pub gpu_memory: Option<Size>,
    /// The partition to ask for, where that selects the model instead of its name.
    pub partition: Option<String>,
}

impl ClusterConfig {
    /// Returns these settings, with those of `fallback` wherever these are unset.
    pub fn or(self, fallback: Self) -> Self {
        let mut gpus = fallback.gpus;
        for own in self.gpus {
            match gpus.iter_mut().find(|known| known.model == own.model) {
                Some(known) => *known = own.or(known),
                None => gpus.push(own),
            }
        }
        Self {
            site: self.site,
            cluster: self.cluster,
            options: fallback.options.overridden_by(&self.options),
            max_time: self.max_time.or(fallback.max_time),
            min_time: self.min_time.or(fallback.min_time),
            max_jobs: self.max_jobs.or(fallback.max_jobs),
            max_array: self.max_array.or(fallback.max_array),
            whole_nodes: self.whole_nodes.or(fallback.whole_nodes),
            cpus_per_gpu: self.cpus_per_gpu.or(fallback.cpus_per_gpu),
            memory_per_cpu: self.memory_per_cpu.or(fallback.memory_per_cpu),
            gpu_option: self.gpu_option.or(fallback.gpu_option),
            gpus,
            purge: self.purge.or(fallback.purge),
            internet: self.internet.or(fallback.internet),
            poll: self.poll.or(fallback.poll),
            submit_pause: self.submit_pause.or(fallback.submit_pause),
        }
    }
}

impl GpuKind {
    /// Returns how many sevenths of a GPU a MIG slice has, going by a name such as `a100_3g.20gb`.
    pub fn sevenths_of_slice(model: &str) -> Option<u32> {
        let model = model.to_lowercase();
        let words: Vec<&str> = model.split(['_', '-', '.', ':']).collect();
        words.windows(2).find_map(|pair| {
            let digit = pair[0].strip_suffix('g')?.chars().last()?.to_digit(8)?;
            pair[1].starts_with(|c: char| c.is_ascii_digit()).then_some(digit)
        })
    }

    pub fn is_slice(&self) -> bool {
        Self::sevenths_of_slice(&self.model).is_some()
    }

    pub(super) fn or(self, fallback: &Self) -> Self {
        Self {
            model: self.model,
            per_node: self.per_node.or(fallback.per_node),
            cpus: self.cpus.or(fallback.cpus),
            memory: self.memory.or(fallback.memory),
            gpu_memory: self.gpu_memory.or(fallback.gpu_memory),
            partition: self.partition.or_else(|| fallback.partition.clone()),
        }
    }
}

/// What the cluster said of itself. Any of it may be missing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterInfo {
    pub partitions: Vec<super::listing::Partition>,
    pub max_array: Option<u32>,
    /// The cap on jobs with the target's own options. The client fills it in.
    pub max_jobs: Option<u32>,
    /// How many jobs the user has in the queue.
    pub jobs: u32,
    /// The same, for each route that has any.
    #[serde(default)]
    pub jobs_by_route: Vec<(Route, u32)>,
    #[serde(default)]
    pub policy: Policy,
    /// The options that the user's `SBATCH_` variables give.
    #[serde(default)]
    pub default_options: SbatchOptions,
    /// The cluster that the target or the user's variables name.
    #[serde(default)]
    pub cluster: Option<String>,
    /// The first of the folders that were asked about that exists.
    pub work: Option<PathBuf>,
}

impl ClusterInfo {
    /// Returns the cap on the jobs of a target with these settings, if they add no options.
    pub fn max_jobs_of(&self, config: &ClusterConfig) -> Option<u32> {
        let options = self.default_options.clone().overridden_by(&config.options);
        let cap = self.limits(&Route::of(&options), 1).cap;
        cap.map(|cap| cap.jobs).into_iter().chain(config.max_jobs).min()
    }
}
