//! Shared connections, made with the system's `ssh` so that the user's configuration applies.
//!
//! Each host and each jump host gets one control master. An `ssh` that goes through a master is
//! forbidden to connect by itself, which it would otherwise do without saying so, and then prompt.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use labq_core::UserError;
use labq_core::text::{printable, single_quoted};
use labq_node::home::runtime_file;
use labq_node::subprocess;
use labq_store::files;

use crate::refuser::Refuser;

const CONNECT_SECONDS: u64 = 5;
/// The time for a user's `ProxyCommand`, which may have to start a tunnel first.
const PROXY_SECONDS: u64 = 15;
/// The most of a user's `ConnectTimeout` that holds when nobody can be typing.
const LONGEST_QUIET_SECONDS: u64 = 30;
const MASTER_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_JUMPS: usize = 5;

/// How much `ssh` may ask the user while it connects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthMode {
    /// Never asks the user anything.
    Quiet,
    /// Never asks, and accepts the key of a host that has none on record.
    TrustingNew,
    /// Asks on the terminal, and keeps the connection for a working day.
    Login,
}

/// The reason why a host cannot be reached.
#[derive(Debug, Clone)]
pub struct ConnectError {
    pub user_error: UserError,
    /// Whether the user must act first. A retry would only add to the server's failed logins.
    pub needs_user: bool,
    /// What `ssh` printed at a login on the terminal.
    pub output: String,
}

impl ConnectError {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { user_error: UserError::new(message, help), needs_user: false, output: String::new() }
    }

    /// Marks this as an error that a retry cannot fix.
    pub fn needing_user(self) -> Self {
        Self { needs_user: true, ..self }
    }
}

impl From<labq_store::Error> for ConnectError {
    fn from(error: labq_store::Error) -> Self {
        Self::new(error.to_string(), error.help())
    }
}

impl From<std::io::Error> for ConnectError {
    fn from(error: std::io::Error) -> Self {
        Self::new(format!("cannot run ssh: {error}"), "check that OpenSSH is installed")
    }
}

/// A live shared connection, held by an OpenSSH control master.
#[derive(Debug, Clone)]
pub struct Master {
    address: String,
    socket: PathBuf,
    /// Whether the master existed already, and so may have lost its connection unnoticed.
    pub is_reused: bool,
}

impl Master {
    /// Returns the connection to a host, if there is one.
    pub fn existing(address: &str) -> Option<Self> {
        Self::at(address, socket_path(address).ok()?)
    }

    /// Returns the master that listens on this socket, if one does.
    fn at(address: &str, socket: PathBuf) -> Option<Self> {
        UnixStream::connect(&socket).ok()?;
        Some(Self { address: address.to_owned(), socket, is_reused: true })
    }

    /// Returns the shared connection to a host, and opens it if there is none.
    pub fn connect(address: &str, auth: AuthMode) -> Result<Self, ConnectError> {
        match Self::existing(address) {
            Some(master) => Ok(master),
            None => open(address, address, auth, None, 0),
        }
    }

    /// Opens a connection of its own, beside the shared one.
    pub fn connect_unshared(address: &str) -> Result<Self, ConnectError> {
        open(address, &files::unique_token(), AuthMode::Quiet, None, 0)
    }

    fn options(&self) -> Vec<String> {
        let fixed = [
            "ControlMaster=no",
            "ProxyCommand=false",
            "BatchMode=yes",
            "RemoteCommand=none",
            "LogLevel=ERROR",
        ];
        let socket = ["-S".to_owned(), escape_percent(&self.socket)];
        socket.into_iter().chain(fixed.map(|option| format!("-o{option}"))).collect()
    }

    /// Returns an `ssh` that runs `words` on the host. The user's login shell, whichever it is,
    /// must take them as they are.
    pub fn command(&self, has_terminal: bool, words: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(self.options()).arg("-oClearAllForwardings=yes");
        ssh.args(if has_terminal { &["-t"][..] } else { &["-T", "-x"] });
        ssh.args(destination(&self.address)).args(words);
        ssh
    }

    /// Returns the value of `rsync --rsh`. `rsync` splits it at spaces, and adds the host and its
    /// own command.
    pub fn as_remote_shell(&self) -> String {
        let options =
            self.options().into_iter().map(|word| format!("'{}'", word.replace('\'', "''")));
        format!("ssh -T -x -oClearAllForwardings=yes {}", options.collect::<Vec<_>>().join(" "))
    }

    pub fn close(self) {
        let mut ssh = Command::new("ssh");
        ssh.args(self.options()).args(["-O", "exit"]).args(destination(&self.address));
        // A master that misses this request ends when it has been idle for long enough.
        let _ = subprocess::ask(ssh, MASTER_TIMEOUT);
    }
}

fn socket_path(name: &str) -> labq_store::Result<PathBuf> {
    runtime_file(name, "ssh")
}

/// Escapes a path so that `ssh` expands no `%` token in it.
fn escape_percent(path: &Path) -> String {
    path.to_string_lossy().replace('%', "%%")
}

/// Returns the `ssh` arguments for `[user@]host[:port]`, which is how `ProxyJump` names a host.
fn destination(address: &str) -> Vec<String> {
    let address = address.strip_prefix("ssh://").unwrap_or(address);
    let mut arguments = Vec::new();
    let mut host = address;
    if let Some((name, port)) = address.rsplit_once(':')
        && port.parse::<u16>().is_ok()
    {
        arguments.push(format!("-p{port}"));
        host = name;
    }
    arguments.push("--".to_owned());
    arguments.push(host.replace(['[', ']'], ""));
    arguments
}

/// Returns the user's `ssh` settings for a host, as `ssh -G` prints them.
fn read_ssh_config(address: &str) -> Result<HashMap<String, String>, ConnectError> {
    let mut ssh = Command::new("ssh");
    ssh.arg("-G").args(destination(address));
    let (status, text) = subprocess::ask(ssh, MASTER_TIMEOUT)?;
    if !status.success() {
        return Err(ConnectError::new(last_line(&text), "correct ~/.ssh/config").needing_user());
    }
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// Opens a master for `address`, and first one for each of its jump hosts. `name` names its socket.
fn open(
    address: &str,
    name: &str,
    auth: AuthMode,
    mut via: Option<Master>,
    depth: usize,
) -> Result<Master, ConnectError> {
    let settings = read_ssh_config(address)?;
    // The user's own master comes first, since they may have answered its prompt already.
    if name == address
        && let Some(path) = settings.get("controlpath")
        && let Some(users_master) = Master::at(address, path.into())
    {
        return Ok(users_master);
    }
    // `ssh` passes no options on to its own jumps, so those would prompt, and once for each host.
    let jumps: Vec<&str> = match settings.get("proxyjump") {
        Some(jumps) if via.is_none() && jumps != "none" => jumps.split(',').collect(),
        _ => Vec::new(),
    };
    for jump in jumps {
        if depth >= MAX_JUMPS {
            return Err(ConnectError::new(
                "its ProxyJump goes in a circle",
                "correct ~/.ssh/config",
            )
            .needing_user());
        }
        let master = match Master::existing(jump) {
            Some(master) => Ok(master),
            None => open(jump, jump, auth, via.take(), depth + 1),
        };
        via = Some(master.map_err(|mut error| {
            error.user_error.message.insert_str(0, &format!("on the jump host {jump}, "));
            error
        })?);
    }

    let socket = socket_path(name)?;
    let lock = File::create(runtime_file(name, "opening")?)?;
    // A login may wait for its user for ever, and must not hold up other commands.
    if auth != AuthMode::Login {
        lock.lock()?;
    }
    if let Some(master) = Master::at(address, socket.clone()) {
        return Ok(master);
    }
    files::remove(&socket)?;
    let mut ssh = master_command(&socket, auth, &settings, via.as_ref());
    ssh.args(destination(address));
    if auth == AuthMode::Login {
        let (status, output) = subprocess::run_capturing_stderr(ssh)?;
        if !status.success() {
            let help = format!("see what ssh said above, and try `ssh {address}`");
            return Err(ConnectError { output, ..ConnectError::new("the login failed", help) });
        }
    } else {
        let seconds = connect_timeout(auth, &settings).unwrap_or_default();
        let proxy =
            settings.contains_key("proxycommand").then(|| Refuser::new(name)).transpose()?;
        // Not even a ProxyCommand of the user's may prompt.
        ssh.env("SSH_ASKPASS", proxy.as_ref().map_or("false".as_ref(), |it| it.script.as_path()));
        ssh.env("SSH_ASKPASS_REQUIRE", "force").process_group(0);
        let output = match subprocess::ask(ssh, MASTER_TIMEOUT + Duration::from_secs(seconds)) {
            Ok((status, _)) if status.success() => None,
            Ok((_, output)) => Some(output),
            Err(error) => Some(error.to_string()),
        };
        if let Some(output) = output {
            return Err(diagnose(address, &output, proxy.as_ref()));
        }
    }
    Ok(Master { address: address.to_owned(), socket, is_reused: false })
}

/// Returns `ConnectTimeout` in seconds, or `None` for no limit. That time includes all that a
/// `ProxyCommand` does, such as asking for a second factor.
fn connect_timeout(auth: AuthMode, settings: &HashMap<String, String>) -> Option<u64> {
    let own = settings.get("connecttimeout").and_then(|it| it.parse().ok()).filter(|&it| it > 0);
    match (auth, settings.contains_key("proxycommand")) {
        (AuthMode::Login, true) => own,
        (AuthMode::Login, false) => own.or(Some(CONNECT_SECONDS)),
        (_, has_proxy) => {
            let default = if has_proxy { PROXY_SECONDS } else { CONNECT_SECONDS };
            Some(own.unwrap_or(default).min(LONGEST_QUIET_SECONDS))
        }
    }
}

fn master_command(
    socket: &Path,
    auth: AuthMode,
    settings: &HashMap<String, String>,
    via: Option<&Master>,
) -> Command {
    let allows_new = settings
        .get("stricthostkeychecking")
        .is_some_and(|v| ["accept-new", "false", "no"].contains(&v.as_str()));
    // The value is never `no`, which also lets a changed key through.
    let keys = match auth {
        AuthMode::Login if !allows_new => "ask",
        AuthMode::Quiet if !allows_new => "yes",
        _ => "accept-new",
    };
    let (batch, persist) = if auth == AuthMode::Login { ("no", "12h") } else { ("yes", "10m") };
    let mut options = vec![
        "ControlMaster=yes".to_owned(),
        format!("ControlPersist={persist}"),
        format!("BatchMode={batch}"),
        format!("StrictHostKeyChecking={keys}"),
    ];
    options.extend(connect_timeout(auth, settings).map(|it| format!("ConnectTimeout={it}")));
    options.extend(
        [
            // With a lower level, `ssh` does not say why it has failed.
            "LogLevel=INFO",
            "ServerAliveInterval=15",
            "ServerAliveCountMax=4",
            "ClearAllForwardings=yes",
            "RemoteCommand=none",
        ]
        .map(str::to_owned),
    );
    if let Some(via) = via {
        let words = via.options().into_iter().chain(destination(&via.address));
        let quoted = words.map(|word| single_quoted(&word.replace('%', "%%")));
        let arguments = quoted.collect::<Vec<_>>().join(" ");
        options.push(format!("ProxyCommand=ssh -W '[%h]:%p' {arguments}"));
    }
    let mut ssh = Command::new("ssh");
    ssh.args(["-N", "-f", "-S", &escape_percent(socket)])
        .args(options.iter().map(|option| format!("-o{option}")));
    ssh
}

/// Returns the last line of a program's output that is not blank, made safe to print.
pub fn last_line(output: &str) -> String {
    printable(
        output.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("it said nothing"),
    )
}

/// Turns the output of a failed `ssh` into an error with a next step. `proxy` is there if the
/// host has a `ProxyCommand`.
fn diagnose(address: &str, output: &str, proxy: Option<&Refuser>) -> ConnectError {
    let host = address.rsplit('@').next().unwrap_or(address);
    if proxy.is_some_and(Refuser::was_asked) {
        let message = "its ProxyCommand asks for a password or a code";
        ConnectError::new(message, "sign in once with `labq login`").needing_user()
    } else if output.contains("IDENTIFICATION HAS CHANGED") {
        let removal = output.lines().map(str::trim).find(|line| line.starts_with("ssh-keygen "));
        let removal = removal.map_or_else(|| format!("ssh-keygen -R {host}"), printable);
        let help = format!(
            "ask its admin whether it was reinstalled; only then run `{removal}` and `labq login`"
        );
        ConnectError::new("its host key has changed", help).needing_user()
    } else if output.contains("Host key verification failed") {
        ConnectError::new("its host key is not known", "check and accept it with `labq login`")
            .needing_user()
    } else if output.contains("Permission denied") || output.contains("authentication failures") {
        let message = format!("it wants a login ({})", last_line(output));
        ConnectError::new(message, "sign in once with `labq login`").needing_user()
    } else if output.contains("UNKNOWN port 65535") && proxy.is_some() {
        let help = format!("sign in with `labq login`, or try `ssh -v {address}` to see why");
        ConnectError::new("its ProxyCommand has made no connection", help)
    } else if output.contains("UNKNOWN port 65535") {
        ConnectError::new(
            "it does not answer its jump host",
            format!("check that it is on, and try `ssh {address}`"),
        )
    } else {
        ConnectError::new(
            last_line(output),
            format!("check that it is on, and try `ssh {address}`"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_split_into_its_port_and_its_host() {
        assert_eq!(destination("me@gate:2222"), ["-p2222", "--", "me@gate"]);
        assert_eq!(destination("ssh://[::1]:22"), ["-p22", "--", "::1"]);
        assert_eq!(destination("gate"), ["--", "gate"]);
    }
}
