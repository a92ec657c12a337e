//! The lists of files behind the fingerprints of code and data, kept in `.labq/fingerprints/`.

pub mod accepted;
pub mod code;
pub mod data;
pub mod exports;
pub mod external;
mod hashes;
pub mod outputs;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::{Store, files};
pub(crate) use hashes::hash_start;
pub use hashes::{HashBudget, Hashes};

fn folder(store: &Store, kind: &str) -> PathBuf {
    store.state().join("fingerprints").join(kind)
}

/// Stores a file that is named after its content, unless it is there.
fn write_if_missing(path: &Path, content: impl FnOnce() -> Vec<u8>) -> io::Result<()> {
    if files::exists(path) {
        return Ok(());
    }
    fs::create_dir_all(files::parent(path))?;
    files::real_fs().replace(path, &content())
}

/// Adds lines to a file that several processes write to. Readers pass over a torn line.
fn append_lines(path: &Path, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let text: String = lines.into_iter().map(|line| format!("\n{line}")).collect();
    if text.is_empty() {
        return Ok(());
    }
    fs::create_dir_all(files::parent(path))?;
    fs::OpenOptions::new().append(true).create(true).open(path)?.write_all(text.as_bytes())
}

/// Reads a file of [`append_lines`]. Such a file only saves work or excuses a change, so one that
/// cannot be read counts as empty.
fn read_lines(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
