//! Follows a folder that is renamed, or moved on its disk.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use labq_engine::ports::TrackedFolder;

use crate::sys;

/// A folder that is kept open, so that the system can say where it is.
#[derive(Debug)]
pub struct OpenFolder(File);

impl OpenFolder {
    pub fn open(folder: &Path) -> Option<Self> {
        File::open(folder).ok().map(Self)
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |folder: Metadata| (folder.dev(), folder.ino());
        path.metadata()
            .is_ok_and(|there| self.0.metadata().is_ok_and(|own| identity(own) == identity(there)))
    }
}

impl TrackedFolder for OpenFolder {
    fn moved_from(&self, path: &Path) -> Option<PathBuf> {
        if self.is_at(path) {
            return None;
        }
        // A project that a file manager has put into the trash is to stop.
        let is_trash = |part: &std::ffi::OsStr| {
            part == "Trash" || part.as_encoded_bytes().starts_with(b".Trash")
        };
        sys::path_of(&self.0).filter(|now| self.is_at(now) && !now.iter().any(is_trash))
    }
}
