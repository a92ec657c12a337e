//! Reading a file that a user or a program has made, and that may be huge or have no end.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use labq_core::UserError;
use labq_core::encoding::decode;
use labq_core::text::printable;
use labq_core::units::Size;
use rustix::fs::OFlags;

use crate::Result;

/// The largest file of each kind that labq reads.
pub mod limits {
    use labq_core::units::Size;

    /// The limit for `labq.toml`, `config.toml` or an ignore file.
    pub const SETTINGS: Size = Size(4 << 20);
    pub const SCRIPT: Size = Size(1 << 20);
    pub const REQUIREMENTS: Size = Size(64 << 20);
    pub const PARAMETERS: Size = Size(64 << 20);
    /// The limit for a metric's CSV file, a run's record or a report.
    pub const RESULT: Size = Size(256 << 20);
    pub const MANIFEST: Size = Size(1 << 30);
}

/// Opens a file for reading. Unlike `File::open`, it does not wait for the writer of a FIFO.
pub fn open_at_once(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let mut options = fs_err::OpenOptions::new();
    options.read(true).options_mut().custom_flags(flags);
    Ok(options.open(path)?.into_parts().0)
}

/// Reads a plain file of at most `limit`, and refuses anything else.
pub fn read_limited(path: &Path, limit: Size) -> Result<Vec<u8>> {
    // A socket cannot even be opened, so the kind of file is checked after a failure too.
    let file = open_at_once(path).or_else(|error| -> Result<File> {
        check_limited(path, limit)?;
        Err(error.into())
    })?;
    let metadata = file.metadata()?;
    check(path, &metadata, limit)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    // The file may grow meanwhile, and files in /proc report no size.
    file.take(limit.0 + 1).read_to_end(&mut bytes).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to read `{}`: {error}", path.display()))
    })?;
    if bytes.len() as u64 > limit.0 {
        return Err(too_large(path, limit).into());
    }
    Ok(bytes)
}

/// Returns the text of a plain file that is small enough to be a script.
pub fn read_script(path: &Path) -> Option<String> {
    Some(decode(&read_limited(path, limits::SCRIPT).ok()?).text.into_owned())
}

/// Like [`read_limited`], but returns `None` if there is no such file.
pub fn read_optional(path: &Path, limit: Size) -> Result<Option<Vec<u8>>> {
    match read_limited(path, limit) {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Refuses what [`read_limited`] would, for a file that something else reads. It need not exist.
pub fn check_limited(path: &Path, limit: Size) -> Result<(), UserError> {
    path.metadata().map_or(Ok(()), |metadata| check(path, &metadata, limit))
}

fn check(path: &Path, metadata: &Metadata, limit: Size) -> Result<(), UserError> {
    let kind = metadata.file_type();
    let what = if kind.is_file() {
        return if metadata.len() > limit.0 { Err(too_large(path, limit)) } else { Ok(()) };
    } else if kind.is_dir() {
        "a folder"
    } else if kind.is_fifo() {
        "a pipe"
    } else if kind.is_socket() {
        "a socket"
    } else if path.canonicalize().is_ok_and(|real| real == Path::new("/dev/null")) {
        // `/dev/null` is a usual way to say "none".
        return Ok(());
    } else {
        "a device"
    };
    Err(UserError::new(
        format!("{} is {what}, not a plain file", printable(&path.to_string_lossy())),
        "remove it, or put a plain file in its place",
    ))
}

fn too_large(path: &Path, limit: Size) -> UserError {
    UserError::new(
        format!("{} is over the limit of {limit}", printable(&path.to_string_lossy())),
        "check that it is the right file, and keep data in files of its own",
    )
}
