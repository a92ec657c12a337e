//! Finds what would keep jobs from running on their targets, before they are queued.

mod gpus;
mod preflight;
mod project;

pub use gpus::gpus_of;
pub use project::ProjectCheck;
