//! A set of environment variables, and the rules for which of them may be written to disk.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use labq_core::code::Code;
use labq_core::env::Vars;
use labq_core::notify_settings::{Url, WEBHOOK_VARIABLE};
use labq_engine::submitter::Variables;
use labq_store::snapshot::REPOSITORY_VARIABLES;

/// The inherited variables that decide what a command does, and so belong in a run's record.
const RECORDED: [&str; 11] = [
    "LOADEDMODULES",
    "PATH",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CUDA_VISIBLE_DEVICES",
    "LANG",
    "LC_ALL",
    "TZ",
];

/// The variables that say who the user is and where things are. A queue file holds only these and
/// [`RECORDED`] in plain text.
const PLAIN: [&str; 12] = [
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "_",
    "LABQ_HOME",
    "LABQ_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

/// The variables that describe a login, a machine or an allocation, or that labq or a launcher sets
/// for each run. One that ends in `_` stands for all that start so.
const BOOKKEEPING: [&str; 23] = [
    "COLUMNS",
    "CONDA_",
    "DISPLAY",
    "HOSTNAME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "LABQ_",
    "LINES",
    "LOCAL_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "MKL_NUM_THREADS",
    "NO_COLOR",
    "NO_PROXY",
    "OMP_NUM_THREADS",
    "RANK",
    "SLURM_",
    "SSH_",
    "TERM",
    "TMUX",
    "WANDB_",
    "WORLD_SIZE",
    "XDG_",
];

/// The variables that list a job's GPUs, as indexes, UUIDs or MIG ids.
pub(crate) const DEVICE_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"];

/// The word endings that mark a name as a secret's, as in `HF_TOKEN` and `PGPASSWORD`, but not
/// `MAX_TOKENS`.
const SECRET_WORDS: [&str; 13] = [
    "KEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "PASSWD",
    "PASSWORD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "AUTH",
    "COOKIE",
    "WEBHOOK",
    "DSN",
];

/// The webhook URL from the user's configuration. It is kept out of the process's real variables,
/// which every program that it starts would inherit.
static CONFIGURED_WEBHOOK: OnceLock<Url> = OnceLock::new();

/// Registers the URL from the user's configuration, which then travels as a secret variable does.
pub fn configure_webhook(url: &Url) {
    CONFIGURED_WEBHOOK.get_or_init(|| url.clone());
}

/// Guesses whether a variable is a secret. The guess only ever hides more: nothing is written down
/// just because it does not look secret.
fn looks_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let has_secret_name =
        name.split('_').any(|word| SECRET_WORDS.iter().any(|end| word.ends_with(end)));
    let has_password = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    has_password || (has_secret_name && !is_path(value))
}

fn is_path(value: &str) -> bool {
    value.starts_with('/') && Path::new(value).exists()
}

/// The variables that a submission's runs start from.
#[derive(Debug, Clone, Default)]
pub struct Environment(Variables);

impl Environment {
    /// Returns this process's variables.
    pub fn own() -> Self {
        std::env::vars_os().collect()
    }

    /// Returns this process's variables, and the webhook URL from the user's configuration.
    pub fn with_configured() -> Self {
        let mut environment = Self::own();
        if let Some(url) = CONFIGURED_WEBHOOK.get() {
            environment.set(WEBHOOK_VARIABLE, url.reveal().into());
        }
        environment
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: OsString) {
        self.0.insert(name.into(), value);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    /// Whether a variable is set and not empty.
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !value.is_empty())
    }

    /// Whether a variable may be a setting of the user's, and not a secret or a fact of this login.
    pub fn may_steer_a_run(&self, name: &str) -> bool {
        let value = self.get(name).unwrap_or_default().to_string_lossy();
        let upper = name.to_ascii_uppercase();
        let is_bookkeeping =
            |known: &&str| upper == *known || (known.ends_with('_') && upper.starts_with(known));
        // `KEY_DIM` is a setting, and `API_KEY` is not.
        !looks_secret(name.rsplit('_').next().unwrap_or(name), &value)
            && !RECORDED.iter().chain(&PLAIN).any(|known| *known == name)
            && !BOOKKEEPING.iter().any(is_bookkeeping)
    }

    pub fn extend(&mut self, vars: &Vars) {
        self.0.extend(vars.iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// Returns a command that has these variables and no others.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.0);
        command
    }

    /// Returns those of the named variables that are set.
    pub fn pick(&self, names: &[impl AsRef<str>]) -> Vars {
        let pair = |name: &str| Some((name.to_owned(), self.get(name)?.to_str()?.to_owned()));
        names.iter().filter_map(|name| pair(name.as_ref())).collect()
    }

    /// Returns the variables that belong in a run's record.
    pub fn for_record(&self) -> Vars {
        self.pick(&RECORDED)
    }

    /// Splits into the few variables that may be written in plain text, and the rest. The
    /// `declared` secrets are always among the rest.
    pub fn split(self, declared: &[String]) -> (Vars, Self) {
        let mut plain = self.pick(&[&RECORDED[..], &PLAIN].concat());
        plain.retain(|name, _| !declared.contains(name));
        let is_plain = |name: &OsStr| name.to_str().is_some_and(|name| plain.contains_key(name));
        let rest = self.into_iter().filter(|(name, _)| !is_plain(name)).collect();
        (plain, rest)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.keys().map(|name| name.to_string_lossy().into_owned()).collect()
    }

    /// Returns the variables that neither look secret nor are `declared` so, and the names of the
    /// rest.
    pub fn part(&self, declared: &[String]) -> (Vars, Vec<String>) {
        let all = self.pick(&self.names()).into_iter();
        let (secret, other): (Vars, Vars) =
            all.partition(|(name, value)| looks_secret(name, value) || declared.contains(name));
        (other, secret.into_keys().collect())
    }

    /// Returns the values that no message may quote: those of the `declared` secrets, and every
    /// other that could be a secret whatever its name.
    pub fn private_values(self, declared: &[String]) -> Vec<String> {
        let (_, rest) = self.split(declared);
        let mut private = rest.pick(&rest.names());
        private.retain(|name, value| declared.contains(name) || !is_path(value));
        private.into_values().collect()
    }

    /// Keeps git in a copy of the code from working on the repository of whoever submitted it.
    pub fn leave_repository(&mut self, code: &Code) {
        if code.snapshot.is_some() {
            for name in REPOSITORY_VARIABLES {
                self.remove(name);
            }
        }
    }
}

impl From<Variables> for Environment {
    fn from(variables: Variables) -> Self {
        Self(variables)
    }
}

impl From<Environment> for Variables {
    fn from(environment: Environment) -> Self {
        environment.0
    }
}

impl IntoIterator for Environment {
    type Item = (OsString, OsString);
    type IntoIter = std::collections::btree_map::IntoIter<OsString, OsString>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}

/// Values that travel between processes, and are never written down.
pub type Secrets = Vars;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_suspected_by_name_or_by_a_password_in_a_url() {
        assert!(looks_secret("WANDB_API_KEY", "x") && looks_secret("hf_token", "x"));
        assert!(looks_secret("DATABASE_URL", "postgres://me:pw@db/x"));
        assert!(!looks_secret("TOKENIZERS_PARALLELISM", "false") && !looks_secret("PATH", "/bin"));
    }

    #[test]
    fn only_listed_variables_are_written_down() {
        let all = [("PATH", "/bin"), ("MAX_TOKENS", "9"), ("MYSQL_PWD", "x"), ("TZ", "y")];
        let environment: Environment =
            all.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let (plain, rest) = environment.split(&["TZ".to_owned()]);
        assert_eq!(plain.keys().collect::<Vec<_>>(), ["PATH"]);
        assert_eq!(rest.names(), ["MAX_TOKENS", "MYSQL_PWD", "TZ"]);
    }
}
