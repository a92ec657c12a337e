//! Keeps private files away from a host's disks on which labq cannot shut other users out.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::remote::HostSetup;
use labq_core::text::printable;
use labq_engine::link::Link;
use labq_node::relay::requests::{MakePrivate, PreparedHost};
use labq_store::files::under;
use labq_store::transfer::{self, Contents};
use labq_store::{Error, Result, Store, dataset, snapshot};

use super::prepare_request::PrepareRequest;

/// The state of the folders that all of a user's files on one host lie below.
#[derive(Debug, Clone)]
pub(super) struct PrivateFolders {
    /// The folders that stay open to other users, or `None` until all folders have been made.
    open: Option<Vec<PathBuf>>,
}

impl PrivateFolders {
    pub fn of(prepared: &PreparedHost) -> Self {
        Self { open: prepared.open_folders.clone() }
    }

    /// Makes the folders, and warns of those that stay open. Call it before the first write.
    pub fn make(
        &mut self,
        link: &mut Link,
        request: &PrepareRequest<'_>,
        host_setup: &HostSetup,
    ) -> Result<()> {
        if self.open.is_none() {
            let host_setup = Box::new(host_setup.clone());
            let shared_fs = request.shared_fs();
            self.open = Some(link.ask(&MakePrivate { host_setup, shared_fs })?);
        }
        for folder in self.open.iter().flatten() {
            request.progress_sink.warn(&format!(
                "other users may be able to read what you have in {}, whose mode labq cannot change",
                folder.display()
            ));
        }
        Ok(())
    }

    fn open_folder_above(&self, host_path: &Path) -> Option<&PathBuf> {
        self.open.iter().flatten().find(|folder| host_path.starts_with(folder))
    }

    /// Refuses to send data from `local_path` to an open folder, if some of it is private.
    pub fn check_data(
        &self,
        local_path: &Path,
        contents: &Contents,
        host_path: &Path,
    ) -> Result<()> {
        if let Some(folder) = self.open_folder_above(host_path)
            && let Some(private) = transfer::first_private(local_path, contents)
        {
            return Err(privacy_error(&under(local_path, private), folder));
        }
        Ok(())
    }

    /// Refuses to send private code if any folder in which runs get a copy of it is open.
    pub fn check_code(
        &self,
        store: &Store,
        request: &PrepareRequest<'_>,
        host_setup: &HostSetup,
    ) -> Result<()> {
        let mut destinations = vec![&host_setup.local_dir, &host_setup.scratch];
        if request.jobs.iter().any(|job| job.resume.is_some()) {
            destinations.push(&host_setup.store);
        }
        let open = destinations.into_iter().find_map(|path| self.open_folder_above(path));
        let Some((folder, id)) = open.zip(request.code.snapshot.as_ref()) else { return Ok(()) };
        let stored = snapshot::folder(store, id);
        let mut contents = dataset::list(&stored)?;
        // The snapshot's own folder is labq's, and says nothing of the user's wishes.
        contents.retain(|(path, _)| path.0.file_name().is_some());
        match transfer::first_private(&stored, &contents) {
            Some(private) => Err(privacy_error(private, folder)),
            None => Ok(()),
        }
    }
}

fn privacy_error(private: &Path, folder: &Path) -> Error {
    let private = printable(&private.to_string_lossy());
    Error::Unavailable(UserError::new(
        format!("{private} is private, and labq cannot close {} to other users", folder.display()),
        "name another disk in the target, or make that folder yours with mode 700; if others may \
         read the files, say so with `chmod -R o+rX`",
    ))
}
