//! Tells when an attempt has gone without any output for its job's `stall`.
//!
//! Use of a core or a GPU does not count, since ranks that wait for each other spin on both.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use labq_core::units::Seconds;
use labq_store::files;

use crate::suspension;

/// How often the folders are looked at within one `stall`.
const LOOKS: u32 = 8;
/// The most entries of one folder tree that a look goes through.
const MOST_ENTRIES: usize = 20_000;

/// Watches the folders in which an attempt has its log, its metrics and its files.
#[derive(Debug)]
pub struct StallWatch {
    limit: Seconds,
    folders: Vec<PathBuf>,
    /// The files as they last were. They are compared, since another machine's clock may date them.
    seen: Option<Traces>,
    changed_at: Instant,
    looked_at: Instant,
}

/// The number of some files, their total size and their latest change.
#[derive(Debug, Default, PartialEq)]
struct Traces(usize, u64, Option<SystemTime>);

impl StallWatch {
    pub fn new(limit: Seconds, folders: Vec<PathBuf>) -> Self {
        let now = suspension::now();
        Self { limit, folders, seen: None, changed_at: now, looked_at: now }
    }

    /// Returns how long it is until the next look.
    pub fn until_next(&self) -> Duration {
        (self.limit.duration() / LOOKS).saturating_sub(suspension::elapsed(self.looked_at))
    }

    /// Looks if that is due, and returns the limit if the attempt has exceeded it.
    pub fn exceeded(&mut self) -> Option<Seconds> {
        if !self.until_next().is_zero() {
            return None;
        }
        self.looked_at = suspension::now();
        let mut traces = Traces::default();
        self.folders.iter().for_each(|folder| traces.add(folder));
        if self.seen.as_ref() != Some(&traces) {
            (self.seen, self.changed_at) = (Some(traces), self.looked_at);
        }
        (suspension::elapsed(self.changed_at) >= self.limit.duration()).then_some(self.limit)
    }
}

impl Traces {
    /// Adds the files below a folder, the nearest first. Those that labq itself keeps writing are
    /// left out.
    fn add(&mut self, top: &Path) {
        let (mut folders, mut left) =
            (std::collections::VecDeque::from([top.to_owned()]), MOST_ENTRIES);
        while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
            for entry in files::entries(&folder).unwrap_or_default().into_iter().take(left) {
                left -= 1;
                let (name, Ok(metadata)) = (entry.file_name(), entry.metadata()) else { continue };
                if metadata.is_dir() {
                    folders.push_back(entry.path());
                } else if name != "usage.json" && !name.as_encoded_bytes().starts_with(b".") {
                    let (size, modified) = (metadata.len(), metadata.modified().ok());
                    *self = Self(self.0 + 1, self.1.wrapping_add(size), self.2.max(modified));
                }
            }
        }
    }
}
