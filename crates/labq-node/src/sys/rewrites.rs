//! Tells a file that was written anew from one that was added to, even if both look alike afterwards.
//!
//! A private copy of the file's first page lasts through any write, but the kernel drops it when
//! the file is emptied. inotify says whether the file may have been read before that.

use std::collections::HashMap;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use labq_store::metrics::found::Rewrite;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

const MARK: [u8; 8] = *b"\0labq\0\0\0";

/// The magic numbers of SMB's file systems, on which an open file cannot be replaced.
const SMB: [u32; 2] = [0xFF53_4D42, 0xFE53_4D42];

/// Watches some files until each has been written to.
pub struct RewriteWatch {
    inotify: OwnedFd,
    /// This process's memory. A page that is gone gives an error here, and no signal.
    memory: File,
    files: HashMap<i32, Watched>,
}

struct Watched {
    path: PathBuf,
    inode: u64,
    page: Page,
    was_read: bool,
    was_written: bool,
    /// Whether a read came before any write.
    was_read_first: bool,
    /// Whether a write has followed a read, and so may have put the old content back.
    may_be_copied: bool,
}

impl RewriteWatch {
    /// Returns `None` if there is nothing to watch, or no way to.
    pub fn start(paths: &[PathBuf]) -> Option<Self> {
        if paths.is_empty() {
            return None;
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let memory = File::options().read(true).write(true).open("/proc/self/mem").ok()?;
        let mut watch = Self { inotify, memory, files: HashMap::new() };
        watch.files = paths.iter().filter_map(|path| watch.add(path)).collect();
        Some(watch)
    }

    fn add(&self, path: &Path) -> Option<(i32, Watched)> {
        let file = File::open(path).ok()?;
        if SMB.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
            return None;
        }
        let (inode, page) = (file.metadata().ok()?.ino(), Page::of(&file)?);
        self.memory.write_all_at(&MARK, page.0 as u64).ok()?;
        let events = WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE | WatchFlags::MODIFY;
        let id = inotify::add_watch(&self.inotify, path, events).ok()?;
        let (was_read, was_written, was_read_first, may_be_copied) = Default::default();
        let path = path.to_owned();
        Some((
            id,
            Watched { path, inode, page, was_read, was_written, was_read_first, may_be_copied },
        ))
    }

    /// Returns the files that have been emptied or replaced since the last call. Call it before
    /// reading them, since that read would count too.
    pub fn rewrites(&mut self) -> Vec<(PathBuf, Rewrite)> {
        self.read_events();
        let mut rewrites = Vec::new();
        self.files.retain(|_, file| {
            // A file that has been moved away may yet be read under its new name.
            let Ok(now) = file.path.metadata() else { return true };
            let is_replaced = now.ino() != file.inode;
            if !is_replaced && !file.was_written {
                return true;
            }
            let mut start = [0; MARK.len()];
            let read = self.memory.read_exact_at(&mut start, file.page.0 as u64);
            if is_replaced || read.is_err() || start != MARK {
                let rewrite = if file.was_read_first {
                    Rewrite::Read
                } else if file.may_be_copied || (is_replaced && file.was_read) {
                    Rewrite::ReadInPassing
                } else {
                    Rewrite::Unread
                };
                rewrites.push((file.path.clone(), rewrite));
            }
            false
        });
        rewrites
    }

    fn read_events(&mut self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.files.clear();
            }
            let Some(file) = self.files.get_mut(&event.wd()) else { continue };
            if event.events().contains(ReadFlags::MODIFY) {
                file.was_written = true;
                file.may_be_copied |= file.was_read;
            } else {
                file.was_read = true;
                file.was_read_first |= !file.was_written;
            }
        }
    }
}

/// The address of a private mapping of a file's first page.
struct Page(usize);

#[expect(unsafe_code, reason = "there is no safe way to map a file")]
impl Page {
    fn of(file: &File) -> Option<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses a free address, and no reference to it is ever made.
        let address =
            unsafe { libc::mmap(anywhere, 1, access, libc::MAP_PRIVATE, file.as_raw_fd(), 0) };
        (address != libc::MAP_FAILED).then(|| Self(address as usize))
    }
}

#[expect(unsafe_code, reason = "there is no safe way to map a file")]
impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: only this value has the mapping.
        unsafe { libc::munmap(self.0 as *mut libc::c_void, 1) };
    }
}
