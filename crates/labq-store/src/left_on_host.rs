//! The files of a run that its job's `fetch` has left on a host, or that cannot be read there.
//!
//! A note in the run's folder here says so. It is written before the folder is published and
//! goes wherever the folder goes, so no result that lacks files can pass for whole.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::run::LedgerRef;
use serde::{Deserialize, Serialize};

use crate::ports::Fs;
use crate::transfer::AnyPath;
use crate::{FORMAT, Result, Store, files};

pub const NOTE_FILE: &str = "left-on-host.json";

/// The note that some of a run's files are still on a host. It names no address and no path, which
/// only the ledger is trusted with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOnHost {
    pub format: u32,
    #[serde(rename = "ticket")]
    pub ledger_ref: LedgerRef,
    /// The submission's token.
    pub token: String,
    pub attempt: u32,
    /// Whether the host has the folder in its results tree, and not among its attempts.
    pub is_success: bool,
    pub host: String,
    pub files: u64,
    pub bytes: u64,
    /// The files that could not be read, relative to the run's folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<AnyPath>,
}

impl LeftOnHost {
    /// Reads a folder's note. A folder that is whole has none.
    pub fn read(fs: Fs, folder: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = folder.join(NOTE_FILE);
        match fs.read_optional_json(&path)? {
            None => Ok(None),
            Some(Versioned { format }) if format > FORMAT => {
                let path = path.display();
                let message =
                    format!("{path} is in format {format}, and this labq reads up to {FORMAT}");
                Err(UserError::new(message, "upgrade labq").into())
            }
            Some(_) => fs.read_optional_json(&path),
        }
    }

    pub fn write(&self, fs: Fs, folder: &Path) -> io::Result<()> {
        fs.replace_json(&folder.join(NOTE_FILE), self)
    }
}

/// Records that all of a folder's files are here.
pub fn clear(fs: Fs, folder: &Path) -> io::Result<()> {
    fs.remove(&folder.join(NOTE_FILE))
}

/// Whether a run's folder is here with all its files, so that a host's copy is spare.
pub fn is_whole(fs: Fs, folder: &Path) -> bool {
    // The note is checked first, in case the folder goes to the trash meanwhile.
    let note = fs.symlink_metadata(&folder.join(NOTE_FILE));
    note.is_err_and(|error| error.kind() == ErrorKind::NotFound) && fs.is_folder(folder)
}

/// Returns the folders of results and attempts in the trash that have files on a host.
pub fn in_trash(store: &Store) -> io::Result<Vec<PathBuf>> {
    let below = |folders: Vec<PathBuf>| -> io::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for folder in folders.iter().filter(|folder| folder.is_dir()) {
            found.extend(files::entries(folder)?.iter().map(fs_err::DirEntry::path));
        }
        Ok(found)
    };
    let bins = below(vec![store.trash()])?;
    let in_each = |name: &str| below(bins.iter().map(|bin| bin.join(name)).collect());
    let mut folders = [below(below(in_each("runs")?)?)?, in_each("attempts")?].concat();
    folders.retain(|folder| files::exists(&folder.join(NOTE_FILE)));
    Ok(folders)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"ticket":{"submission":2,"index":5},"token":"t",
        "attempt":1,"is_success":true,"host":"hoff","files":3,"bytes":4096}"#;

    #[test]
    fn format_1_is_read_and_a_later_one_is_refused_by_name_and_never_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, note) = (folder.path(), folder.path().join(NOTE_FILE));
        assert!(
            is_whole(files::real_fs(), folder)
                && !is_whole(files::real_fs(), &folder.join("absent"))
        );
        std::fs::write(&note, FORMAT_1).unwrap();
        let LeftOnHost { host, files, bytes, .. } =
            LeftOnHost::read(files::real_fs(), folder).unwrap().unwrap();
        assert_eq!((host.as_str(), files, bytes), ("hoff", 3, 4096));
        std::fs::write(&note, r#"{"format": 99}"#).unwrap();
        assert!(
            LeftOnHost::read(files::real_fs(), folder)
                .unwrap_err()
                .to_string()
                .contains("in format 99")
        );
        assert!(!is_whole(files::real_fs(), folder));
    }
}
