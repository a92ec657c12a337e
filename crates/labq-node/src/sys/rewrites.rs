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

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

const MARK: [u8; 8] = *b"\0labq\0\0\0";

/// The magic numbers of SMB's file systems, on which an open file cannot be replaced.
const SMB: [u32; 2] = [0xFF53_4D42, 0xFE53_4D42];

/// Watches some files until each has been written anew.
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
    /// Whether any process has read it, or has opened it to map it.
    was_read: bool,
    /// Whether that was so at the latest write, if there has been one.
    was_read_before_write: Option<bool>,
}

impl Watched {
    /// A file that has only been moved away does not count, since it may yet be read there.
    fn is_replaced(&self) -> bool {
        self.path.metadata().is_ok_and(|now| now.ino() != self.inode)
    }

    /// Whether the rewritten file cannot have a copy of its old content.
    fn is_new_content(&self) -> bool {
        if self.is_replaced() { !self.was_read } else { self.was_read_before_write == Some(false) }
    }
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
        let path = path.to_owned();
        Some((id, Watched { path, inode, page, was_read: false, was_read_before_write: None }))
    }

    /// Returns the files that have been emptied or replaced since the last call, before anyone read
    /// them. Call it before reading them, since that would count too.
    pub fn written_anew(&mut self) -> Vec<PathBuf> {
        let rewritten = self.files.iter().filter(|(_, it)| it.is_replaced() || self.is_emptied(it));
        let rewritten: Vec<i32> = rewritten.map(|(id, _)| *id).collect();
        // The events are read second, so that they include all that came before a rewrite.
        self.read_events();
        let rewritten = rewritten.iter().filter_map(|id| self.files.remove(id));
        rewritten.filter(Watched::is_new_content).map(|file| file.path).collect()
    }

    fn is_emptied(&self, file: &Watched) -> bool {
        let mut start = [0; MARK.len()];
        self.memory.read_exact_at(&mut start, file.page.0 as u64).is_err() || start != MARK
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
                file.was_read_before_write = Some(file.was_read);
            } else if event.events().intersects(ReadFlags::ACCESS | ReadFlags::CLOSE_NOWRITE) {
                file.was_read = true;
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
