//! What the end of a Slurm worker means for the attempt that it was running.

use super::Allocation;
use super::listing::JobState;
use crate::run::{Exit, ExitKind};

/// Infers from Slurm's job state how an attempt with no record ended. That is never a success.
pub fn infer_exit(Allocation { id, node, .. }: &Allocation, job_state: &JobState) -> Exit {
    let (kind, what) = match job_state {
        JobState::Ended(Some(state)) => match state.as_str() {
            "TIMEOUT" => (ExitKind::Paused, "reached its time limit".to_owned()),
            "NODE_FAIL" | "BOOT_FAIL" => (ExitKind::Interrupted, format!("lost its node, {node}")),
            "PREEMPTED" | "CANCELLED" => {
                (ExitKind::Interrupted, format!("was {}", state.to_lowercase()))
            }
            "OUT_OF_MEMORY" => {
                (ExitKind::Error, "ran out of memory; raise the job's `memory`".to_owned())
            }
            state => (
                ExitKind::Lost,
                format!("ended as {state} with no record; `labq run` starts it again"),
            ),
        },
        JobState::Ended(None) => {
            (ExitKind::Lost, "is gone with no record; `labq run` starts it again".to_owned())
        }
        _ => (
            ExitKind::Interrupted,
            "was requeued, as after a preemption or a node failure".to_owned(),
        ),
    };
    let is_out_of_memory = *job_state == JobState::Ended(Some("OUT_OF_MEMORY".into()));
    Exit { is_out_of_memory, ..Exit::because(kind, format!("its Slurm job {id} {what}")) }
}

/// Corrects the exit of a stopped attempt, by whether the run has saved anything.
///
/// `has_saved` gives `None` for a run that does not resume. `was_first` says that the attempt had
/// its worker's whole time.
pub fn classify_exit(
    mut exit: Exit,
    has_saved: impl FnOnce() -> Option<bool>,
    was_first: bool,
) -> Exit {
    if !matches!(exit.kind, ExitKind::Paused | ExitKind::Interrupted | ExitKind::Lost) {
        return exit;
    }
    exit.kind = match (has_saved(), exit.kind) {
        (Some(true), _) => ExitKind::Paused,
        (Some(false), ExitKind::Paused) if was_first => ExitKind::Stalled,
        (None, ExitKind::Paused) if was_first => {
            let help =
                "raise the job's `time`, and add resume = true if the cluster allows no more";
            exit.cause = exit.cause.map(|cause| format!("{cause}; {help}"));
            ExitKind::Timeout
        }
        (None, ExitKind::Lost) => ExitKind::Lost,
        _ => ExitKind::Interrupted,
    };
    exit
}
