//! The limits of partitions, QOS and accounts, and which of them hold for a job.
//!
//! By default Slurm accepts a job that exceeds them, even under `--test-only`, and never starts it.
//! The order of precedence is that of <https://slurm.schedmd.com/resource_limits.html>.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ClusterInfo;
use super::listing::Partition;
use super::options::SbatchOptions;
use crate::text::count;
use crate::units::{Seconds, Size};

/// The partitions, the QOS and the account of a job. An empty name leaves the choice open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// One name, or several with commas between them.
    pub partition: String,
    pub qos: String,
    pub account: String,
}

impl Route {
    pub fn of(options: &SbatchOptions) -> Self {
        let name = |option| options.value(option).unwrap_or_default().to_owned();
        Self { partition: name("partition"), qos: name("qos"), account: name("account") }
    }

    /// Whether a job on the other route is also on this one.
    pub fn includes(&self, other: &Self) -> bool {
        let agrees = |own: &str, other: &str| {
            own.is_empty() || other.split(',').any(|name| name.eq_ignore_ascii_case(own))
        };
        agrees(&self.partition, &other.partition)
            && agrees(&self.qos, &other.qos)
            && agrees(&self.account, &other.account)
    }
}

/// A limit on how many jobs a user may have in the queue. Each array element counts as one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobCap {
    pub jobs: u32,
    /// Only the jobs on this route count.
    pub route: Route,
}

/// Something that a job asks for an amount of. Memory is counted in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    Cpus,
    Memory,
    Gpus,
    Nodes,
}

impl Resource {
    pub fn describe(self, amount: u64) -> String {
        let number = u32::try_from(amount).unwrap_or(u32::MAX);
        match self {
            Self::Cpus => count(number, "core"),
            Self::Memory => format!("{} of memory", Size(amount)),
            Self::Gpus => count(number, "GPU"),
            Self::Nodes => count(number, "node"),
        }
    }
}

/// A limit on a resource. One job may not exceed it, even if it is meant for several together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimit {
    /// Slurm's name for the limit, such as `MaxTRESPerUser`.
    pub name: String,
    pub resource: Resource,
    pub most: u64,
}

/// The limits that a QOS or an association sets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub max_jobs: Option<u32>,
    pub max_time: Option<Seconds>,
    pub resources: Vec<ResourceLimit>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Qos {
    pub name: String,
    pub flags: Vec<String>,
    pub limits: Limits,
}

impl Qos {
    fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own.eq_ignore_ascii_case(flag))
    }
}

/// The user's membership of an account.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Association {
    pub account: String,
    /// It is empty unless the association is for one partition only.
    pub partition: String,
    pub default_qos: String,
    pub limits: Limits,
}

/// What the accounting database says about the user. It is empty where that cannot be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub default_account: String,
    pub associations: Vec<Association>,
    pub qualities: Vec<Qos>,
}

/// A partition's limits besides its time limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionRules {
    /// The QOS whose limits hold for all of its jobs.
    pub qos: String,
    /// The only QOS that its jobs may have. Any may if this is empty.
    pub allowed_qos: Vec<String>,
    pub denied_qos: Vec<String>,
    #[serde(default)]
    pub min_nodes: u32,
    pub resources: Vec<ResourceLimit>,
    pub max_memory_per_cpu: Option<Size>,
}

impl PartitionRules {
    fn admits(&self, qos: &str) -> bool {
        let is_among = |names: &[String]| names.iter().any(|name| name.eq_ignore_ascii_case(qos));
        if self.allowed_qos.is_empty() {
            !is_among(&self.denied_qos)
        } else {
            qos.is_empty() || is_among(&self.allowed_qos)
        }
    }
}

/// The most of a resource that a job may have on each of its nodes, or else the most nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ceiling {
    pub most: u64,
    /// The limit that sets it, as in `the MaxTRES of the QOS normal`.
    pub source: String,
}

/// The limits that hold for one job.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobLimits {
    pub max_time: Option<Seconds>,
    pub cap: Option<JobCap>,
    pub ceilings: BTreeMap<Resource, Ceiling>,
    pub max_memory_per_cpu: Option<Size>,
    /// Why the job may not use its partition at all.
    pub exclusion: Option<String>,
}

impl JobLimits {
    /// Returns the limits of a job that may run under these or under the others.
    fn or(mut self, other: Self) -> Self {
        match (&self.exclusion, &other.exclusion) {
            (_, Some(_)) => return self,
            (Some(_), None) => return other,
            (None, None) => {}
        }
        self.ceilings.retain(|resource, own| {
            let Some(theirs) = other.ceilings.get(resource) else { return false };
            if theirs.most > own.most {
                own.clone_from(theirs);
            }
            true
        });
        let memories = self.max_memory_per_cpu.zip(other.max_memory_per_cpu);
        Self {
            max_time: self.max_time.zip(other.max_time).map(|(a, b)| Seconds(a.0.max(b.0))),
            cap: self.cap.zip(other.cap).map(|(a, b)| if b.jobs > a.jobs { b } else { a }),
            max_memory_per_cpu: memories.map(|(a, b)| a.max(b)),
            ..self
        }
    }
}

/// One QOS or association whose limits hold for a job.
struct Layer<'a> {
    name: String,
    limits: &'a Limits,
    /// The jobs that count towards its cap.
    route: Route,
}

impl ClusterInfo {
    /// Returns the partitions in a list of names, or the default partition if that is empty.
    pub fn partitions_named(&self, names: &str) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(move |partition| match names {
            "" => partition.is_default,
            _ => names.split(',').any(|name| name == partition.name),
        })
    }

    /// Returns the limits of a job with this many nodes. Where several sets of limits may apply, the
    /// loosest counts.
    pub fn limits(&self, route: &Route, nodes: u32) -> JobLimits {
        let unknown = Partition::default();
        let mut partitions: Vec<&Partition> = self.partitions_named(&route.partition).collect();
        if partitions.is_empty() {
            partitions.push(&unknown);
        }
        let mut all = Vec::new();
        for partition in partitions {
            for association in self.policy.associations_for(&route.account, &partition.name) {
                all.push(self.policy.limits(partition, &association, &route.qos, nodes));
            }
        }
        all.into_iter().reduce(JobLimits::or).unwrap_or_default()
    }
}

impl Policy {
    /// Returns the associations that a job may be under. An unknown one has no limits.
    fn associations_for(&self, account: &str, partition: &str) -> Vec<Association> {
        let account = if account.is_empty() { &self.default_account } else { account };
        for partition in [partition, ""] {
            let fits = |it: &&Association| {
                it.partition == partition
                    && (account.is_empty() || it.account.eq_ignore_ascii_case(account))
            };
            let found: Vec<Association> = self.associations.iter().filter(fits).cloned().collect();
            if !found.is_empty() {
                return found;
            }
        }
        vec![Association::default()]
    }

    fn qos(&self, name: &str) -> Option<&Qos> {
        self.qualities.iter().find(|qos| qos.name.eq_ignore_ascii_case(name))
    }

    /// Returns the QOS and the association of a job. Of each limit, the first that is set counts.
    fn layers<'a>(
        &'a self,
        partition: &Partition,
        association: &'a Association,
        qos: Option<&'a Qos>,
    ) -> Vec<Layer<'a>> {
        let layer = |qos: &'a Qos, route| Layer {
            name: format!("the QOS {}", qos.name),
            limits: &qos.limits,
            route,
        };
        let in_partition = Route { partition: partition.name.clone(), ..Route::default() };
        let mut layers = Vec::new();
        layers.extend(self.qos(&partition.rules.qos).map(|qos| layer(qos, in_partition)));
        if let Some(qos) = qos {
            let position = if qos.has_flag("OverPartQOS") { 0 } else { layers.len() };
            layers
                .insert(position, layer(qos, Route { qos: qos.name.clone(), ..Route::default() }));
        }
        let Association { account, partition, limits, .. } = association;
        layers.push(Layer {
            name: format!("the account {account}"),
            limits,
            route: Route { account: account.clone(), partition: partition.clone(), qos: "".into() },
        });
        layers
    }

    fn limits(
        &self,
        partition: &Partition,
        association: &Association,
        named_qos: &str,
        nodes: u32,
    ) -> JobLimits {
        let qos_name = if named_qos.is_empty() { &association.default_qos } else { named_qos };
        let qos = self.qos(qos_name);
        let layers = self.layers(partition, association, qos);
        // A QOS that cannot be looked up may well have the flag.
        let lifts = |flag| qos.map_or(!qos_name.is_empty(), |qos| qos.has_flag(flag));

        let mut seen = BTreeSet::new();
        let mut holding: Vec<(&ResourceLimit, &str)> = Vec::new();
        for layer in &layers {
            let is_first =
                |limit: &&ResourceLimit| seen.insert((limit.name.clone(), limit.resource));
            let first = layer.limits.resources.iter().filter(is_first);
            holding.extend(first.map(|limit| (limit, layer.name.as_str())));
        }
        let partition_name = format!("the partition {}", partition.name);
        let holds =
            |it: &&ResourceLimit| it.resource != Resource::Nodes || !lifts("PartitionMaxNodes");
        let of_partition = partition.rules.resources.iter().filter(holds);
        holding.extend(of_partition.map(|limit| (limit, partition_name.as_str())));

        let own_time = layers.iter().find_map(|layer| layer.limits.max_time);
        let partition_time = partition.max_time.filter(|_| !lifts("PartitionTimeLimit"));
        let min_nodes = partition.rules.min_nodes;
        let exclusion = if !partition.rules.admits(qos_name) {
            Some(format!("{partition_name} takes no job of the QOS {qos_name}"))
        } else if nodes < min_nodes && !lifts("PartitionMinNodes") {
            Some(format!("{partition_name} takes only jobs with {min_nodes} nodes or more"))
        } else {
            None
        };
        JobLimits {
            max_time: shortest([own_time, partition_time]),
            cap: layers.iter().find_map(|layer| {
                Some(JobCap { jobs: layer.limits.max_jobs?, route: layer.route.clone() })
            }),
            ceilings: ceilings(&holding, nodes),
            max_memory_per_cpu: partition.rules.max_memory_per_cpu,
            exclusion,
        }
    }
}

/// Returns the lowest ceiling of each resource, from limits and the names of those who set them.
fn ceilings(limits: &[(&ResourceLimit, &str)], nodes: u32) -> BTreeMap<Resource, Ceiling> {
    let mut ceilings: BTreeMap<Resource, Ceiling> = BTreeMap::new();
    for (ResourceLimit { name, resource, most }, owner) in limits {
        let is_for_all_nodes = *resource != Resource::Nodes && !name.ends_with("PerNode");
        let most = if is_for_all_nodes { most / u64::from(nodes.max(1)) } else { *most };
        if ceilings.get(resource).is_none_or(|known| most < known.most) {
            ceilings.insert(*resource, Ceiling { most, source: format!("the {name} of {owner}") });
        }
    }
    ceilings
}

pub(super) fn shortest<const N: usize>(limits: [Option<Seconds>; N]) -> Option<Seconds> {
    limits.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0))
}
