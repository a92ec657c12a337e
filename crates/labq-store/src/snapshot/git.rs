//! What git knows about a project. Without git, or outside a repository, it knows nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Debug, Default)]
pub struct Git {
    pub commit: Option<String>,
    /// Files that are tracked although `.gitignore` matches them.
    pub forced: Vec<PathBuf>,
    /// Whether the project is a part of a larger repository, whose ignore files apply to it.
    pub is_nested: bool,
}

impl Git {
    pub fn ask(root: &Path) -> Self {
        let Some(top) = root.ancestors().find(|folder| folder.join(".git").exists()) else {
            return Self::default();
        };
        // A repository in the home folder may ignore everything that it does not track.
        if top != root && output(root, &["ls-files", "-z"]).is_empty() {
            return Self::default();
        }
        let commit = output(root, &["rev-parse", "--verify", "--quiet", "HEAD"]);
        let commit = String::from_utf8_lossy(&commit).trim().to_owned();
        let forced =
            output(root, &["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]);
        let forced = forced.split(|&byte| byte == 0).filter(|name| !name.is_empty());
        Self {
            commit: (!commit.is_empty()).then_some(commit),
            forced: forced.map(|name| OsStr::from_bytes(name).into()).collect(),
            is_nested: top != root,
        }
    }
}

fn output(root: &Path, arguments: &[&str]) -> Vec<u8> {
    let output =
        Command::new("git").args(arguments).current_dir(root).stdin(Stdio::null()).output();
    output.ok().filter(|output| output.status.success()).map_or_else(Vec::new, |o| o.stdout)
}
