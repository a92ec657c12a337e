//! What systemd does to a user's processes at their last logout.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use labq_store::files;

use crate::{subprocess, sys};

/// The folders of logind's configuration. Later ones override earlier ones.
const FOLDERS: [&str; 3] = ["/usr/lib/systemd", "/run/systemd", "/etc/systemd"];
/// The options with which `systemd-run` starts a program outside the login session.
const OWN_SCOPE: [&str; 3] = ["--user", "--scope", "--quiet"];

/// What logind does to this user's processes and shared memory at logout.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Policy {
    kills: bool,
    removes_ipc: bool,
    lingers: bool,
}

impl Policy {
    /// Reads the policy from logind's configuration files.
    pub fn read() -> Self {
        let main = FOLDERS
            .iter()
            .map(|folder| Path::new(folder).join("logind.conf"))
            .rfind(|path| path.exists());
        let folders = FOLDERS.iter().map(|folder| Path::new(folder).join("logind.conf.d"));
        let found = folders.flat_map(|folder| files::entries(&folder).unwrap_or_default());
        let drop_ins: BTreeMap<_, PathBuf> =
            found.map(|entry| (entry.file_name(), entry.path())).collect();
        let drop_ins =
            drop_ins.into_values().filter(|path| path.extension() == Some("conf".as_ref()));
        let texts =
            main.into_iter().chain(drop_ins).filter_map(|path| std::fs::read_to_string(path).ok());
        let user = sys::user_name();
        let is_running = Path::new("/run/systemd/seats").exists();
        let lingers = Path::new("/var/lib/systemd/linger").join(&user).exists();
        Self { lingers, ..Self::parse(&texts.collect::<Vec<_>>().join("\n"), &user, is_running) }
    }

    /// Parses logind's configuration. The defaults differ between distributions, and each shows its
    /// own as comments. Those count only if logind `is_running`.
    pub fn parse(text: &str, user: &str, is_running: bool) -> Self {
        let last_value = |start: String| {
            text.lines().rev().find_map(|line| {
                line.trim().strip_prefix(&start)?.trim_start().strip_prefix('=').map(str::trim)
            })
        };
        let value = |key: &str| match last_value(key.to_owned()) {
            None if is_running => last_value(format!("#{key}")),
            explicit => explicit,
        };
        let is_on = |key| {
            value(key).is_some_and(|v| ["yes", "true", "on", "1"].contains(&&*v.to_lowercase()))
        };
        let users = |key| value(key).unwrap_or("").split_whitespace().collect::<Vec<_>>();
        let only = users("KillOnlyUsers");
        let kills = if only.is_empty() { is_on("KillUserProcesses") } else { only.contains(&user) };
        let kills = kills && !users("KillExcludeUsers").contains(&user);
        Self { kills, removes_ipc: is_on("RemoveIPC") && user != "root", lingers: false }
    }

    /// Returns a warning for each way in which a logout could harm runs.
    pub fn warnings(self) -> Vec<String> {
        let killed = match (self.kills, self.lingers) {
            (false, _) => None,
            (true, false) => Some(
                "logind ends your processes at logout (KillUserProcesses), and runs with them; run \
                 `loginctl enable-linger` there, or ask the admin for KillExcludeUsers",
            ),
            (true, true) => Some(
                "logind ends a session's processes at logout (KillUserProcesses); you linger, so \
                 runs should survive, and `labq hosts --check` tests that",
            ),
        };
        let ipc = (self.removes_ipc && !self.lingers).then_some(
            "logind deletes your shared memory at logout (RemoveIPC), which breaks data loaders; \
             run `loginctl enable-linger` there",
        );
        killed.into_iter().chain(ipc).map(str::to_owned).collect()
    }
}

/// Returns a command for a program that must outlive this login. If the session's processes are
/// ended at logout and the user lingers, it leaves the session for the user's own service manager.
pub fn command_outliving_logout(program: impl AsRef<OsStr>) -> Command {
    let has_manager = || {
        let mut trial = Command::new("systemd-run");
        trial.args(OWN_SCOPE).arg("true");
        subprocess::ask(trial, Duration::from_secs(5)).is_ok_and(|(status, _)| status.success())
    };
    if matches!(Policy::read(), Policy { kills: true, lingers: true, .. }) && has_manager() {
        let mut command = Command::new("systemd-run");
        command.args(OWN_SCOPE).arg(program);
        return command;
    }
    Command::new(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_beat_the_commented_defaults() {
        let read = |text: &str, is_running| {
            let policy = Policy::parse(text, "alice", is_running);
            (policy.kills, policy.removes_ipc)
        };
        let ubuntu = "[Login]\n#KillUserProcesses=no\n#KillOnlyUsers=\n#RemoveIPC=yes\n";
        assert_eq!((read(ubuntu, true), read(ubuntu, false)), ((false, true), (false, false)));
        assert_eq!(
            read(&format!("KillUserProcesses = yes\nRemoveIPC=no\n{ubuntu}"), true),
            (true, false)
        );
        assert_eq!(
            read("KillUserProcesses=yes\nKillExcludeUsers=root alice", true),
            (false, false)
        );
        assert_eq!(read("KillUserProcesses=yes\nKillOnlyUsers=bob", true), (false, false));
    }
}
