//! Reads a TOML file that a person wrote, in whichever encoding their editor chose.

use std::path::Path;

use labq_core::UserError;
use labq_core::config::ConfigError;
use labq_core::encoding::decode;
use labq_store::files::{self, limits};

use crate::failure::{CliError, Result};
use crate::ui;

/// Reads and parses a file, or returns `None` if there is no such file.
pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, ConfigError>) -> Result<Option<T>> {
    let Some(bytes) = files::read_optional(path, limits::SETTINGS)? else { return Ok(None) };
    let file = decode(&bytes);
    let text = file.text.into_owned();
    let bad_byte = if file.has_errors { text.find(char::REPLACEMENT_CHARACTER) } else { None };
    let parsed = match bad_byte {
        None => parse(&text),
        Some(at) => Err(ConfigError {
            span: at..at + char::REPLACEMENT_CHARACTER.len_utf8(),
            error: UserError::new("this character is not UTF-8", "save the file as UTF-8"),
        }),
    };
    parsed.map(Some).map_err(|error| CliError::Config {
        path: ui::path(path).into(),
        text,
        config_error: Box::new(error),
    })
}
