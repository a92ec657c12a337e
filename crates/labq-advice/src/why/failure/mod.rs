//! Explains why an attempt failed, from how it ended and from its log.

mod advice;
mod first_error;
mod lines;
mod log_error;
mod rules;
#[cfg(test)]
mod tests;

use labq_core::nodes::output::Node;
use labq_core::run::{Exit, ExitKind};
use labq_core::text::printable;

use super::{AttemptFacts, Cause};
pub use advice::RUNS_COPY;
pub use first_error::{SEARCHED_END, SEARCHED_START, first_error, last_message, up_to_error};
pub use log_error::LogError;

/// The exit codes with which a shell reports a missing program, and some signals.
const NOT_FOUND: i32 = 127;
const ILLEGAL_INSTRUCTION: i32 = 128 + 4;
const KILLED: i32 = 128 + 9;
const SEGFAULT: i32 = 128 + 11;

/// Returns the error in a log that accounts for a program's exit code.
pub fn error_behind(code: i32, log: &str) -> Option<LogError> {
    let error = first_error(log)?;
    let fits = match code {
        // What the program printed earlier is not why it was killed.
        KILLED => error.code() == Some("out-of-memory"),
        // A program may crash while it shuts down after an error, but seldom after a mere message.
        SEGFAULT | ILLEGAL_INSTRUCTION => {
            let is_cause = ["segfault", "illegal-instruction", "process-limit"];
            error.is_fatal || error.code().is_some_and(|code| is_cause.contains(&code))
        }
        _ => true,
    };
    fits.then_some(error)
}

/// Returns the cause of a failed attempt. `log` is the start and the end of the attempt's output.
/// Of several nodes, `attempt` must describe the one that the exit blames.
pub fn failure(attempt: &AttemptFacts<'_>, exit: &Exit, log: &str) -> Cause {
    let Some((node, cause)) = exit.cause.as_deref().and_then(Node::blamed_in) else {
        return failure_on_one_node(attempt, exit, log);
    };
    let exit = Exit { cause: Some(cause.to_owned()), ..exit.clone() };
    let found = failure_on_one_node(attempt, &exit, &node.lines_in(log));
    Cause { evidence: printable(&node.blame(&found.evidence)), ..found }
}

fn failure_on_one_node(attempt: &AttemptFacts<'_>, exit: &Exit, log: &str) -> Cause {
    let recorded = printable(exit.cause.as_deref().unwrap_or("it left no cause"));
    match exit.kind {
        ExitKind::Timeout => return advice::out_of_time(attempt, recorded),
        ExitKind::Lost | ExitKind::Interrupted => {
            let advice = "`labq run` starts it again";
            return Cause::new("lost", recorded.replace(&format!("; {advice}"), ""), advice);
        }
        ExitKind::Stalled | ExitKind::Paused => {
            let advice = "have it save more often, so that each segment adds something";
            return Cause::new("no-progress", recorded, advice);
        }
        _ => {}
    }
    // Without an exit code or a log, labq's own words or Slurm's are all there is.
    let has_log = exit.kind != ExitKind::NoSpace && exit.code.is_some() && !log.trim().is_empty();
    let error = error_behind(exit.code.unwrap_or(1), if has_log { log } else { &recorded });
    // A shell's `Killed` says no more than the exit code does.
    let error = error.filter(|error| {
        exit.code != Some(KILLED) || !error.quote.contains("Killed") || error.quote.contains("oom")
    });
    // What a shell cannot find is a program, though it may speak of a file.
    if let Some(LogError { rule: Some(rule), message, quote, .. }) = &error
        && (exit.code != Some(NOT_FOUND) || rule.code != "missing-file")
    {
        return advice::cause(attempt, exit, rule, message, format!("it said: {quote}"));
    }
    let code = match exit.code {
        _ if exit.kind == ExitKind::NoSpace => "disk-full",
        Some(KILLED) => return advice::killed(attempt),
        Some(SEGFAULT) if error.is_none() => "segfault",
        Some(ILLEGAL_INSTRUCTION) if error.is_none() => "illegal-instruction",
        Some(NOT_FOUND) => "missing-program",
        // Not every program says which file it could not write.
        _ if !attempt.job.staged.is_empty() && is_denial_without_path(&recorded) => {
            "staged-read-only"
        }
        _ => "failed",
    };
    // An earlier release has recorded the log's last line.
    let evidence = match error {
        Some(error) if !recorded.contains(&error.quote) => format!("it said: {}", error.quote),
        _ => recorded,
    };
    match rules::with_code(code) {
        Some(rule) => advice::cause(attempt, exit, rule, "", evidence),
        None => Cause::new(
            "failed",
            evidence,
            "`labq logs` shows all that it printed, and `labq replay` repeats it by hand",
        ),
    }
}

fn is_denial_without_path(line: &str) -> bool {
    line.to_lowercase().contains("permission denied") && !line.contains('/')
}
