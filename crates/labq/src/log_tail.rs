//! Reads a run's log while it grows, and while its folder moves into the results tree.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use labq_store::attempt::RunFolder;
use labq_store::files;

const BLOCK: u64 = 64 << 10;

/// A reader of one log that remembers how far it has got.
#[derive(Debug)]
pub struct LogTail {
    /// The paths at which the log may be, in the order in which it moves through them.
    paths: Vec<PathBuf>,
    /// How many bytes have been read. The file itself is replaced when a run's folder is
    /// downloaded.
    offset: u64,
}

impl LogTail {
    pub fn new<'a>(folders: impl IntoIterator<Item = &'a RunFolder>) -> Self {
        Self { paths: folders.into_iter().map(RunFolder::log).collect(), offset: 0 }
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Opens the log, or returns `None` while the program has not been started.
    fn file(&self) -> io::Result<Option<File>> {
        let open = |path| files::optional(fs_err::File::open(path)).transpose();
        Ok(self.paths.iter().find_map(open).transpose()?.map(|file| file.into_parts().0))
    }

    pub fn exists(&self) -> io::Result<bool> {
        Ok(self.file()?.is_some())
    }

    /// Skips all but the last `lines` lines, without reading the rest.
    pub fn skip_to_last(&mut self, lines: usize) -> io::Result<()> {
        let Some(mut file) = self.file()? else { return Ok(()) };
        let length = file.metadata()?.len();
        // A line end at the very end starts no further line.
        let mut end = length.saturating_sub(1);
        let mut wanted = lines;
        let mut start = if lines == 0 { length } else { 0 };
        while end > 0 && wanted > 0 {
            let from = end.saturating_sub(BLOCK);
            let mut block = vec![0; (end - from) as usize];
            file.seek(SeekFrom::Start(from))?;
            file.read_exact(&mut block)?;
            for offset in (0..block.len()).rev().filter(|&offset| block[offset] == b'\n') {
                wanted -= 1;
                if wanted == 0 {
                    start = from + offset as u64 + 1;
                    break;
                }
            }
            end = from;
        }
        self.offset = start;
        Ok(())
    }

    /// Copies what has been written since the last call.
    pub fn copy_new(&mut self, to: &mut impl Write) -> io::Result<()> {
        if let Some(mut file) = self.file()? {
            file.seek(SeekFrom::Start(self.offset))?;
            self.offset += io::copy(&mut file, to)?;
        }
        to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_found_across_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let folder = RunFolder::on_disk(folder.path().to_owned());
        let long = "x".repeat(3 * BLOCK as usize);
        let cases = [
            ("a\nb\nc\n".to_owned(), 2, "b\nc\n".to_owned()),
            ("a\nb\nc".to_owned(), 1, "c".to_owned()),
            ("a\n".to_owned(), 5, "a\n".to_owned()),
            ("a\n".to_owned(), 0, String::new()),
            (String::new(), 1, String::new()),
            (format!("a\nb\n{long}\n"), 2, format!("b\n{long}\n")),
        ];
        for (log, lines, expected) in cases {
            std::fs::write(folder.log(), log).unwrap();
            let (mut tail, mut shown) = (LogTail::new([&folder]), Vec::new());
            tail.skip_to_last(lines).unwrap();
            tail.copy_new(&mut shown).unwrap();
            assert_eq!(String::from_utf8(shown).unwrap(), expected);
        }
    }
}
