//! Finds a running attempt's port, and notices its end, on the machine where it runs.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use labq_core::run::ProcessId;
use labq_core::value::Value;
use labq_core::variables::OWN_PORT_VARIABLE;
use labq_store::attempt::{Record, RunFolder};
use serde::{Deserialize, Serialize};

use crate::processes;

/// How long a supervisor may take to make the folder, after the attempt's start is recorded.
const FOLDER_TIMEOUT: Duration = Duration::from_secs(30);

/// An attempt that has started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WatchedAttempt {
    pub folder: PathBuf,
    pub supervisor: ProcessId,
}

/// How far an attempt has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttemptState {
    /// Its program runs. A run of an earlier release may have no port.
    Running {
        port: Option<u16>,
    },
    Ended,
}

impl WatchedAttempt {
    /// How often an attempt is worth looking at.
    pub const LOOK_EVERY: Duration = Duration::from_millis(500);

    /// Waits while the attempt prepares its data and environment. `pause` is called between looks,
    /// and ends the wait if it returns `false`.
    pub fn await_program(&self, mut pause: impl FnMut() -> bool) -> AttemptState {
        let mut folder_due = Instant::now() + FOLDER_TIMEOUT;
        while processes::is_alive(&self.supervisor) {
            match RunFolder::on_disk(self.folder.clone()).read_record() {
                Ok(record) if record.exit.is_some() => break,
                Ok(record) => return AttemptState::Running { port: port_of(&record) },
                Err(_) if self.folder.exists() => folder_due = Instant::now(),
                Err(_) if Instant::now() >= folder_due => break,
                Err(_) => {}
            }
            if !pause() {
                break;
            }
        }
        AttemptState::Ended
    }

    /// Returns whether an attempt whose program had started is over.
    pub fn has_ended(&self) -> bool {
        let record = RunFolder::on_disk(self.folder.clone()).read_record();
        record.map_or_else(|_| !self.folder.exists(), |record| record.exit.is_some())
            || !processes::is_alive(&self.supervisor)
    }
}

/// Returns what `{port}` stands for in an attempt.
fn port_of(record: &Record) -> Option<u16> {
    if let Some(Value::Int(parameter)) = record.params.get("port") {
        return u16::try_from(*parameter).ok();
    }
    // A container's engine gets the variable under a longer name, or in an argument.
    let variable = OWN_PORT_VARIABLE;
    let (longer, option) = (format!("ENV_{variable}"), format!("--env={variable}="));
    let in_env = record.env.iter().filter(|(name, _)| *name == variable || name.ends_with(&longer));
    let in_argv = record.argv.iter().filter_map(|word| word.strip_prefix(&option));
    in_argv.chain(in_env.map(|(_, value)| value.as_str())).find_map(|value| value.parse().ok())
}
