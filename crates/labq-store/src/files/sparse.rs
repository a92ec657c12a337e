//! Copies a file's content without filling its holes.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// The unit in which a file's blocks are counted.
const BLOCK: u64 = 512;

/// Copies `source`, which has this metadata, into an empty file.
pub fn copy(source: &mut File, metadata: &Metadata, to: &mut File) -> io::Result<()> {
    if metadata.blocks() * BLOCK >= metadata.len() {
        return io::copy(source, to).map(drop);
    }
    let mut end = 0;
    loop {
        let start = match seek(&*source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return to.set_len(metadata.len().max(end)),
            start => start?,
        };
        end = seek(&*source, SeekFrom::Hole(start))?;
        source.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut source.take(end - start), to)?;
    }
}
