//! Turns the bytes of a file that a person saved into text, and back.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// The text of a file: UTF-8, or UTF-16 if a byte-order mark says so, as PowerShell's `>` writes.
#[derive(Debug)]
pub struct Decoded<'a> {
    /// It has no byte-order mark, and U+FFFD for what could not be decoded.
    pub text: Cow<'a, str>,
    pub has_errors: bool,
    encoding: &'static Encoding,
}

pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, encoding, has_errors) = UTF_8.decode(bytes);
    Decoded { text, has_errors, encoding }
}

impl Decoded<'_> {
    pub fn is_utf16(&self) -> bool {
        self.encoding != UTF_8
    }

    /// Encodes other text as this file was encoded.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into()
        }
    }
}
