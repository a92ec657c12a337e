//! Sends files with `rsync`, which keeps the connection busy and sends only a file's changed parts.

use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use labq_core::text::single_quoted;
use labq_engine::link::Link;
use labq_store::transfer::{Contents, PART_PREFIX};

use crate::openssh::Master;

/// Sends the files that are `due`, and returns the bytes of content that were sent. Returns `None`
/// if `rsync` fails, as it does where a shell start-up file prints something.
pub fn send(
    link: &mut Link,
    (from, to): &(PathBuf, PathBuf),
    due: &Contents,
    progress: &dyn Fn(u64),
) -> Option<u64> {
    let mut names = tempfile::tempfile().ok()?;
    let listed: Vec<u8> = due
        .iter()
        .flat_map(|(path, _)| [b"./", path.0.as_os_str().as_bytes(), b"\0"].concat())
        .collect();
    names.write_all(&listed).and_then(|()| names.rewind()).ok()?;

    let mut rsync = Command::new("rsync");
    // The rsync 2.6.9 of macOS has all of these options. The caller has decided what to send.
    rsync.args([
        "--files-from=-",
        "--from0",
        "--ignore-times",
        "--times",
        "--sparse",
        "--copy-links",
        "--executability",
    ]);
    rsync
        .args(["--progress", "--stats", &format!("--partial-dir={PART_PREFIX}rsync")])
        .env("LC_ALL", "C");
    if link.host.is_local() {
        rsync.arg(from.join("")).arg(to.join(""));
    } else {
        // Releases of rsync differ in how they quote a path, and no quoting of these characters
        // suits every shell.
        let folder = to.to_str()?;
        if folder.contains(['\'', '!', '\\', '\n']) {
            return None;
        }
        rsync.arg(format!("--rsh={}", Master::existing(&link.host.address)?.as_remote_shell()));
        rsync.arg(format!("--rsync-path=cd {} && rsync", single_quoted(folder)));
        rsync.arg(from.join("")).arg(format!("{}:.", link.host.address));
        // A server may allow only one channel.
        link.channel.close();
    }
    let mut child = rsync.stdin(names).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut finished_bytes = 0;
    let mut literal_bytes = None;
    let updates = BufReader::new(child.stdout.take()?).split(b'\r').map_while(Result::ok);
    for update in updates {
        for line in String::from_utf8_lossy(&update).lines() {
            if let Some(rest) = line.strip_prefix("Literal data: ") {
                literal_bytes = first_number(rest);
            } else if line.contains("% ")
                && let Some(bytes) = first_number(line)
            {
                progress(finished_bytes + bytes);
                if line.contains("(xf") {
                    finished_bytes += bytes;
                }
            }
        }
    }
    let status = child.wait().ok()?;
    if status.success() { Some(literal_bytes.unwrap_or(finished_bytes)) } else { None }
}

fn first_number(line: &str) -> Option<u64> {
    line.split_whitespace().next()?.replace(',', "").parse().ok()
}
