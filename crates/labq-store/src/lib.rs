//! The results tree, its ledger and code snapshots on disk.
//!
//! These files may lie on shared storage, so nothing here relies on more than exclusive create
//! and rename.

pub mod amendments;
pub mod attempt;
pub mod carried;
pub mod claims;
pub mod cluster;
pub mod dataset;
pub mod durable;
mod environments;
mod error;
pub mod files;
pub mod fingerprints;
pub mod format;
mod git_folder;
pub mod journal;
pub mod kept_copy;
pub mod ledger;
pub mod metrics;
pub mod notices;
pub mod old_state;
pub mod parallel;
pub mod publish;
pub mod receipts;
pub mod remainder;
mod scan;
pub mod snapshot;
pub mod stand_ins;
pub mod survey;
pub mod transfer;
pub mod trash;
mod tree;
pub mod work_copy;
pub mod yaml;

pub use error::{Error, Result, is_out_of_space};
pub use format::FORMAT;
pub use tree::{CONFIG_FILE, Tree};
