//! The version of what is stored, and refusing what a later release wrote.

use std::io;
use std::path::Path;

use fs_err as fs;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, files};

/// The version of everything that is stored. Raised when an earlier release would misread any of it.
pub const FORMAT: u32 = 1;

const MARKER: &str = "format";

fn check(path: &Path, format: u32) -> Result<()> {
    match format > FORMAT {
        true => Err(Error::Newer { path: path.to_owned(), format }),
        false => Ok(()),
    }
}

/// For a folder whose files have no version of their own. Without a marker, it is in format 1.
pub fn check_folder(folder: &Path) -> Result<()> {
    let marker = folder.join(MARKER);
    let Some(text) = files::optional(fs::read_to_string(&marker))? else { return Ok(()) };
    check(folder, text.trim().parse().map_err(|cause| Error::damaged(&marker, cause))?)
}

pub fn is_marked(folder: &Path) -> bool {
    files::exists(&folder.join(MARKER))
}

pub fn mark(folder: &Path) -> io::Result<()> {
    files::replace(&folder.join(MARKER), format!("{FORMAT}\n").as_bytes())
}

/// What has a `format` field.
pub trait Versioned: DeserializeOwned {
    fn format(&self) -> u32;
}

/// A file of a later format is named as that, whatever the rest of it looks like.
pub fn read<T: Versioned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }

    let json = files::read_limited(path, files::limits::RESULT)?;
    match serde_json::from_slice::<T>(&json) {
        Ok(whole) => check(path, whole.format()).map(|()| whole),
        Err(cause) => {
            serde_json::from_slice(&json).map_or(Ok(()), |Head { format }| check(path, format))?;
            Err(Error::damaged(path, cause))
        }
    }
}
