//! The port for files: single operations, which [`super::Fs`] builds on.

use std::ffi::OsString;
use std::fmt::Debug;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use labq_core::budget::DiskSpace;
use labq_core::units::Size;

/// A machine's files. Methods with the names of those in [`std::fs`] do the same.
pub trait FileSystem: Debug + Sync {
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn symlink_metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// Reads a plain file of at most `limit`, and refuses anything else.
    fn read_limited(&self, path: &Path, limit: Size) -> crate::Result<Vec<u8>>;

    /// The names in a folder, in no order.
    fn read_names(&self, folder: &Path) -> io::Result<Vec<OsString>>;

    /// The names in a folder, each with its kind. On some disks that costs a call for each.
    fn read_kinds(&self, folder: &Path) -> io::Result<Vec<(OsString, FileKind)>>;

    /// Makes an NFS client ask the server about a folder's names again.
    fn drop_cached_names(&self, folder: &Path);

    /// Returns a file's metadata as the server has it. An NFS client goes on giving the old size for up
    /// to a minute after another machine has written to the file, unless the file is opened.
    fn refresh_metadata(&self, _file: &Path, cached: Metadata) -> Metadata {
        cached
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn create_dir_all(&self, path: &Path) -> io::Result<()>;
    fn symlink(&self, target: &Path, link: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Deletes a file that is about to be replaced, on a disk that cannot replace an open file.
    fn make_way(&self, _file: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Replaces the [link files](crate::files::links) in a run's folder with copies.
    fn replace_link_files(&self, _run_folder: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Renames, also a read-only folder. Across disks it first copies into `staging`.
    fn move_whole(&self, from: &Path, to: &Path, staging: &Path) -> io::Result<()>;

    /// Deletes a file or a whole folder, if it exists, also where it is read-only.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Deletes a folder, and fails if anything is in it.
    fn remove_empty_folder(&self, path: &Path) -> io::Result<()>;

    /// Flushes one file or folder to its disk.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Flushes the whole disk under a path, and says whether it could.
    fn sync_disk(&self, path: &Path) -> bool;

    /// Flushes files while `work` goes on, so that all share one wait for the disk.
    fn sync_during(&self, files: &[Box<dyn File>], work: &mut dyn FnMut()) -> io::Result<()>;

    /// Makes a copy no more open than its original, where the disk has modes.
    fn narrow_mode(&self, path: &Path, original: u32);

    /// Lets the owner read a file or a folder, and says whether this user then can.
    fn make_readable(&self, path: &Path, metadata: &Metadata) -> bool;

    /// The space on the disk that a path is on, or would be on.
    fn space(&self, path: &Path) -> Option<DiskSpace>;

    /// Sixteen hex digits that no other call, process or machine is likely to give.
    fn unique_token(&self) -> String;
}

/// An open file.
pub trait File: Read + Write + Seek + Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_modified(&self, at: SystemTime) -> io::Result<()>;
    fn sync_all(&self) -> io::Result<()>;
    fn sync_data(&self) -> io::Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenMode {
    Read,
    /// Makes the file, or empties it.
    Truncate,
    /// Makes the file, and fails if it is there.
    CreateNew,
    /// Makes the file if need be, and writes at its end.
    Append,
    /// Writes into a file that is there.
    Update,
    /// Writes into the file, which is made with these permissions if need be.
    UpdateOrCreate(u32),
}

impl OpenMode {
    /// Writes into the file, which is made with the usual permissions if need be.
    pub const IN_PLACE: Self = Self::UpdateOrCreate(0o666);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
    Link,
    /// A FIFO, a socket or a device.
    Other,
}

/// What `stat` says. Times are seconds and nanoseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub struct Metadata {
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    pub device: u64,
    pub inode: u64,
    pub modified: (i64, i64),
    pub changed: (i64, i64),
    /// Not every disk knows it.
    pub created: Option<SystemTime>,
}

impl Metadata {
    pub fn is_folder(&self) -> bool {
        self.kind == FileKind::Folder
    }

    pub fn modified_at(&self) -> SystemTime {
        let (seconds, nanoseconds) = self.modified;
        let distance = Duration::from_secs(seconds.unsigned_abs());
        let whole = match seconds {
            0.. => SystemTime::UNIX_EPOCH.checked_add(distance),
            _ => SystemTime::UNIX_EPOCH.checked_sub(distance),
        };
        let exact = whole.and_then(|at| at.checked_add(Duration::from_nanos(nanoseconds as u64)));
        exact.unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
