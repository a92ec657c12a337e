//! Reading lines from a log of any size. A progress bar's every state counts as a line.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use fs_err as fs;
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

/// The last of those that begin at `offset` or later.
pub fn last(log: &Path, offset: u64, most: usize) -> io::Result<Vec<String>> {
    let (mut file, mut bytes) = (fs::File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(offset.max(file.metadata()?.len().saturating_sub(TAIL_BYTES))))?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let lines: Vec<&[u8]> = split(&bytes).collect();
    Ok(lines[lines.len().saturating_sub(most)..].iter().map(|line| shortened(line)).collect())
}

/// The first of those that match.
pub fn matching(
    log: &Path,
    offset: u64,
    patterns: &RegexSet,
    most: usize,
) -> io::Result<Vec<String>> {
    let mut reader = BufReader::new(fs::File::open(log)?);
    reader.seek(SeekFrom::Start(offset))?;
    let (mut found, mut bytes) = (Vec::new(), Vec::new());
    while found.len() < most
        && reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0
    {
        found.extend(split(&bytes).filter(|line| patterns.is_match(line)).map(shortened));
        bytes.clear();
    }
    found.truncate(most);
    Ok(found)
}
