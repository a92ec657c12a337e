//! What a power cut has taken from a journal, going by the folders that it has left.

use jiff::Timestamp;

use crate::run::{EventKind, Exit, ExitKind, Placement, ProcessId, RunProgress, State};

/// What is on disk of one run.
pub trait AttemptsOnDisk {
    fn is_published(&self) -> bool;

    fn has_folder(&self, attempt: u32) -> bool;

    fn recorded_exit(&self, attempt: u32) -> Option<Exit>;
}

/// The events that a run's journal lacks, if attempts have begun that it does not show. The last
/// is left running under a supervisor of no boot, to be settled like any that a restart cut off.
///
/// Without them a finished run would pass for queued, and could be moved, blocked or cancelled.
pub fn unrecorded(
    progress: &RunProgress,
    boot: &str,
    traces: &impl AttemptsOnDisk,
) -> Vec<EventKind> {
    let (mut progress, mut changes) = (progress.clone(), Vec::new());
    while progress.state.is_live()
        && progress.placement.as_ref().is_none_or(|placement| placement.supervisor.boot != boot)
    {
        let (latest, is_running) = (progress.attempts, progress.state == State::Running);
        // A result is an attempt's folder, renamed.
        let is_result_later = traces.is_published() && (!is_running || traces.has_folder(latest));
        if !is_result_later && !traces.has_folder(latest + 1) {
            break;
        }
        let change = if is_running {
            let cut_off =
                || Exit::because(ExitKind::Interrupted, "the machine stopped while it ran");
            let exit = traces.recorded_exit(latest).filter(|exit| !exit.is_success());
            EventKind::Ended { attempt: latest, exit: exit.unwrap_or_else(cut_off), again: true }
        } else {
            let supervisor = ProcessId { boot: String::new(), pid: 0, start: 0 };
            let placement = Placement { supervisor, cores: Vec::new(), allocation: None };
            EventKind::Started { attempt: latest + 1, placement }
        };
        progress.change(&change, Timestamp::UNIX_EPOCH);
        changes.push(change);
    }
    changes
}
