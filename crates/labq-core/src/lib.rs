//! labq's rules. Nothing here touches a file, a process or the clock:
//! state and an event go in, and actions come out.

pub mod after;
pub mod arguments;
pub mod assign;
pub mod authorship;
pub mod budget;
pub mod code;
pub mod config;
pub mod container;
pub mod container_run;
pub mod curve;
pub mod data;
pub mod data_fingerprint;
pub mod encoding;
pub mod env;
pub mod fetch_filter;
pub mod goal;
pub mod gpu;
pub mod grid;
pub mod health;
pub mod host;
pub mod inputs;
pub mod inventory;
pub mod job;
pub mod launch;
pub mod moved;
pub mod nodes;
pub mod notification;
pub mod notify_settings;
pub mod pipeline;
pub mod plan;
pub mod preload;
mod program;
pub mod provenance;
pub mod queue;
pub mod recovery;
pub mod remote;
pub mod requirements;
pub mod resume;
pub mod revision;
pub mod rewrite;
pub mod run;
#[cfg(test)]
mod samples;
pub mod search;
pub mod select;
pub mod shared;
pub mod shared_reads;
pub mod shell;
pub mod slurm;
pub mod submission;
pub mod template;
pub mod text;
pub mod torch;
pub mod units;
pub mod usage;
pub mod value;
pub mod variables;

/// An error that says why the user's request cannot be done, and what to do instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct UserError {
    pub message: String,
    pub help: String,
}

impl UserError {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }
}

/// Returns a short, stable id for some content: the first 64 bits of its BLAKE3 hash, in hex.
pub fn short_hash(content: impl AsRef<[u8]>) -> String {
    blake3::hash(content.as_ref()).to_hex()[..16].to_owned()
}
