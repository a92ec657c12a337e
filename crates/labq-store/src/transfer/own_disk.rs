//! This machine's side of a transfer.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::disk::{AnyPath, Contents, Disk, FileChunk, Node, Stamp, WriteOp};
use crate::Result;
use crate::files::{self, modes};
use crate::ports::{FileKind, Fs, Metadata, OpenMode, real_fs};

const SMALLEST_HOLE: usize = 64 << 10;
static ZEROS: [u8; SMALLEST_HOLE] = [0; SMALLEST_HOLE];

/// The files of the machine that this process runs on.
#[derive(Debug, Clone, Copy)]
pub struct OwnDisk(pub Fs);

/// What can be read of a run's folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Readable {
    pub contents: Contents,
    /// The files and folders that are left out, such as those that a container made as root.
    pub unreadable: Vec<AnyPath>,
    /// The permissions of its folders, which spares asking for them.
    #[serde(default)]
    pub folder_modes: Vec<(AnyPath, u32)>,
}

/// Which sizes a listing has on a shared drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sizes {
    /// Those of a folder's files may be a minute old, which spares opening each of them.
    Cached,
    Current,
}

impl Disk for OwnDisk {
    fn list(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Contents>> {
        Ok(paths
            .iter()
            .map(|path| self.walk(&path.0, Sizes::Cached, |_, _| true))
            .collect::<io::Result<_>>()?)
    }

    fn modes(&mut self, paths: Vec<AnyPath>) -> Result<Vec<Option<u32>>> {
        Ok(paths.iter().map(|path| self.mode(&path.0)).collect())
    }

    fn read(&mut self, chunks: Vec<FileChunk>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for FileChunk { path, offset, length } in chunks {
            let start = bytes.len();
            bytes.resize(start + length as usize, 0);
            self.0.open(&path.0, OpenMode::Read)?.read_exact_at(&mut bytes[start..], offset)?;
        }
        Ok(bytes)
    }

    fn write(&mut self, steps: Vec<WriteOp>, mut bytes: &[u8]) -> Result<()> {
        let fs = self.0;
        // Flushing after all the writes is much quicker than after each.
        let mut written = Vec::new();
        let mut whole = Vec::new();
        let mut read_only = Vec::new();
        for step in steps {
            match step {
                WriteOp::Folder(AnyPath(path)) => {
                    if fs.symlink_metadata(&path).is_ok_and(|there| !there.is_folder()) {
                        fs.remove(&path)?;
                    }
                    fs.create_dir_all(&path)?;
                }
                WriteOp::Begin { part, stamp } => {
                    self.prepare_path(&part.0)?;
                    fs.open(&part.0, OpenMode::UpdateOrCreate(stamp.mode() | 0o600))?;
                }
                WriteOp::Mode { path, original } if original & modes::OWNER == modes::OWNER => {
                    fs.narrow_mode(&path.0, original)
                }
                // A folder has to stay writable until its files have their names.
                WriteOp::Mode { path, original } => read_only.push((path.0, original)),
                WriteOp::Write(chunk) => {
                    let own = bytes.split_off(..chunk.length as usize);
                    let own = own.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
                    self.write_chunk(&chunk, own)?;
                    if chunk.length > 0 {
                        written.push(chunk.path.0);
                    }
                }
                WriteOp::Finish { part, path, stamp } => whole.push((part.0, path.0, stamp)),
                WriteOp::Link { path, target } => {
                    fs.remove(&path.0)?;
                    fs.create_dir_all(files::parent(&path.0))?;
                    fs.store_link(&target.0, &path.0)?;
                }
            }
        }
        // A later transfer goes on from a part's length, and trusts a file that has its name.
        for part in written {
            files::optional(fs.sync(&part))?;
        }
        for (part, path, stamp) in whole {
            match self.finish(&part, &path, stamp) {
                // Another command has sent the same file meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound && fs.exists(&path) => {}
                other => other?,
            }
        }
        for (path, original) in read_only {
            fs.narrow_mode(&path, original);
        }
        Ok(())
    }
}

impl OwnDisk {
    pub fn real() -> Self {
        Self(real_fs())
    }

    /// Lists a folder that is to be downloaded, and that other machines may just have written to.
    pub fn list_current(self, root: &Path) -> io::Result<Contents> {
        self.walk(root, Sizes::Current, |_, _| true)
    }

    /// Lists a run's folder. What the run has closed to its own user is opened to that user again.
    pub fn list_readable(self, root: &Path) -> io::Result<Readable> {
        let mut unreadable = Vec::new();
        let contents = self.walk(root, Sizes::Current, |relative, metadata| {
            let is_root = relative.as_os_str().is_empty();
            let can_be_read = !matches!(metadata.kind, FileKind::File | FileKind::Folder)
                || self.0.make_readable(&files::under(root, relative), metadata);
            if !can_be_read && !is_root {
                unreadable.push(AnyPath(relative.to_owned()));
            }
            can_be_read || is_root
        })?;
        let folders = contents.iter().filter(|(_, node)| *node == Node::Folder);
        let with_mode = |(path, _): &(AnyPath, Node)| {
            Some((path.clone(), self.mode(&files::under(root, &path.0))?))
        };
        let folder_modes = folders.filter_map(with_mode).collect();
        Ok(Readable { contents, unreadable, folder_modes })
    }

    fn mode(self, path: &Path) -> Option<u32> {
        Some(self.0.metadata(path).ok()?.mode & 0o777)
    }

    /// Lists all under a path that `admits` takes, except FIFOs, sockets and devices.
    fn walk(
        self,
        root: &Path,
        sizes: Sizes,
        mut admits: impl FnMut(&Path, &Metadata) -> bool,
    ) -> io::Result<Contents> {
        let fs = self.0;
        let Some(metadata) = files::optional(fs.metadata(root))? else { return Ok(Vec::new()) };
        let mut contents = Vec::new();
        let mut pending = vec![(PathBuf::new(), metadata)];
        while let Some((relative, metadata)) = pending.pop() {
            if !admits(&relative, &metadata) {
                continue;
            }
            if let Some(target) = fs.stored_link(&files::under(root, &relative), &metadata)? {
                contents.push((AnyPath(relative), Node::Link(AnyPath(target))));
                continue;
            }
            let node = match metadata.kind {
                FileKind::Folder => {
                    for name in fs.names(&root.join(&relative))? {
                        let inner = relative.join(name);
                        let found = files::optional(fs.symlink_metadata(&root.join(&inner)))?;
                        if let Some(metadata) = found {
                            pending.push((inner, metadata));
                        }
                    }
                    Node::Folder
                }
                FileKind::File if sizes == Sizes::Current || relative == Path::new("") => {
                    Node::File(Stamp::of(
                        fs.refresh_metadata(&files::under(root, &relative), metadata),
                    ))
                }
                FileKind::File => Node::File(Stamp::of(metadata)),
                FileKind::Link | FileKind::Other => continue,
            };
            contents.push((AnyPath(relative), node));
        }
        Ok(contents)
    }

    /// Makes the folder for a new file, and removes a link that a write would go through.
    fn prepare_path(self, path: &Path) -> io::Result<()> {
        self.0.create_dir_all(files::parent(path))?;
        if self.0.symlink_metadata(path).is_ok_and(|there| there.kind == FileKind::Link) {
            self.0.remove(path)?;
        }
        Ok(())
    }

    fn write_chunk(self, chunk: &FileChunk, bytes: &[u8]) -> io::Result<()> {
        let path = &chunk.path.0;
        let file = if chunk.offset == 0 {
            self.prepare_path(path)?;
            self.0.open(path, OpenMode::IN_PLACE)?
        } else {
            self.0.open(path, OpenMode::Update)?
        };
        let size = file.size()?;
        if size < chunk.offset {
            return Err(written_by_another(path));
        } else if size > chunk.offset {
            return file.write_all_at(bytes, chunk.offset);
        }
        // Zeros that are not written stay holes. The last byte gives the file its length.
        let mut written = 0;
        for (start, block) in (0..).step_by(SMALLEST_HOLE).zip(bytes.chunks(SMALLEST_HOLE)) {
            if block == ZEROS {
                file.write_all_at(&bytes[written..start], chunk.offset + written as u64)?;
                written = (start + SMALLEST_HOLE).min(bytes.len() - 1);
            }
        }
        file.write_all_at(&bytes[written..], chunk.offset + written as u64)
    }

    /// Gives a complete part its real name, time and mode.
    fn finish(self, part: &Path, path: &Path, stamp: Stamp) -> io::Result<()> {
        let file = self.0.open(part, OpenMode::Update)?;
        if file.size()? != stamp.size {
            return Err(written_by_another(path));
        }
        let distance = Duration::from_secs(stamp.modified.unsigned_abs());
        let modified = match stamp.modified {
            0.. => SystemTime::UNIX_EPOCH.checked_add(distance),
            _ => SystemTime::UNIX_EPOCH.checked_sub(distance),
        };
        if let Some(at) = modified {
            // A Samba share may refuse, and the content is what counts.
            let _ = file.set_modified(at);
        }
        drop(file);
        // Somebody may be following the start of a log. A whole file may be another command's.
        if self.0.metadata(path).is_ok_and(|old| old.size != stamp.size) {
            self.0.make_way(path)?;
        }
        // The mode comes last, or a part that cannot be written to could be left behind.
        self.0.rename(part, path)?;
        self.0.narrow_mode(path, stamp.mode());
        Ok(())
    }
}

fn written_by_another(path: &Path) -> io::Error {
    io::Error::other(format!("another command is writing `{}`", path.display()))
}
