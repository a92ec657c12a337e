//! A run's states, and the events that its journal holds.

mod failures;
mod names;
mod progress;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::data_fingerprint::DataFingerprints;
use crate::inputs::BadInput;
use crate::provenance::ExternalInputs;
use crate::revision::Revision;
use crate::slurm::Allocation;
pub use failures::{Failure, Reason};
pub use names::{
    NAME_TIME_FORMAT, RunId, config_folder, config_folders, config_number, run_index, run_name,
};
#[cfg(test)]
pub(crate) use progress::MAX_INTERRUPTIONS;
pub use progress::RunProgress;

/// A run's place in the ledger: the submission that asked for it, and its line there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerRef {
    pub submission: u32,
    pub index: u32,
}

/// The state of a run, as the user sees it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Done,
    /// A search has ended the run early. That is no failure, and the run has no result.
    Stopped,
    Running,
    #[default]
    Queued,
    Failed,
    Cancelled,
    /// A run that it comes after has failed, or its search has ended early.
    Blocked,
    /// The run ended with no record.
    Lost,
    /// The run is held by a machine that cannot be asked.
    Unknown,
}

impl State {
    const ALL: [Self; 9] = [
        Self::Done,
        Self::Stopped,
        Self::Running,
        Self::Queued,
        Self::Failed,
        Self::Cancelled,
        Self::Blocked,
        Self::Lost,
        Self::Unknown,
    ];

    /// Returns whether the run may still finish, so that no second copy may be started.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Unknown)
    }

    /// Returns whether the run has a result, or may yet get one.
    pub fn has_result_in_sight(self) -> bool {
        self == Self::Done || self.is_live()
    }

    /// Returns whether the run ended before it had done what it was to do.
    pub fn is_unsuccessful(self) -> bool {
        !matches!(self, Self::Done | Self::Stopped) && !self.is_live()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Stopped => "stopped",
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

/// The way in which an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitKind {
    Success,
    Error,
    Timeout,
    Cancelled,
    /// The disk or the quota is full.
    NoSpace,
    /// The attempt's supervisor died without writing a record.
    Lost,
    /// The machine shut down or restarted during the attempt.
    Interrupted,
    /// The attempt was stopped early, and the run resumes from what it saved.
    Paused,
    /// The attempt was stopped early, and had saved nothing new.
    Stalled,
    /// A search has ended the attempt, because it fell behind.
    Stopped,
    /// The attempt's program was not started, because its search has ended early.
    Blocked,
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    #[serde(rename = "ending")]
    pub kind: ExitKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<i32>,
    /// Why the attempt did not succeed, and what to do about that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Whether the attempt failed for want of memory, as far as can be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_out_of_memory: bool,
    /// The input files that a successful attempt left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_inputs: Vec<BadInput>,
    /// Something that the user should know, although it did no harm to the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The fingerprints of the attempt's data, where it differs from its submission's data.
    #[serde(default, skip_serializing_if = "DataFingerprints::is_empty")]
    pub other_data: DataFingerprints,
    /// What the attempt read outside the project.
    #[serde(default, skip_serializing_if = "ExternalInputs::is_empty")]
    pub external: ExternalInputs,
    /// The shared files of which the attempt may have read another run's content.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub raced: BTreeSet<String>,
}

impl Exit {
    pub const SUCCESS: Self = Self {
        kind: ExitKind::Success,
        code: Some(0),
        cause: None,
        is_out_of_memory: false,
        bad_inputs: Vec::new(),
        warning: None,
        other_data: DataFingerprints::new(),
        external: ExternalInputs::new(),
        raced: BTreeSet::new(),
    };

    /// Creates an exit that has a cause and no exit code.
    pub fn because(kind: ExitKind, cause: impl Into<String>) -> Self {
        Self { kind, code: None, cause: Some(cause.into()), ..Self::SUCCESS }
    }

    /// Returns a copy for a run to keep. Most runs simply succeed, and those share one.
    pub fn shared(&self) -> Arc<Self> {
        static SUCCESS: LazyLock<Arc<Exit>> = LazyLock::new(|| Arc::new(Exit::SUCCESS));
        if *self == **SUCCESS { Arc::clone(&SUCCESS) } else { Arc::new(self.clone()) }
    }

    /// Puts a warning before any that it has.
    pub fn warn(&mut self, warning: String) {
        let others = self.warning.take().map(|it| format!("; {it}")).unwrap_or_default();
        self.warning = Some(warning + &others);
    }

    pub fn is_success(&self) -> bool {
        self.kind == ExitKind::Success
    }
}

/// The identity of one process, which tells it apart from any later process with its pid.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub boot: String,
    pub pid: i32,
    pub start: u64,
}

/// The supervisor of a running attempt, and the cores on which the attempt runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub supervisor: ProcessId,
    pub cores: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    /// The number of the revision whose settings the attempt has, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
}

impl Placement {
    /// Creates the placement of an attempt of which nothing but its supervisor is known.
    pub fn under(supervisor: ProcessId) -> Self {
        Self { supervisor, cores: Vec::new(), allocation: None, revision: None }
    }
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

/// What happened to a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// An attempt starts. This is written before the supervisor is told, so that no attempt can be
    /// live without a trace.
    Started {
        attempt: u32,
        placement: Placement,
    },
    /// The supervisor died before the attempt began.
    NeverBegan {
        attempt: u32,
    },
    /// An attempt ended. `again` says whether the run is to get another.
    Ended {
        attempt: u32,
        exit: Exit,
        again: bool,
    },
    Cancelled,
    /// The run's Slurm worker has been asked to end it. That decides nothing: the worker may have
    /// gone on to another attempt before it hears, and only the run's log on the cluster says so.
    Stopping,
    /// The run cannot start, because `by` has failed: its parent, or a job that it comes after.
    Blocked {
        by: String,
    },
    /// The run ends before its next attempt, because Slurm or its job's settings rule that out.
    Dropped {
        exit: Exit,
    },
    /// The run now belongs to this host, or to none. The highest turn counts, so journals can be
    /// read in any order.
    Placed {
        turn: u32,
        host: Option<String>,
    },
    /// Like `Placed`, for a run that has had attempts. Its next host may never read their events.
    Moved {
        turn: u32,
        host: Option<String>,
        attempts: u32,
        failures: Vec<Failure>,
    },
    /// Some queued runs get other settings. The event's own run is the first of them.
    Revised(Box<Revision>),
    /// The user has declared a host gone, so no other host waits for it. This concerns no one run.
    Gone {
        host: String,
    },
    /// The run's attempts up to this one have been downloaded.
    Fetched {
        attempt: u32,
    },
    /// The user abandoned the run without an answer from its host. Whatever the host reports from
    /// now on no longer counts.
    Abandoned {
        exit: Exit,
    },
}
