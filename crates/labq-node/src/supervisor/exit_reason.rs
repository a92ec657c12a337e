//! Says why an attempt failed, and what to do next.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use labq_advice::why::failure::{RUNS_COPY, error_behind, last_message};
use labq_core::launch::STEP_REPORT;
use labq_core::run::{Exit, ExitKind};
use labq_core::shell::FailedStep;
use labq_core::text::printable;
use labq_engine::attempt::{Attempt, fault};
use labq_store::attempt::Record;
use labq_store::{Error, files};
use regex::bytes::RegexSet;

use super::monitor::{ProcessOutcome, killed_by};
use crate::log_lines::Mark;

/// The exit code for `SIGKILL`, which is all that a program gets when the kernel wants its memory.
const KILLED: i32 = 128 + 9;
pub const QUOTED_LINES: usize = 5;

/// Returns the exit of an attempt whose files could not all be moved to its folder. `kept` has the
/// others.
pub fn uncollected(error: &Error, kept: Option<&Path>) -> Exit {
    let mut exit = fault(error);
    if let (Some(cause), Some(kept)) = (&mut exit.cause, kept) {
        *cause = format!("some of its files stay in {}, because {cause}", kept.display());
    }
    exit
}

/// Returns the exit of a program that could not start, with the code that a shell would give.
pub fn unstartable(record: &Record, error: &io::Error) -> Exit {
    let program = record.argv.first().map_or("", String::as_str);
    let (code, advice) = match error.kind() {
        _ if !record.work.is_dir() => {
            (127, format!("{} was deleted; run it again", record.work.display()))
        }
        _ if !record.cwd.is_dir() => {
            (127, "it starts in an ignored folder: use --in-place".to_owned())
        }
        ErrorKind::NotFound if record.cwd.join(program).is_file() && !program.contains('/') => {
            (127, format!("write it as ./{program}, or name its interpreter"))
        }
        ErrorKind::NotFound if program.contains('=') => {
            (127, "a variable goes before `labq`, or after `env`".to_owned())
        }
        ErrorKind::NotFound => {
            let check = || "check its name, its #! line and PATH".to_owned();
            (127, missing_path_advice(record, program).unwrap_or_else(check))
        }
        _ => (126, "it needs a #! line and `chmod +x`, or its interpreter named".to_owned()),
    };
    let cause = format!("cannot start `{}`: {error}; {advice}", printable(program));
    Exit { code: Some(code), ..Exit::because(ExitKind::Error, cause) }
}

/// Returns the exit of an attempt that was cancelled, or whose supervisor was shut down.
pub fn stopped(outcome: ProcessOutcome) -> Exit {
    match outcome {
        ProcessOutcome::ShutDown => {
            Exit::because(ExitKind::Interrupted, "its supervisor was told to shut down")
        }
        _ => Exit::because(ExitKind::Cancelled, "it was cancelled"),
    }
}

/// What a program has printed.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// The log, from where the program began in it.
    Log(&'a Mark),
    /// The end of one node's output. `fail_on` is left for the log of all nodes.
    OfNode(&'a str),
}

/// Returns the exit that follows from `outcome`. `mark` is where the program began in its log.
pub fn from_outcome(
    outcome: ProcessOutcome,
    attempt: &Attempt<'_>,
    record: &Record,
    mark: &Mark,
) -> Exit {
    from_output(outcome, attempt, record, Output::Log(mark))
}

/// Returns the exit that follows from `outcome`, and quotes the program's `output`.
pub fn from_output(
    outcome: ProcessOutcome,
    attempt: &Attempt<'_>,
    record: &Record,
    output: Output<'_>,
) -> Exit {
    let step = failed_step(attempt);
    let outcome = match (outcome, &step) {
        (ProcessOutcome::Exited(0) | ProcessOutcome::LeftUnfinished(_), Some(step)) => {
            ProcessOutcome::Exited(step.code)
        }
        (outcome, _) => outcome,
    };
    // A shell gives 128 and the number of the signal that killed its step.
    let outcome = match outcome {
        ProcessOutcome::Exited(code @ 129..=159) if step.is_some() => {
            ProcessOutcome::Signalled(code - 128)
        }
        outcome => outcome,
    };
    let (code, what) = match outcome {
        ProcessOutcome::LeftUnfinished(what) => {
            let cause = format!(
                "it exited with 0, but {what}; have the command wait for what it starts, or stop it"
            );
            return Exit { code: Some(0), ..Exit::because(ExitKind::Error, cause) };
        }
        ProcessOutcome::Exited(0) => {
            let Output::Log(mark) = output else { return Exit::SUCCESS };
            return match fail_on_matches(attempt, mark).as_deref() {
                Ok([]) => Exit::SUCCESS,
                Ok([line, ..]) => {
                    let cause = format!(
                        "it exited with 0, but its log matches `fail_on`: {}",
                        printable(line)
                    );
                    Exit { code: Some(0), ..Exit::because(ExitKind::Error, cause) }
                }
                Err(error) => fault(error),
            };
        }
        ProcessOutcome::Cancelled | ProcessOutcome::ShutDown => return stopped(outcome),
        ProcessOutcome::TrialEnded => return Exit { code: None, ..Exit::SUCCESS },
        ProcessOutcome::TimedOut(limit) => {
            let limit = attempt.job.resources.time.unwrap_or(limit);
            let resumes = attempt.resume_dir().is_some();
            let next = if resumes { ", and `labq run` goes on from there" } else { "" };
            let cause =
                format!("it reached its time limit of {limit}; raise the job's `time`{next}");
            return Exit::because(ExitKind::Timeout, cause);
        }
        ProcessOutcome::Silent(limit) => {
            let cause = format!(
                "it printed and wrote nothing for {limit}, which is its `stall`; if it was at \
                 work, raise that"
            );
            return Exit::because(ExitKind::Error, cause);
        }
        ProcessOutcome::Warned => {
            let cause = "it exited after the warning that its `time` was nearly up, so it may only \
                         have saved; `labq run` goes on from there";
            return Exit::because(ExitKind::Timeout, cause);
        }
        ProcessOutcome::SegmentEnded => {
            let id = record.slurm_job.as_deref().unwrap_or_default();
            return Exit::because(
                ExitKind::Paused,
                format!("its Slurm job {id} reached its time limit"),
            );
        }
        ProcessOutcome::Exited(code) => (code, format!("exit code {code}")),
        ProcessOutcome::Signalled(signal) => (128 + signal, killed_by(signal)),
    };
    let log = match output {
        Output::Log(mark) => mark.searched_parts().unwrap_or_default(),
        Output::OfNode(text) => text.to_owned(),
    };
    let has_exited = matches!(outcome, ProcessOutcome::Exited(_));
    let error = error_behind(code, &log);
    let said = match &error {
        Some(error) => Some(error.quote.clone()),
        // The last words of a program that crashed say nothing of the crash.
        None if has_exited => last_message(&log),
        None => None,
    };
    let failure = |kind, cause: String| Exit { code: Some(code), ..Exit::because(kind, cause) };
    // A program that finds the disk full exits, so the error of a crash does not count for that.
    let error_code = error.as_ref().filter(|_| has_exited).and_then(|error| error.code());
    if let Some(shortage) = disk_full_cause(attempt, error_code) {
        // The program's own error says which disk it was.
        let said = said.filter(|_| matches!(error_code, Some("disk-full" | "quota-exceeded")));
        let said = said.map(|said| format!("; it said: {said}")).unwrap_or_default();
        let cause = format!("{what}: {shortage}; free some space, then `labq run`{said}");
        return failure(ExitKind::NoSpace, cause);
    }
    let is_out_of_memory =
        code == KILLED || error.as_ref().and_then(|it| it.code()) == Some("out-of-memory");
    let message = error.map(|error| error.message).or_else(|| said.clone()).unwrap_or_default();
    if message.contains("BdbQuit") {
        let advice =
            format!("a debugger needs a terminal, which `labq replay {}` gives", record.id);
        return failure(ExitKind::Error, format!("{what}: {advice}"));
    }
    let mut cause = match said {
        Some(said) => format!("{what}: {said}"),
        None => what,
    };
    if let Some(step) = step {
        cause = format!("{cause}; the step that failed is `{}`", printable(&step.text));
        if step.may_be_an_answer() {
            cause.push_str("; if that is no error, add `|| true` to it");
        }
    }
    if let Some(advice) = missing_path_advice(record, &message) {
        cause = format!("{cause}; {advice}");
    }
    Exit { is_out_of_memory, ..failure(ExitKind::Error, cause) }
}

/// Takes the report of a shell command that has stopped at one of its steps.
fn failed_step(attempt: &Attempt<'_>) -> Option<FailedStep> {
    let path = attempt.folder.path().join(STEP_REPORT);
    let report = std::fs::read(&path).ok()?;
    // The next try at a batch would delete it too.
    let _ = std::fs::remove_file(path);
    FailedStep::from_report(&String::from_utf8_lossy(&report))
}

/// Returns the first lines that match the job's `fail_on`.
pub fn fail_on_matches(attempt: &Attempt<'_>, mark: &Mark) -> Result<Vec<String>, Error> {
    if attempt.job.fail_on.is_empty() {
        return Ok(Vec::new());
    }
    let patterns = RegexSet::new(&attempt.job.fail_on).map_err(io::Error::other)?;
    Ok(mark.matching_lines(&patterns, QUOTED_LINES)?)
}

/// Adds advice on damaged checkpoints to the error of an attempt that resumed.
pub fn mention_resuming(exit: &mut Exit) {
    if exit.kind == ExitKind::Error
        && let Some(cause) = &mut exit.cause
    {
        cause.push_str("; it was resuming, so if its checkpoint is damaged, start over with `labq run --afresh`");
    }
}

/// Describes a lack of disk space or quota, if there is one. On a full disk the log cannot say so
/// itself, so the store is probed as well.
fn disk_full_cause(attempt: &Attempt<'_>, error_code: Option<&str>) -> Option<&'static str> {
    let probe_error = match attempt.host_submission.store.probe() {
        Err(Error::Io(error)) => Some(error.kind()),
        _ => None,
    };
    if probe_error == Some(ErrorKind::QuotaExceeded) || error_code == Some("quota-exceeded") {
        Some("the disk quota is used up (Disk quota exceeded)")
    } else if probe_error == Some(ErrorKind::StorageFull) || error_code == Some("disk-full") {
        Some("the disk is full (No space left on device)")
    } else {
        None
    }
}

/// Returns advice on a path in `text` that the project has and the run's copy lacks.
fn missing_path_advice(record: &Record, text: &str) -> Option<String> {
    let directory = record.cwd.strip_prefix(&record.work).ok()?;
    let words = text.rsplit(|c: char| c.is_whitespace() || "'\"`‘’:,()=".contains(c));
    words.filter(|word| !word.is_empty()).find_map(|word| {
        let named = directory.join(word);
        let inside = named.strip_prefix(&record.work).unwrap_or(&named);
        let inside: PathBuf = inside.components().filter(|c| *c != Component::CurDir).collect();
        let missing =
            inside.ancestors().take_while(|part| !files::exists(&record.work.join(part))).last()?;
        if missing.is_absolute() || !files::exists(&record.project.join(missing)) {
            return None;
        }
        if missing.components().any(|part| part == Component::ParentDir) {
            return Some(format!(
                "`{}` is not beside {RUNS_COPY}: give its full path, or pass \
                 --in-place",
                printable(word)
            ));
        }
        // A bare word such as `runs` may be just a word.
        (word.contains(['/', '.']) || text.contains(&format!("'{word}'"))).then(|| {
            format!(
                "`{0}` is not in {RUNS_COPY}: add link = [\"{0}\"] to the job, or \
                 pass --link {0}",
                printable(&missing.to_string_lossy())
            )
        })
    })
}
