//! Keeping private files away from a host's disks on which labq cannot shut other users out.

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::remote::HostSetup;
use labq_core::text::printable;
use labq_node::relay::requests::{MakePrivate, PreparedHost};
use labq_store::dataset::{self};
use labq_store::files::under;
use labq_store::transfer::{self, Contents};
use labq_store::{Error, Result, Store, snapshot};

use super::prepare::PrepareRequest;
use labq_engine::link::Link;

/// The state of the folders that all of a user's files on one host lie below.
#[derive(Debug, Clone)]
pub(super) struct PrivateFolders {
    /// Those that stay open to other users. `None` until all of the folders have been made.
    open: Option<Vec<PathBuf>>,
}

impl PrivateFolders {
    pub fn of(prepared: &PreparedHost) -> Self {
        Self { open: prepared.open_folders.clone() }
    }

    /// Comes before the first write to a host.
    pub fn make(
        &mut self,
        link: &mut Link,
        order: &PrepareRequest<'_>,
        host_setup: &HostSetup,
    ) -> Result<()> {
        if self.open.is_none() {
            let (host_setup, shared_fs) = (Box::new(host_setup.clone()), order.shared_fs());
            self.open = Some(link.ask(&MakePrivate { host_setup, shared_fs })?);
        }
        for folder in self.open.iter().flatten() {
            order.progress_sink.warn(&format!(
                "other users may be able to read what you have in {}, whose mode labq cannot change",
                folder.display()
            ));
        }
        Ok(())
    }

    fn open_above(&self, there: &Path) -> Option<&PathBuf> {
        self.open.iter().flatten().find(|folder| there.starts_with(folder))
    }

    /// Refuses to send data from `here` to an open folder, if some of it is private.
    pub fn check_data(&self, here: &Path, contents: &Contents, there: &Path) -> Result<()> {
        if let Some(folder) = self.open_above(there)
            && let Some(private) = transfer::first_private(here, contents)
        {
            return Err(refusal(&under(here, private), folder));
        }
        Ok(())
    }

    /// Does the same for the order's code, and for every disk on which runs get a copy of it.
    pub fn check_code(
        &self,
        store: &Store,
        order: &PrepareRequest<'_>,
        host_setup: &HostSetup,
    ) -> Result<()> {
        let mut places = vec![&host_setup.local_dir, &host_setup.scratch];
        if order.jobs.iter().any(|job| job.resume.is_some()) {
            places.push(&host_setup.store);
        }
        let open = places.into_iter().find_map(|place| self.open_above(place));
        let Some((folder, id)) = open.zip(order.code.snapshot.as_ref()) else { return Ok(()) };
        let stored = snapshot::folder(store, id);
        let mut contents = dataset::list(&stored)?;
        // The snapshot's own folder is labq's, and says nothing of the user's wishes.
        contents.retain(|(path, _)| path.0.file_name().is_some());
        match transfer::first_private(&stored, &contents) {
            Some(private) => Err(refusal(private, folder)),
            None => Ok(()),
        }
    }
}

fn refusal(private: &Path, folder: &Path) -> Error {
    let private = printable(&private.to_string_lossy());
    Error::Unavailable(UserError::new(
        format!("{private} is private, and labq cannot close {} to other users", folder.display()),
        "name another disk in the target, or make that folder yours with mode 700; if others may \
         read the files, say so with `chmod -R o+rX`",
    ))
}
