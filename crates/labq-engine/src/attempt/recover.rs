//! Settling an attempt whose supervisor was cut off.

use std::path::PathBuf;

use labq_core::run::{Exit, ExitKind};
use labq_store::attempt::Record;
use labq_store::{Result, format};

use super::{Attempt, publish};

impl Attempt<'_> {
    fn rescue_file(&self) -> Result<PathBuf> {
        let name = labq_core::short_hash(self.folder.path().as_os_str().as_encoded_bytes());
        Ok(self.host_submission.work_folders.rescue_folder()?.join(format!("exit-{name}.json")))
    }

    /// Keeps a record that the attempt's folder would not take on this machine's own disk.
    pub fn save_record_locally(&self, record: &Record) -> Result<()> {
        Ok(self.fs().replace_json(&self.rescue_file()?, record)?)
    }

    /// How it ended, if its supervisor has nothing more to do for it.
    pub(crate) fn final_exit(&self) -> Option<Exit> {
        if self.is_published() {
            return Some(self.success());
        }
        let has_files_to_move = |record: &Record| {
            record.is_last() && self.resume_dir().is_some_and(|it| self.fs().exists(it.path()))
        };
        let record = self.folder.read_record().ok().filter(|it| !has_files_to_move(it))?;
        record.exit.filter(|exit| !exit.is_success())
    }

    /// Settles an attempt of which no process is left, and returns its exit, or `None` if it never
    /// began. It ends with `without_record` unless its record can be trusted to say more.
    pub(crate) fn recover(&self, without_record: Exit) -> Result<Option<Exit>> {
        let fs = self.fs();
        if self.is_published() {
            return Ok(Some(self.success()));
        }
        if !fs.exists(self.folder.path()) {
            return Ok(None);
        }
        if let Ok(path) = self.rescue_file()
            && let Ok(rescued) = format::read::<Record>(fs, &path)
        {
            self.salvage(&rescued)?;
            fs.sync_all(self.folder.path())?;
            self.folder.write_record(&rescued)?;
            fs.remove(&path)?;
        }
        let record = match self.folder.read_record() {
            Err(error) if error.is_newer() => return Err(error),
            Err(_) => return Ok(Some(without_record)),
            Ok(record) => record,
        };
        // After a power cut, a record may have outlasted the files that it speaks of.
        let has_its_files = without_record.kind != ExitKind::Interrupted || self.flushes_first();
        match &record.exit {
            Some(exit) if !exit.is_success() => {
                if record.is_last() && self.job.resume.is_some() {
                    self.salvage(&record)?;
                }
                return Ok(record.exit);
            }
            Some(_) if record.name == self.run.name && has_its_files => {
                if self.job.resume.is_some() {
                    self.salvage(&record)?;
                }
                return Ok(publish(std::slice::from_ref(self)).pop());
            }
            Some(_) => {}
            None => self.host_submission.work_folders.remove_container(&record),
        }
        self.close(without_record.clone())?;
        Ok(Some(without_record))
    }

    /// Gathers the files of an attempt that was cut off, and completes its record.
    pub(crate) fn close(&self, exit: Exit) -> Result<()> {
        let Ok(mut record) = self.folder.read_record() else { return Ok(()) };
        if record.exit.as_ref().is_none_or(Exit::is_success) {
            record.ended = Some(self.host_submission.store.clock().now());
            record.exit = Some(exit);
            self.salvage(&record)?;
            self.folder.write_record(&record)?;
        }
        Ok(())
    }
}
