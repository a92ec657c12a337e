//! The `.git` of a working copy. What a run does to it is not a result, and reaches no other run.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fs_err as fs;

use crate::files;

pub const NAME: &str = ".git";

/// A stored `.git`, and the state in which its copy was made.
#[derive(Debug)]
pub struct GitFolder {
    stored: PathBuf,
    /// Each file and folder of the copy, as it was made. Empty if another process made it.
    made: Vec<(PathBuf, Option<Stamp>)>,
}

/// A size, a time of modification and a time of change.
type Stamp = (u64, (i64, i64), (i64, i64));

fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.symlink_metadata().ok()?;
    Some((found.len(), (found.mtime(), found.mtime_nsec()), (found.ctime(), found.ctime_nsec())))
}

impl GitFolder {
    pub fn new(stored: PathBuf) -> Self {
        Self { stored, made: Vec::new() }
    }

    /// Makes the copy at `path`, in the place of whatever is there.
    pub fn create(&mut self, path: &Path) -> io::Result<()> {
        self.made.clear();
        files::remove_by_force(path)?;
        self.copy_folder(&self.stored.clone(), path)
    }

    fn copy_folder(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let copy = to.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                self.copy_folder(&entry.path(), &copy)?;
            } else {
                files::copy_file(&entry.path(), &copy)?;
                self.made.push((copy.clone(), stamp(&copy)));
            }
        }
        // With an old time, an entry that is added within the same tick of the clock still shows.
        let earlier = SystemTime::now() - Duration::from_secs(10);
        let _ = fs::File::open(to)?.file().set_modified(earlier);
        self.made.push((to.to_owned(), stamp(to)));
        Ok(())
    }

    /// Deletes the copy if a run has changed it.
    pub fn delete_if_changed(&self, path: &Path) -> io::Result<GitCopy> {
        let is_untouched =
            !self.made.is_empty() && self.made.iter().all(|(path, then)| stamp(path) == *then);
        if is_untouched {
            return Ok(GitCopy::Intact);
        }
        files::remove_by_force(path)?;
        Ok(GitCopy::Absent)
    }
}

/// Whether a working copy has labq's `.git`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitCopy {
    Intact,
    Absent,
}
