//! Rebuilding the events that a journal lost in a power cut, from the folders that are left.

use jiff::Timestamp;

use crate::run::{EventKind, Exit, ExitKind, Placement, ProcessId, RunProgress, State};

/// What the disk shows of one run's attempts.
pub trait AttemptsOnDisk {
    /// Returns whether the run's result is in the results tree.
    fn is_published(&self) -> bool;

    fn has_folder(&self, attempt: u32) -> bool;

    fn recorded_exit(&self, attempt: u32) -> Option<Exit>;
}

/// Returns the events that a run's journal lacks, if attempts have begun that it does not show. The
/// last attempt is left running under a supervisor with an empty boot id, so that it is recovered
/// like any attempt that a restart cut off.
///
/// Without these events a finished run would look queued, and could be moved, blocked or cancelled.
pub fn unrecorded_events(
    progress: &RunProgress,
    boot: &str,
    disk: &impl AttemptsOnDisk,
) -> Vec<EventKind> {
    let mut progress = progress.clone();
    let mut changes = Vec::new();
    while progress.state.is_live()
        && progress.placement.as_ref().is_none_or(|placement| placement.supervisor.boot != boot)
    {
        let latest = progress.attempts;
        let is_running = progress.state == State::Running;
        // A result is an attempt's folder, renamed.
        let is_result_later = disk.is_published() && (!is_running || disk.has_folder(latest));
        if !is_result_later && !disk.has_folder(latest + 1) {
            break;
        }
        let change = if is_running {
            let cut_off =
                || Exit::because(ExitKind::Interrupted, "the machine stopped while it ran");
            let exit = disk.recorded_exit(latest).filter(|exit| !exit.is_success());
            EventKind::Ended { attempt: latest, exit: exit.unwrap_or_else(cut_off), again: true }
        } else {
            let supervisor = ProcessId { boot: String::new(), pid: 0, start: 0 };
            let placement = Placement::under(supervisor);
            EventKind::Started { attempt: latest + 1, placement }
        };
        progress.apply_kind(&change, Timestamp::UNIX_EPOCH);
        changes.push(change);
    }
    changes
}
