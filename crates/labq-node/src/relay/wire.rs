//! What a client and the relay on a host say to each other.
//!
//! A frame is two lengths, a JSON message, and bytes that JSON would bloat. Each ask gets one
//! reply, and frames without a message before it for as long as the relay is at work. Their
//! bytes, if they have any, are a line for the user.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::authorship::Writer;
use labq_core::budget::FreeResources;
use labq_core::host::{Host, HostSettings};
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::run::ProcessId;
use labq_core::slurm::Delay;
use labq_store::old_state::Move;
use labq_store::receipts::{HoldingsQuery, Receipt};
use labq_store::snapshot::Manifest;
use labq_store::transfer::{AnyPath, FileChunk, WriteOp};
use serde::{Deserialize, Serialize};

use crate::disk_usage::DiskUsageRequest;
use crate::environment::Secrets;
use crate::notifier::Message;
use crate::protocol::SubmissionReport;
use crate::provision::ProvisionRequest;
use labq_core::data::{DatasetSpecs, Locations};

/// Raised whenever a client of this release could not work with the relay of an earlier one.
pub const PROTOCOL: u32 = 5;
/// The protocol of the first release.
pub const OLDEST_PROTOCOL: u32 = 4;
/// The relay's first line. What comes before it is a shell's start-up noise.
pub const GREETING: &str = "labq-relay-ready";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives an [`crate::machine::Outlook`].
    #[serde(rename = "Look")]
    HostInfo {
        settings: HostSettings,
        drive: Option<String>,
    },
    /// Gives a [`PreparedHost`].
    Prepare(Box<PrepareHost>),
    /// Gives a cluster's [`labq_core::slurm::Facts`].
    #[serde(rename = "Inquire")]
    ClusterInfo(ClusterInfoRequest),
    /// Gives the words with which Slurm would refuse a batch script, if it would.
    #[serde(rename = "Rehearse")]
    TestSubmit {
        script: String,
        arguments: Vec<String>,
    },
    /// Makes the folders that keep other users out, which all else is written below. Gives those
    /// that cannot be closed.
    MakePrivate {
        #[serde(rename = "station")]
        host_setup: Box<HostSetup>,
        #[serde(rename = "sharing")]
        shared_fs: SharedFs,
    },
    List(Vec<AnyPath>),
    /// Gives a [`labq_store::transfer::Readable`] for each run's folder.
    ListReadable(Vec<AnyPath>),
    /// Gives the permissions of each path that exists.
    Modes(Vec<AnyPath>),
    /// Gives a [`labq_store::receipts::Holdings`].
    Holdings(Box<HoldingsQuery>),
    /// Adds to the receipts in a tree, and takes those away that are `None`.
    Receipts {
        keeper: PathBuf,
        changes: Vec<(AnyPath, Option<Receipt>)>,
    },
    Read(Vec<FileChunk>),
    Write(Vec<WriteOp>),
    /// Gives each file's hash, if it is there.
    Hash(Vec<AnyPath>),
    /// Gives the names that a job's `each` matches.
    Match {
        root: PathBuf,
        glob: String,
    },
    /// Makes the folders and links that data sets need, and gives whether there is an `rsync`.
    #[serde(rename = "Furnish")]
    PrepareDataDirs {
        project: PathBuf,
        #[serde(rename = "supplies")]
        datasets: DatasetSpecs,
        data: Locations,
        /// The paths of all sets in the project.
        declared: Vec<PathBuf>,
    },
    /// Gives [`labq_core::env::Provisions`].
    #[serde(rename = "Provide")]
    Provision(Box<ProvisionRequest>),
    /// Gives a list of [`crate::space::Usage`].
    #[serde(rename = "Space")]
    DiskUsage(Box<DiskUsageRequest>),
    Remove(Vec<AnyPath>),
    /// Moves each to the second path, or beside what is there.
    Move(Vec<(AnyPath, AnyPath)>),
    /// Gives the [`labq_store::old_state::Found`] files of the writers that go.
    FindState(Vec<Writer>),
    /// Gives a [`labq_store::old_state::Moved`].
    MoveState {
        bin: PathBuf,
        moves: Vec<Move>,
    },
    /// Gives whether each path exists.
    Exist(Vec<PathBuf>),
    Assemble {
        #[serde(rename = "depot")]
        local_dir: PathBuf,
        manifest: Manifest,
    },
    /// Gives the [`labq_core::usage::Usage`] in each attempt's folder, where it has one.
    Samples(Vec<PathBuf>),
    /// Gives the [`labq_core::slurm::listing::Holder`]s in the partitions of a Slurm job.
    #[serde(rename = "Holders")]
    PartitionUsers(String),
    /// Gives the [`labq_store::notifications::Delivery`] of each means.
    Notify {
        message: Box<Message>,
        settings: Box<HostSettings>,
    },
    #[serde(rename = "Admit")]
    Deliver(Box<DeliverSubmission>),
    /// Gives a [`SyncResponse`], and the new lines of the journals, end to end.
    Sync(Box<SyncRequest>),
    /// Gives a process that is started as the agent would be, and ends by itself.
    StartCanary,
    /// Gives whether it still lived.
    EndCanary(ProcessId),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response<T> {
    #[serde(rename = "Answer")]
    Ok(T),
    #[serde(rename = "Complaint")]
    Error { message: String, help: String },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ClusterInfoRequest {
    pub account: Option<String>,
    pub qos: Option<String>,
    /// Folders to look for, as written.
    pub work: Vec<String>,
    /// Whether to count the GPUs that are in use.
    pub wants_use: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PrepareHost {
    pub host: Host,
    #[serde(rename = "sharing")]
    pub shared_fs: SharedFs,
    pub drive: Option<String>,
    /// The hosts' tree, relative to the drive.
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
    /// It is a login node, whose fast disk is not that of the nodes.
    #[serde(default)]
    pub is_cluster: bool,
    #[serde(rename = "needs_cards")]
    pub needs_gpus: bool,
    pub needs_python: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PreparedHost {
    #[serde(rename = "station")]
    pub host_setup: HostSetup,
    pub has_snapshot: bool,
    /// The answer to [`Request::MakePrivate`], if that has nothing left to make.
    #[serde(default)]
    pub open_folders: Option<Vec<PathBuf>>,
    pub has_driver: bool,
    /// Why its cards cannot be used.
    pub gpu_fault: Option<String>,
    pub warnings: Vec<String>,
    pub ticket_end: Option<Timestamp>,
    /// Why no run may start on its disks.
    #[serde(default)]
    pub disk_fault: Option<String>,
    /// On the disk that gets data and results.
    #[serde(default)]
    pub free: Option<labq_core::units::Size>,
}

/// Which submission, and the host's part in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubmissionRef {
    #[serde(rename = "station")]
    pub host_setup: HostSetup,
    pub number: u32,
    pub token: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeliverSubmission {
    #[serde(rename = "share")]
    pub submission: SubmissionRef,
    /// `None` where the host must find the entry on its drive, which proves that it shares it.
    pub entry: Option<Vec<(String, String)>>,
    /// In seconds: how long the drive may take to show it.
    pub patience: u64,
    /// The links for `{after.JOB}`, each with its target relative to the tree.
    pub outputs: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SyncRequest {
    #[serde(rename = "share")]
    pub submission: SubmissionRef,
    /// The last of the amendments, of which there are `amendment_count`.
    #[serde(rename = "amendments")]
    pub decisions: Vec<String>,
    #[serde(rename = "amendment_count")]
    pub decision_count: u32,
    /// Hosts, each with how much of its journal the client has.
    pub journals: Vec<(String, u64)>,
    /// Whether the client believes that the host has something left to do.
    pub has_work: bool,
    pub cancel: Vec<u32>,
    #[serde(rename = "give_up")]
    pub hand_back: Vec<u32>,
    #[serde(rename = "wants_cards")]
    pub wants_gpus: bool,
    /// On a cluster, which has no journals: unfinished runs, each with the first step to be sent.
    pub steps: Vec<(Range<u32>, u32)>,
    #[serde(default)]
    pub secrets: Secrets,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SyncResponse {
    #[serde(rename = "NotAdmitted")]
    NotDelivered,
    /// It has only this many amendments, and does nothing until it has all.
    Behind(u32),
    Current(Box<HostStatus>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostStatus {
    pub journal_lengths: Vec<usize>,
    pub report: SubmissionReport,
    /// Over all of the account's submissions.
    pub running: u32,
    pub queued: u32,
    #[serde(rename = "room")]
    pub free: FreeResources,
    /// From a cluster.
    pub delays: Vec<Delay>,
    pub warning: Option<String>,
    pub is_submitting: bool,
}

pub fn write_frame(to: &mut impl Write, json: &[u8], bytes: &[u8]) -> io::Result<()> {
    let length =
        |part: &[u8]| u32::try_from(part.len()).map(u32::to_le_bytes).map_err(io::Error::other);
    to.write_all(&[&length(json)?[..], &length(bytes)?, json].concat())?;
    to.write_all(bytes)?;
    to.flush()
}

/// The JSON and the bytes.
pub fn read_frame(from: &mut impl Read) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    from.read_exact(lengths.as_flattened_mut())?;
    // Nothing is set aside on the sender's word alone.
    let [json, bytes] = lengths.map(|length| {
        let (length, mut part) = (u64::from(u32::from_le_bytes(length)), Vec::new());
        match from.take(length).read_to_end(&mut part)? as u64 == length {
            true => Ok(part),
            false => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
        }
    });
    Ok((json?, bytes?))
}
