//! Shared connections, made with the system's `ssh` so that the user's configuration applies.
//!
//! Each host and each jump host gets one master. All that goes through a master is forbidden to
//! connect by itself, which `ssh` would otherwise do quietly, and prompt.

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

const CONNECT_SECONDS: u64 = 5;
const MASTER_PATIENCE: Duration = Duration::from_secs(20);
const MAX_JUMPS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthMode {
    /// Never asks the user anything.
    Quiet,
    /// The same, and accepts the key of a host that has none on record.
    TrustingNew,
    /// Asks on the terminal, and keeps the connection for a working day.
    Login,
}

/// Why a host cannot be talked to.
#[derive(Debug, Clone)]
pub struct ConnectError {
    pub refusal: UserError,
    /// Trying again would only add to the server's count of failed logins.
    pub needs_user: bool,
    /// What `ssh` printed at a login on the terminal.
    pub said: String,
}

impl ConnectError {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { refusal: UserError::new(message, help), needs_user: false, said: String::new() }
    }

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

/// A live shared connection.
#[derive(Debug, Clone)]
pub struct Master {
    address: String,
    socket: PathBuf,
    /// It was there before, and so may have died unnoticed.
    pub is_reused: bool,
}

impl Master {
    /// The connection to a host, if there is one.
    pub fn existing(address: &str) -> Option<Self> {
        Self::at(address, socket_path(address).ok()?)
    }

    fn at(address: &str, socket: PathBuf) -> Option<Self> {
        UnixStream::connect(&socket).ok().map(|_| Self {
            address: address.to_owned(),
            socket,
            is_reused: true,
        })
    }

    pub fn connect(address: &str, manner: AuthMode) -> Result<Self, ConnectError> {
        Self::existing(address).map_or_else(|| open(address, address, manner, None, 0), Ok)
    }

    /// One of its own, beside the shared one.
    pub fn connect_apart(address: &str) -> Result<Self, ConnectError> {
        open(address, &files::unique_token(), AuthMode::Quiet, None, 0)
    }

    fn options(&self) -> Vec<String> {
        let fixed =
            ["ControlMaster=no", "ProxyCommand=false", "BatchMode=yes", "RemoteCommand=none"];
        let socket = ["-S".to_owned(), unexpanded(&self.socket)];
        socket.into_iter().chain(fixed.map(|option| format!("-o{option}"))).collect()
    }

    /// Runs words that the user's login shell, whichever it is, must take as they are.
    pub fn command(&self, has_terminal: bool, words: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(self.options()).arg("-oClearAllForwardings=yes");
        ssh.args(if has_terminal { &["-t"][..] } else { &["-T", "-x"] });
        ssh.args(destination(&self.address)).args(words);
        ssh
    }

    /// For `rsync`, which splits this at spaces, and adds the host and its own command.
    pub fn as_remote_shell(&self) -> String {
        let options =
            self.options().into_iter().map(|word| format!("'{}'", word.replace('\'', "''")));
        format!("ssh -T -x -oClearAllForwardings=yes {}", options.collect::<Vec<_>>().join(" "))
    }

    pub fn close(self) {
        let mut ssh = Command::new("ssh");
        ssh.args(self.options()).args(["-O", "exit"]).args(destination(&self.address));
        // One that does not hear it ends when it has been idle for long enough.
        let _ = subprocess::ask(ssh, MASTER_PATIENCE);
    }
}

fn socket_path(name: &str) -> labq_store::Result<PathBuf> {
    runtime_file(name, "ssh")
}

fn unexpanded(path: &Path) -> String {
    path.to_string_lossy().replace('%', "%%")
}

/// The arguments for `[user@]host[:port]`, which is how `ProxyJump` names a host.
fn destination(address: &str) -> Vec<String> {
    let address = address.strip_prefix("ssh://").unwrap_or(address);
    let port = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = port.map_or(address, |(host, _)| host).replace(['[', ']'], "");
    port.map(|(_, port)| format!("-p{port}")).into_iter().chain(["--".to_owned(), host]).collect()
}

fn configuration(address: &str) -> Result<HashMap<String, String>, ConnectError> {
    let mut ssh = Command::new("ssh");
    ssh.arg("-G").args(destination(address));
    match subprocess::ask(ssh, MASTER_PATIENCE)? {
        (status, text) if status.success() => {
            let pairs = text.lines().filter_map(|line| line.split_once(' '));
            Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
        }
        (_, text) => {
            Err(ConnectError::new(last_words(&text), "correct ~/.ssh/config").needing_user())
        }
    }
}

fn open(
    address: &str,
    name: &str,
    manner: AuthMode,
    mut via: Option<Master>,
    depth: usize,
) -> Result<Master, ConnectError> {
    let settings = configuration(address)?;
    // The user's own, for which they may have answered a prompt already.
    if let Some(own) = settings
        .get("controlpath")
        .filter(|_| name == address)
        .and_then(|path| Master::at(address, path.into()))
    {
        return Ok(own);
    }
    // `ssh` passes no options on to its own jumps, so those would prompt, and once for each host.
    let jumps = settings.get("proxyjump").filter(|jumps| via.is_none() && *jumps != "none");
    for jump in jumps.iter().flat_map(|jumps| jumps.split(',')) {
        if depth >= MAX_JUMPS {
            return Err(ConnectError::new(
                "its ProxyJump goes in a circle",
                "correct ~/.ssh/config",
            )
            .needing_user());
        }
        let master = Master::existing(jump)
            .map_or_else(|| open(jump, jump, manner, via.take(), depth + 1), Ok);
        via = Some(master.map_err(|mut trouble| {
            trouble.refusal.message.insert_str(0, &format!("on the jump host {jump}, "));
            trouble
        })?);
    }

    let socket = socket_path(name)?;
    let lock = File::create(runtime_file(name, "opening")?)?;
    // A login may wait for its user for ever, and must not hold up those who do not.
    if manner != AuthMode::Login {
        lock.lock()?;
    }
    if let Some(master) = Master::at(address, socket.clone()) {
        return Ok(master);
    }
    files::remove(&socket)?;
    let mut ssh = master_command(&socket, manner, &settings, via.as_ref());
    ssh.args(destination(address));
    let failure = if manner == AuthMode::Login {
        let (status, said) = subprocess::overhear(ssh)?;
        let help = format!("see what ssh said above, and try `ssh {address}`");
        (!status.success())
            .then(|| ConnectError { said, ..ConnectError::new("the login failed", help) })
    } else {
        // Not even a ProxyCommand of the user's may ask.
        ssh.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force").process_group(0);
        match subprocess::ask(ssh, MASTER_PATIENCE) {
            Ok((status, said)) => (!status.success()).then(|| diagnose(address, &said)),
            Err(error) => Some(diagnose(address, &error.to_string())),
        }
    };
    failure.map_or(Ok(Master { address: address.to_owned(), socket, is_reused: false }), Err)
}

fn master_command(
    socket: &Path,
    manner: AuthMode,
    settings: &HashMap<String, String>,
    via: Option<&Master>,
) -> Command {
    let allows_new = settings
        .get("stricthostkeychecking")
        .is_some_and(|v| ["accept-new", "false", "no"].contains(&v.as_str()));
    // Never `no`, which also lets a changed key through.
    let keys = match manner {
        AuthMode::Login if !allows_new => "ask",
        AuthMode::Quiet if !allows_new => "yes",
        _ => "accept-new",
    };
    let (batch, persist) = if manner == AuthMode::Login { ("no", "12h") } else { ("yes", "10m") };
    let mut options = vec![
        "ControlMaster=yes".to_owned(),
        format!("ControlPersist={persist}"),
        format!("BatchMode={batch}"),
        format!("StrictHostKeyChecking={keys}"),
        format!("ConnectTimeout={CONNECT_SECONDS}"),
    ];
    options.extend(
        [
            "ServerAliveInterval=15",
            "ServerAliveCountMax=4",
            "ClearAllForwardings=yes",
            "RemoteCommand=none",
        ]
        .map(str::to_owned),
    );
    options.extend(via.map(|via| {
        let words = via.options().into_iter().chain(destination(&via.address));
        let quoted = words.map(|word| single_quoted(&word.replace('%', "%%")));
        format!("ProxyCommand=ssh -W '[%h]:%p' {}", quoted.collect::<Vec<_>>().join(" "))
    }));
    let mut ssh = Command::new("ssh");
    ssh.args(["-N", "-f", "-S", &unexpanded(socket)])
        .args(options.iter().map(|option| format!("-o{option}")));
    ssh
}

pub fn last_words(said: &str) -> String {
    printable(
        said.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("it said nothing"),
    )
}

fn diagnose(address: &str, said: &str) -> ConnectError {
    let host = address.rsplit('@').next().unwrap_or(address);
    if said.contains("IDENTIFICATION HAS CHANGED") {
        let removal = said.lines().map(str::trim).find(|line| line.starts_with("ssh-keygen "));
        let removal = removal.map_or_else(|| format!("ssh-keygen -R {host}"), printable);
        let help = format!(
            "ask its admin whether it was reinstalled; only then run `{removal}` and `labq login`"
        );
        ConnectError::new("its host key has changed", help).needing_user()
    } else if said.contains("Host key verification failed") {
        ConnectError::new("its host key is not known", "check and accept it with `labq login`")
            .needing_user()
    } else if said.contains("Permission denied") || said.contains("authentication failures") {
        let message = format!("it wants a login ({})", last_words(said));
        ConnectError::new(message, "sign in once with `labq login`").needing_user()
    } else if said.contains("UNKNOWN port 65535") {
        ConnectError::new(
            "it does not answer its jump host",
            format!("check that it is on, and try `ssh {address}`"),
        )
    } else {
        ConnectError::new(last_words(said), format!("check that it is on, and try `ssh {address}`"))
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
