//! The three operations that a transfer needs of each side, and how this machine does them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;
use serde::{Deserialize, Serialize};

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
}

impl Stamp {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        let executable = metadata.mode() & 0o100 != 0;
        Self { size: metadata.len(), modified: metadata.mtime(), executable }
    }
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
}

/// What lies at a path and below it, each folder before its content. The path itself is `""`.
pub type Contents = Vec<(AnyPath, Node)>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Piece {
    pub path: AnyPath,
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Step {
    Folder(AnyPath),
    /// Takes the next bytes.
    Write(Piece),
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

    /// The pieces, end to end.
    fn read(&mut self, pieces: Vec<Piece>) -> Result<Vec<u8>>;

    fn write(&mut self, steps: Vec<Step>, bytes: &[u8]) -> Result<()>;
}

#[derive(Debug, Clone, Copy)]
pub struct OwnDisk;

impl Disk for OwnDisk {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        Ok(paths.iter().map(|path| list(&path.0)).collect::<io::Result<_>>()?)
    }

    fn read(&mut self, pieces: Vec<Piece>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for Piece { path, offset, length } in pieces {
            let start = bytes.len();
            bytes.resize(start + length as usize, 0);
            fs::File::open(&path.0)?.file().read_exact_at(&mut bytes[start..], offset).map_err(
                |e| io::Error::new(e.kind(), format!("failed to read `{}`: {e}", path.0.display())),
            )?;
        }
        Ok(bytes)
    }

    fn write(&mut self, steps: Vec<Step>, mut bytes: &[u8]) -> Result<()> {
        // Flushing after all the writes is much quicker than after each.
        let (mut written, mut whole) = (Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Folder(AnyPath(path)) => {
                    if path.symlink_metadata().is_ok_and(|there| !there.is_dir()) {
                        fs::remove_file(&path)?;
                    }
                    fs::create_dir_all(path)?;
                }
                Step::Write(piece) => {
                    let own = bytes.split_off(..piece.length as usize);
                    write_piece(&piece, own.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)?;
                    written.extend((piece.length > 0).then_some(piece.path.0));
                }
                Step::Finish { part, path, stamp } => whole.push((part.0, path.0, stamp)),
                Step::Link { path, target } => {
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
        Ok(())
    }
}

fn list(root: &Path) -> io::Result<Contents> {
    let Some(metadata) = files::optional(fs::metadata(root))? else { return Ok(Vec::new()) };
    let (mut contents, mut pending) = (Vec::new(), vec![(PathBuf::new(), metadata)]);
    while let Some((relative, metadata)) = pending.pop() {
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

fn write_piece(piece: &Piece, bytes: &[u8]) -> io::Result<()> {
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
    // A Samba share may refuse both, and the content is what counts.
    if stamp.executable {
        let mode = file.metadata()?.mode();
        let _ = file.set_permissions(PermissionsExt::from_mode(mode | (mode & 0o444) >> 2));
    }
    let since_epoch = Duration::from_secs(stamp.modified.try_into().unwrap_or(0));
    let _ = SystemTime::UNIX_EPOCH.checked_add(since_epoch).map(|at| file.file().set_modified(at));
    drop(file);
    fs::rename(part, path)
}
