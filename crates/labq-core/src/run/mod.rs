//! A run's states, and the events that its journal holds.

mod names;
mod progress;

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::inputs::BadInput;
use crate::provenance::DataFingerprints;
use crate::slurm::Allocation;
pub use names::{NAME_TIME_FORMAT, RunId, config_folder, config_number, run_index, run_name};
#[cfg(test)]
pub(crate) use progress::MAX_INTERRUPTIONS;
pub use progress::RunProgress;

/// A run's place in the ledger: the submission that asked for it, and its line there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerRef {
    pub submission: u32,
    pub index: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Done,
    Running,
    #[default]
    Queued,
    Failed,
    Cancelled,
    /// What it comes after failed.
    Blocked,
    /// It ended with no record.
    Lost,
    /// It is in the care of a machine that cannot be asked.
    Unknown,
}

impl State {
    const ALL: [Self; 8] = [
        Self::Done,
        Self::Running,
        Self::Queued,
        Self::Failed,
        Self::Cancelled,
        Self::Blocked,
        Self::Lost,
        Self::Unknown,
    ];

    /// Whether the run may still finish, so that no second copy may be started.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Unknown)
    }

    /// Whether it ended without a result.
    pub fn is_unsuccessful(self) -> bool {
        self != Self::Done && !self.is_live()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Running => "running",
            Self::Queued => "queued",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Blocked => "blocked",
            Self::Lost => "lost",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for State {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|state| state.name() == text);
        found.ok_or_else(|| crate::text::suggest(text, Self::ALL.map(Self::name)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitKind {
    Success,
    Error,
    Timeout,
    Cancelled,
    /// The disk or the quota is full.
    NoSpace,
    /// Its supervisor died without writing a record.
    Lost,
    /// The machine shut down or restarted under it.
    Interrupted,
    /// It was stopped before its time, and goes on from what it saved.
    Paused,
    /// The same, but it saved nothing new.
    Stalled,
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    #[serde(rename = "ending")]
    pub kind: ExitKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<i32>,
    /// Why it did not succeed, and what to do about that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The files that a success has left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_inputs: Vec<BadInput>,
    /// What the user should know although it did no harm to the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The data that it had, where that is not the data of its submission.
    #[serde(default, skip_serializing_if = "DataFingerprints::is_empty")]
    pub other_data: DataFingerprints,
}

impl Exit {
    pub const SUCCESS: Self = Self {
        kind: ExitKind::Success,
        code: Some(0),
        cause: None,
        bad_inputs: Vec::new(),
        warning: None,
        other_data: DataFingerprints::new(),
    };

    pub fn because(ending: ExitKind, cause: impl Into<String>) -> Self {
        Self { kind: ending, code: None, cause: Some(cause.into()), ..Self::SUCCESS }
    }

    pub fn is_success(&self) -> bool {
        self.kind == ExitKind::Success
    }
}

/// One process, told apart from any later one with its pid.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub boot: String,
    pub pid: i32,
    pub start: u64,
}

/// Who looks after a running attempt, and on which cores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub supervisor: ProcessId,
    pub cores: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
}

/// A line of a submission's journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The run's index in its submission.
    pub run: u32,
    pub at: Timestamp,
    #[serde(rename = "change")]
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// Written before the supervisor is told, so that no attempt can be live without a trace.
    Started {
        attempt: u32,
        placement: Placement,
    },
    /// The supervisor died before it began.
    NeverBegan {
        attempt: u32,
    },
    Ended {
        attempt: u32,
        exit: Exit,
        again: bool,
    },
    Cancelled,
    /// Its Slurm worker has been asked to end it. That decides nothing: the worker may have gone on
    /// to another attempt before it hears, and only the run's steps say so.
    Stopping,
    Blocked {
        by: String,
    },
    /// It ends before its next attempt, because Slurm will not start it.
    Dropped {
        exit: Exit,
    },
    /// The host that has it in its care, or that none has. The highest turn counts, so journals
    /// can be read in any order.
    Placed {
        turn: u32,
        host: Option<String>,
    },
    /// Its attempts up to this one have been brought home.
    Fetched {
        attempt: u32,
    },
    /// The user gave it up unheard. Whatever its host reports now no longer counts.
    Abandoned {
        exit: Exit,
    },
}
