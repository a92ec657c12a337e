//! What commands do with files left on hosts: fetch them, check them for a later job, and delete
//! them with the trash.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::submission::Submission;
use labq_store::{Error, Result, left_on_host};

use super::left_files::{LeftFiles, LeftOnHostIndex};
use super::ownership::Ownership;
use super::remote::RemoteTargets;
use super::remote_submission::RemoteSubmission;

impl RemoteTargets {
    /// Makes these folders of runs whole, and returns the errors of those that are not.
    pub fn fetch_left_files(&self, folders: &[PathBuf]) -> Vec<Error> {
        self.for_each_left(folders, |left| self.download_and_delete(left))
    }

    /// Sees to it that a submission can read all files of the results that it comes after.
    /// `announce` is called before each download.
    pub fn ensure_inputs_readable(
        &self,
        folders: &[PathBuf],
        submission: &Submission,
        announce: impl Fn(),
    ) -> Result<()> {
        let target = &submission.owner.target;
        let errors = self.for_each_left(folders, |left| {
            if submission.remote.as_ref().is_some_and(|remote| left.is_seen_by(target, remote)) {
                return left.check(&self.links);
            }
            announce();
            self.download_and_delete(left)
        });
        let Some(error) = errors.first() else { return Ok(()) };
        let message = format!("a job that comes after it needs {error}");
        Err(Error::Unavailable(UserError::new(message, error.help())))
    }

    /// Deletes what these folders have on hosts, and returns the errors of those that still have it.
    pub fn delete_left_files(&self, folders: &[PathBuf]) -> Vec<Error> {
        self.for_each_left(folders, |left| {
            left.delete(&self.links).map_err(|error| {
                let path = left.host_setups.first().map(|host| host.store.join(&left.place));
                let help = format!("delete {} there yourself", path.unwrap_or_default().display());
                Error::Unavailable(UserError::new(error.to_string(), help))
            })
        })
    }

    fn download_and_delete(&self, left: &LeftFiles) -> Result<()> {
        left.download(self.ports, &self.links, &self.store)?;
        let mut sync = self.load_new()?;
        sync.refresh()?;
        // A submission that reads the result deletes it when it ends.
        let reads_it =
            |later: &RemoteSubmission| later.comes_after(&left.id.job) && later.is_pending();
        let is_input = left.note.is_success && sync.submissions.values().any(reads_it);
        if !is_input && left_on_host::is_whole(self.ports.fs(), &left.folder) {
            // What cannot be deleted is only a second copy.
            let _ = left.delete(&self.links);
        }
        Ok(())
    }

    fn for_each_left(
        &self,
        folders: &[PathBuf],
        work: impl Fn(&LeftFiles) -> Result<()>,
    ) -> Vec<Error> {
        let mut index = LeftOnHostIndex::new(&self.store);
        let is_original = |submission: &_| self.ownership(submission) == Ownership::Original;
        let mut one =
            |folder: &Path| index.find(folder, is_original)?.as_ref().map_or(Ok(()), &work);
        folders.iter().filter_map(|folder| one(folder).err()).collect()
    }
}
