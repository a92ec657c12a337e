//! Where this machine's runs work if the project's disk has no symbolic links.
//!
//! Working copies, environments and `{after.JOB}` are made of links. They then lie in `LABQ_HOME`,
//! as they do on a lab host whose store is on a drive.

use std::path::PathBuf;

use labq_core::code::Code;
use labq_core::host::LOCAL_TARGET;
use labq_core::submission::Entry;
use labq_store::files::{self, links, modes};
use labq_store::resume_dir::ResumeDir;
use labq_store::snapshot::{self, Manifest};
use labq_store::{Result, Store, ledger};

use crate::target_ops::first_remote_folder;
use crate::workspace::Workspace;

/// Returns the project's local folder with this code in it, or `None` if the project itself serves.
pub fn prepare(workspace: &Workspace, code: &Code) -> Result<Option<PathBuf>> {
    let store = &workspace.store;
    store.create()?;
    // Runs that resume must find their files where they left them.
    if links::are_supported(&store.scratch())
        || !files::entries(&ResumeDir::root(store))?.is_empty()
    {
        return Ok(None);
    }
    let folder = match in_use(workspace)? {
        Some(folder) => folder,
        None => {
            let projects = workspace.client.owner(LOCAL_TARGET).home.join("projects");
            fs_err::create_dir_all(files::parent(&projects))?;
            modes::make_private(&projects)?;
            projects.join(LOCAL_TARGET).join(first_remote_folder(store)?)
        }
    };
    let local_dir = Store::open(&folder)?;
    local_dir.create()?;
    for id in code.snapshots() {
        Manifest::of(store, id)?.assemble_from(&local_dir, &snapshot::folder(store, id))?;
    }
    Ok(Some(folder))
}

/// Returns the local folder that the project last used here. A moved project keeps its folder, and
/// a copy does not.
pub fn in_use(workspace: &Workspace) -> Result<Option<PathBuf>> {
    let Workspace { store, client, .. } = workspace;
    let home = client.owner(LOCAL_TARGET).home;
    for number in ledger::numbers(store)?.into_iter().rev() {
        if let Ok(Entry::Submit(submission)) = ledger::read_entry(store, number)
            && let Some(folder) = submission.local_dir
            && folder.starts_with(&home)
            && (submission.owner.store == store.root() || !submission.owner.store.exists())
        {
            return Ok(Some(folder));
        }
    }
    Ok(None)
}
