//! The partitions of a Slurm cluster, and how busy they are.

use labq_advice::sites;
use labq_core::config::RemoteTarget;
use labq_core::slurm::ClusterInfo;
use labq_core::slurm::listing::Partition;
use labq_ssh::Ssh;
use serde_json::{Value as Json, json};

/// What one cluster has reported, or why it could not be asked.
pub struct ClusterRow<'a> {
    pub target: &'a RemoteTarget,
    pub info: labq_store::Result<ClusterInfo>,
}

/// Asks the clusters among `targets`.
pub fn clusters<'a>(targets: &'a [Option<RemoteTarget>], ssh: &Ssh) -> Vec<ClusterRow<'a>> {
    let mut rows = Vec::new();
    for target in targets.iter().flatten() {
        let Some((login, config)) = target.login_node() else { continue };
        let site = sites::profile(config).map_err(Into::into);
        let mut info = site.and_then(|site| ssh.query_cluster_info(login, &site));
        if let Ok(info) = &mut info {
            let options = info.default_options.clone().overridden_by(&config.options);
            let named: Vec<&str> = options.value("partition").unwrap_or("").split(',').collect();
            info.partitions.retain(|it| !it.is_hidden || named.contains(&it.name.as_str()));
        }
        rows.push(ClusterRow { target, info });
    }
    rows
}

impl ClusterRow<'_> {
    /// Returns the name of the login node.
    pub fn login(&self) -> &str {
        self.target.hosts.first().map_or("", |host| host.name())
    }

    pub fn to_json(&self) -> Json {
        let partition = |partition: &Partition| {
            json!({
                "name": partition.name, "default": partition.is_default, "max_time": partition.max_time,
                "nodes": partition.nodes, "idle_nodes": partition.idle_nodes, "down_nodes": partition.down_nodes,
                "gpu_models": gpu_models(partition), "gpus": partition.gpus, "free_gpus": partition.free_gpus,
            })
        };
        let info = self.info.as_ref().ok();
        json!({
            "target": self.target.name, "name": self.login(),
            "state": if info.is_some() { "ok" } else { "unreachable" },
            "cause": self.info.as_ref().err().map(labq_store::Error::in_one_line),
            "jobs": info.map(|info| info.jobs), "max_jobs": info.and_then(|info| info.max_jobs),
            "partitions": info.iter().flat_map(|info| &info.partitions).map(partition).collect::<Vec<_>>(),
        })
    }
}

/// Returns the names of a partition's GPU models.
pub fn gpu_models(partition: &Partition) -> Vec<&str> {
    partition
        .kinds
        .iter()
        .map(|kind| kind.model.as_str())
        .filter(|model| !model.is_empty())
        .collect()
}

/// Returns the number of free GPUs, if the partition has GPUs and Slurm tells it.
pub fn free_gpus(partition: &Partition) -> Option<u32> {
    if partition.gpus > 0 { partition.free_gpus } else { None }
}
