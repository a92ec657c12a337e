//! Reading a file that a person wrote, in whichever encoding their editor chose.

use std::path::Path;

use labq_core::UserError;
use labq_core::config::ConfigError;
use labq_store::files::{self, limits};

use crate::failure::{CliError, Result};
use crate::ui;

/// `None` if there is no such file.
pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, ConfigError>) -> Result<Option<T>> {
    let Some(bytes) = files::read_optional(path, limits::SETTINGS)? else { return Ok(None) };
    let (text, bad_byte) = decode(&bytes);
    let parsed = match bad_byte {
        None => parse(&text),
        Some(at) => Err(ConfigError {
            span: at..at + char::REPLACEMENT_CHARACTER.len_utf8(),
            refusal: UserError::new("this character is not UTF-8", "save the file as UTF-8"),
        }),
    };
    parsed.map(Some).map_err(|error| CliError::Config {
        path: ui::path(path).into(),
        text,
        config_error: Box::new(error),
    })
}

/// The text, and the first place in it that could not be decoded.
fn decode(bytes: &[u8]) -> (String, Option<usize>) {
    // Windows PowerShell's `>` writes UTF-16.
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        let text = String::from_utf16_lossy(&units);
        let bad = text.find(char::REPLACEMENT_CHARACTER);
        (text, bad)
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => {
            let bad = std::str::from_utf8(rest).err().map(|error| error.valid_up_to());
            (String::from_utf8_lossy(rest).into_owned(), bad)
        }
    }
}
