//! Reads a user's batch script, and rewrites a user's file safely.

use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use labq_advice::sbatch::{MAX_BYTES, Script};
use labq_core::text::printable;
use labq_core::units::Size;
use labq_node::subprocess;
use labq_store::files;

use crate::failure::{Result, refuse};

const BASH_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns a path as it is safe to print.
pub fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Reads a batch script. It stops just past the size limit, since a pipe or a device may not end.
pub fn read(path: &Path) -> Result<Script> {
    let (mut bytes, mut is_pipe) = (Vec::new(), false);
    let mut read_all = || -> io::Result<usize> {
        let file = files::open_at_once(path)?;
        is_pipe = file.metadata()?.file_type().is_fifo();
        // A pipe's writer may be slow. One that has no writer ends at once.
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes)
    };
    if let Err(error) = read_all() {
        let message = format!("cannot read {}: {}", printable_path(path), error.kind());
        return refuse(message, "name a batch script that you can read");
    }
    if is_pipe && bytes.is_empty() {
        let message = format!("{} is a pipe that nothing writes to", printable_path(path));
        return refuse(message, "name the script itself");
    }
    if bytes.len() as u64 > MAX_BYTES {
        return refuse(
            format!(
                "{} is over {}, too large for a batch script",
                printable_path(path),
                Size(MAX_BYTES)
            ),
            "name the script itself, and keep data in files of its own",
        );
    }
    Ok(Script::new(bytes))
}

/// Returns what bash says of a script's syntax. Bash only reads the script, and runs none of it.
pub fn ask_bash(script: &str) -> String {
    let ask = |arguments: &[&str], input: &str| {
        let mut bash = Command::new("bash");
        bash.args(arguments).env_remove("BASH_ENV").env_remove("SHELLOPTS").env("LC_ALL", "C");
        let answer = subprocess::run_with_stdin(bash, input.to_owned(), BASH_TIMEOUT);
        answer.map(|(_, said)| said).unwrap_or_default()
    };
    let switch = if script.contains("extglob") { "-O" } else { "+O" };
    let said = ask(&[switch, "extglob", "-n"], script);
    // The bash of macOS is older than any cluster's, and refuses some sound scripts.
    let is_old = || ask(&["-c", "echo $BASH_VERSINFO"], "").trim() == "3";
    if said.is_empty() || is_old() { String::new() } else { said }
}

/// Replaces a file in one step, behind any link to it and with its mode.
pub fn rewrite(path: &Path, content: &[u8]) -> Result<()> {
    let replace = || {
        let real = path.canonicalize()?;
        let old = real.metadata()?;
        if !old.is_file() || old.permissions().readonly() {
            return Err(io::Error::other("it is read-only, or no plain file"));
        }
        let mut new = tempfile::NamedTempFile::new_in(files::parent(&real))?;
        new.write_all(content)?;
        // Only root can keep another's ownership, but a lab's group should stay where it can.
        let own = |user| std::os::unix::fs::fchown(new.as_file(), user, Some(old.gid()));
        let _ = own(Some(old.uid())).or_else(|_| own(None));
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        new.persist(&real).map(drop).map_err(io::Error::from)
    };
    replace().or_else(|error| {
        let help = "make it and its folder writable, or work on a copy";
        refuse(format!("cannot change {}: {error}", printable_path(path)), help)
    })
}
