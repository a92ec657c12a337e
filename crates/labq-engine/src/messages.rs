//! What clients, the agent and supervisors on one machine say to each other.
//!
//! A supervisor is the binary that made its submission, so an agent must keep understanding the
//! [`SupervisorCommand`]s and [`SupervisorEvent`]s of every earlier release. They have no version
//! of their own. The spool entry names the supervisor, so its format is raised if an earlier agent
//! could not follow.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use labq_core::gpu::Gpu;
use labq_core::revision::QueueSettings;
use labq_core::run::{Event, Exit, LedgerRef, ProcessId};
use labq_core::units::Seconds;
use serde::{Deserialize, Serialize};

/// The version of the calls to the agent.
pub const PROTOCOL: u32 = 1;

/// A call to the agent, with who makes it. Each also makes the agent look for new submissions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentRequest {
    pub protocol: u32,
    pub sender: ProcessId,
    /// The sender's working folder, which says whose secrets it may supply.
    pub folder: PathBuf,
    /// The sender's variables. Only a submission knows which of them it has not written down.
    pub secrets: Vec<(OsString, OsString)>,
    pub call: Call,
}

/// What the agent is asked to do before it reports.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Report,
    Cancel {
        #[serde(rename = "tree")]
        store: PathBuf,
        #[serde(rename = "tickets")]
        ledger_refs: Vec<LedgerRef>,
    },
    /// The runs that are queued go back to the client that assigned them, if that has the files of
    /// all their attempts.
    #[serde(rename = "give_up")]
    HandBack {
        #[serde(rename = "tree")]
        store: PathBuf,
        #[serde(rename = "tickets")]
        ledger_refs: Vec<LedgerRef>,
        /// How many attempts the client has of each run that has had any, by the run's index.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        fetched: BTreeMap<u32, u32>,
    },
    /// The report comes when none of these submissions can make progress any more.
    Watch {
        #[serde(rename = "tree")]
        store: PathBuf,
        submissions: Vec<u32>,
    },
}

/// The answer to every call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentReport {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
    pub submissions: Vec<SubmissionReport>,
}

/// The fields of an [`AgentReport`] that every protocol keeps.
#[derive(Debug, Deserialize)]
pub struct AgentIdentity {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
}

/// How one submission stands in an agent's queue.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SubmissionReport {
    #[serde(rename = "tree")]
    pub store: PathBuf,
    pub number: u32,
    pub queued: u32,
    pub running: u32,
    /// Whether the processes of a killed supervisor are being ended.
    pub recovering: bool,
    /// Why no more of its runs start, and what to do.
    pub halt: Option<String>,
    /// What its next run waits for, where that is not this queue's own runs.
    pub waiting: Option<String>,
    pub lacks_secrets: bool,
    #[serde(default)]
    pub lacks_webhook: bool,
    /// Events that the journal did not take.
    pub unrecorded: Vec<Event>,
}

impl SubmissionReport {
    pub fn is(&self, store: &Path, number: u32) -> bool {
        self.number == number && self.store == store
    }
}

/// What an agent or a worker tells a supervisor. Runs are named by their index in the submission.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SupervisorCommand {
    Start(StartRun),
    Cancel { run: u32 },
}

/// An attempt that is to start, and what it runs on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StartRun {
    pub run: u32,
    pub attempt: u32,
    pub cores: Vec<u32>,
    pub gpus: Vec<Gpu>,
    #[serde(rename = "allotment")]
    pub slurm_share: Option<SlurmShare>,
    /// The attempt's settings, unless they are those that its job was submitted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Box<QueueSettings>>,
}

/// A run's part of a Slurm job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SlurmShare {
    pub node: String,
    pub slurm_job: String,
    pub cpus: u32,
    /// What is left of the run's own time.
    pub limit: Option<Seconds>,
    /// What is left of the Slurm job's time.
    #[serde(rename = "piece")]
    pub segment: Option<Seconds>,
}

/// What a supervisor tells its agent or worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SupervisorEvent {
    /// The run's processes are gone, and its result is on its way to disk.
    Released {
        run: u32,
    },
    Ended {
        run: u32,
        exit: Exit,
    },
}

impl SupervisorEvent {
    pub fn run(&self) -> u32 {
        let (Self::Released { run } | Self::Ended { run, .. }) = self;
        *run
    }
}
