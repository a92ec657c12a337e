//! Where the runs of a submission to other machines go.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::budget::Capacity;
use crate::data::Locations;
use crate::description::Host;
use crate::env::Provisions;
use crate::run::Progress;
use crate::slurm::Cluster;

/// It says all that later commands need, so they work whatever has become of the configuration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub sharing: Sharing,
    /// Names the project's folders on the hosts. All submissions from one copy of it have the same.
    pub folder: String,
    /// The identity of the submitter's `LABQ_HOME`, which outlasts a laptop's host name.
    pub client: String,
    /// The `.labq/` that it was submitted from.
    #[serde(default)]
    pub origin: Option<FolderIdentity>,
    pub stations: Vec<Station>,
    /// Its login node is then the only station.
    #[serde(default)]
    pub cluster: Option<Cluster>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    /// Each host has a tree of its own, and the client deals the runs out.
    Nothing,
    /// The hosts have one tree on their drive, and claim runs from it.
    Drive,
    /// The same, and that tree is the client's too, so nothing has to be brought home.
    Tree,
}

impl Remote {
    /// Whether a run is yet to end, or its files are yet to come home.
    pub fn owes(&self, progress: &Progress, is_gone: impl Fn(&str) -> bool) -> bool {
        let can_be_had = || {
            let mut hosts = self.stations.iter().map(Station::name).filter(|host| !is_gone(host));
            hosts.any(|host| self.sharing != Sharing::Nothing || progress.is_on(host))
        };
        progress.state.is_live()
            || (!progress.is_abandoned && !progress.unfetched().is_empty() && can_be_had())
    }

    /// Whether a host can tell of a run, or could be given it. One that was declared gone still
    /// counts for a live run that no other can tell of, which two commands at once can leave.
    pub fn involves(
        &self,
        host: &str,
        progress: &Progress,
        is_gone: impl Fn(&str) -> bool,
    ) -> bool {
        if is_gone(host) {
            let are_all_gone = self.stations.iter().map(Station::name).all(is_gone);
            return progress.state.is_live() && (progress.is_on(host) || are_all_gone);
        }
        self.sharing != Sharing::Nothing || progress.is_movable() || progress.is_on(host)
    }

    /// Whether a host's finished runs go with it when it is declared gone. On a drive, they can be
    /// had from the others.
    pub fn loses_results(&self, is_last_host: bool) -> bool {
        match self.sharing {
            Sharing::Nothing => true,
            Sharing::Drive => is_last_host,
            Sharing::Tree => false,
        }
    }
}

/// A host's part in a submission. The paths are the host's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Station {
    pub host: Host,
    /// Has the ledger entry, the attempts and the results.
    pub tree: PathBuf,
    /// On the host's own disk: has the snapshots, and what was sent of the project's data.
    pub depot: PathBuf,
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
    pub provisions: Provisions,
    /// Ludwig's `<drive>/stdout/<worker>.out`.
    pub stdout: Option<PathBuf>,
    pub capacity: Capacity,
    /// As it was at submission.
    pub room: Room,
}

impl Station {
    pub fn name(&self) -> &str {
        self.host.name()
    }
}

/// What nobody uses on a machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    pub cores: u32,
    /// UUIDs.
    pub cards: Vec<String>,
}

/// Which of a submission's runs are one machine's business.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// All of them.
    Alone,
    /// Those that were dealt to this host.
    Dealt(String),
    /// Those that this host claims first.
    Claiming(String),
}

impl Role {
    /// Whether the run is in this machine's care.
    pub fn holds(&self, progress: &Progress) -> bool {
        match self {
            Self::Alone => true,
            Self::Dealt(me) | Self::Claiming(me) => progress.host.as_ref() == Some(me),
        }
    }

    pub fn may_take(&self, progress: &Progress) -> bool {
        self.holds(progress) || (matches!(self, Self::Claiming(_)) && progress.host.is_none())
    }

    pub fn has_work(&self, runs: &[Progress]) -> bool {
        runs.iter().any(|progress| progress.state.is_live() && self.may_take(progress))
    }

    /// Whether this machine learns how the run ends, so that others can come after it here.
    pub fn follows(&self, progress: &Progress) -> bool {
        self.holds(progress) || matches!(self, Self::Claiming(_))
    }
}
