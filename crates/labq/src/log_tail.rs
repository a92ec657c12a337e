//! Reads a run's log while it grows, and while its folder moves into the results tree.

use std::cell::OnceCell;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use labq_store::attempt::RunFolder;
use labq_store::files;
use serde::{Serialize, Serializer, ser};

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

    /// Skips all but the last `lines` lines, without reading the rest. Where a progress bar has made
    /// those very long, each of its states counts as a line.
    pub fn skip_to_last(&mut self, lines: usize) -> io::Result<()> {
        let Some(file) = self.file()? else { return Ok(()) };
        let usual = start_of_last(&file, lines, b"\n", BLOCK.saturating_mul(lines as u64))?;
        self.offset = match usual {
            Some(start) => start,
            None => start_of_last(&file, lines, b"\r\n", u64::MAX)?.unwrap_or(0),
        };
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

/// Returns where the last `lines` lines start, or `None` if they are much longer than `most_bytes`.
fn start_of_last(
    file: &File,
    lines: usize,
    line_ends: &[u8],
    most_bytes: u64,
) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len();
    let (mut end, mut wanted) = (length, lines);
    // The byte after the one that is looked at.
    let mut next = None;
    while end > 0 && wanted > 0 {
        if length - end >= most_bytes {
            return Ok(None);
        }
        let from = end.saturating_sub(BLOCK);
        let mut block = vec![0; (end - from) as usize];
        file.read_exact_at(&mut block, from)?;
        for (offset, &byte) in block.iter().enumerate().rev() {
            // A line end at the very end starts no further line, and CR LF is one.
            let starts_line = next.replace(byte).is_some_and(|next| [byte, next] != *b"\r\n");
            wanted -= usize::from(starts_line && line_ends.contains(&byte));
            if wanted == 0 {
                return Ok(Some(from + offset as u64 + 1));
            }
        }
        end = from;
    }
    Ok(Some(end))
}

/// What is left of a log is a string, which is written piece by piece.
impl Serialize for LogTail {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(mut file) = self.file().map_err(ser::Error::custom)? else {
            return serializer.serialize_str("");
        };
        file.seek(SeekFrom::Start(self.offset)).map_err(ser::Error::custom)?;
        let text = Text { file, error: OnceCell::new() };
        let written = serializer.collect_str(&text)?;
        text.error.into_inner().map_or(Ok(written), |error| Err(ser::Error::custom(error)))
    }
}

/// Displays the rest of a file, and keeps the error that has cut it short.
struct Text {
    file: File,
    error: OnceCell<io::Error>,
}

impl fmt::Display for Text {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        let mut block = vec![0; BLOCK as usize];
        // A byte that is no UTF-8 becomes three.
        let mut text = String::with_capacity(4 * block.len());
        loop {
            let read = (&self.file).read(&mut block).map_err(|error| self.error.set(error));
            let length = read.unwrap_or(0);
            let _ = decoder.decode_to_string(&block[..length], &mut text, length == 0);
            to.write_str(&text)?;
            text.clear();
            if length == 0 {
                return Ok(());
            }
        }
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
            ("a\n1%\r2%\r\nb\r\n".to_owned(), 2, "1%\r2%\r\nb\r\n".to_owned()),
            (format!("{}2%\r3%\r\n", "1%\r".repeat(BLOCK as usize)), 2, "2%\r3%\r\n".to_owned()),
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
