//! Which notifications a submission has sent. Each is a file in its ledger entry, and whoever
//! creates that file sends the notification.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use labq_core::notify_settings::Topic;
use serde::{Deserialize, Serialize};

use crate::{Store, ledger};

const PREFIX: &str = "notice-";

/// A notification that has been sent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NotificationRecord {
    pub at: Timestamp,
    pub title: String,
    pub deliveries: Vec<Delivery>,
}

/// The outcome of sending a notification through one channel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivery {
    /// The channel: `command`, `webhook` or `mail`.
    pub by: String,
    /// Why it failed, and what to do.
    pub problem: Option<String>,
}

/// Returns the file of a notification. `part` tells apart several on one topic.
pub fn path(store: &Store, submission: u32, topic: Topic, part: Option<u32>) -> PathBuf {
    let part = part.map(|part| format!("-{part}")).unwrap_or_default();
    ledger::entry_folder(store, submission).join(format!("{PREFIX}{}{part}", topic.name()))
}

/// Reads the sent notifications, oldest first. One that is still being sent is left out.
pub fn records(store: &Store, submission: u32) -> io::Result<Vec<NotificationRecord>> {
    let (fs, folder) = (store.fs(), ledger::entry_folder(store, submission));
    let names = fs.text_names(&folder)?.into_iter().filter(|name| name.starts_with(PREFIX));
    let mut records: Vec<NotificationRecord> =
        names.filter_map(|name| fs.read_json(&folder.join(name)).ok()).collect();
    records.sort_by_key(|record| record.at);
    Ok(records)
}
