//! The operations that a transfer needs of each side, and how this machine does them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use fs_err::os::unix::fs::OpenOptionsExt;
use serde::{Deserialize, Serialize};

use super::modes;
use crate::{Result, files};

/// A path that survives JSON even if it is not UTF-8, as a run's files need not be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Spelling", from = "Spelling")]
pub struct AnyPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<AnyPath> for Spelling {
    fn from(path: AnyPath) -> Self {
        path.0
            .into_os_string()
            .into_string()
            .map_or_else(|raw| Self::Bytes(raw.into_vec()), Self::Text)
    }
}

impl From<Spelling> for AnyPath {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// In seconds.
    pub modified: i64,
    pub executable: bool,
    /// Its permissions. Clients before protocol 5 send none.
    #[serde(default)]
    pub mode: Option<u32>,
    /// A number that changes whenever the file is written or another takes its name, even with the
    /// same size and time. It also changes for less, as with `touch` or `chmod`.
    #[serde(default)]
    pub version: u64,
}

impl Stamp {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        let facts = [
            metadata.ino().to_le_bytes(),
            metadata.size().to_le_bytes(),
            metadata.mtime().to_le_bytes(),
            metadata.mtime_nsec().to_le_bytes(),
            metadata.ctime().to_le_bytes(),
            metadata.ctime_nsec().to_le_bytes(),
        ];
        Self {
            size: metadata.len(),
            modified: metadata.mtime(),
            executable: metadata.mode() & 0o100 != 0,
            mode: Some(metadata.mode() & 0o777),
            version: version_of(facts.as_flattened()),
        }
    }

    pub(super) fn mode(&self) -> u32 {
        self.mode.unwrap_or(if self.executable { 0o777 } else { 0o666 })
    }
}

/// A [`Stamp::version`] that stands for these bytes.
pub fn version_of(bytes: &[u8]) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = *blake3::hash(bytes).as_bytes();
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Folder,
    File(Stamp),
    Link(AnyPath),
}

impl Node {
    pub fn stamp(&self) -> Option<Stamp> {
        if let Self::File(stamp) = self { Some(*stamp) } else { None }
    }

    /// Whether one could be a fresh copy of the other. For files, that goes by size and second.
    pub fn resembles(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => (a.size, a.modified) == (b.size, b.modified),
            _ => self == other,
        }
    }

    /// Like [`Stamp::version`], for anything. All folders have the same.
    pub fn version(&self) -> u64 {
        match self {
            Self::Folder => 1,
            Self::File(stamp) => stamp.version,
            Self::Link(target) => version_of(target.0.as_os_str().as_encoded_bytes()),
        }
    }
}

/// What lies at a path and below it, each folder before its content. The path itself is `""`.
pub type Contents = Vec<(AnyPath, Node)>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileChunk {
    pub path: AnyPath,
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum WriteOp {
    Folder(AnyPath),
    /// Begins a part, which is from the start no more open than the file with this stamp.
    Begin {
        part: AnyPath,
        stamp: Stamp,
    },
    /// Narrows a mode to that of the original.
    Mode {
        path: AnyPath,
        original: u32,
    },
    /// Takes the next bytes.
    Write(FileChunk),
    /// Gives a complete part its real name.
    Finish {
        part: AnyPath,
        path: AnyPath,
        stamp: Stamp,
    },
    Link {
        path: AnyPath,
        target: AnyPath,
    },
}

/// Each call covers many files, since it may cost a round trip.
pub trait Disk {
    /// Empty for a path that does not exist. A link is followed only if it is the path itself.
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>>;

    /// [`Self::list`] for one path.
    fn contents(&mut self, path: &Path) -> Result<Contents> {
        Ok(self.list(vec![AnyPath(path.to_owned())])?.pop().unwrap_or_default())
    }

    /// The permissions of each path that exists.
    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>>;

    /// The pieces, end to end.
    fn read(&mut self, pieces: Vec<FileChunk>) -> Result<Vec<u8>>;

    fn write(&mut self, steps: Vec<WriteOp>, bytes: &[u8]) -> Result<()>;
}

#[derive(Debug, Clone, Copy)]
pub struct OwnDisk;

impl Disk for OwnDisk {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        Ok(paths.iter().map(|path| list(&path.0, |_, _| true)).collect::<io::Result<_>>()?)
    }

    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>> {
        Ok(paths.iter().map(|path| Some(path.0.metadata().ok()?.mode() & 0o777)).collect())
    }

    fn read(&mut self, pieces: Vec<FileChunk>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for FileChunk { path, offset, length } in pieces {
            let start = bytes.len();
            bytes.resize(start + length as usize, 0);
            fs::File::open(&path.0)?.file().read_exact_at(&mut bytes[start..], offset).map_err(
                |e| io::Error::new(e.kind(), format!("failed to read `{}`: {e}", path.0.display())),
            )?;
        }
        Ok(bytes)
    }

    fn write(&mut self, steps: Vec<WriteOp>, mut bytes: &[u8]) -> Result<()> {
        // Flushing after all the writes is much quicker than after each.
        let (mut written, mut whole, mut read_only) = (Vec::new(), Vec::new(), Vec::new());
        for step in steps {
            match step {
                WriteOp::Folder(AnyPath(path)) => {
                    if path.symlink_metadata().is_ok_and(|there| !there.is_dir()) {
                        fs::remove_file(&path)?;
                    }
                    fs::create_dir_all(path)?;
                }
                WriteOp::Begin { part, stamp } => begin(&part.0, stamp)?,
                WriteOp::Mode { path, original } if original & modes::OWNER == modes::OWNER => {
                    modes::narrow(&path.0, original)
                }
                // A folder has to stay writable until its files have their names.
                WriteOp::Mode { path, original } => read_only.push((path.0, original)),
                WriteOp::Write(piece) => {
                    let own = bytes.split_off(..piece.length as usize);
                    write_piece(&piece, own.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)?;
                    written.extend((piece.length > 0).then_some(piece.path.0));
                }
                WriteOp::Finish { part, path, stamp } => whole.push((part.0, path.0, stamp)),
                WriteOp::Link { path, target } => {
                    files::remove(&path.0)?;
                    fs::create_dir_all(files::parent(&path.0))?;
                    fs::os::unix::fs::symlink(target.0, path.0)?;
                }
            }
        }
        // A later transfer goes on from a part's length, and trusts a file that has its name.
        for part in written {
            files::optional(files::sync(&part))?;
        }
        for (part, path, stamp) in whole {
            match finish(&part, &path, stamp) {
                // Another command has sent the same file meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound && path.exists() => {}
                other => other?,
            }
        }
        for (path, original) in read_only {
            modes::narrow(&path, original);
        }
        Ok(())
    }
}

/// What can be had of a run's folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Readable {
    pub contents: Contents,
    /// The files and folders that are left out, such as those that a container made as root.
    pub unreadable: Vec<AnyPath>,
}

impl Readable {
    /// Lists the folder. What a run has closed to its own user is opened to that user again.
    pub fn of(root: &Path) -> io::Result<Self> {
        let mut unreadable = Vec::new();
        let contents = list(root, |relative, metadata| {
            let is_root = relative.as_os_str().is_empty();
            let can_be_read = !(metadata.is_file() || metadata.is_dir())
                || modes::make_readable(&crate::dataset::under(root, relative), metadata);
            if !can_be_read && !is_root {
                unreadable.push(AnyPath(relative.to_owned()));
            }
            can_be_read || is_root
        })?;
        Ok(Self { contents, unreadable })
    }
}

/// It passes over FIFOs, sockets and devices, which hold nothing, and what `admits` turns down.
fn list(
    root: &Path,
    mut admits: impl FnMut(&Path, &std::fs::Metadata) -> bool,
) -> io::Result<Contents> {
    let Some(metadata) = files::optional(fs::metadata(root))? else { return Ok(Vec::new()) };
    let (mut contents, mut pending) = (Vec::new(), vec![(PathBuf::new(), metadata)]);
    while let Some((relative, metadata)) = pending.pop() {
        if !admits(&relative, &metadata) {
            continue;
        }
        let node = if metadata.is_dir() {
            for entry in files::entries(&root.join(&relative))? {
                let metadata = files::optional(entry.metadata())?;
                pending
                    .extend(metadata.map(|metadata| (relative.join(entry.file_name()), metadata)));
            }
            Node::Folder
        } else if metadata.is_symlink() {
            Node::Link(AnyPath(fs::read_link(root.join(&relative))?))
        } else if metadata.is_file() {
            Node::File(Stamp::of(&metadata))
        } else {
            continue;
        };
        contents.push((AnyPath(relative), node));
    }
    Ok(contents)
}

fn begin(part: &Path, stamp: Stamp) -> io::Result<()> {
    fs::create_dir_all(files::parent(part))?;
    if part.is_symlink() {
        fs::remove_file(part)?;
    }
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(stamp.mode() | 0o600).open(part)?;
    Ok(())
}

fn write_piece(piece: &FileChunk, bytes: &[u8]) -> io::Result<()> {
    let path = &piece.path.0;
    if piece.offset == 0 {
        fs::create_dir_all(files::parent(path))?;
        if path.is_symlink() {
            fs::remove_file(path)?;
        }
    }
    let file =
        fs::OpenOptions::new().write(true).create(piece.offset == 0).truncate(false).open(path)?;
    if file.metadata()?.len() < piece.offset {
        return Err(io::Error::other(format!("another command is writing `{}`", path.display())));
    }
    file.file().write_all_at(bytes, piece.offset).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to write `{}`: {error}", path.display()))
    })
}

fn finish(part: &Path, path: &Path, stamp: Stamp) -> io::Result<()> {
    let file = fs::OpenOptions::new().write(true).open(part)?;
    if file.metadata()?.len() != stamp.size {
        return Err(io::Error::other(format!("another command is writing `{}`", path.display())));
    }
    let distance = Duration::from_secs(stamp.modified.unsigned_abs());
    let modified = match stamp.modified {
        0.. => SystemTime::UNIX_EPOCH.checked_add(distance),
        _ => SystemTime::UNIX_EPOCH.checked_sub(distance),
    };
    // A Samba share may refuse, and the content is what counts.
    let _ = modified.map(|at| file.file().set_modified(at));
    drop(file);
    // In this order, or a part that cannot be written to could be left behind.
    fs::rename(part, path)?;
    modes::narrow(path, stamp.mode());
    Ok(())
}
