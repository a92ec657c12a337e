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
    lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}
