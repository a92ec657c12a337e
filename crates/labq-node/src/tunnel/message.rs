//! What the two ends of a tunnel tell each other.
//!
//! Each message is a line of text, because `srun` holds output back until a line ends.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// One message. A number names the connection that it is about.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// The far end takes connections. This is its first message, and has the port of its attempt.
    Ready { loopback: Option<String>, port: Option<u16> },
    /// Something has begun to listen on a port of the far end, or nothing does.
    Listening { port: u16, is_listening: bool },
    /// The far end's attempt has ended.
    AttemptEnded,
    /// The far end is to connect to a port.
    Open { id: u32, port: u16 },
    /// These bytes come next in a connection. No bytes mean that no more will come.
    #[serde(skip)]
    Data(u32, Vec<u8>),
    /// One [`Self::Data`] has been passed on, so there is room for another.
    Taken(u32),
    /// The connection is broken.
    Close(u32),
}

impl Message {
    /// Returns the message's line, with its line feed. Data is in Base64, and all else is JSON.
    pub fn to_line(&self) -> std::io::Result<String> {
        Ok(match self {
            Self::Data(id, bytes) => format!("{id} {}\n", STANDARD.encode(bytes)),
            other => serde_json::to_string(other)? + "\n",
        })
    }

    /// Reads a line without its line feed. Returns `None` if it is no message.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        if !line.first()?.is_ascii_digit() {
            return serde_json::from_slice(line).ok();
        }
        let (id, encoded) = std::str::from_utf8(line).ok()?.split_once(' ')?;
        Some(Self::Data(id.parse().ok()?, STANDARD.decode(encoded).ok()?))
    }
}
