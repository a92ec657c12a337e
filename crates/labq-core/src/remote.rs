//! Where the runs of a submission to other machines go.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::budget::{Capacity, FreeResources};
use crate::data::Locations;
use crate::env::BuiltEnvs;
use crate::host::Host;
use crate::run::RunProgress;
use crate::slurm::ClusterPlan;

/// Where a submission runs. It holds all that later commands need, so they work whatever has become
/// of the configuration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    #[serde(rename = "sharing")]
    pub shared_fs: SharedFs,
    /// The name of the project's folders on the hosts. All submissions from one copy of the project
    /// have the same.
    pub folder: String,
    /// The identity of the submitter's `LABQ_HOME`, which outlasts a laptop's host name.
    pub client: String,
    /// The `.labq/` that it was submitted from.
    #[serde(default)]
    pub origin: Option<FolderIdentity>,
    #[serde(rename = "stations")]
    pub host_setups: Vec<HostSetup>,
    /// The plan for a cluster, whose login node is then the only host.
    #[serde(default)]
    pub cluster: Option<ClusterPlan>,
}

/// The identity of a folder, which it keeps when it is renamed, and which no copy of it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderIdentity {
    pub device: u64,
    pub inode: u64,
    /// The time of creation since 1970, if the disk knows it.
    pub born: Option<Duration>,
}

impl FolderIdentity {
    /// Whether both are one folder. The devices are not compared, since a disk can get another
    /// number when it is mounted again.
    pub fn is_same_folder(&self, other: &Self) -> bool {
        (self.inode, self.born) == (other.inode, other.born)
    }
}

/// Which machines share a file system.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedFs {
    /// Each host has a store of its own, and the client assigns the runs.
    #[serde(rename = "nothing")]
    None,
    /// The hosts have one store on their drive, and claim runs from it.
    #[serde(rename = "drive")]
    Hosts,
    /// The hosts and the client share one store, so nothing has to be downloaded.
    #[serde(rename = "tree")]
    HostsAndClient,
}

/// The kinds of target, which differ in how a run gets its one owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TargetKind {
    /// This machine, whose agent has all the runs.
    Local,
    /// Lab machines, each with a store of its own. The client assigns the runs.
    Hosts,
    /// Lab machines with one store on their shared drive. They claim the runs.
    Drive,
    /// Lab machines that share one store with the client, as in Ludwig. Nothing is downloaded.
    SharedStore,
    /// A cluster, whose workers claim the runs.
    Cluster,
}

impl TargetKind {
    pub fn has_drive(self) -> bool {
        matches!(self, Self::Drive | Self::SharedStore)
    }
}

impl Remote {
    pub fn kind(&self) -> TargetKind {
        match self.shared_fs {
            _ if self.cluster.is_some() => TargetKind::Cluster,
            SharedFs::None => TargetKind::Hosts,
            SharedFs::Hosts => TargetKind::Drive,
            SharedFs::HostsAndClient => TargetKind::SharedStore,
        }
    }

    /// Whether a run is yet to end, or its files are yet to be downloaded.
    pub fn owes(&self, progress: &RunProgress, is_gone: impl Fn(&str) -> bool) -> bool {
        let can_be_downloaded = || {
            let mut hosts =
                self.host_setups.iter().map(HostSetup::name).filter(|host| !is_gone(host));
            hosts.any(|host| self.kind().has_drive() || progress.is_on(host))
        };
        progress.state.is_live()
            || (!progress.is_abandoned && !progress.unfetched().is_empty() && can_be_downloaded())
    }

    /// Whether a host can report on a run, or could be assigned it.
    ///
    /// A host that was declared gone still counts for a live run that no other can report on. Two
    /// commands at once can leave such a run.
    pub fn involves(
        &self,
        host: &str,
        progress: &RunProgress,
        is_gone: impl Fn(&str) -> bool,
    ) -> bool {
        if is_gone(host) {
            let are_all_gone = self.host_setups.iter().map(HostSetup::name).all(is_gone);
            return progress.state.is_live() && (progress.is_on(host) || are_all_gone);
        }
        let is_unplaced = progress.state.is_live() && progress.host.is_none();
        self.kind().has_drive() || progress.is_movable() || is_unplaced || progress.is_on(host)
    }

    /// Whether a host's finished runs are lost when it is declared gone. On a shared drive, they
    /// can be downloaded from the other hosts.
    pub fn loses_results(&self, is_last_host: bool) -> bool {
        match self.shared_fs {
            SharedFs::None => true,
            SharedFs::Hosts => is_last_host,
            SharedFs::HostsAndClient => false,
        }
    }
}

/// A host's part in a submission. The paths are the host's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostSetup {
    pub host: Host,
    /// The store with the ledger entry, the attempts and the results.
    #[serde(rename = "tree")]
    pub store: PathBuf,
    /// The folder on the host's own disk with the snapshots, and the data that was sent.
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    /// The folder for working copies.
    pub scratch: PathBuf,
    /// Whether the store is on a drive that has no symbolic links.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drive_lacks_links: bool,
    /// What a run knows as the project's folder.
    pub project: PathBuf,
    pub python: Option<PathBuf>,
    pub data: Locations,
    /// The data sets that labq keeps up to date there. Their manifests are rewritten on the way.
    #[serde(default)]
    pub sent: BTreeSet<String>,
    #[serde(default)]
    #[serde(rename = "provisions")]
    pub built_envs: BuiltEnvs,
    /// Ludwig's `<drive>/stdout/<worker>.out`.
    pub stdout: Option<PathBuf>,
    pub capacity: Capacity,
    /// The resources that were free at submission.
    pub room: FreeResources,
}

impl HostSetup {
    pub fn name(&self) -> &str {
        self.host.name()
    }
}

/// Which of a submission's runs one machine is responsible for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// The machine has all of the runs.
    Alone,
    /// The host has the runs that were assigned to it.
    Assigned(String),
    /// The host has the runs that it claims first.
    Claiming(String),
}

impl Role {
    /// This machine's name, if it is one of a submission's hosts.
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Alone => None,
            Self::Assigned(me) | Self::Claiming(me) => Some(me),
        }
    }

    /// Whether the run is in this machine's care.
    pub fn holds(&self, progress: &RunProgress) -> bool {
        match self {
            Self::Alone => true,
            Self::Assigned(me) | Self::Claiming(me) => progress.host.as_ref() == Some(me),
        }
    }

    /// Whether this machine holds the run, or may still claim it.
    pub fn may_take(&self, progress: &RunProgress) -> bool {
        self.holds(progress) || (matches!(self, Self::Claiming(_)) && progress.host.is_none())
    }

    /// Whether any live run is this machine's, or may become so. On a drive, another host may yet
    /// give its runs up.
    pub fn has_work(&self, runs: &[RunProgress]) -> bool {
        runs.iter().any(|progress| progress.state.is_live() && self.follows(progress))
    }

    /// Whether this machine learns how the run ends, so that others can come after it here.
    pub fn follows(&self, progress: &RunProgress) -> bool {
        self.holds(progress) || matches!(self, Self::Claiming(_))
    }
}
