//! Asking Slurm what a cluster has, and who is using it.

use labq_core::slurm::ClusterInfo;
use labq_core::slurm::listing::PartitionUser;
use labq_engine::ports::Scheduler;
use labq_store::Result;

use crate::commands::Slurm;
use crate::output;

impl Slurm {
    /// Who has running jobs in the partitions that a job waits in, as far as the site shows them.
    pub fn partition_users(&self, job: &str) -> Result<Vec<PartitionUser>> {
        let own = self.ask("squeue", &["--noheader", "--format=%P", &format!("--jobs={job}")])?;
        let partitions = format!("--partition={}", own.lines().last().unwrap_or_default().trim());
        let arguments = ["--noheader", "--states=running", &partitions, "--format=%u|%C"];
        Ok(output::read_partition_users(&self.ask("squeue", &arguments)?))
    }

    /// The cluster's partitions and the user's limits. Only `sinfo` and `squeue` must answer.
    pub fn cluster_info(
        &self,
        account: Option<&str>,
        qos: Option<&str>,
        wants_use: bool,
    ) -> Result<ClusterInfo> {
        let nodes = self.ask("sinfo", &["-h", "-N", "-o", output::SINFO_FORMAT])?;
        let in_use = ["-h", "-N", "-O", "NodeList:100,GresUsed:400"];
        let in_use = if wants_use { self.ask("sinfo", &in_use).ok() } else { None };
        let config = self.ask("scontrol", &["show", "config"]).unwrap_or_default();
        let setting = |name: &str| {
            let pairs = config.lines().filter_map(|line| line.split_once('='));
            pairs.into_iter().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let show = |words: &[&str]| self.ask("sacctmgr", &[&["-n", "-P", "show"], words].concat());
        let (mut max_jobs, mut max_time) = (None, None);
        if setting("AccountingStorageEnforce").is_some_and(|what| what.contains("limits")) {
            let user = format!("user={}", (self.user.name)());
            let own = show(&["assoc", &user, output::ASSOCIATION_FORMAT]).unwrap_or_default();
            let qualities = show(&["qos", output::QOS_FORMAT]).unwrap_or_default();
            (max_jobs, max_time) = output::read_limits(&own, &qualities, account, qos);
        }
        Ok(ClusterInfo {
            partitions: output::read_partitions(&nodes, in_use.as_deref()),
            max_array: setting("MaxArraySize").and_then(|size| size.parse().ok()),
            max_jobs,
            max_time,
            jobs: self.list_jobs()?.live(),
            work: None,
        })
    }
}
