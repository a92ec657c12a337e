//! A run's folder, opened so that nothing outside it can be reached.
//!
//! Each step of a path is opened from the one before, and no link is followed. Checking a path
//! first and opening it afterwards would let a running program swap a link in between.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::Serialize;

const MOST_ENTRIES: usize = 500;

/// An open folder of a run.
#[derive(Debug)]
pub struct Folder(OwnedFd);

/// The files in a run's folder and its subfolders.
#[derive(Debug, Default, Serialize)]
pub struct Listing {
    files: Vec<Entry>,
    /// Whether there are more files than are listed. Those nearest the top are listed.
    is_cut: bool,
}

#[derive(Debug, Serialize)]
struct Entry {
    path: String,
    /// The file's size, or `None` for what is not served: links, pipes and the like.
    size: Option<u64>,
}

impl Folder {
    /// Opens the first of `paths` that exists.
    pub fn open(paths: &[PathBuf]) -> io::Result<Self> {
        let mut tries = paths.iter().map(|path| open_no_follow(fs::CWD, path.as_path()));
        let found = tries.find(|tried| !tried.as_ref().is_err_and(is_absent));
        found.unwrap_or_else(|| Err(ErrorKind::NotFound.into())).map(Self)
    }

    /// Opens a regular file. All else is refused with [`ErrorKind::PermissionDenied`].
    pub fn file(&self, path: &str) -> io::Result<File> {
        let file = File::from(self.open_path(path)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(refused()) }
    }

    /// Opens a relative path one component at a time, refusing any that could leave the folder.
    fn open_path(&self, path: &str) -> io::Result<OwnedFd> {
        path.split('/').try_fold(self.0.try_clone()?, |at, name| match name {
            "" | "." | ".." => Err(refused()),
            _ => open_no_follow(at, name),
        })
    }

    /// Lists the files breadth first, up to a limit, and sorts them by path.
    pub fn list(&self) -> Listing {
        let mut listing = Listing::default();
        let mut folders = VecDeque::from([String::new()]);
        let mut remaining = MOST_ENTRIES;
        while let Some(prefix) = folders.pop_front() {
            if listing.is_cut {
                break;
            }
            let opened =
                prefix.strip_suffix('/').map_or(self.0.try_clone(), |at| self.open_path(at));
            // A running program may have removed the folder just now.
            let Ok(folder) = opened else { continue };
            let entries = Dir::read_from(&folder).into_iter().flatten().map_while(Result::ok);
            for entry in entries.filter(|entry| ![c".", c".."].contains(&entry.file_name())) {
                listing.is_cut = remaining == 0;
                if listing.is_cut {
                    break;
                }
                remaining -= 1;
                let name = entry.file_name();
                let Ok(stat) = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
                    continue;
                };
                let path = format!("{prefix}{}", name.to_string_lossy());
                match FileType::from_raw_mode(stat.st_mode) {
                    FileType::Directory => folders.push_back(path + "/"),
                    FileType::RegularFile => {
                        listing.files.push(Entry { path, size: stat.st_size.try_into().ok() });
                    }
                    _ => listing.files.push(Entry { path, size: None }),
                }
            }
        }
        listing.files.sort_by(|a, b| a.path.cmp(&b.path));
        listing
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Opens `name` relative to `from`, unless it is a link.
fn open_no_follow(from: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    // Without NONBLOCK, a pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    fs::openat(from, name, flags, Mode::empty()).map_err(|errno| match errno {
        Errno::LOOP | Errno::INVAL | Errno::NXIO => refused(),
        other => other.into(),
    })
}

fn refused() -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, "it is no plain file inside the run's folder")
}
