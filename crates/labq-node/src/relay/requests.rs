//! The requests that a relay answers besides those of the engine.

use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::authorship::Writer;
use labq_core::data::{DatasetSpecs, Locations};
use labq_core::env::BuiltEnvs;
use labq_core::host::{Host, HostSettings};
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::ProcessId;
use labq_core::slurm::ClusterInfo;
use labq_core::slurm::limits::Route;
use labq_core::slurm::listing::PartitionUser;
use labq_core::units::Size;
use labq_core::usage::Usage;
use labq_engine::notification::Message;
use labq_store::notifications::Delivery;
use labq_store::old_state::{self, Found, Moved};
use labq_store::own_files::OwnFile;
use labq_store::receipts::{Holdings, HoldingsQuery, Receipt};
use labq_store::transfer::AnyPath;
use serde::{Deserialize, Serialize};

use crate::cache_search::CacheSearch;
use crate::disk_usage::{DiskUsageRequest, SpaceUsed};
use crate::host_info::HostInfo;
use crate::provision::ProvisionRequest;

labq_engine::requests! {
    HostInfoRequest as "Look" => HostInfo, within Seconds;
    PrepareHost as "Prepare" => PreparedHost;
    MakePrivate as "MakePrivate" => Vec<PathBuf>;
    ProvisionRequest as "Provide" => BuiltEnvs, within Unlimited;
    ClusterInfoRequest as "Inquire" => ClusterInfo;
    TestSubmit as "Rehearse" => Option<String>;
    FindRoute as "FindRoute" => Option<Route>;
    PartitionUsers as "Holders" => Vec<PartitionUser>;
    ListHoldings as "Holdings" => Holdings;
    AmendReceipts as "Receipts" => ();
    Hash as "Hash" => Vec<Option<String>>, within Unlimited;
    Match as "Match" => Vec<String>, within Unlimited;
    PrepareDataDirs as "Furnish" => bool;
    DiskUsageRequest as "Space" => Vec<SpaceUsed>, within Unlimited;
    Move as "Move" => ();
    FindState as "FindState" => Vec<Found>;
    CacheSearch as "FindCaches" => Vec<OwnFile>;
    MoveState as "MoveState" => Moved;
    Samples as "Samples" => Vec<Option<Usage>>;
    Notify as "Notify" => Vec<Delivery>;
    StartCanary as "StartCanary" => ProcessId;
    EndCanary as "EndCanary" => bool;
}

/// Asks for a row of `labq hosts`.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostInfoRequest {
    pub settings: HostSettings,
    pub drive: Option<String>,
}

/// Asks what a cluster has, and what the user may ask of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ClusterInfoRequest {
    /// The cluster that the target names.
    #[serde(default)]
    pub cluster: Option<String>,
    /// The login node, whose settings say where the user's `SBATCH_` variables come from.
    #[serde(default)]
    pub login: Option<Host>,
    /// The folders to look for, as they are written in the settings.
    pub work: Vec<String>,
    /// Whether to count the GPUs that are in use.
    pub wants_use: bool,
}

/// Finds a project's folders on a host, before anything is submitted. It makes nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PrepareHost {
    pub host: Host,
    #[serde(rename = "sharing")]
    pub shared_fs: SharedFs,
    pub drive: Option<String>,
    /// The hosts' store, relative to the drive.
    pub on_drive: PathBuf,
    pub folder: String,
    pub project_name: String,
    pub snapshot: Option<String>,
    /// The snapshot that each copy gets as its `.git`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<String>,
    #[serde(default)]
    #[serde(rename = "supplies")]
    pub datasets: DatasetSpecs,
    /// Whether the host is a login node, whose fast disk is not that of the compute nodes.
    #[serde(default)]
    pub is_cluster: bool,
    #[serde(rename = "needs_cards")]
    pub needs_gpus: bool,
    pub needs_python: bool,
}

/// A host's setup for a submission, and what stands in its way.
#[derive(Debug, Serialize, Deserialize)]
pub struct PreparedHost {
    #[serde(rename = "station")]
    pub host_setup: HostSetup,
    pub has_snapshot: bool,
    /// The answer to [`MakePrivate`], if that has nothing left to make.
    #[serde(default)]
    pub open_folders: Option<Vec<PathBuf>>,
    pub has_driver: bool,
    /// Why its GPUs cannot be used.
    pub gpu_fault: Option<String>,
    pub warnings: Vec<String>,
    /// When the user's Kerberos ticket expires.
    pub ticket_end: Option<Timestamp>,
    /// Why no run may start on its disks.
    #[serde(default)]
    pub disk_fault: Option<String>,
    /// The free space on the disk that gets data and results.
    #[serde(default)]
    pub free: Option<Size>,
}

/// Makes the folders that keep other users out, below which all else is written. The reply has
/// those that cannot be closed.
#[derive(Debug, Serialize, Deserialize)]
pub struct MakePrivate {
    #[serde(rename = "station")]
    pub host_setup: Box<HostSetup>,
    #[serde(rename = "sharing")]
    pub shared_fs: SharedFs,
}

/// Asks for the message with which Slurm would refuse a batch script, if it would.
#[derive(Debug, Serialize, Deserialize)]
pub struct TestSubmit {
    pub script: String,
    pub arguments: Vec<String>,
    #[serde(default)]
    pub cluster: Option<String>,
}

/// Asks where Slurm puts the job of a batch script, if it takes that.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindRoute(pub TestSubmit);

/// Asks who has running jobs in the partitions of a Slurm job: `ID`, or `ID;cluster`.
#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionUsers(pub String);

/// Asks which files of a data set a host has.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListHoldings(pub HoldingsQuery);

/// Adds receipts to a store, and removes those that are `None`.
#[derive(Debug, Serialize, Deserialize)]
pub struct AmendReceipts {
    /// The root of the store that keeps the receipts.
    pub keeper: PathBuf,
    pub changes: Vec<(AnyPath, Option<Receipt>)>,
}

/// Asks for each file's hash, if it is there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hash(pub Vec<AnyPath>);

/// Asks for the names that a job's `each` matches.
#[derive(Debug, Serialize, Deserialize)]
pub struct Match {
    pub root: PathBuf,
    pub glob: String,
}

/// Makes the folders and links that data sets need. The reply says whether there is an `rsync`.
#[derive(Debug, Serialize, Deserialize)]
pub struct PrepareDataDirs {
    pub project: PathBuf,
    #[serde(rename = "supplies")]
    pub datasets: DatasetSpecs,
    pub data: Locations,
    /// The paths of all data sets in the project.
    pub declared: Vec<PathBuf>,
}

/// Moves each file to the second path, or beside what is there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Move(pub Vec<(AnyPath, AnyPath)>);

/// Asks for the files that replaced runs have left in writable data.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindState(pub Vec<Writer>);

/// Moves the files that [`FindState`] found into a folder of the trash, or out of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct MoveState {
    pub bin: PathBuf,
    pub moves: Vec<old_state::Move>,
}

/// Asks for the samples in each attempt's folder, where it has any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Samples(pub Vec<PathBuf>);

/// Sends a notification from the host, as a test.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notify {
    pub message: Box<Message>,
    pub settings: Box<HostSettings>,
}

/// Starts a canary: a process that is started as the agent would be, and that ends by itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartCanary;

/// Ends a canary. The reply says whether it was still alive.
#[derive(Debug, Serialize, Deserialize)]
pub struct EndCanary(pub ProcessId);
