//! Events as lines of JSON, which is how journals and the client log hold them.

use std::io;

use labq_core::run::Event;

/// Adds a line for each event.
pub fn write_lines(lines: &mut Vec<u8>, events: &[Event]) -> io::Result<()> {
    for event in events {
        serde_json::to_writer(&mut *lines, event)?;
        lines.push(b'\n');
    }
    Ok(())
}

/// Parses the events in some lines. A line that a crash has torn is skipped.
pub fn parse(lines: &[u8]) -> impl Iterator<Item = Event> {
    crate::lines::split(lines).filter_map(|line| serde_json::from_slice(line).ok())
}

/// Returns the index of a line's run without parsing the line, if it begins as labq writes it.
pub(crate) fn run_of(line: &[u8]) -> Option<u32> {
    let digits = line.strip_prefix(br#"{"run":"#)?.split(|&byte| byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Returns whether a line may hold an event that concerns its whole submission.
pub(crate) fn may_concern_all(line: &str) -> bool {
    line.contains(r#""revised""#) || line.contains(r#""gone""#)
}
