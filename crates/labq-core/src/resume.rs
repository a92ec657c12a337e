//! How a job resumes from where an earlier attempt stopped.

use serde::{Deserialize, Serialize};

use crate::program::Program;
use crate::units::Seconds;

/// The signals that a program can be warned with. The others stop it, or cannot be caught.
pub const WARNING_SIGNALS: [&str; 6] = ["USR1", "USR2", "TERM", "INT", "HUP", "URG"];

const DEFAULT_LEAD: Seconds = Seconds(120.0);

/// The settings of a job that resumes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// The command for later attempts, which then get a fresh `{out}`. Without it they repeat the
    /// first command.
    pub program: Option<Program>,
    /// The file or folder whose change shows progress. Otherwise any of the run's own files does.
    pub checkpoint: Option<String>,
    pub warning: Option<Warning>,
}

/// A signal that tells a program to save, shortly before it is stopped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    /// One of [`WARNING_SIGNALS`].
    pub signal: String,
    /// How long before the stop the signal is sent.
    pub lead: Option<Seconds>,
}

impl Warning {
    /// Returns the lead for an attempt that may last this long. Its first half is always left for
    /// work.
    pub fn lead_within(&self, attempt: Seconds) -> Seconds {
        Seconds(self.lead.unwrap_or(DEFAULT_LEAD).0.min(attempt.0 / 2.0))
    }
}
