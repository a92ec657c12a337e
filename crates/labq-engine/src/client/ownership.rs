//! Telling the project that made a submission from its copies.

use std::cell::Cell;
use std::time::SystemTime;

use labq_core::remote::{FolderIdentity, TargetKind};
use labq_core::submission::{Owner, Submission};
use labq_store::Store;

use crate::HomePaths;
use crate::ports::Ports;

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

/// The identity of a store's `.labq/`.
pub fn folder_identity(store: &Store) -> Option<FolderIdentity> {
    let metadata = store.fs().metadata(&store.state()).ok()?;
    let born = metadata.created.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    Some(FolderIdentity { device: metadata.device, inode: metadata.inode, born })
}

/// Who runs this command, and where.
#[derive(Debug)]
pub struct Identity {
    pub ports: Ports,
    pub person: String,
    pub home: HomePaths,
    /// It takes on what was submitted from another copy of the project.
    pub adopts: Cell<bool>,
}

impl Identity {
    pub fn ownership(&self, store: &Store, submission: &Submission) -> Ownership {
        let Some(remote) = &submission.remote else { return Ownership::Foreign };
        if submission.user != self.person {
            return Ownership::Foreign;
        }
        if remote.kind() == TargetKind::SharedStore || self.adopts.get() {
            return Ownership::Original;
        }
        let (fs, Owner { host, store: path, .. }) = (self.ports.fs(), &submission.owner);
        if *host != self.ports.machine.host_name()
            && self.home.known_identity(fs).as_ref() != Some(&remote.client)
        {
            return Ownership::Foreign;
        }
        let is_in_place = path == store.root();
        match remote.origin.zip(folder_identity(store)) {
            Some((origin, own)) if origin.is_same_folder(&own) => Ownership::Original,
            Some(_) if is_in_place => Ownership::Successor,
            // A move within one disk would have kept the identity.
            Some((origin, own)) if origin.device == own.device => Ownership::Foreign,
            None if is_in_place => Ownership::Original,
            _ if fs.is_folder(&self.ports.store_at(path).state()) => Ownership::Foreign,
            _ => Ownership::Successor,
        }
    }
}
