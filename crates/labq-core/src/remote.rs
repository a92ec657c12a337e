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

/// Where a submission runs. It says all that later commands need,
///, so they work whatever has become of the configuration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    #[serde(rename = "sharing")]
    pub shared_fs: SharedFs,
    /// Names the project's folders on the hosts. All submissions from one copy of it have the same.
    pub folder: String,
    /// The identity of the submitter's `LABQ_HOME`, which outlasts a laptop's host name.
    pub client: String,
    /// The `.labq/` that it was submitted from.
    #[serde(default)]
    pub origin: Option<FolderIdentity>,
    #[serde(rename = "stations")]
    pub host_setups: Vec<HostSetup>,
    /// Its login node is then the only host.
    #[serde(default)]
    pub cluster: Option<ClusterPlan>,
}

/// What a folder keeps when it is renamed, and what no copy of it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderIdentity {
    pub device: u64,
    pub inode: u64,
    /// When it was made, since 1970, if its disk knows.
    pub born: Option<Duration>,
}

impl FolderIdentity {
    /// The devices are not compared, since a disk can get another number when it is mounted again.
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
    /// The same, and that store is the client's too, so nothing has to be downloaded.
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
    /// The same, and that store is the client's too, as Ludwig's is. Nothing is downloaded.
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
        let can_be_had = || {
            let mut hosts =
                self.host_setups.iter().map(HostSetup::name).filter(|host| !is_gone(host));
            hosts.any(|host| self.kind().has_drive() || progress.is_on(host))
        };
        progress.state.is_live()
            || (!progress.is_abandoned && !progress.unfetched().is_empty() && can_be_had())
    }

    /// Whether a host can tell of a run, or could be given it. One that was declared gone still
    /// counts for a live run that no other can tell of, which two commands at once can leave.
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
        self.kind().has_drive() || progress.is_movable() || progress.is_on(host)
    }

    /// Whether a host's finished runs go with it when it is declared gone. On a drive, they can be
    /// had from the others.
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
    /// Has the ledger entry, the attempts and the results.
    #[serde(rename = "tree")]
    pub store: PathBuf,
    /// On the host's own disk: has the snapshots, and what was sent of the project's data.
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    /// For working copies.
    pub scratch: PathBuf,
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
    /// As it was at submission.
    pub room: FreeResources,
}

impl HostSetup {
    pub fn name(&self) -> &str {
        self.host.name()
    }
}

/// Which of a submission's runs are one machine's business.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// All of them.
    Alone,
    /// Those that were assigned to this host.
    Assigned(String),
    /// Those that this host claims first.
    Claiming(String),
}

impl Role {
    /// Whether the run is in this machine's care.
    pub fn holds(&self, progress: &RunProgress) -> bool {
        match self {
            Self::Alone => true,
            Self::Assigned(me) | Self::Claiming(me) => progress.host.as_ref() == Some(me),
        }
    }

    pub fn may_take(&self, progress: &RunProgress) -> bool {
        self.holds(progress) || (matches!(self, Self::Claiming(_)) && progress.host.is_none())
    }

    pub fn has_work(&self, runs: &[RunProgress]) -> bool {
        runs.iter().any(|progress| progress.state.is_live() && self.may_take(progress))
    }

    /// Whether this machine learns how the run ends, so that others can come after it here.
    pub fn follows(&self, progress: &RunProgress) -> bool {
        self.holds(progress) || matches!(self, Self::Claiming(_))
    }
}
