//! The operations that a transfer needs of each side.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::ports::Metadata;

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

/// What a transfer knows of a file without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// The time of modification, in seconds.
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
    pub fn of(metadata: impl Into<Metadata>) -> Self {
        let Metadata { inode, size, mode, modified, changed, .. } = metadata.into();
        let fields = [
            inode.to_le_bytes(),
            size.to_le_bytes(),
            modified.0.to_le_bytes(),
            modified.1.to_le_bytes(),
            changed.0.to_le_bytes(),
            changed.1.to_le_bytes(),
        ];
        Self {
            size,
            modified: modified.0,
            executable: mode & 0o100 != 0,
            mode: Some(mode & 0o777),
            version: version_of(fields.as_flattened()),
        }
    }

    pub(super) fn mode(&self) -> u32 {
        self.mode.unwrap_or(if self.executable { 0o777 } else { 0o666 })
    }
}

/// Returns a [`Stamp::version`] that stands for these bytes.
pub fn version_of(bytes: &[u8]) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = *blake3::hash(bytes).as_bytes();
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}

/// One folder, file or link in a listing.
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

    /// Returns the like of [`Stamp::version`] for any node. All folders have the same.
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

/// A range of bytes in a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileChunk {
    pub path: AnyPath,
    pub offset: u64,
    pub length: u64,
}

/// One step of writing to the destination. A part is a file that has yet to arrive whole.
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

/// One side of a transfer. Each call covers many files, since it may cost a round trip.
pub trait Disk {
    /// Lists each path. The listing is empty for a path that does not exist. A link is followed
    /// only if it is the path itself.
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>>;

    /// Does [`Self::list`] for one path.
    fn contents(&mut self, path: &Path) -> Result<Contents> {
        Ok(self.list(vec![AnyPath(path.to_owned())])?.pop().unwrap_or_default())
    }

    /// Returns the permissions of each path that exists.
    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>>;

    /// Reads the chunks, and returns their bytes end to end.
    fn read(&mut self, chunks: Vec<FileChunk>) -> Result<Vec<u8>>;

    /// Carries out the steps. Each [`WriteOp::Write`] takes the next of the `bytes`.
    fn write(&mut self, steps: Vec<WriteOp>, bytes: &[u8]) -> Result<()>;
}
