//! Which notices a submission has given. Each is a file in its ledger entry, and whoever creates
//! that gives the notice.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use labq_core::notification::Topic;
use serde::{Deserialize, Serialize};

use crate::{Store, files, ledger};

const PREFIX: &str = "notice-";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NotificationRecord {
    pub at: Timestamp,
    pub title: String,
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivery {
    /// `command`, `webhook` or `mail`.
    pub by: String,
    /// Why it failed, and what to do.
    pub problem: Option<String>,
}

/// `part` tells apart notices on one topic.
pub fn path(store: &Store, submission: u32, topic: Topic, part: Option<u32>) -> PathBuf {
    let part = part.map(|part| format!("-{part}")).unwrap_or_default();
    ledger::entry_folder(store, submission).join(format!("{PREFIX}{}{part}", topic.name()))
}

/// False if somebody else gives that notice.
pub fn claim(path: &Path) -> io::Result<bool> {
    crate::cluster::create_once(path)
}

/// Oldest first. One that is still on its way is left out.
pub fn receipts(store: &Store, submission: u32) -> io::Result<Vec<NotificationRecord>> {
    let mut receipts: Vec<NotificationRecord> =
        files::entries(&ledger::entry_folder(store, submission))?
            .iter()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
            .filter_map(|entry| files::read_json(&entry.path()).ok())
            .collect();
    receipts.sort_by_key(|receipt| receipt.at);
    Ok(receipts)
}
