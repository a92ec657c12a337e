//! Says how each part has ended, and which of those endings is the attempt's.

use std::sync::LazyLock;

use labq_advice::why::failure::{first_error, last_message};
use labq_core::nodes::output::Node;
use labq_core::run::{Exit, ExitKind};
use labq_core::text::printable;
use labq_engine::attempt::Attempt;
use labq_store::attempt::Record;
use regex::Regex;

use crate::log_lines::Mark;
use crate::supervisor::exit_reason::{self, Output};
use crate::supervisor::monitor::ProcessOutcome;

/// How many lines at the end of a log are searched for what `srun` says of a task.
const SEARCHED_LINES: usize = 100;
/// The exit codes of `srun` after it has ended tasks with SIGKILL or SIGTERM.
const KILLED_TASK_CODES: [i32; 2] = [137, 143];

static FAILED_TASK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"^srun: error: (\S+): (tasks? [\d,-]+): Exited with exit code (\d+)").ok()
});

/// The kinds of ending. Each can cause those below it on other nodes, and so counts before them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    Interrupted,
    TimeUp,
    Failed,
    /// It failed, and said only that another node had gone.
    LostPeer,
    Cancelled,
    Success,
}

/// How one part has ended.
pub struct Ending {
    pub rank: u32,
    pub weight: Weight,
    pub exit: Exit,
}

impl Ending {
    /// Judges what a part has reported. `output` is the end of what its program printed.
    pub fn reported(
        node: &Node,
        outcome: Result<ProcessOutcome, Exit>,
        output: &str,
        attempt: &Attempt<'_>,
        record: &Record,
    ) -> Self {
        let is_trial_over = matches!(outcome, Ok(ProcessOutcome::TrialEnded));
        let own = Attempt { folder: attempt.folder.of_node(node.rank), ..attempt.clone() };
        let mut exit = match outcome {
            Ok(outcome) => exit_reason::from_output(outcome, &own, record, Output::OfNode(output)),
            Err(exit) => exit,
        };
        let weight = match exit.kind {
            ExitKind::Interrupted => Weight::Interrupted,
            ExitKind::Paused | ExitKind::Timeout => Weight::TimeUp,
            ExitKind::Success if is_trial_over => Weight::TimeUp,
            ExitKind::Success => Weight::Success,
            ExitKind::Cancelled => Weight::Cancelled,
            _ if first_error(output).is_some_and(|error| error.has_lost_peer()) => Weight::LostPeer,
            _ => Weight::Failed,
        };
        if matches!(weight, Weight::Failed | Weight::LostPeer) {
            exit.cause = exit.cause.map(|cause| node.blame(&cause));
        }
        Self { rank: node.rank, weight, exit }
    }

    /// Judges a part that was told to stop, and has not been heard of since.
    pub fn unanswered(node: &Node) -> Self {
        let cause = node.blame("the node has stopped answering; `labq run` starts the run again");
        Self { rank: node.rank, weight: Weight::Failed, exit: Exit::because(ExitKind::Lost, cause) }
    }

    /// Judges a part that has exited without a report.
    pub fn unreported(node: &Node, complaint: &str, has_started: bool) -> Self {
        let (kind, what, next) = if has_started {
            (ExitKind::Lost, "was killed", "`labq run` starts it again")
        } else {
            let next = "see that the node can read `work`, and that `sbatch` options suit `srun`";
            (ExitKind::Error, "could not start", next)
        };
        let said = if complaint.is_empty() {
            String::new()
        } else {
            format!(" ({})", printable(complaint))
        };
        let cause = node.blame(&format!("labq's process there {what}{said}; {next}"));
        Self { rank: node.rank, weight: Weight::Failed, exit: Exit::because(kind, cause) }
    }
}

/// Names the task that failed first under a command's own `srun`. The exit code of `srun` and its
/// last line are about the tasks that it killed afterwards.
pub fn blame_task(exit: &mut Exit, mark: &Mark) {
    let Some(pattern) = FAILED_TASK.as_ref().filter(|_| exit.kind == ExitKind::Error) else {
        return;
    };
    let lines = mark.last_lines(SEARCHED_LINES).unwrap_or_default();
    let is_slurms = |line: &&String| line.starts_with("srun:") || line.starts_with("slurmstepd");
    // A command that went on to another step has failed for another reason. But a task's output
    // may also come after the last line of `srun`.
    let has_code_of_srun = exit.code.is_some_and(|code| KILLED_TASK_CODES.contains(&code));
    if !has_code_of_srun && !lines.last().is_some_and(|line| is_slurms(&line)) {
        return;
    }
    let Some(found) = lines.iter().find_map(|line| pattern.captures(line)) else { return };
    let (_, [node, task, code]) = found.extract();
    let log = mark.searched_parts().unwrap_or_default();
    let said = first_error(&log).map(|error| error.quote).or_else(|| last_message(&log));
    let said = said.map(|said| format!(": {said}")).unwrap_or_default();
    exit.cause = Some(format!("{task} on {} ended with exit code {code}{said}", printable(node)));
    exit.code = code.parse().ok().or(exit.code);
}
