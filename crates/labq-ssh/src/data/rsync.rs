//! Sending files with `rsync`, which keeps the line full, and sends only the changed parts of a file.

use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use labq_core::text::single_quoted;
use labq_store::transfer::{Contents, PART_PREFIX};

use crate::openssh::Master;
use labq_engine::link::Link;

/// Gives the bytes of content that it has sent, or `None` if it did not get through, as it does not
/// where a start-up file prints something.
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
    // All of these are in the release 2.6.9 that macOS has. What is due has been decided already.
    rsync.args([
        "--files-from=-",
        "--from0",
        "--ignore-times",
        "--times",
        "--copy-links",
        "--executability",
    ]);
    rsync
        .args(["--progress", "--stats", &format!("--partial-dir={PART_PREFIX}rsync")])
        .env("LC_ALL", "C");
    if link.host.is_local() {
        rsync.arg(from.join("")).arg(to.join(""));
    } else {
        // Releases differ in how they quote a path, and no quoting of these suits every shell.
        let folder = to.to_str().filter(|path| !path.contains(['\'', '!', '\\', '\n']))?;
        rsync.arg(format!("--rsh={}", Master::existing(&link.host.address)?.as_remote_shell()));
        rsync.arg(format!("--rsync-path=cd {} && rsync", single_quoted(folder)));
        rsync.arg(from.join("")).arg(format!("{}:.", link.host.address));
        // A server may allow only one channel.
        link.channel.close();
    }
    let mut child = rsync.stdin(names).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (mut finished, mut literal) = (0, None);
    let pieces = BufReader::new(child.stdout.take()?).split(b'\r').map_while(Result::ok);
    for piece in pieces {
        for line in String::from_utf8_lossy(&piece).lines() {
            if let Some(rest) = line.strip_prefix("Literal data: ") {
                literal = first_number(rest);
            } else if let Some(bytes) = first_number(line).filter(|_| line.contains("% ")) {
                progress(finished + bytes);
                finished += if line.contains("(xf") { bytes } else { 0 };
            }
        }
    }
    child.wait().ok().filter(|status| status.success()).map(|_| literal.unwrap_or(finished))
}

fn first_number(line: &str) -> Option<u64> {
    line.split_whitespace().next()?.replace(',', "").parse().ok()
}
