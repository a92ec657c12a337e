//! Tells a file that was written anew from one that was added to, even if both look alike afterwards.
//!
//! A private copy of the file's first page lasts through any write, but the kernel drops it when
//! the file is emptied. inotify says how often the file was read before that.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::{Fate, FileUse};

const MARK: [u8; 8] = *b"\0labq\0\0\0";

/// The magic numbers of SMB's file systems and of NFS. A mapped file cannot be replaced on the
/// former, and on the latter its folder cannot be deleted.
const UNMAPPABLE: [u32; 3] = [0xFF53_4D42, 0xFE53_4D42, 0x6969];

/// Watches some files until each has been written to.
pub struct RewriteWatch {
    shared: Arc<Shared>,
    /// Closing it ends the thread that judges each first write.
    _alive: PipeWriter,
}

/// What the watch shares with its thread.
struct Shared {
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
    size: u64,
    page: Option<Page>,
    /// How often any process has read it, or has opened it to map it.
    reads: u32,
    /// Whether the latest of those has yet to close it.
    is_being_read: bool,
    /// How many of them came before the latest write, if there has been one.
    reads_at_write: Option<u32>,
    fate: Fate,
}

impl Watched {
    /// A file that has only been moved away does not count, since it may yet be read there.
    fn is_replaced(&self) -> bool {
        self.path.metadata().is_ok_and(|now| now.ino() != self.inode)
    }

    fn count(&mut self, event: ReadFlags) {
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
    pub fn start(paths: &[PathBuf]) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let memory = File::options().read(true).write(true).open("/proc/self/mem")?;
        let shared = Arc::new(Shared { inotify, memory, files: Mutex::default() });
        *shared.files() = paths.iter().filter_map(|path| shared.add(path)).collect();

        // A program may read its own rows an epoch later and write them again, so this cannot wait.
        let ((ended, alive), of_thread) = (io::pipe()?, Arc::clone(&shared));
        std::thread::Builder::new().spawn(move || {
            let mut sources = [
                PollFd::new(&ended, PollFlags::IN),
                PollFd::new(&of_thread.inotify, PollFlags::IN),
            ];
            while rustix::io::retry_on_intr(|| poll(&mut sources, None)).is_ok()
                && sources[0].revents().is_empty()
            {
                of_thread.judge_writes(&mut of_thread.files());
            }
        })?;
        Ok(Self { shared, _alive: alive })
    }

    /// Returns what has been done with each file so far.
    pub fn uses(&self) -> Vec<FileUse> {
        let mut files = self.shared.files();
        let replaced = files.iter().filter(|(_, it)| it.fate == Fate::Kept && it.is_replaced());
        let replaced: Vec<i32> = replaced.map(|(id, _)| *id).collect();
        // The events are read second, so that they include all that came before a replacement.
        self.shared.judge_writes(&mut files);
        for id in replaced {
            if let Some(file) = files.get_mut(&id).filter(|it| it.fate == Fate::Kept) {
                self.shared.settle(id, file, Fate::WrittenAnew);
            }
        }
        files
            .values()
            .map(|it| FileUse { path: it.path.clone(), reads: it.reads, fate: it.fate })
            .collect()
    }
}

impl Shared {
    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, path: &Path) -> Option<(i32, Watched)> {
        let file = File::open(path).ok()?;
        let found = file.metadata().ok()?;
        let mut page = None;
        if !UNMAPPABLE.contains(&(rustix::fs::fstatfs(&file).ok()?.f_type as u32)) {
            let page = page.insert(Page::of(&file)?);
            self.memory.write_all_at(&MARK, page.0 as u64).ok()?;
        }
        // Closing it later would count as a read.
        drop(file);
        let reading = WatchFlags::OPEN | WatchFlags::ACCESS | WatchFlags::CLOSE_NOWRITE;
        let id = inotify::add_watch(&self.inotify, path, reading | WatchFlags::MODIFY).ok()?;
        let watched = Watched {
            path: path.to_owned(),
            inode: found.ino(),
            size: found.len(),
            page,
            reads: 0,
            is_being_read: false,
            reads_at_write: None,
            fate: Fate::Kept,
        };
        Some((id, watched))
    }

    /// Settles the fate of each file that has had its first write.
    fn judge_writes(&self, files: &mut Files) {
        self.read_events(files);
        let is_due = |file: &Watched| file.fate == Fate::Kept && file.reads_at_write.is_some();
        while let Some((&id, file)) = files.iter().find(|(_, file)| is_due(file)) {
            let reads = file.reads;
            let has_lost_mark = file.page.as_ref().is_some_and(|page| !self.has_mark(page));
            let size = file.path.metadata().map_or(file.size, |now| now.len());
            // The events are read again, so that they include all that came before the emptying.
            self.read_events(files);
            let Some(file) = files.get_mut(&id).filter(|it| is_due(it)) else { continue };
            if !has_lost_mark && size >= file.size {
                let fate = if file.page.is_some() { Fate::AddedTo } else { Fate::Unclear };
                self.settle(id, file, fate);
            } else if size > 0 {
                file.reads = file.reads_at_write.unwrap_or(reads);
                self.settle(id, file, Fate::WrittenAnew);
            } else if file.reads == reads {
                // The event of its emptying may be yet to come, so all reads count.
                self.settle(id, file, Fate::WrittenAnew);
            }
        }
    }

    fn settle(&self, id: i32, file: &mut Watched, fate: Fate) {
        (file.fate, file.page) = (fate, None);
        // The kernel ends the watch of a deleted file by itself.
        let _ = inotify::remove_watch(&self.inotify, id);
    }

    fn has_mark(&self, page: &Page) -> bool {
        let mut start = [0; MARK.len()];
        self.memory.read_exact_at(&mut start, page.0 as u64).is_ok() && start == MARK
    }

    fn read_events(&self, files: &mut Files) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                // Anything may have been done with them.
                for (id, file) in files.iter_mut().filter(|(_, it)| it.fate == Fate::Kept) {
                    self.settle(*id, file, Fate::AddedTo);
                }
            } else if let Some(file) = files.get_mut(&event.wd()).filter(|it| it.fate == Fate::Kept)
            {
                file.count(event.events());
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
