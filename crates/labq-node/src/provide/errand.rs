//! Commands that may take long, and whose output matters only if they fail.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fs_err as fs;
use labq_core::Refusal;
use labq_core::text::printable;
use labq_store::{Error, Result, files};

use crate::log_lines::Mark;

const SHOWN_LINES: usize = 20;

pub struct Errand {
    /// As in "building the image".
    what: String,
    help: &'static str,
    log: PathBuf,
}

impl Errand {
    pub fn begin(what: String, help: &'static str, log: PathBuf) -> Result<Self> {
        fs::create_dir_all(files::parent(&log))?;
        fs::write(&log, "")?;
        Ok(Self { what, help, log })
    }

    pub fn run(&self, command: &mut Command) -> Result<()> {
        let (mut log, _) = fs::OpenOptions::new().append(true).open(&self.log)?.into_parts();
        let mark = Mark::at_end(&self.log)?;
        let program = command.get_program().to_string_lossy().into_owned();
        let ended =
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).status();
        let how = match ended {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => status.to_string(),
            Err(error) => {
                writeln!(log, "cannot start `{program}`: {error}")?;
                "it did not start".to_owned()
            }
        };
        let quote = |line: &String| format!("\n  | {}", printable(line));
        let lines: String = mark.last_lines(SHOWN_LINES)?.iter().map(quote).collect();
        let lines = if lines.is_empty() { " it printed nothing" } else { &lines };
        let message = format!("{} failed ({how}), so nothing is queued:{lines}", self.what);
        Err(Error::Unavailable(Refusal::new(
            message,
            format!("{}; the whole log is {}", self.help, self.log.display()),
        )))
    }
}
