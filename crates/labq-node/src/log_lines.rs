//! Reading lines from a log of any size. A progress bar's every state counts as a line.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_advice::why::failure::{SEARCHED_END, SEARCHED_START};
use labq_core::nodes::output::without_label;
use regex::bytes::RegexSet;

const TAIL_BYTES: u64 = 32 << 10;
const LONGEST_LINE: u64 = 1 << 20;
const KEPT_CHARS: usize = 500;

fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty())
}

fn shortened(line: &[u8]) -> String {
    String::from_utf8_lossy(line.trim_ascii_end()).chars().take(KEPT_CHARS).collect()
}

/// Returns the last `max_bytes` of a log at most, as text.
pub fn end_of(log: &Path, max_bytes: u64) -> io::Result<String> {
    let start = Mark { log: log.to_owned(), offset: 0 };
    Ok(String::from_utf8_lossy(&start.tail(max_bytes)?).into_owned())
}

/// Returns the parts of a log in which the cause of a failure is looked for.
pub fn searched_parts(log: &Path) -> io::Result<String> {
    Mark { log: log.to_owned(), offset: 0 }.searched_parts()
}

/// A place in a log, from which a program's output is read.
#[derive(Debug)]
pub struct Mark {
    log: PathBuf,
    offset: u64,
}

impl Mark {
    /// Marks the current end of the log.
    pub fn at_end(log: &Path) -> io::Result<Self> {
        Ok(Self { log: log.to_owned(), offset: fs::metadata(log)?.len() })
    }

    /// Opens the log at the mark, or later, so that at most `max_bytes` are left to read.
    fn open(&self, max_bytes: u64) -> io::Result<fs::File> {
        let mut file = fs::File::open(&self.log)?;
        file.seek(SeekFrom::Start(
            self.offset.max(file.metadata()?.len().saturating_sub(max_bytes)),
        ))?;
        Ok(file)
    }

    /// Returns the last bytes after the mark, up to `max_bytes`.
    pub fn tail(&self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(max_bytes)?.take(max_bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Returns the start and the end of what follows the mark, as text. Programs say at their start
    /// what they could not set up, and at their end what they died of.
    pub fn searched_parts(&self) -> io::Result<String> {
        let length = fs::metadata(&self.log)?.len().saturating_sub(self.offset);
        let mut bytes = Vec::new();
        let before_end = length.saturating_sub(SEARCHED_END);
        self.open(u64::MAX)?.take(before_end.min(SEARCHED_START)).read_to_end(&mut bytes)?;
        if before_end > SEARCHED_START {
            bytes.push(b'\n');
        }
        bytes.extend(self.tail(SEARCHED_END)?);
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns the last lines after the mark that are not blank, up to `max_lines`.
    pub fn last_lines(&self, max_lines: usize) -> io::Result<Vec<String>> {
        let bytes = self.tail(TAIL_BYTES)?;
        let lines: Vec<&[u8]> = split(&bytes).collect();
        Ok(lines[lines.len().saturating_sub(max_lines)..]
            .iter()
            .map(|line| shortened(line))
            .collect())
    }

    /// Returns the first lines after the mark that match, up to `max_lines`.
    pub fn matching_lines(&self, patterns: &RegexSet, max_lines: usize) -> io::Result<Vec<String>> {
        let mut reader = BufReader::new(self.open(u64::MAX)?);
        let mut found = Vec::new();
        let mut bytes = Vec::new();
        while found.len() < max_lines
            && reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0
        {
            let matching = split(&bytes).filter(|line| patterns.is_match(without_label(line)));
            found.extend(matching.map(shortened));
            bytes.clear();
        }
        found.truncate(max_lines);
        Ok(found)
    }
}
