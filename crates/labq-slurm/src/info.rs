//! Asking Slurm what a cluster has, and who is using it.

use labq_core::slurm::ClusterInfo;
use labq_core::slurm::limits::{Limits, Policy, Route};
use labq_core::slurm::listing::{Partition, PartitionUser};
use labq_engine::ports::Scheduler;
use labq_store::Result;

use crate::commands::Slurm;
use crate::{limits, output};

impl Slurm {
    /// Who has running jobs in the partitions that a job waits in, as far as the site shows them.
    pub fn partition_users(&self, job: &str) -> Result<Vec<PartitionUser>> {
        let own =
            self.ask("squeue", &["--noheader", "--all", "--format=%P", &format!("--jobs={job}")])?;
        let partitions = format!("--partition={}", own.lines().last().unwrap_or_default().trim());
        let arguments = ["--noheader", "--states=running", &partitions, "--format=%u|%C"];
        Ok(output::read_partition_users(&self.ask("squeue", &arguments)?))
    }

    /// The cluster's partitions and the user's limits. Only `sinfo` and `squeue` must answer.
    pub fn cluster_info(&self, wants_use: bool) -> Result<ClusterInfo> {
        let partitions = self.partitions(wants_use)?;
        let config = Config(self.ask("scontrol", &["show", "config"]).unwrap_or_default());
        let listing = self.list_jobs()?;
        let mut jobs_by_route: Vec<(Route, u32)> = Vec::new();
        for job in listing.0.iter().filter(|job| job.is_live()) {
            match jobs_by_route.iter_mut().find(|(route, _)| *route == job.route) {
                Some((_, jobs)) => *jobs += 1,
                None => jobs_by_route.push((job.route.clone(), 1)),
            }
        }
        Ok(ClusterInfo {
            partitions,
            max_array: config.max_array(),
            jobs: listing.live(),
            jobs_by_route,
            policy: self.policy(&config),
            cluster: self.cluster.clone(),
            ..ClusterInfo::default()
        })
    }

    fn partitions(&self, wants_use: bool) -> Result<Vec<Partition>> {
        let nodes = self.ask("sinfo", &["-h", "-N", "--all", "-o", output::SINFO_FORMAT])?;
        let in_use = ["-h", "-N", "--all", "-O", "NodeList:100,GresUsed:400"];
        let in_use = if wants_use { self.ask("sinfo", &in_use).ok() } else { None };
        let show = |what| self.ask("scontrol", &["--all", "--oneliner", "show", what]);
        // A large cluster prints megabytes. Only a plan with GPUs needs them, and a view of the use
        // is asked for again and again.
        let details = if !wants_use && nodes.contains("gpu:") { show("node").ok() } else { None };
        let set_aside = limits::read_set_aside(details.as_deref().unwrap_or_default());
        let mut partitions = output::read_partitions(&nodes, in_use.as_deref(), &set_aside);

        let details = show("partition").unwrap_or_default();
        let mut rules = limits::read_partition_rules(&details);
        let shown = self.ask("sinfo", &["-h", "-o", "%R"])?;
        for partition in &mut partitions {
            partition.rules = rules.remove(partition.name.as_str()).unwrap_or_default();
            partition.is_hidden = shown.lines().all(|name| name.trim() != partition.name);
        }
        Ok(partitions)
    }

    fn policy(&self, config: &Config) -> Policy {
        if !config.get("AccountingStorageType").contains("slurmdbd") {
            return Policy::default();
        }
        let show = |words: &[&str]| {
            self.ask("sacctmgr", &[&["-n", "-P", "show"], words].concat()).unwrap_or_default()
        };
        let user = (self.user.name)();
        let own = [format!("user={user}"), format!("cluster={}", config.get("ClusterName"))];
        let defaults = show(&["assoc", &own[0], &own[1], "onlydefaults", "format=Account"]);
        let mut policy = Policy {
            default_account: defaults.lines().last().unwrap_or_default().trim().to_owned(),
            associations: limits::read_associations(&show(&[
                "assoc",
                &own[0],
                &own[1],
                limits::ASSOCIATION_FORMAT,
            ])),
            qualities: limits::read_qualities(&show(&["qos", limits::QOS_FORMAT])),
        };
        // The flags of a QOS count even where its limits do not.
        if !config.get("AccountingStorageEnforce").contains("limits") {
            let of_qualities = policy.qualities.iter_mut().map(|qos| &mut qos.limits);
            for limits in
                of_qualities.chain(policy.associations.iter_mut().map(|it| &mut it.limits))
            {
                *limits = Limits::default();
            }
        }
        policy
    }
}

/// What `scontrol show config` prints.
struct Config(String);

impl Config {
    /// Returns a setting's value, which is empty if it is not shown.
    fn get(&self, name: &str) -> &str {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    }

    /// Returns the most elements that an array may have.
    fn max_array(&self) -> Option<u32> {
        let parameters = self.get("SchedulerParameters").to_lowercase();
        let tasks = parameters.split(',').find_map(|it| it.strip_prefix("max_array_tasks="));
        tasks.into_iter().chain([self.get("MaxArraySize")]).filter_map(|it| it.parse().ok()).min()
    }
}
