//! Commands that may take long, and whose output matters only if they fail.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use fs_err as fs;
use labq_core::UserError;
use labq_core::shell::FailedStep;
use labq_core::text::printable;
use labq_store::{Error, Result, files};

use crate::leftovers::{LeftoverState, Leftovers};
use crate::log_lines::Mark;
use crate::log_pipe::LogPipe;
use crate::sys;

const SHOWN_LINES: usize = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Runs the commands of one provisioning step, and writes their output to a log file.
pub struct LoggedCommand {
    /// What the step does, as in "building the image".
    what: String,
    help: &'static str,
    log: PathBuf,
}

impl LoggedCommand {
    /// Starts a step with an empty log.
    pub fn begin(what: String, help: &'static str, log: PathBuf) -> Result<Self> {
        fs::create_dir_all(files::parent(&log))?;
        fs::write(&log, "")?;
        Ok(Self { what, help, log })
    }

    /// Runs a command. If it fails, the error quotes the last lines of its output.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        let mark = Mark::at_end(&self.log)?;
        self.check_failure(self.execute(command, || LeftoverState::Idle)?, &mark)
    }

    /// Runs a user's command. It also fails if the command notes a failed step in `report`, and it
    /// waits for the processes that are still at work when the command exits. `folders` are where
    /// those may be writing.
    pub fn run_strictly(
        &self,
        command: &mut Command,
        report: &Path,
        folders: Vec<PathBuf>,
    ) -> Result<()> {
        let mark = Mark::at_end(&self.log)?;
        let tag = jiff::Timestamp::now().as_nanosecond() as u64;
        command.env(sys::TAG_VARIABLE, tag.to_string());
        let mut leftovers = Leftovers::new(folders);
        let mut failure = self.execute(command, || {
            let mut left = sys::all_processes();
            left.retain(|process| sys::has_tag(process.pid, tag));
            if left.is_empty() { LeftoverState::Idle } else { leftovers.judge(|| left) }
        })?;
        let report_bytes = files::optional(fs::read(report))?.unwrap_or_default();
        files::remove(report)?;
        if let Some(step) = FailedStep::from_report(&String::from_utf8_lossy(&report_bytes)) {
            failure = Some(format!("exit status: {}, at `{}`", step.code, printable(&step.text)));
        }
        self.check_failure(failure, &mark)
    }

    /// Runs a command, and returns how it failed, if it did. After a success, it goes on logging
    /// until `leftovers` finds nothing at work.
    fn execute(
        &self,
        command: &mut Command,
        mut leftovers: impl FnMut() -> LeftoverState,
    ) -> Result<Option<String>> {
        let (mut log, _) = fs::OpenOptions::new().append(true).open(&self.log)?.into_parts();
        let (mut pipe, writer) = LogPipe::new(&log)?;
        let spawned =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn();
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => {
                writeln!(log, "cannot start `{}`: {error}", command.get_program().display())?;
                return Ok(Some("it did not start".to_owned()));
            }
        };
        let failure = loop {
            match child.try_wait()? {
                None => pipe.copy_for(POLL_INTERVAL),
                Some(status) if !status.success() => break Some(status.to_string()),
                Some(_) => match leftovers() {
                    LeftoverState::AtWork => pipe.copy_for(POLL_INTERVAL * 20),
                    LeftoverState::Idle => break None,
                    LeftoverState::Unfinished(what) => break Some(what),
                },
            }
        };
        pipe.flush()?;
        // The command has its own copies of the pipe's end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        pipe.hand_over_to_cat()?;
        Ok(failure)
    }

    /// Turns a failure into an error that quotes the log from `mark` on.
    fn check_failure(&self, failure: Option<String>, mark: &Mark) -> Result<()> {
        let Some(how) = failure else { return Ok(()) };
        let quote = |line: &String| format!("\n  | {}", printable(line));
        let lines: String = mark.last_lines(SHOWN_LINES)?.iter().map(quote).collect();
        let lines = if lines.is_empty() { " it printed nothing" } else { &lines };
        let message = format!("{} failed ({how}), so nothing is queued:{lines}", self.what);
        Err(Error::Unavailable(UserError::new(
            message,
            format!("{}; the whole log is {}", self.help, self.log.display()),
        )))
    }
}
