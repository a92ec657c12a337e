//! What Slurm's ending of a worker means for the attempt that it had.

use super::Allocation;
use super::listing::Fate;
use crate::run::{Ending, Exit};

/// How an attempt with no record ended, going by Slurm. That is never a success.
pub fn presume(Allocation { id, node, .. }: &Allocation, fate: &Fate) -> Exit {
    let (ending, what) = match fate {
        Fate::Ended(Some(state)) => match state.as_str() {
            "TIMEOUT" => (Ending::Paused, "reached its time limit".to_owned()),
            "NODE_FAIL" | "BOOT_FAIL" => (Ending::Interrupted, format!("lost its node, {node}")),
            "PREEMPTED" | "CANCELLED" => {
                (Ending::Interrupted, format!("was {}", state.to_lowercase()))
            }
            "OUT_OF_MEMORY" => {
                (Ending::Error, "ran out of memory; raise the job's `memory`".to_owned())
            }
            state => (
                Ending::Lost,
                format!("ended as {state} with no record; `labq run` starts it again"),
            ),
        },
        Fate::Ended(None) => {
            (Ending::Lost, "is gone with no record; `labq run` starts it again".to_owned())
        }
        _ => (
            Ending::Interrupted,
            "was requeued, as after a preemption or a node failure".to_owned(),
        ),
    };
    Exit::because(ending, format!("its Slurm job {id} {what}"))
}

/// What being stopped means for a run depends on whether it has saved anything. `has_saved` gives
/// `None` for one that does not resume, and `was_first` says that it had its worker's whole time.
pub fn weigh(mut exit: Exit, has_saved: impl FnOnce() -> Option<bool>, was_first: bool) -> Exit {
    if !matches!(exit.ending, Ending::Paused | Ending::Interrupted | Ending::Lost) {
        return exit;
    }
    exit.ending = match (has_saved(), exit.ending) {
        (Some(true), _) => Ending::Paused,
        (Some(false), Ending::Paused) if was_first => Ending::Stalled,
        (None, Ending::Paused) if was_first => {
            let help =
                "raise the job's `time`, and add resume = true if the cluster allows no more";
            exit.cause = exit.cause.map(|cause| format!("{cause}; {help}"));
            Ending::Timeout
        }
        (None, Ending::Lost) => Ending::Lost,
        _ => Ending::Interrupted,
    };
    exit
}
