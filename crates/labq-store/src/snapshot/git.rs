//! What git knows about a project. Without git, or outside a repository, it knows nothing.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The variables that point git at a repository other than that of its working folder. Git's hooks
/// have them set.
pub const REPOSITORY_VARIABLES: [&str; 12] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// What git reports about a project's folder.
#[derive(Debug, Default)]
pub struct Git {
    pub is_repository: bool,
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
        if top != root && paths(root, &["ls-files", "-z"]).is_empty() {
            return Self::default();
        }
        let commit = line(root, &["rev-parse", "--verify", "--quiet", "HEAD"]);
        Self {
            is_repository: commit.is_some() || line(root, &["rev-parse", "--git-dir"]).is_some(),
            commit,
            forced: paths(root, &["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]),
            is_nested: top != root,
        }
    }
}

/// Returns the user's ignore file for all of their repositories.
pub fn global_ignore_file(root: &Path) -> Option<PathBuf> {
    if let Some(named) = line(root, &["config", "--path", "core.excludesFile"]) {
        return Some(root.join(named));
    }
    let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let config = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")))?;
    Some(config.join("git/ignore"))
}

/// Prepares a git command in this folder. It takes no optional lock, and asks no server.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new("git");
    for name in REPOSITORY_VARIABLES {
        command.env_remove(name);
    }
    command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.envs(["GIT_NO_LAZY_FETCH", "GIT_NO_REPLACE_OBJECTS"].map(|name| (name, "1")));
    command.env("GIT_OPTIONAL_LOCKS", "0");
    command
}

/// Runs a command and returns what it prints, or fails with its last error line.
pub fn run(command: &mut Command, input: &[u8]) -> io::Result<Vec<u8>> {
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        if let Some(mut stdin) = stdin {
            // If git stops reading, its exit status says why.
            std::thread::Builder::new().spawn_scoped(scope, move || stdin.write_all(input))?;
        }
        child.wait_with_output()
    })?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "git: {}",
            stderr.lines().last().unwrap_or("failed")
        )));
    }
    Ok(output.stdout)
}

pub fn output(folder: &Path, arguments: &[&str]) -> io::Result<Vec<u8>> {
    run(command(folder).args(arguments), &[])
}

/// Returns what git prints, trimmed, or `None` if git prints nothing or fails.
pub fn line(folder: &Path, arguments: &[&str]) -> Option<String> {
    let text = String::from_utf8_lossy(&output(folder, arguments).ok()?).trim().to_owned();
    Some(text).filter(|text| !text.is_empty())
}

/// Returns the paths that git prints with `-z`, or no paths if git fails.
pub fn paths(folder: &Path, arguments: &[&str]) -> Vec<PathBuf> {
    let listed = output(folder, arguments).unwrap_or_default();
    let names = listed.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}
