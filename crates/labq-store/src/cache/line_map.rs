//! Which parts of a long file of lines can concern a run.
//!
//! Each line has a key, such as its run's index. Lines with close keys mostly lie together, so it is
//! enough to know the lowest and the highest key in each block of lines.

use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use prost::Message;

use crate::Store;
use crate::lines::{self, Blocks};
use crate::ports::{File, Metadata};

const BLOCK_BYTES: usize = 32 << 10;
/// A shorter file is quicker to read than to look up.
const SHORTEST_FILE: u64 = 2 * BLOCK_BYTES as u64;

/// The blocks at the start of a file that only ever grows. The rest has to be read in any case.
#[derive(Message)]
pub struct LineMap {
    #[prost(message, repeated, tag = "1")]
    blocks: Vec<Block>,
    #[prost(message, optional, tag = "2")]
    stamp: Option<Stamp>,
    /// The checksum of the last block.
    #[prost(fixed32, tag = "3")]
    checksum: u32,
}

/// Some whole lines.
#[derive(Clone, Copy, Message)]
pub struct Block {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
    #[prost(uint32, tag = "3")]
    pub first_line: u32,
    #[prost(uint32, tag = "4")]
    lines: u32,
    #[prost(uint32, tag = "5")]
    lowest: u32,
    #[prost(uint32, tag = "6")]
    highest: u32,
}

/// How the file was when it was mapped.
#[derive(Clone, Copy, PartialEq, Message)]
struct Stamp {
    #[prost(uint64, tag = "1")]
    inode: u64,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(int64, tag = "3")]
    changed_seconds: i64,
    #[prost(int64, tag = "4")]
    changed_nanoseconds: i64,
}

impl From<Metadata> for Stamp {
    fn from(Metadata { inode, size, changed, .. }: Metadata) -> Self {
        Self { inode, size, changed_seconds: changed.0, changed_nanoseconds: changed.1 }
    }
}

impl Block {
    pub fn keys(&self) -> RangeInclusive<u32> {
        self.lowest..=self.highest
    }

    pub fn read(&self, file: &dyn File) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.end.saturating_sub(self.start) as usize];
        file.read_exact_at(&mut bytes, self.start)?;
        Ok(bytes)
    }
}

impl LineMap {
    /// Maps the file that is open at `path`, going on from where the last map of it ended. A line
    /// without a key counts as having every key.
    pub fn of(
        store: &Store,
        path: &Path,
        file: &mut dyn File,
        key_of: fn(&[u8]) -> Option<u32>,
    ) -> io::Result<Self> {
        let stamp = Stamp::from(store.fs().metadata(path)?);
        if stamp.size < SHORTEST_FILE {
            return Ok(Self::default());
        }
        let name = format!("lines of {path:?}");
        let stored = super::load(store, &name).filter(|map: &Self| map.fits(stamp, file));
        let mut map = stored.unwrap_or_default();
        let known = map.blocks.len();
        if stamp.size >= map.end() + BLOCK_BYTES as u64 {
            map.extend(file, key_of)?;
        }
        if map.blocks.len() > known {
            map.stamp = Some(stamp);
            super::save(store, &name, &map);
        }
        Ok(map)
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Returns the offset at which the rest begins.
    pub fn end(&self) -> u64 {
        self.blocks.last().map_or(0, |last| last.end)
    }

    /// Returns the number of lines before the rest.
    pub fn lines(&self) -> u32 {
        self.blocks.last().map_or(0, |last| last.first_line + last.lines)
    }

    /// Returns whether the file is as it was, or has only been added to. One that a power cut has
    /// shortened may have grown again, with other lines.
    fn fits(&self, now: Stamp, file: &dyn File) -> bool {
        let (Some(then), Some(last)) = (self.stamp, self.blocks.last()) else { return false };
        let has_grown = then.inode == now.inode && then.size < now.size;
        (then == now || has_grown)
            && last.read(file).is_ok_and(|bytes| crc32c::crc32c(&bytes) == self.checksum)
    }

    fn extend(&mut self, file: &mut dyn File, key_of: fn(&[u8]) -> Option<u32>) -> io::Result<()> {
        let mut blocks = Blocks::new(file, self.end(), BLOCK_BYTES)?;
        while let Some(bytes) = blocks.next_block()? {
            // What another machine is still writing can read as zeros.
            if blocks.has_ended() || bytes.contains(&0) {
                break;
            }
            let (start, first_line) = (self.end(), self.lines());
            let end = start + bytes.len() as u64;
            let mut block =
                Block { start, end, first_line, lines: 0, lowest: u32::MAX, highest: 0 };
            for key in lines::split(&bytes).map(key_of) {
                block.lines += 1;
                block.lowest = block.lowest.min(key.unwrap_or(0));
                block.highest = block.highest.max(key.unwrap_or(u32::MAX));
            }
            self.blocks.push(block);
            self.checksum = crc32c::crc32c(&bytes);
        }
        Ok(())
    }
}
