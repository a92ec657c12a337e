//! The protocol that keeps labq's promises: a run has at most one live attempt, is recorded as
//! done once, and loses no file.
//!
//! ```text
//! client ── this machine ───────────────▶ agent ──▶ supervisor ──▶ attempt
//!        ── lab machine ──▶ relay ──────▶ agent ──▶ supervisor ──▶ attempt
//!        ── cluster ──────▶ relay ─▶ scheduler ─▶ worker ─▶ supervisor ─▶ attempt
//! ```
//!
//! The engine does no I/O of its own. It reaches everything through [`ports`], which `labq-node`,
//! `labq-ssh` and `labq-slurm` fill with the real thing, and `labq-sim` with a simulation.

pub mod agent;
pub mod agent_client;
pub mod attempt;
pub mod client;
pub mod cluster;
mod home;
pub mod link;
pub mod messages;
pub mod notification;
pub mod ports;
pub mod relay;
pub mod spool;
pub mod submitter;
mod supervisor_handle;
pub mod termination;
pub mod wire;

pub use home::HomePaths;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
