//! The version of what is stored, and refusing what a later release wrote.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::FORMAT;
use crate::ports::Fs;
use crate::{Error, Result, files};

const MARKER: &str = "format";

fn check(path: &Path, format: u32) -> Result<()> {
    if format > FORMAT {
        return Err(Error::Newer { path: path.to_owned(), format });
    }
    Ok(())
}

/// Refuses a folder whose marker names a later format. Without a marker, it is in format 1.
pub fn check_folder(fs: Fs, folder: &Path) -> Result<()> {
    let marker = folder.join(MARKER);
    let Some(text) = files::optional(fs.read_to_string(&marker))? else { return Ok(()) };
    check(folder, text.trim().parse().map_err(|cause| Error::damaged(&marker, cause))?)
}

pub fn is_marked(fs: Fs, folder: &Path) -> bool {
    fs.exists(&folder.join(MARKER))
}

/// Writes the current format into a folder's marker.
pub fn mark(fs: Fs, folder: &Path) -> io::Result<()> {
    fs.replace(&folder.join(MARKER), format!("{FORMAT}\n").as_bytes())
}

/// A stored type that has a `format` field.
pub trait Versioned: DeserializeOwned {
    fn format(&self) -> u32;
}

/// Reads a JSON file. One of a later format is refused as such, whatever the rest of it holds.
pub fn read<T: Versioned>(fs: Fs, path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }

    let json = fs.read_limited(path, files::limits::RESULT)?;
    match serde_json::from_slice::<T>(&json) {
        Ok(whole) => check(path, whole.format()).map(|()| whole),
        Err(cause) => {
            if let Ok(Head { format }) = serde_json::from_slice(&json) {
                check(path, format)?;
            }
            Err(Error::damaged(path, cause))
        }
    }
}
