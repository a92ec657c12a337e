//! Parsers for clap that several verbs use.

use std::str::FromStr;

use labq_core::UserError;

use crate::failure::Result;

/// Returns a parser for whole numbers from 1 up.
pub fn positive() -> impl clap::builder::TypedValueParser<Value = u32> {
    |text: &str| {
        let number = text.parse().ok().filter(|&number: &u32| number > 0);
        number.ok_or("write a whole number from 1 up")
    }
}

/// Parses a value, and keeps the error's next step in clap's message.
pub fn with_help<T: FromStr<Err = UserError>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|UserError { message, help }| format!("{message}; {help}"))
}
