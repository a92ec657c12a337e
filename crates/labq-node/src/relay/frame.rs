//! How requests and replies travel over a channel.
//!
//! A frame is two lengths, a JSON message, and bytes that JSON would bloat. Each request gets one
//! reply. Before that, frames without a message come for as long as the relay is at work. Their
//! bytes, if they have any, are a line for the user.

use std::io::{self, Read, Write};

/// The relay's first line. What comes before it is a shell's start-up noise.
pub const GREETING: &str = "labq-relay-ready";

/// Writes one frame, and flushes it.
pub fn write_frame(to: &mut impl Write, json: &[u8], bytes: &[u8]) -> io::Result<()> {
    let length =
        |part: &[u8]| u32::try_from(part.len()).map(u32::to_le_bytes).map_err(io::Error::other);
    to.write_all(&[&length(json)?[..], &length(bytes)?, json].concat())?;
    to.write_all(bytes)?;
    to.flush()
}

/// Reads one frame, and returns its JSON and its bytes.
pub fn read_frame(from: &mut impl Read) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    from.read_exact(lengths.as_flattened_mut())?;
    // No memory is allocated on the sender's word alone.
    let [json, bytes] = lengths.map(|length| {
        let length = u64::from(u32::from_le_bytes(length));
        let mut part = Vec::new();
        if from.take(length).read_to_end(&mut part)? as u64 == length {
            Ok(part)
        } else {
            Err(io::Error::from(io::ErrorKind::UnexpectedEof))
        }
    });
    Ok((json?, bytes?))
}
