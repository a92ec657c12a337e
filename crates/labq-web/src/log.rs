//! Reads a chunk of a log, at a cost that does not depend on the log's size.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

const BLOCK: u64 = 64 << 10;

/// Which chunk of a log to read. With neither field set, it is the tail.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct LogPosition {
    /// The `end` of the last chunk, to read on from there. A reader that is far behind gets the
    /// tail instead.
    from: Option<u64>,
    /// The `start` of a chunk, to read what came before it.
    before: Option<u64>,
}

/// A part of a log, with its byte offsets and the log's size.
#[derive(Debug, Default, Serialize)]
pub struct LogChunk {
    start: u64,
    end: u64,
    size: u64,
    /// The whole lines from `start` to `end`.
    text: String,
    /// A last line that has no end yet. It comes again with the next chunk.
    unfinished: String,
}

pub fn read(file: &File, position: LogPosition) -> io::Result<LogChunk> {
    let size = file.metadata()?.len();
    let limit = position.before.map_or(size, |before| before.min(size));
    let earliest = limit.saturating_sub(BLOCK);
    let from = position.from.filter(|from| (earliest..=limit).contains(from));
    let offset = from.unwrap_or(earliest);
    let mut bytes = vec![0; (limit - offset) as usize];
    file.read_exact_at(&mut bytes, offset)?;

    let is_newline = |byte: &u8| *byte == b'\n';
    let whole = match position.before {
        Some(_) => bytes.len(),
        None => bytes.iter().rposition(is_newline).map_or(0, |at| at + 1),
    };
    // The rest of a line that began earlier is left out, unless there is nothing else.
    let may_start_mid_line = from.is_none() && offset > 0;
    let skipped = match bytes.iter().position(is_newline) {
        Some(at) if may_start_mid_line && at + 1 < bytes.len() => at + 1,
        _ => 0,
    };
    Ok(LogChunk {
        start: offset + skipped as u64,
        end: offset + whole as u64,
        size,
        text: plain_text(&bytes[skipped..whole]),
        unfinished: plain_text(&bytes[whole..]),
    })
}

/// Returns the text without colours, and with only the last state of each progress bar.
fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let line = |line: &str| {
        let last = line.split('\r').rfind(|state| !state.is_empty()).unwrap_or_default();
        anstream::adapter::strip_str(last).to_string()
    };
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn log(content: &str) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file
    }

    #[test]
    fn going_back_from_the_tail_gives_every_byte_once() {
        let lines: String = (0..30_000).map(|number| format!("línea {number}\n")).collect();
        let content = format!("{lines}{}\n{lines}", "x".repeat(3 * BLOCK as usize));
        let file = log(&content);
        let mut chunk = read(&file, LogPosition::default()).unwrap();
        let mut text = chunk.text.clone();
        while chunk.start > 0 {
            chunk = read(&file, LogPosition { before: Some(chunk.start), from: None }).unwrap();
            text.insert_str(0, &chunk.text);
        }
        assert!(text == content);
    }

    #[test]
    fn an_unfinished_line_comes_again_and_shows_as_in_a_terminal() {
        let mut file = log("\x1b[31mred\x1b[0m\r\n10%\r20%");
        let first = read(&file, LogPosition::default()).unwrap();
        assert_eq!((&*first.text, &*first.unfinished), ("red\n", "20%"));
        file.write_all(b"\r100%\n").unwrap();
        let next = read(&file, LogPosition { from: Some(first.end), before: None }).unwrap();
        assert_eq!((next.start, &*next.text, &*next.unfinished), (first.end, "100%\n", ""));
    }

    #[test]
    fn a_log_that_was_begun_anew_is_read_from_its_start() {
        let chunk = read(&log("new\n"), LogPosition { from: Some(99), before: None }).unwrap();
        assert_eq!((chunk.start, &*chunk.text), (0, "new\n"));
    }
}
