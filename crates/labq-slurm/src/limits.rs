//! The limits that `sacctmgr` and `scontrol` print.

use std::collections::HashMap;

use labq_core::slurm::limits::{Association, Limits, PartitionRules, Qos, Resource, ResourceLimit};
use labq_core::slurm::options::{read_memory, read_time};
use labq_core::units::Size;

/// Each format has its own columns, then the cap on jobs and the time limit, and then limits on
/// resources in the order of [`RESOURCE_LIMITS`].
pub const ASSOCIATION_FORMAT: &str =
    "format=Account,Partition,DefaultQOS,QOS,MaxSubmit,MaxWall,MaxTRES,MaxTRESPerNode,GrpTRES";
pub const QOS_FORMAT: &str =
    "format=Name,Flags,MaxSubmitPU,MaxWall,MaxTRES,MaxTRESPerNode,GrpTRES,MaxTRESPU,MaxTRESPA";
const RESOURCE_LIMITS: [&str; 5] =
    ["MaxTRESPerJob", "MaxTRESPerNode", "GrpTRES", "MaxTRESPerUser", "MaxTRESPerAccount"];

/// The `Name=value` pairs on a line of `scontrol --oneliner`.
struct Fields<'a>(HashMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    fn of(line: &'a str) -> Self {
        // A node's last fields are free text, so the first of a name counts.
        Self(line.split(' ').rev().filter_map(|pair| pair.split_once('=')).collect())
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied().filter(|text| !["ALL", "N/A", "(null)"].contains(text))
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.text(name)?.parse().ok()
    }

    fn memory(&self, name: &str) -> Option<u64> {
        read_memory(self.text(name)?).filter(|&bytes| bytes > 0)
    }
}

fn names(list: &str) -> Vec<String> {
    list.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// Reads lines in [`ASSOCIATION_FORMAT`].
pub fn read_associations(text: &str) -> Vec<Association> {
    let association = |line: &str| {
        let columns: Vec<&str> = line.split('|').collect();
        let (&[account, partition, default, allowed], limits) = columns.split_first_chunk()?;
        // Without a default, Slurm takes the only QOS that is allowed, or else `normal`.
        let implied = if allowed.contains(',') { "normal" } else { allowed };
        Some(Association {
            account: account.to_owned(),
            partition: partition.to_owned(),
            default_qos: if default.is_empty() { implied } else { default }.to_owned(),
            limits: read_limits(limits)?,
        })
    };
    text.lines().filter_map(association).collect()
}

/// Reads lines in [`QOS_FORMAT`].
pub fn read_qualities(text: &str) -> Vec<Qos> {
    let qos = |line: &str| {
        let columns: Vec<&str> = line.split('|').collect();
        let (&[name, flags], limits) = columns.split_first_chunk()?;
        Some(Qos { name: name.to_owned(), flags: names(flags), limits: read_limits(limits)? })
    };
    text.lines().filter_map(qos).collect()
}

fn read_limits(columns: &[&str]) -> Option<Limits> {
    let (&[jobs, time], lists) = columns.split_first_chunk()?;
    let mut resources = Vec::new();
    for (name, list) in RESOURCE_LIMITS.into_iter().zip(lists) {
        let amounts = list.split(',').filter_map(read_amount);
        resources.extend(amounts.map(|(resource, most)| limit(name, resource, most)));
    }
    Some(Limits { max_jobs: jobs.parse().ok(), max_time: read_time(time), resources })
}

/// Reads an item of a list such as `cpu=8,mem=62.50G,gres/gpu=2`.
fn read_amount(item: &str) -> Option<(Resource, u64)> {
    Some(match item.split_once('=')? {
        ("mem", amount) => (Resource::Memory, read_memory(amount)?),
        ("cpu", amount) => (Resource::Cpus, amount.parse().ok()?),
        ("gres/gpu", amount) => (Resource::Gpus, amount.parse().ok()?),
        ("node", amount) => (Resource::Nodes, amount.parse().ok()?),
        _ => return None,
    })
}

fn limit(name: &str, resource: Resource, most: u64) -> ResourceLimit {
    ResourceLimit { name: name.to_owned(), resource, most }
}

/// Reads `scontrol --oneliner show partition`, and returns each partition's rules by its name.
pub fn read_partition_rules(text: &str) -> HashMap<&str, PartitionRules> {
    let partition = |line| {
        let fields = Fields::of(line);
        let counted = |name, resource| Some(limit(name, resource, fields.number(name)?.into()));
        let resources = [
            counted("MaxNodes", Resource::Nodes),
            counted("MaxCPUsPerNode", Resource::Cpus),
            fields.memory("MaxMemPerNode").map(|it| limit("MaxMemPerNode", Resource::Memory, it)),
        ];
        let rules = PartitionRules {
            qos: fields.text("QoS").unwrap_or_default().to_owned(),
            allowed_qos: names(fields.text("AllowQos").unwrap_or_default()),
            denied_qos: names(fields.text("DenyQos").unwrap_or_default()),
            min_nodes: fields.number("MinNodes").unwrap_or(0),
            resources: resources.into_iter().flatten().collect(),
            max_memory_per_cpu: fields.memory("MaxMemPerCPU").map(Size),
        };
        Some((fields.text("PartitionName")?, rules))
    };
    text.lines().filter_map(partition).collect()
}

/// The part of a node that is set aside for its system, and that no job can have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SetAside {
    pub cpus: u32,
    pub memory_mib: u32,
}

/// Reads `scontrol --oneliner show node`, and returns what each node sets aside by its name.
pub fn read_set_aside(text: &str) -> HashMap<&str, SetAside> {
    let node = |line| {
        let fields = Fields::of(line);
        let threads = fields.number("ThreadsPerCore").unwrap_or(1);
        // Releases before 22.05 have no `CPUEfctv`.
        let cpus = match fields.number("CPUTot").zip(fields.number("CPUEfctv")) {
            Some((all, usable)) => all.saturating_sub(usable),
            None => fields.number("CoreSpecCount").unwrap_or(0).saturating_mul(threads),
        };
        let memory_mib = fields.number("MemSpecLimit").unwrap_or(0);
        Some((fields.text("NodeName")?, SetAside { cpus, memory_mib }))
    };
    text.lines().filter_map(node).collect()
}
