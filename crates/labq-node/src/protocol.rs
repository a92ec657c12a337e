//! What clients, the agent and supervisors say to each other.
//!
//! A supervisor is the binary that made its submission, so an agent must keep understanding the
//! [`Order`]s and [`Notice`]s of every earlier release. They have no version of their own: the
//! queue file names the supervisor, so its format is raised if an earlier agent could not follow.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use labq_core::gpu::Card;
use labq_core::run::{Event, Exit, ProcessId, Ticket};
use labq_core::units::Span;
use serde::{Deserialize, Serialize};

pub const PROTOCOL: u32 = 1;

/// Each request also makes the agent look for new submissions.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub protocol: u32,
    pub sender: ProcessId,
    /// The sender's working folder, which says whose secrets it may supply.
    pub folder: PathBuf,
    /// The sender's variables. Only a submission knows which of them it has not written down.
    pub secrets: Vec<(OsString, OsString)>,
    pub call: Call,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Report,
    Cancel {
        tree: PathBuf,
        tickets: Vec<Ticket>,
    },
    /// Those that have not begun go back to the client that dealt them.
    GiveUp {
        tree: PathBuf,
        tickets: Vec<Ticket>,
    },
    /// Answered when none of these submissions can make progress any more.
    Watch {
        tree: PathBuf,
        submissions: Vec<u32>,
    },
}

/// The answer to every call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
    pub submissions: Vec<SubmissionReport>,
}

/// The fields of a [`Report`] that every protocol keeps.
#[derive(Debug, Deserialize)]
pub struct Identity {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SubmissionReport {
    pub tree: PathBuf,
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
    pub fn is(&self, tree: &Path, number: u32) -> bool {
        self.number == number && self.tree == tree
    }
}

/// From the agent to a supervisor. Runs are named by their index in the submission.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    Start { run: u32, attempt: u32, cores: Vec<u32>, gpus: Vec<Card>, allotment: Option<Allotment> },
    Cancel { run: u32 },
}

/// A run's part of a Slurm job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Allotment {
    pub node: String,
    pub slurm_job: String,
    pub cpus: u32,
    /// What is left of the run's own time, and of the job's.
    pub limit: Option<Span>,
    pub piece: Option<Span>,
}

/// From a supervisor to the agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Notice {
    /// The run's processes are gone, and its result is on its way to disk.
    Released {
        run: u32,
    },
    Ended {
        run: u32,
        exit: Exit,
    },
}
