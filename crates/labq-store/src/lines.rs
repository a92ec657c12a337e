//! Reading a long file of lines without holding all of it.

use std::io::{self, Read, SeekFrom};

use crate::ports::File;

/// A size of block that is worth several threads.
pub const LARGE_BLOCK: usize = 1 << 20;
/// Most files are short, and one call reads them into this much room.
const FIRST_ROOM: usize = 8 << 10;

/// Cuts a file into blocks of whole lines. Only the last block can end within a line.
pub struct Blocks<'a> {
    file: &'a mut dyn File,
    size: usize,
    /// The start of a line that the block before did not have room for.
    carried: Vec<u8>,
    has_ended: bool,
}

impl<'a> Blocks<'a> {
    /// Starts at an offset, with blocks of about `size` bytes.
    pub fn new(file: &'a mut dyn File, offset: u64, size: usize) -> io::Result<Self> {
        file.seek(SeekFrom::Start(offset))?;
        Ok(Self { file, size, carried: Vec::new(), has_ended: false })
    }

    pub fn next_block(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut block = std::mem::take(&mut self.carried);
        while !self.has_ended {
            block.reserve(FIRST_ROOM);
            let read = (&mut *self.file).take(self.size as u64).read_to_end(&mut block)?;
            self.has_ended = read < self.size;
            let end = end_of_last_line(&block);
            if end > 0 && !self.has_ended {
                self.carried = block.split_off(end);
                break;
            }
        }
        Ok(if block.is_empty() { None } else { Some(block) })
    }

    /// Returns whether the last block has been read.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}

pub fn end_of_last_line(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1)
}

/// Returns the lines of a block, each with its line end.
pub fn split(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = block;
    std::iter::from_fn(move || {
        let line = rest;
        // Unlike `slice::split`, this looks at many bytes at once.
        let length = io::BufRead::skip_until(&mut rest, b'\n').ok()?;
        if length == 0 { None } else { Some(&line[..length]) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::{OpenMode, real_fs};

    #[test]
    fn blocks_of_any_size_give_the_same_lines() {
        let folder = tempfile::tempdir().unwrap();
        let (path, text) = (folder.path().join("lines"), b"a\n\na long line\nb\ntorn");
        real_fs().write(&path, text).unwrap();
        let mut file = real_fs().open(&path, OpenMode::Read).unwrap();
        for size in 1..30 {
            let mut blocks = Blocks::new(&mut *file, 0, size).unwrap();
            let mut found = Vec::new();
            while let Some(block) = blocks.next_block().unwrap() {
                found.extend(split(&block).map(<[u8]>::to_vec));
            }
            assert_eq!(found, Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n')));
        }
    }
}
