//! The line in the user's crontab that starts the agent after a reboot. Without root, cron is the
//! only way to that. The line is there only while the agent has runs to see through.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use labq_core::text::{one_line, single_quoted};
use labq_engine::spool::Spool;
use labq_store::{Result, files};

use crate::home::{self, Home};
use crate::{os, subprocess};

/// Tells an agent that cron has started how many reboots in a row that makes.
const REBOOTS_VARIABLE: &str = "LABQ_REBOOTS";
/// A sweep that brings its host down must not do so again and again with nobody looking.
const MAX_REBOOTS: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(5);
const COMMENT: &str = "# labq deletes this line when its runs have ended";

/// Returns how many times in a row cron has started the agent. It is 0 if a command started this one.
pub fn reboots() -> u32 {
    std::env::var(REBOOTS_VARIABLE).ok().and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Adds the agent's line to the crontab, or deletes it.
pub fn start_at_boot(home: &Home, is_wanted: bool) -> Result<()> {
    let script = script_path(home);
    if is_wanted && reboots() < MAX_REBOOTS {
        files::real_fs().replace(&script, script_text(home)?.as_bytes())?;
        files::sync(home.host_folder())?;
        edit_crontab(&line_for(&script)?, true).inspect_err(|_| drop(files::remove(&script)))
    } else if files::exists(&script) {
        edit_crontab(&line_for(&script)?, false)?;
        Ok(files::remove(&script)?)
    } else {
        Ok(())
    }
}

fn script_path(home: &Home) -> PathBuf {
    home.host_folder().join("at-boot.sh")
}

fn script_text(home: &Home) -> Result<String> {
    let quoted = |path: &Path| single_quoted(&path.to_string_lossy());
    let binary = home.pin_binary(&Spool::new(os::ports(), home))?;
    // The `PATH` of cron may lack `nvidia-smi`.
    let path = std::env::var("PATH").unwrap_or_default();
    Ok(format!(
        "export PATH={} LABQ_HOME={} LABQ_RUNTIME_DIR={} {REBOOTS_VARIABLE}={}\n\
         cd / && exec {} agent serve >>{} 2>&1\n",
        single_quoted(&path),
        quoted(home.root()),
        quoted(&home::runtime_folder()?),
        reboots() + 1,
        quoted(&binary),
        quoted(&home.log()),
    ))
}

fn line_for(script: &Path) -> io::Result<String> {
    // Cron ends a command at either of these, even in quotes.
    let path = script.to_str().filter(|path| !path.contains(['%', '\n']));
    let path = path.ok_or_else(|| io::Error::other("cron cannot take the path of LABQ_HOME"))?;
    Ok(format!("@reboot /bin/sh {} >/dev/null 2>&1 {COMMENT}\n", single_quoted(path)))
}

/// Has the crontab hold a line or not, and leaves the rest as it is.
fn edit_crontab(line: &str, is_wanted: bool) -> Result<()> {
    let old = read_crontab()?;
    let lines = || old.split_inclusive(|&byte| byte == b'\n');
    if lines().any(|it| it == line.as_bytes()) == is_wanted {
        return Ok(());
    }
    // At the top, none of the user's settings, such as `SHELL`, applies to the line.
    let mut new = if is_wanted { line.as_bytes().to_vec() } else { Vec::new() };
    new.extend(lines().filter(|it| *it != line.as_bytes()).flatten());
    let draft = files::real_fs().scratch_name_in(&home::runtime_folder()?);
    files::real_fs().write(draft.path(), &new)?;
    let argument = if new.is_empty() { Path::new("-r") } else { draft.path() };
    Ok(crontab(argument)?.map(drop).map_err(io::Error::other)?)
}

fn read_crontab() -> io::Result<Vec<u8>> {
    match crontab(Path::new("-l"))? {
        // After any other failure, there may be lines that a new crontab would destroy.
        Err(words) if words.contains("no crontab for") => Ok(Vec::new()),
        other => other.map_err(io::Error::other),
    }
}

/// Calls `crontab`, and returns its output, or else the words with which it has refused.
fn crontab(argument: &Path) -> io::Result<std::result::Result<Vec<u8>, String>> {
    let mut command = Command::new("crontab");
    command.arg(argument).env("LC_ALL", "C").env_remove("CRONTAB_NOHEADER");
    let (status, output, errors) = subprocess::run_capturing_until(command, TIMEOUT, None)?;
    Ok(if status.success() { Ok(output) } else { Err(one_line(&errors)) })
}
