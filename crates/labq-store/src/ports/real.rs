//! The operating system behind the store's ports.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use fs_err::os::unix::fs::OpenOptionsExt;
use jiff::Timestamp;
use labq_core::budget::DiskSpace;
use labq_core::units::Size;

use super::{Clock, File, FileKind, FileSystem, Fs, Metadata, OpenMode, System};
use crate::files::{self, modes};
use crate::parallel;

/// This machine's files.
pub fn real_fs() -> Fs {
    Fs(&Os)
}

impl System {
    /// This machine.
    pub fn real() -> Self {
        Self { fs: real_fs(), clock: &Os }
    }
}

#[derive(Debug)]
struct Os;

impl Clock for Os {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

impl FileSystem for Os {
    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        Ok((&fs_err::metadata(path)?).into())
    }

    fn symlink_metadata(&self, path: &Path) -> io::Result<Metadata> {
        Ok((&fs_err::symlink_metadata(path)?).into())
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        fs_err::read_link(path)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs_err::read(path)
    }

    fn read_limited(&self, path: &Path, limit: Size) -> crate::Result<Vec<u8>> {
        files::read_limited(path, limit)
    }

    fn read_names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        fs_err::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn read_kinds(&self, folder: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        let mut listed = Vec::new();
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            if let Some(kind) = files::optional(entry.file_type())? {
                listed.push((entry.file_name(), kind.into()));
            }
        }
        Ok(listed)
    }

    fn drop_cached_names(&self, folder: &Path) {
        drop(std::fs::read_dir(folder).map(|mut entries| entries.next()));
    }

    fn refresh_metadata(&self, file: &Path, cached: Metadata) -> Metadata {
        files::open_at_once(file).and_then(|it| it.metadata()).map_or(cached, |now| (&now).into())
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let mut options = fs_err::OpenOptions::new();
        match mode {
            OpenMode::Read => options.read(true),
            OpenMode::Truncate => options.write(true).create(true).truncate(true),
            OpenMode::CreateNew => options.write(true).create_new(true),
            OpenMode::Append => options.append(true).create(true),
            OpenMode::Update => options.write(true),
            OpenMode::UpdateOrCreate(mode) => options.write(true).create(true).mode(mode),
        };
        Ok(Box::new(options.open(path)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs_err::create_dir(path)
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        fs_err::create_dir_all(path)
    }

    fn symlink(&self, target: &Path, link: &Path) -> io::Result<()> {
        fs_err::os::unix::fs::symlink(target, link)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        files::rename(from, to)
    }

    fn make_way(&self, file: &Path) -> io::Result<()> {
        files::make_way(file)
    }

    fn replace_link_files(&self, run_folder: &Path) -> io::Result<()> {
        files::links::replace_with_copies(run_folder)
    }

    fn move_whole(&self, from: &Path, to: &Path, staging: &Path) -> io::Result<()> {
        files::move_whole(from, to, staging)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        files::remove_by_force(path)
    }

    fn remove_empty_folder(&self, path: &Path) -> io::Result<()> {
        fs_err::remove_dir(path)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        files::sync(path)
    }

    #[cfg(target_os = "linux")]
    fn sync_disk(&self, path: &Path) -> bool {
        std::fs::File::open(path).is_ok_and(|folder| rustix::fs::syncfs(folder).is_ok())
    }

    #[cfg(not(target_os = "linux"))]
    fn sync_disk(&self, _: &Path) -> bool {
        false
    }

    fn sync_during(&self, files: &[Box<dyn File>], work: &mut dyn FnMut()) -> io::Result<()> {
        let ((), flushed) = parallel::run_alongside(work, files, |file| file.sync_all());
        flushed.into_iter().collect()
    }

    fn narrow_mode(&self, path: &Path, original: u32) {
        modes::narrow(path, original);
    }

    fn make_readable(&self, path: &Path, metadata: &Metadata) -> bool {
        modes::make_readable(path, metadata.is_folder(), metadata.mode)
    }

    fn space(&self, path: &Path) -> Option<DiskSpace> {
        files::space(path)
    }

    fn unique_token(&self) -> String {
        files::unique_token()
    }
}

impl File for fs_err::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.file().read_exact_at(bytes, offset).map_err(|error| naming(self, "read", &error))
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file().write_all_at(bytes, offset).map_err(|error| naming(self, "write", &error))
    }

    fn set_modified(&self, at: SystemTime) -> io::Result<()> {
        self.file().set_modified(at)
    }

    fn sync_all(&self) -> io::Result<()> {
        fs_err::File::sync_all(self)
    }

    fn sync_data(&self) -> io::Result<()> {
        fs_err::File::sync_data(self)
    }
}

fn naming(file: &fs_err::File, verb: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("failed to {verb} `{}`: {error}", file.path().display()))
}

impl From<std::fs::FileType> for FileKind {
    fn from(kind: std::fs::FileType) -> Self {
        if kind.is_file() {
            Self::File
        } else if kind.is_dir() {
            Self::Folder
        } else if kind.is_symlink() {
            Self::Link
        } else {
            Self::Other
        }
    }
}

impl From<&std::fs::Metadata> for Metadata {
    fn from(metadata: &std::fs::Metadata) -> Self {
        Self {
            kind: metadata.file_type().into(),
            size: metadata.len(),
            mode: metadata.mode(),
            device: metadata.dev(),
            inode: metadata.ino(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            created: metadata.created().ok(),
        }
    }
}
