//! An open file on a simulated disk.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use labq_store::ports::File;

use crate::coverage::Counter;
use crate::world::disk::{self, Inode, Node, Unflushed};
use crate::world::{self, World, is_on_drive, step};

#[derive(Debug)]
pub struct OpenFile {
    /// Its path when it was opened.
    pub path: PathBuf,
    pub node: Inode,
    pub position: u64,
    pub appends: bool,
}

impl World {
    fn file(&mut self, open: &OpenFile) -> &mut disk::File {
        match &mut self.disk(&open.path).nodes[open.node] {
            Node::File(file) => file,
            _ => unreachable!("only files are opened"),
        }
    }

    /// What the current process reads in a file. What another machine writes shows late, and is
    /// safe once it has been read.
    pub(super) fn visible_content(&mut self, open: &OpenFile) -> &[u8] {
        let (machine, now) = (self.me().machine, self.now);
        let file = self.file(open);
        file.unflushed.take_if(|write| write.writer != machine && write.shows_at <= now);
        if file.unflushed.as_ref().is_some_and(|write| write.writer != machine) {
            self.coverage.count(Counter::StaleContent);
        }
        match self.file(open) {
            disk::File { unflushed: Some(write), .. } if write.writer != machine => &write.before,
            disk::File { content, .. } => content,
        }
    }

    /// Changes the content of a file, in this machine's memory.
    pub(super) fn edit(&mut self, open: &OpenFile, change: impl FnOnce(&mut Vec<u8>)) {
        let lag = if is_on_drive(&open.path) { self.lag() } else { Default::default() };
        let (writer, shows_at, at) = (self.me().machine, self.now + lag, self.wall_clock());
        let file = self.file(open);
        if file.unflushed.as_ref().is_none_or(|write| write.writer != writer) {
            file.unflushed = Some(Unflushed { before: file.content.clone(), writer, shows_at });
        }
        file.modified = (at.as_second(), at.subsec_nanosecond().into());
        change(&mut file.content);
    }
}

impl Read for OpenFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = world::with(|world| {
            world
                .visible_content(self)
                .get(self.position as usize..)
                .unwrap_or_default()
                .read(bytes)
        })?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Write for OpenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.appends {
            step("write", &self.path)?;
            world::with(|world| {
                world.edit(self, |content| content.extend(bytes));
                world.observe_append(&self.path, bytes);
            });
        } else {
            self.write_all_at(bytes, self.position)?;
            self.position += bytes.len() as u64;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for OpenFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else { return Err(ErrorKind::Unsupported.into()) };
        self.position = position;
        Ok(position)
    }
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(world::with(|world| world.visible_content(self).len() as u64))
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        world::with(|world| {
            world.visible_content(self).get(offset as usize..).unwrap_or_default().read_exact(bytes)
        })
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        step("write", &self.path)?;
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        world::with(|world| {
            world.edit(self, |content| {
                content.resize(content.len().max(end), 0);
                content[start..end].copy_from_slice(bytes);
            });
        });
        Ok(())
    }

    fn set_modified(&self, at: SystemTime) -> io::Result<()> {
        let seconds = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        world::with(|world| world.file(self).modified = (seconds as i64, 0));
        Ok(())
    }

    fn sync_all(&self) -> io::Result<()> {
        step("sync", &self.path)?;
        world::with(|world| {
            let machine = world.me().machine;
            world.disk(&self.path).flush(self.node, machine);
        });
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }
}
