//! Passes a request to labq on another machine as one argument: JSON in hex, which no login shell
//! needs quoted.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::failure::{Result, refuse};

pub fn encode(request: &impl Serialize) -> Result<String> {
    let json = serde_json::to_vec(request).map_err(std::io::Error::from)?;
    Ok(json.iter().map(|byte| format!("{byte:02x}")).collect())
}

pub fn decode<T: DeserializeOwned>(hex: &str) -> Result<T> {
    let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let json: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(byte).collect();
    match json.and_then(|json| serde_json::from_slice(&json).ok()) {
        Some(request) => Ok(request),
        None => refuse("the labq on this host does not understand the request", "upgrade it"),
    }
}
