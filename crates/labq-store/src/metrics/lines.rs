//! Following a growing file line by line.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::files;

const BLOCK: u64 = 1 << 20;

/// How far a file has been read, and what was made of its lines.
#[derive(Debug, Default)]
pub struct Tail<T> {
    pub offset: u64,
    pub content: T,
}

impl<T: Default> Tail<T> {
    /// Passes each new line to `on_line`, with whether it is complete. Each state of a progress bar
    /// counts as a line. A last line without an end is passed only if the file `is_over`.
    pub fn advance(
        &mut self,
        path: &Path,
        is_over: bool,
        mut on_line: impl FnMut(&mut T, &[u8], bool),
    ) -> io::Result<()> {
        let mut file = files::open_at_once(path)?;
        let length = file.metadata()?.len();
        // The program has begun the file anew.
        if length < self.offset {
            *self = Self::default();
        }
        if self.offset > 0 {
            file.seek(SeekFrom::Start(self.offset))?;
        }
        let mut left = length - self.offset;
        let mut pending = Vec::new();
        while left > 0 {
            let (start, size) = (pending.len(), left.min(BLOCK));
            pending.resize(start + size as usize, 0);
            file.read_exact(&mut pending[start..])?;
            left -= size;
            let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
            // A line that is longer than a block holds no metric.
            let whole = pending.iter().rposition(is_end).map_or(start, |at| at + 1);
            let lines = pending[..whole].split(is_end).filter(|line| !line.trim_ascii().is_empty());
            for line in lines {
                on_line(&mut self.content, line, true);
            }
            self.offset += whole as u64;
            pending.drain(..whole);
        }
        if is_over && !pending.is_empty() {
            on_line(&mut self.content, &pending, false);
            self.offset = length;
        }
        Ok(())
    }
}
