//! Tells whether other runs that read a shared file were going beside one that has seen it change.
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

/// A file that each run writes anew when it ends, if it has seen a certain path change.
#[derive(Debug)]
pub struct Mark {
    path: PathBuf,
    content: Vec<u8>,
}

impl Mark {
    /// Reads the mark with this key. Call it before the run's program starts.
    pub fn read(store: &Store, key: &str) -> Self {
        let path = store.state().join("rivals").join(labq_core::short_hash(key));
        Self { content: fs::read(&path).unwrap_or_default(), path }
    }

    pub fn has_changed(&self) -> bool {
        fs::read(&self.path).unwrap_or_default() != self.content
    }

    pub fn renew(&self) -> io::Result<()> {
        fs::create_dir_all(files::parent(&self.path))?;
        files::real_fs().replace(&self.path, files::unique_token().as_bytes())
    }
}

/// The runs that read the same file as one run does.
#[derive(Debug)]
pub struct Rivals<'a> {
    pub store: &'a Store,
    pub submission: u32,
    pub run: &'a RunId,
    pub jobs: Vec<&'a str>,
    /// The machine that has the file, or `None` if all machines share it.
    pub host: Option<&'a str>,
}

impl Rivals<'_> {
    /// Whether any of them has an attempt that has begun and not ended.
    pub fn is_any_going(&self) -> io::Result<bool> {
        let is_open =
            |record: Record| record.ended.is_none() && self.host.is_none_or(|it| it == record.host);
        for (name, path) in attempt::list(files::real_fs(), &self.store.attempts())? {
            // An attempt that was killed with its Slurm job never records its end.
            if self.jobs.contains(&&*name.id.job)
                && name.id != *self.run
                && RunFolder::on_disk(path).read_record().is_ok_and(is_open)
                && (name.submission == self.submission || self.has_running_run(name.submission)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_running_run(&self, submission: u32) -> io::Result<bool> {
        let mut runs: HashMap<u32, RunProgress> = HashMap::new();
        for event in journal::Reader::new(self.store, submission).read_new()? {
            runs.entry(event.run).or_default().apply(&event);
        }
        Ok(runs.values().any(|run| run.state == State::Running))
    }
}
