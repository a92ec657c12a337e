//! The results tree, its ledger and code snapshots on disk.
//!
//! These files may lie on shared storage, so nothing here relies on more than exclusive create
//! and rename. What the engine reads and writes goes through the [`ports`].

pub mod attempt;
pub mod cache;
pub mod claims;
pub mod client_log;
pub mod cluster;
pub mod dataset;
pub mod durable;
pub mod environments;
mod error;
pub mod events;
pub mod files;
pub mod fingerprints;
pub mod format;
mod git_folder;
pub mod journal;
pub mod kept_copy;
pub mod ledger;
pub mod left_on_host;
mod lines;
pub mod metrics;
pub mod notifications;
pub mod old_state;
pub mod originals;
pub mod own_files;
pub mod parallel;
pub mod ports;
pub mod project_state;
pub mod publish;
pub mod receipts;
pub mod resume_dir;
pub mod rivals;
mod scan;
pub mod search_log;
pub mod snapshot;
pub mod stand_ins;
mod store;
pub mod transfer;
pub mod trash;
pub mod work_copy;
pub mod yaml;

pub use error::{Error, FORMAT, Result, is_out_of_space};
pub use store::{CONFIG_FILE, Store};
