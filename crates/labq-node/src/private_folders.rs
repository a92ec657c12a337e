//! The folders that keep a user's files on a host from the other users there.
//!
//! A file may be private on the laptop only because of a folder far above it, so its own mode says
//! too little. All that labq keeps on a host therefore lies below a folder that only its owner can
//! enter. The one exception is Ludwig's store, which a lab shares.

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;
use labq_core::remote::{HostSetup, SharedFs};
use labq_store::files;
use labq_store::files::modes;

/// Returns the topmost folders that labq makes for a host setup.
fn folders(host_setup: &HostSetup, shared_fs: SharedFs) -> Vec<&Path> {
    // `<work>/labq-<user>/<host>/<id>/<project>`
    let mut folders = Vec::from_iter(host_setup.local_dir.ancestors().nth(3));
    if !host_setup.scratch.starts_with(&host_setup.local_dir) {
        // `<fast>/labq-<user>/<host>/<id>`
        folders.extend(host_setup.scratch.ancestors().nth(2));
    }
    if shared_fs == SharedFs::Hosts {
        folders.push(&host_setup.store);
    }
    folders
}

/// Makes the folders, before anything is written below them. Returns those that stay open to
/// others.
pub fn make(host_setup: &HostSetup, shared_fs: SharedFs) -> io::Result<Vec<PathBuf>> {
    for folder in folders(host_setup, shared_fs) {
        if host_setup.host.settings.work.is_none() && host_setup.local_dir.starts_with(folder) {
            // This parent is in `LABQ_HOME`. The other parents are disks, which must be mounted
            // already.
            fs::create_dir_all(files::parent(folder))?;
        }
        modes::make_private(folder)?;
    }
    Ok(close(host_setup, shared_fs).unwrap_or_default())
}

/// Closes the folders that exist to other users. If all of them exist, it returns those that stay
/// open, as another user's folder does, or one on a disk without modes.
pub fn close(host_setup: &HostSetup, shared_fs: SharedFs) -> Option<Vec<PathBuf>> {
    let mut open = Vec::new();
    let mut all_exist = true;
    for folder in folders(host_setup, shared_fs) {
        all_exist &= modes::close(folder).is_ok();
        if modes::is_open(folder) {
            open.push(folder.to_owned());
        }
    }
    all_exist.then_some(open)
}

/// Closes the folders that exist, and makes the one on the fast disk again, since a restart may
/// empty that disk.
pub fn restore(host_setup: &HostSetup, shared_fs: SharedFs) {
    for folder in folders(host_setup, shared_fs) {
        // An error is ignored, since the next write below the folder reports what is wrong.
        let _ = if host_setup.scratch.starts_with(folder)
            && !host_setup.local_dir.starts_with(folder)
        {
            modes::make_private(folder)
        } else {
            modes::close(folder)
        };
    }
}
