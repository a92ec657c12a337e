//! Telling the project that made a submission from its copies.

use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use labq_core::remote::{FolderIdentity, SharedFs};
use labq_core::submission::{Owner, Submission};
use labq_node::sys;
use labq_store::Store;

use super::Ssh;

/// What a project's folder is to a submission in its ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    /// It is the very folder that submitted, under whatever name.
    Original,
    /// It was moved to another disk, or restored in the original's place. A backup can look just
    /// the same, so it fetches results but deletes nothing on the hosts.
    Successor,
    /// It is a copy, or somebody else's, and leaves the submission alone.
    Foreign,
}

/// That of the tree's `.labq/`.
pub fn identify(store: &Store) -> Option<FolderIdentity> {
    let metadata = store.state().metadata().ok()?;
    let born =
        metadata.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    Some(FolderIdentity { device: metadata.dev(), inode: metadata.ino(), born })
}

impl Ssh {
    pub(super) fn ownership(&self, store: &Store, submission: &Submission) -> Ownership {
        let Some(remote) = &submission.remote else { return Ownership::Foreign };
        if submission.user != self.person {
            return Ownership::Foreign;
        }
        if remote.shared_fs == SharedFs::HostsAndClient || self.adopts.get() {
            return Ownership::Original;
        }
        let Owner { host, store: path, .. } = &submission.owner;
        if *host != sys::host_name() && self.home.known_identity().as_ref() != Some(&remote.client)
        {
            return Ownership::Foreign;
        }

        let is_in_place = path == store.root();
        let is_original_gone = || !Store::elsewhere(path).state().exists();
        match remote.origin.zip(identify(store)) {
            Some((origin, own)) if origin.is_same_folder(&own) => Ownership::Original,
            Some(_) if is_in_place => Ownership::Successor,
            // A move within one disk would have kept the identity.
            Some((origin, own)) if origin.device == own.device => Ownership::Foreign,
            None if is_in_place => Ownership::Original,
            _ if is_original_gone() => Ownership::Successor,
            _ => Ownership::Foreign,
        }
    }
}
