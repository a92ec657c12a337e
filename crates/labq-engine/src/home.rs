//! Where one user's state lies on one machine.

use std::path::{Path, PathBuf};

use labq_store::ports::Fs;

/// The paths in `LABQ_HOME`.
#[derive(Debug, Clone)]
pub struct HomePaths {
    root: PathBuf,
    host: PathBuf,
}

impl HomePaths {
    pub fn new(root: PathBuf, host_name: &str) -> Self {
        Self { host: Self::hosts_in(&root).join(host_name), root }
    }

    /// The folder that has each machine's own part.
    pub fn hosts_in(root: &Path) -> PathBuf {
        root.join("hosts")
    }

    pub fn host_name(&self) -> &str {
        self.host.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// This machine's own part, since several may share a home folder.
    pub fn host_folder(&self) -> &Path {
        &self.host
    }

    /// The agent's log.
    pub fn log(&self) -> PathBuf {
        self.host.join("agent.log")
    }

    pub fn spool(&self) -> PathBuf {
        self.host.join("queue")
    }

    pub fn identity_file(&self) -> PathBuf {
        self.root.join("identity")
    }

    /// The random name that tells this user's machine from their others, if it has one yet.
    pub fn known_identity(&self, fs: Fs) -> Option<String> {
        fs.read_to_string(&self.identity_file()).ok()
    }
}
