//! What a supervisor and its parts tell each other. All of them are the same binary.
//!
//! A part's input has one line of JSON for each message: a [`PartOrder`], and then the commands
//! that a supervisor takes. An empty line only shows that the supervisor lives. Each line of the
//! part's output starts with a byte that says what the rest is.

use std::path::PathBuf;
use std::time::Duration;

use labq_core::env::Vars;
use labq_core::revision::QueueSettings;
use labq_core::run::Exit;
use serde::{Deserialize, Serialize};

use crate::supervisor::monitor::ProcessOutcome;
use crate::supervisor::work_dirs::Folders;

/// How often a supervisor shows that it lives.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Starts a line that the program has ended with a newline.
pub const LINE: u8 = b'|';
/// Starts a line that the program has ended with a carriage return, as progress bars do.
pub const PROGRESS: u8 = b'~';
/// Starts a [`PartEvent`].
pub const EVENT: u8 = b'!';

/// All that a part needs to know before it starts. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartOrder {
    pub store: PathBuf,
    pub number: u32,
    pub token: String,
    pub host: Option<String>,
    pub run: u32,
    pub attempt: u32,
    pub rank: u32,
    pub address: String,
    pub port: u16,
    pub master_port: u16,
    /// How many GPUs the job asks for on each node.
    pub gpus: u32,
    pub settings: QueueSettings,
    pub folders: Folders,
    /// The folder with the attempt's copies of earlier results.
    pub after: Option<PathBuf>,
    /// Slurm's variables about the whole job, which `srun` changes to those of one node.
    pub job_variables: Vars,
}

/// What a part reports.
#[derive(Debug, Serialize, Deserialize)]
pub enum PartEvent {
    /// Its environment and its data are ready, and it waits for the command to start.
    Ready,
    /// None of its processes is left. The error is its exit, if its program could not start.
    Ended(Result<ProcessOutcome, Exit>),
}
