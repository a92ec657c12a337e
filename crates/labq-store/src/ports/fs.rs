//! Reading and writing files so that a crash leaves either the old state or the new one.

use labq_core::budget::DiskLimit;
use std::ffi::OsString;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file_system::{FileKind, FileSystem, OpenMode};
use crate::error::{Error, Result, is_taken, optional};

/// A handle on a machine's files, with the operations that take several steps.
#[derive(Debug, Clone, Copy)]
pub struct Fs(pub &'static dyn FileSystem);

impl Deref for Fs {
    type Target = dyn FileSystem;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

/// How a race for a place that only one can take has ended.
#[must_use]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Won,
    /// Somebody else was first. Read what they wrote, and decide again.
    Lost,
}

/// A path that is deleted on drop, unless it has been renamed by then.
#[derive(Debug)]
pub struct Scratch {
    fs: Fs,
    path: PathBuf,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Nothing reads a leftover, so failing to delete one costs only its space.
        let _ = self.fs.remove(&self.path);
    }
}

impl Fs {
    /// Whether anything is at a path, even a dangling link.
    pub fn exists(self, path: &Path) -> bool {
        self.symlink_metadata(path).is_ok()
    }

    /// Whether a path leads to a folder, perhaps through a link.
    pub fn is_folder(self, path: &Path) -> bool {
        self.metadata(path).is_ok_and(|metadata| metadata.is_folder())
    }

    /// Like [`Self::exists`], for what another machine has just made. An NFS client goes on saying
    /// "no such file" for half a minute, unless the folders above are opened anew.
    pub fn exists_now(self, path: &Path) -> bool {
        if self.exists(path) {
            return true;
        }
        let above: Vec<&Path> = path.ancestors().skip(1).take(4).collect();
        for folder in above.into_iter().rev() {
            self.drop_cached_names(folder);
        }
        self.exists(path)
    }

    /// The names in a folder. There are none if it does not exist.
    pub fn names(self, folder: &Path) -> io::Result<Vec<OsString>> {
        Ok(optional(self.read_names(folder))?.unwrap_or_default())
    }

    /// Those of the [`Self::names`] that are UTF-8, as all of labq's own are.
    pub fn text_names(self, folder: &Path) -> io::Result<Vec<String>> {
        Ok(self.names(folder)?.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    /// The paths of the [`Self::names`].
    pub fn paths(self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.names(folder)?.into_iter().map(|name| folder.join(name)).collect())
    }

    /// The bytes in all the files under a path.
    pub fn size(self, path: &Path) -> u64 {
        match self.symlink_metadata(path) {
            Ok(metadata) if metadata.is_folder() => {
                self.paths(path).unwrap_or_default().iter().map(|inner| self.size(inner)).sum()
            }
            other => other.map_or(0, |metadata| metadata.size),
        }
    }

    pub fn read_to_string(self, path: &Path) -> io::Result<String> {
        String::from_utf8(self.read(path)?).map_err(|error| {
            let message = format!("failed to read `{}`: {error}", path.display());
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }

    pub fn read_json<T: DeserializeOwned>(self, path: &Path) -> Result<T> {
        serde_json::from_slice(&self.read(path)?).map_err(|cause| Error::damaged(path, cause))
    }

    /// Like [`Self::read_json`], with `None` if there is no such file.
    pub fn read_optional_json<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>> {
        match self.read_json(path) {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Reserves a free, hidden name in a folder.
    pub fn scratch_name_in(self, parent: &Path) -> Scratch {
        Scratch { fs: self, path: parent.join(format!(".labq-{}", self.unique_token())) }
    }

    pub fn scratch_folder_in(self, parent: &Path) -> io::Result<Scratch> {
        let scratch = self.scratch_name_in(parent);
        self.create_dir_all(scratch.path())?;
        Ok(scratch)
    }

    pub fn write(self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.open(path, OpenMode::Truncate)?.write_all(content)
    }

    pub fn write_synced(self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut file = self.open(path, OpenMode::Truncate)?;
        file.write_all(content)?;
        file.sync_all()
    }

    /// Writes a file so that readers see the old content or the new, never a part.
    pub fn replace(self, path: &Path, content: &[u8]) -> io::Result<()> {
        let scratch = self.scratch_name_in(path.parent().unwrap_or(path));
        self.write_synced(scratch.path(), content)?;
        self.rename(scratch.path(), path)
    }

    pub fn replace_json(self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        self.replace(path, &serde_json::to_vec(value)?)
    }

    /// Flushes a folder and everything in it.
    pub fn sync_all(self, folder: &Path) -> io::Result<()> {
        let listed = match optional(self.read_kinds(folder)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            other => other?.unwrap_or_default(),
        };
        for (name, kind) in listed {
            match kind {
                FileKind::Folder => self.sync_all(&folder.join(name))?,
                FileKind::File => self.sync(&folder.join(name))?,
                FileKind::Link | FileKind::Other => {}
            }
        }
        self.sync(folder)
    }

    /// Makes an empty file that only one can make.
    pub fn create_once(self, path: &Path) -> io::Result<Commit> {
        match self.open(path, OpenMode::CreateNew) {
            Ok(_) => Ok(Commit::Won),
            Err(error) if is_taken(&error) => Ok(Commit::Lost),
            Err(error) => Err(error),
        }
    }

    /// Renames a folder into a place that only one can take. The first rename wins.
    ///
    /// A failed rename says little. NFS can report one as failed that went through, and Samba
    /// calls one forbidden whose place is taken. So what is there decides, and `is_ours` says
    /// whether that is the draft.
    pub fn commit_once(
        self,
        draft: &Path,
        place: &Path,
        is_ours: impl FnOnce() -> bool,
    ) -> io::Result<Commit> {
        let Err(error) = self.rename(draft, place) else { return Ok(Commit::Won) };
        if !self.exists_now(place) && !is_taken(&error) {
            return Err(error);
        }
        Ok(if is_ours() { Commit::Won } else { Commit::Lost })
    }

    /// Does [`Self::commit_once`] for a folder that is alike whoever makes it.
    pub fn place_once(self, draft: &Path, place: &Path) -> io::Result<()> {
        self.commit_once(draft, place, || false).map(drop)
    }

    /// Why no run may start on the disk under a path, if that is so.
    pub fn disk_obstacle(self, path: &Path, limit: DiskLimit) -> Option<String> {
        let space = self.space(path).filter(|&space| !limit.allows(space))?;
        Some(format!(
            "the disk with {} is {}% full, over the limit of {}%, with {} left; free some space, or \
         raise the target's `max_full` and submit again",
            path.display(),
            space.percent_full(),
            limit.percent,
            space.free
        ))
    }

    /// Whether a file is there, with just this content.
    pub fn holds(self, path: &Path, content: &[u8]) -> bool {
        self.read(path).is_ok_and(|found| found == content)
    }
}
