//! Tells whether other runs of a job were going beside one that has seen a shared file change.
//!
//! A rival is either still going, or it has seen that change too and has left a mark. Neither needs
//! a clock or a lock.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use fs_err as fs;
use labq_core::run::{RunId, RunProgress, State};

use crate::attempt::{self, Record, RunFolder};
use crate::{Store, files, journal};

/// The other runs of a job, on one host or on all.
#[derive(Debug)]
pub struct Rivals {
    store: Store,
    submission: u32,
    run: RunId,
    host: Option<String>,
    mark_before: Vec<u8>,
}

impl Rivals {
    /// Call it before the run's program starts.
    pub fn of(store: &Store, submission: u32, run: &RunId, host: Option<&str>) -> Self {
        let (store, run, host) = (store.clone(), run.clone(), host.map(str::to_owned));
        let mut rivals = Self { store, submission, run, host, mark_before: Vec::new() };
        rivals.mark_before = rivals.mark();
        rivals
    }

    /// Returns whether there have been any, and leaves a mark for those that are still going.
    pub fn meet(&self) -> io::Result<bool> {
        // A rival that ends just now leaves its mark before it records its end.
        let has_any = self.is_any_going()? || self.mark() != self.mark_before;
        let path = self.mark_path();
        fs::create_dir_all(files::parent(&path))?;
        files::real_fs().replace(&path, files::unique_token().as_bytes())?;
        Ok(has_any)
    }

    fn is_any_going(&self) -> io::Result<bool> {
        let is_open = |record: Record| {
            record.ended.is_none() && self.host.as_ref().is_none_or(|own| *own == record.host)
        };
        for (name, path) in attempt::list(files::real_fs(), &self.store.attempts())? {
            if name.id.job == self.run.job
                && name.id != self.run
                && RunFolder::on_disk(path).read_record().is_ok_and(is_open)
                && (name.submission == self.submission || self.has_running(name.submission)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An attempt that was killed with its Slurm job never records its end.
    fn has_running(&self, submission: u32) -> io::Result<bool> {
        let events = journal::Reader::new(&self.store, submission).read_new()?;
        let mut runs: HashMap<u32, RunProgress> = HashMap::new();
        for event in &events {
            runs.entry(event.run).or_default().apply(event);
        }
        Ok(runs.values().any(|run| run.state == State::Running))
    }

    fn mark(&self) -> Vec<u8> {
        fs::read(self.mark_path()).unwrap_or_default()
    }

    fn mark_path(&self) -> PathBuf {
        let name = labq_core::short_hash(format!("{} {:?}", self.run.job, self.host));
        self.store.state().join("rivals").join(name)
    }
}
