//! What the options of one job add up to.

use labq_core::units::{Seconds, Size};

use super::getopt::Given;
use super::values;

/// The options of one job, or of one component of a heterogeneous job.
#[derive(Debug, Clone, Default)]
pub struct SbatchRequest {
    /// The options, in the order in which sbatch applies them.
    pub given: Vec<Given>,
}

/// The GPUs that one option asks for.
#[derive(Debug, Clone, Copy)]
pub struct GpuRequest<'a> {
    pub given: &'a Given,
    pub model: Option<&'a str>,
    pub count: u64,
}

pub const GPU_OPTIONS: [&str; 5] =
    ["gres", "gpus-per-node", "gpus", "gpus-per-task", "gpus-per-socket"];
pub const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

impl SbatchRequest {
    /// Returns the option of this name. Of repeats, the last wins.
    pub fn get(&self, name: &str) -> Option<&Given> {
        self.given.iter().rfind(|given| given.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.get(name).map(Given::text)
    }

    /// Returns the option's value, if that is a number above 0.
    pub fn number(&self, name: &str) -> Option<u64> {
        values::number(self.value(name)?).filter(|&number| number > 0)
    }

    pub fn time(&self) -> Option<Seconds> {
        values::time(self.value("time")?)
    }

    /// Returns the least and the most nodes, if `--nodes` is given. sbatch takes no more nodes than
    /// there are tasks.
    pub fn nodes(&self) -> Option<(u64, u64)> {
        let (least, most) = values::nodes(self.value("nodes")?).filter(|&(least, _)| least > 0)?;
        let tasks = self.number("ntasks").unwrap_or(u64::MAX);
        Some((least.min(tasks), most.min(tasks)))
    }

    pub fn node_count(&self) -> u64 {
        self.nodes().map_or(1, |(least, _)| least)
    }

    /// Returns whether sbatch 22.05 works out a number of tasks. These are its rules as observed.
    pub fn counts_tasks(&self) -> bool {
        let is_range = self.nodes().is_some_and(|(least, most)| least < most);
        let has_layout = self.value("extra-node-info").is_some_and(|layout| layout.contains(':'))
            || (self.has("sockets-per-node") && self.has("cores-per-socket"));
        let parts = ["sockets-per-node", "cores-per-socket", "threads-per-core", "extra-node-info"];
        let one_per_node = self.has("nodes")
            && (!self.has("cpus-per-task") || parts.iter().any(|name| self.has(name)));
        self.has("ntasks")
            || (!is_range && (self.has("ntasks-per-node") || has_layout || one_per_node))
    }

    pub fn tasks(&self) -> u64 {
        let per_node = self.number("ntasks-per-node").unwrap_or(1);
        self.number("ntasks").unwrap_or(per_node.saturating_mul(self.node_count()))
    }

    pub fn tasks_per_node(&self) -> u64 {
        self.number("ntasks-per-node").unwrap_or(self.tasks().div_ceil(self.node_count()))
    }

    /// Returns the GPUs that the option of this name asks for.
    pub fn gpus_in(&self, name: &str) -> Option<GpuRequest<'_>> {
        let given = self.get(name)?;
        let items = given.text().split(',');
        let parts = items.filter_map(|item| match name {
            "gres" => values::gpu_part(item),
            _ => Some(item),
        });
        let (model, count) = parts.filter_map(values::gpus).next_back()?;
        (count > 0).then_some(GpuRequest { given, model, count })
    }

    /// Returns the GPUs on each node, assuming that the tasks are spread evenly.
    pub fn gpus(&self) -> Option<GpuRequest<'_>> {
        let gpus = GPU_OPTIONS.iter().find_map(|name| self.gpus_in(name))?;
        let count = match gpus.given.name {
            "gpus" => gpus.count.div_ceil(self.node_count()),
            "gpus-per-task" => gpus.count.saturating_mul(self.tasks_per_node()),
            "gpus-per-socket" => {
                gpus.count.saturating_mul(self.number("sockets-per-node").unwrap_or(1))
            }
            _ => gpus.count,
        };
        Some(GpuRequest { count, ..gpus })
    }

    /// Returns the cores on each node.
    pub fn cpus(&self) -> u64 {
        let cpus = match self.number("cpus-per-gpu").zip(self.gpus()) {
            Some((each, gpus)) => each.saturating_mul(gpus.count),
            None => self.number("cpus-per-task").unwrap_or(1).saturating_mul(self.tasks_per_node()),
        };
        cpus.max(self.number("mincpus").unwrap_or(1))
    }

    /// Returns the memory option, and the memory on each node. Zero means all that the node has.
    pub fn memory(&self) -> Option<(&Given, Size)> {
        let given = MEMORY_OPTIONS.iter().find_map(|name| self.get(name))?;
        let shares = match given.name {
            "mem-per-cpu" => self.cpus(),
            "mem-per-gpu" => self.gpus()?.count,
            _ => 1,
        };
        Some((given, Size(values::memory(given.text())?.0.saturating_mul(shares))))
    }
}
