//! Tells a file that was written anew from one that was added to, even if both look alike afterwards.
//!
//! A private copy of the file's first page lasts through any write, but the kernel drops it when
//! the file is emptied. inotify says how often the file was read before that.

use std::collections::HashMap;
use std::fs::File;
use std::io::PipeWriter;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

const MARK: [u8; 8] = *b"\0labq\0\0\0";

/// The magic numbers of SMB's file systems, on which an open file cannot be replaced.
const SMB: [u32; 2] = [0xFF53_4D42, 0xFE53_4D42];

/// Watches some files until each has been written anew.
pub struct RewriteWatch {
    watcher: Arc<Watcher>,
    /// Closing it ends the thread that looks at each write.
    _alive: PipeWriter,
}

struct Watcher {
    inotify: OwnedFd,
    /// This process's memory. A page that is gone gives an error here, and no signal.
    memory: File,
    files: Mutex<Files>,
}

/// The watched files, by inotify's number for each.
type Files = HashMap<i32, Watched>;

struct Watched {
    path: PathBuf,
    inode: u64,
    page: Page,
    /// How often any process has read it, or has opened it to map it.
    reads: u32,
    /// Whether the latest of those has yet to close it.
    is_being_read: bool,
    /// How many of them came before the latest write, if there has been one.
    reads_at_write: Option<u32>,
    /// How many of them there were when it was first seen to have been emptied.
    reads_when_emptied: Option<u32>,
}

impl Watched {
    /// A file that has only been moved away does not count, since it may yet be read there.
    fn is_replaced(&self) -> bool {
        self.path.metadata().is_ok_and(|now| now.ino() != self.inode)
    }

    /// Returns the most reads that its old content can have had.
    fn reads_of_old(&self) -> u32 {
        self.reads_when_emptied.zip(self.reads_at_write).map_or(self.reads, |(a, b)| a.min(b))
    }

    fn note(&mut self, event: ReadFlags) {
        if event.contains(ReadFlags::MODIFY) {
            self.reads_at_write = Some(self.reads);
        } else if event.intersects(ReadFlags::ACCESS | ReadFlags::CLOSE_NOWRITE) {
            self.reads = self.reads.saturating_add(u32::from(!self.is_being_read));
            self.is_being_read = event.contains(ReadFlags::ACCESS);
        } else if event.contains(ReadFlags::OPEN) {
            self.is_being_read = false;
        }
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
        let watcher = Arc::new(Watcher { inotify, memory, files: Mutex::default() });
        *watcher.files() = paths.iter().filter_map(|path| watcher.add(path)).collect();

        // A program may read its own rows an epoch later and write them again, so no look can wait.
        let ((ended, alive), shared) = (std::io::pipe().ok()?, Arc::clone(&watcher));
        let look_at_each_write = move || {
            let mut sources =
                [PollFd::new(&ended, PollFlags::IN), PollFd::new(&shared.inotify, PollFlags::IN)];
            while rustix::io::retry_on_intr(|| poll(&mut sources, None)).is_ok()
                && sources[0].revents().is_empty()
            {
                shared.look(&mut shared.files());
            }
        };
        std::thread::Builder::new().spawn(look_at_each_write).ok()?;
        Some(Self { watcher, _alive: alive })
    }

    /// Returns the files that have been emptied or replaced since the last call, each with how
    /// often it may have been read before. Call it before reading them, since that would count too.
    pub fn written_anew(&mut self) -> Vec<(PathBuf, u32)> {
        let mut files = self.watcher.files();
        let replaced = files.iter().filter(|(_, file)| file.is_replaced());
        let replaced: Vec<i32> = replaced.map(|(id, _)| *id).collect();
        self.watcher.look(&mut files);
        let rewritten =
            files.extract_if(|id, file| file.reads_when_emptied.is_some() || replaced.contains(id));
        let finish = |(id, file): (i32, Watched)| {
            self.watcher.forget(id);
            (file.path.clone(), file.reads_of_old())
        };
        rewritten.map(finish).collect()
    }
}

impl Watcher {
    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, path: &Path) -> Option<(i32, Watched)> {
        let file = File::open(path).ok()?;
        if SMB.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
            return None;
        }
        let (inode, page) = (file.metadata().ok()?.ino(), Page::of(&file)?);
        self.memory.write_all_at(&MARK, page.0 as u64).ok()?;
        let reading = WatchFlags::OPEN | WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE;
        let id = inotify::add_watch(&self.inotify, path, reading | WatchFlags::MODIFY).ok()?;
        let (reads, is_being_read, reads_at_write, reads_when_emptied) = Default::default();
        let path = path.to_owned();
        Some((
            id,
            Watched { path, inode, page, reads, is_being_read, reads_at_write, reads_when_emptied },
        ))
    }

    fn forget(&self, id: i32) {
        // The kernel ends the watch of a deleted file by itself.
        let _ = inotify::remove_watch(&self.inotify, id);
    }

    /// Judges each file by its first write. One that has been added to is watched no longer.
    fn look(&self, files: &mut Files) {
        self.read_events(files);
        let is_due =
            |file: &Watched| file.reads_at_write.is_some() && file.reads_when_emptied.is_none();
        while let Some((&id, file)) = files.iter().find(|(_, file)| is_due(file)) {
            if self.has_lost_mark(file) {
                // The events are read again, so that they include all that came before the emptying.
                self.read_events(files);
                files.entry(id).and_modify(|file| file.reads_when_emptied = Some(file.reads));
            } else {
                files.remove(&id);
                self.forget(id);
            }
        }
    }

    fn has_lost_mark(&self, file: &Watched) -> bool {
        let mut start = [0; MARK.len()];
        self.memory.read_exact_at(&mut start, file.page.0 as u64).is_err() || start != MARK
    }

    fn read_events(&self, files: &mut Files) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                files.clear();
            }
            files.entry(event.wd()).and_modify(|file| file.note(event.events()));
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
