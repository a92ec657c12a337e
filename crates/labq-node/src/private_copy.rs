//! A copy of a folder that a program may write to without changing the original.
//!
//! The folders are always the copy's own, so nothing can be added to the original, or renamed or
//! deleted in it. Files that are too large to copy are shared with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use fs_err as fs;
use labq_store::files;

use crate::sys;

/// How many bytes are worth copying, however many files they are in.
const CHEAP_BYTES: u64 = 256 << 20;

/// How a file gets into the copy, unless the disk can clone it at no cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The file is copied.
    Copy,
    /// The original is made read-only, and shared.
    Protect,
    /// The original is shared as it is.
    Link,
}

/// The plan of a private copy, and the state of its files once it is made.
#[derive(Debug)]
pub struct PrivateCopy {
    root: PathBuf,
    top: Node,
}

#[derive(Debug)]
enum Node {
    Folder(BTreeMap<OsString, Node>),
    File(File),
    Link(PathBuf),
}

#[derive(Debug)]
struct File {
    source: PathBuf,
    /// The original's metadata, when the copy was planned.
    metadata: Box<Metadata>,
    method: Method,
    /// The stamp of the entry in the copy.
    stamp: Stamp,
}

/// What shows whether a file has been replaced or written to.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), modified }
    }
}

/// What a program did to a copy.
#[derive(Debug, Default)]
pub struct Changes {
    /// Whether the program wrote a file in the copy.
    pub has_written: bool,
    /// The originals that are no longer as they were.
    pub damaged: Vec<PathBuf>,
}

/// Returns the size from which files are shared and not copied. It is chosen so that the smaller
/// files fit the budget for the disk of `place`.
pub fn size_limit(mut sizes: Vec<u64>, place: &Path) -> u64 {
    let usable_bytes = files::space(place).map_or(CHEAP_BYTES, |space| space.free.0 / 8);
    // No mode keeps root from writing, so only a copy protects the original from root.
    let mut budget = if sys::user_id() == 0 { usable_bytes } else { usable_bytes.min(CHEAP_BYTES) };
    sizes.sort_unstable();
    for size in sizes {
        let Some(left) = budget.checked_sub(size) else { return size };
        budget = left;
    }
    u64::MAX
}

impl PrivateCopy {
    /// Plans a copy at `root` of a file or a folder, without the paths that `is_left_out` picks.
    pub fn plan(
        source: &Path,
        root: &Path,
        is_left_out: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Self> {
        let planner = CopyPlanner { source, root, is_left_out };
        let top = planner.describe(source, fs::metadata(source)?)?;
        Ok(Self { root: root.to_owned(), top })
    }

    /// Returns the size of each file.
    pub fn sizes(&self) -> Vec<u64> {
        self.files().iter().map(|file| file.metadata.len()).collect()
    }

    fn files(&self) -> Vec<&File> {
        let mut found = Vec::new();
        let mut pending = vec![&self.top];
        while let Some(node) = pending.pop() {
            match node {
                Node::Folder(content) => pending.extend(content.values()),
                Node::File(file) => found.push(file),
                Node::Link(_) => {}
            }
        }
        found
    }

    /// Makes the copy, at a path that must be free. `choose` picks the method for each file.
    pub fn create(&mut self, choose: &dyn Fn(&Metadata) -> Method) -> io::Result<()> {
        fs::create_dir_all(files::parent(&self.root))?;
        create(&mut self.top, &self.root, Some(choose))
    }

    /// Makes the original's files read-only, for a folder that has too many to be copied.
    pub fn protect_originals(&self) {
        for file in self.files() {
            protect(file);
        }
    }

    /// Finds a file that only one of two plans of the same folder has, or that differs between
    /// them.
    pub fn first_difference(&self, other: &Self) -> Option<PathBuf> {
        fn listing(copy: &PrivateCopy) -> BTreeSet<(&PathBuf, u64, Option<SystemTime>)> {
            let files = copy.files().into_iter();
            files.map(|f| (&f.source, f.metadata.len(), f.metadata.modified().ok())).collect()
        }
        let (own, others) = (listing(self), listing(other));
        own.symmetric_difference(&others).next().map(|&(path, ..)| path.clone())
    }

    /// Moves what was written to the copy into `kept`, and makes the copy as good as new.
    pub fn collect(&mut self, kept: &Path, changes: &mut Changes) -> io::Result<()> {
        collect(&mut self.top, &self.root, kept, changes)
    }
}

impl File {
    /// Whether the original has changed or gone since the copy was planned.
    fn is_damaged(&self) -> bool {
        let before = Stamp::of(&self.metadata);
        // The inode is not compared, since a network drive may number it anew.
        !self
            .source
            .metadata()
            .is_ok_and(|now| Stamp { inode: before.inode, ..Stamp::of(&now) } == before)
    }
}

struct CopyPlanner<'a> {
    source: &'a Path,
    root: &'a Path,
    is_left_out: &'a dyn Fn(&Path) -> bool,
}

impl CopyPlanner<'_> {
    fn describe(&self, path: &Path, metadata: Metadata) -> io::Result<Node> {
        if let Some(target) = files::links::target(path, &metadata)? {
            return Ok(Node::Link(self.retarget(path, target)));
        }
        if metadata.is_file() {
            let (source, metadata) = (path.to_owned(), Box::new(metadata));
            let file = File { source, metadata, method: Method::Copy, stamp: Stamp::default() };
            return Ok(Node::File(file));
        }
        // A FIFO, or a folder that cannot be read, is linked, so it behaves as the original does.
        let Ok(entries) = files::entries(path) else { return Ok(Node::Link(path.to_owned())) };
        let mut content = BTreeMap::new();
        for entry in &entries {
            if !(self.is_left_out)(&entry.path())
                && let Some(metadata) = files::optional(entry.metadata())?
            {
                let node = self.describe(&entry.path(), metadata)?;
                content.insert(entry.file_name(), node);
            }
        }
        Ok(Node::Folder(content))
    }

    /// Returns the target for a link's copy. A link within the original stays within the copy, and
    /// any other leads where it did.
    fn retarget(&self, link: &Path, target: PathBuf) -> PathBuf {
        let mut end = PathBuf::new();
        for part in files::parent(link).join(&target).components() {
            match part {
                Component::ParentDir => {
                    end.pop();
                }
                part => end.push(part),
            }
        }
        match end.strip_prefix(self.source) {
            Ok(_) if target.is_relative() => target,
            Ok(inner) => self.root.join(inner),
            Err(_) => files::parent(link).join(target),
        }
    }
}

/// Makes a node at `path`. Without `choose`, each file is made by the same method as before.
fn create(
    node: &mut Node,
    path: &Path,
    choose: Option<&dyn Fn(&Metadata) -> Method>,
) -> io::Result<()> {
    match node {
        Node::Folder(content) => {
            fs::create_dir(path)?;
            for (name, child) in content {
                create(child, &path.join(name), choose)?;
            }
            Ok(())
        }
        Node::Link(target) => fs::os::unix::fs::symlink(target, path),
        Node::File(file) => {
            file.method = choose.map_or(file.method, |choose| choose(&file.metadata));
            match try_copy(file, path)? {
                CopyOutcome::Copied => file.method = Method::Copy,
                CopyOutcome::MustShare => share(file, path)?,
            }
            file.stamp = Stamp::of(&fs::symlink_metadata(path)?);
            Ok(())
        }
    }
}

/// Whether a file got a copy of its own.
enum CopyOutcome {
    Copied,
    MustShare,
}

/// Clones a file if the disk can, or else copies it if its method says so.
fn try_copy(file: &mut File, path: &Path) -> io::Result<CopyOutcome> {
    let mut source = match fs::File::open(&file.source) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            file.method = Method::Link;
            return Ok(CopyOutcome::MustShare);
        }
        opened => opened?,
    };
    let mut copy = fs::File::create(path)?;
    if !clone_file(source.file(), copy.file()) {
        if file.method != Method::Copy {
            fs::remove_file(path)?;
            return Ok(CopyOutcome::MustShare);
        }
        io::copy(source.file_mut(), copy.file_mut())?;
    }
    // The original may be read-only because another copy shares it.
    copy.set_permissions(PermissionsExt::from_mode(file.metadata.mode() & 0o777 | 0o200))?;
    // The copy keeps the original's time, so that any write shows.
    copy.file().set_modified(file.metadata.modified()?)?;
    Ok(CopyOutcome::Copied)
}

#[cfg(target_os = "linux")]
fn clone_file(from: &std::fs::File, to: &std::fs::File) -> bool {
    rustix::fs::ioctl_ficlone(to, from).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn clone_file(_: &std::fs::File, _: &std::fs::File) -> bool {
    false
}

/// Links to the original: with a hard link if it is protected and that works, or else a symlink.
fn share(file: &File, path: &Path) -> io::Result<()> {
    // To programs, a hard link is a file like any other.
    if file.method == Method::Protect {
        protect(file);
        if fs::hard_link(&file.source, path).is_ok() {
            return Ok(());
        }
    }
    fs::os::unix::fs::symlink(&file.source, path)
}

/// Makes the original read-only.
fn protect(file: &File) {
    let mode = file.metadata.mode() & 0o7777;
    if mode & 0o222 != 0 {
        // If another user owns the file, or the drive has no modes, the later check still applies.
        let _ = fs::set_permissions(&file.source, PermissionsExt::from_mode(mode & !0o222));
    }
}

/// Moves what was written at `path` into `kept`, and restores the node.
fn collect(node: &mut Node, path: &Path, kept: &Path, changes: &mut Changes) -> io::Result<()> {
    let Some(now) = files::optional(fs::symlink_metadata(path))? else {
        return create(node, path, None);
    };
    match node {
        Node::Folder(content) if now.is_dir() => {
            if now.mode() & 0o700 != 0o700 {
                fs::set_permissions(path, PermissionsExt::from_mode(now.mode() | 0o700))?;
            }
            for entry in files::entries(path)? {
                let name = entry.file_name();
                if !content.contains_key(&name) && name != "__pycache__" {
                    changes.has_written = true;
                    files::move_beside(&entry.path(), &kept.join(name))?;
                }
            }
            for (name, node) in content {
                collect(node, &path.join(name), &kept.join(name), changes)?;
            }
            return Ok(());
        }
        Node::File(file) if file.method != Method::Copy => {
            if file.is_damaged() {
                changes.damaged.push(file.source.clone());
            }
            if now.ino() == file.stamp.inode && (now.is_symlink() || now.nlink() > 1) {
                return Ok(());
            }
        }
        Node::File(file) if Stamp::of(&now) == file.stamp => {
            // A hard link that the program made would let the next program write into its result.
            if now.nlink() > 1 {
                fs::remove_file(path)?;
                create(node, path, None)?;
            }
            return Ok(());
        }
        Node::Link(target) if path.read_link().is_ok_and(|now| now == *target) => return Ok(()),
        _ => {}
    }
    changes.has_written = true;
    files::move_beside(path, kept)?;
    create(node, path, None)
}
