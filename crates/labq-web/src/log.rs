//! A piece of a log, at a cost that does not depend on the log's size.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

const BLOCK: u64 = 64 << 10;

/// Without either, the tail.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct LogPosition {
    /// The `end` of the last piece. A reader that is far behind gets the tail instead.
    from: Option<u64>,
    /// The `start` of a piece, for what came before it.
    before: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct LogChunk {
    start: u64,
    end: u64,
    size: u64,
    /// Whole lines, from `start` to `end`.
    text: String,
    /// A last line that has no end yet. It comes again with the next piece.
    unfinished: String,
}

pub fn read(file: &File, place: LogPosition) -> io::Result<LogChunk> {
    let size = file.metadata()?.len();
    let limit = place.before.map_or(size, |before| before.min(size));
    let earliest = limit.saturating_sub(BLOCK);
    let from = place.from.filter(|from| (earliest..=limit).contains(from));
    let offset = from.unwrap_or(earliest);
    let mut bytes = vec![0; (limit - offset) as usize];
    file.read_exact_at(&mut bytes, offset)?;

    let is_end = |byte: &u8| *byte == b'\n';
    let whole = match place.before {
        Some(_) => bytes.len(),
        None => bytes.iter().rposition(is_end).map_or(0, |at| at + 1),
    };
    // The rest of a line that began earlier is left out, unless there is nothing else.
    let rest = bytes.iter().position(is_end).filter(|_| from.is_none() && offset > 0);
    let skipped = rest.map(|at| at + 1).filter(|&length| length < bytes.len()).unwrap_or(0);
    Ok(LogChunk {
        start: offset + skipped as u64,
        end: offset + whole as u64,
        size,
        text: as_seen(&bytes[skipped..whole]),
        unfinished: as_seen(&bytes[whole..]),
    })
}

/// Without colours, and of a progress bar only its last state.
fn as_seen(bytes: &[u8]) -> String {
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
        let mut piece = read(&file, LogPosition::default()).unwrap();
        let mut text = piece.text.clone();
        while piece.start > 0 {
            piece = read(&file, LogPosition { before: Some(piece.start), from: None }).unwrap();
            text.insert_str(0, &piece.text);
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
        let piece = read(&log("new\n"), LogPosition { from: Some(99), before: None }).unwrap();
        assert_eq!((piece.start, &*piece.text), (0, "new\n"));
    }
}
