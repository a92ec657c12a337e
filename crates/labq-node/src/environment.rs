//! Which of the submitter's variables may be written down, and where.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::sync::OnceLock;

use labq_core::env::Vars;
use labq_core::notice::{Url, WEBHOOK_VARIABLE};

/// Inherited variables that decide what a command does, and so belong in a run's record.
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

/// Each lists a job's cards: indexes, UUIDs or MIG ids.
pub(crate) const DEVICE_VARIABLES: [&str; 3] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// Tells a supervisor which secrets its submitter had, and it has not.
pub const LOST_SECRETS: &str = "LABQ_LOST_SECRETS";

/// Each ends a word of a secret's name, as in `HF_TOKEN` and `PGPASSWORD`, but not `MAX_TOKENS`.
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

/// Not among the process's real variables, which every program that it starts would inherit.
static CONFIGURED_WEBHOOK: OnceLock<Url> = OnceLock::new();

/// From now on the URL in the user's configuration travels as a secret variable does.
pub fn configure_webhook(url: &Url) {
    CONFIGURED_WEBHOOK.get_or_init(|| url.clone());
}

/// What cannot be written as text is kept in memory too.
fn is_secret(name: &OsStr, value: &OsStr) -> bool {
    let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { return true };
    let name = name.to_ascii_uppercase();
    let has_secret_name =
        name.split('_').any(|word| SECRET_WORDS.iter().any(|end| word.ends_with(end)));
    let is_path = || value.starts_with('/') && std::path::Path::new(value).exists();
    let has_password = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    has_password || (has_secret_name && !is_path())
}

/// The variables that a submission's runs start from.
#[derive(Debug, Clone, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn own() -> Self {
        std::env::vars_os().collect()
    }

    /// This process's own, and the secret in the user's configuration.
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

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !value.is_empty())
    }

    pub fn extend(&mut self, vars: &Vars) {
        self.0.extend(vars.iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// With these variables and no others.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.0);
        command
    }

    /// Those of these variables that are set.
    pub fn pick(&self, names: &[impl AsRef<str>]) -> Vars {
        let pair = |name: &str| Some((name.to_owned(), self.get(name)?.to_str()?.to_owned()));
        names.iter().filter_map(|name| pair(name.as_ref())).collect()
    }

    pub fn for_record(&self) -> Vars {
        self.pick(&RECORDED)
    }

    /// What may be written down, and the names of the rest. `named` are secret whatever they look like.
    pub fn part(&self, named: &[String]) -> (Vars, Vec<String>) {
        let (mut plain, mut secret) = (Vars::new(), Vec::new());
        for (name, value) in &self.0 {
            let text = name.to_string_lossy().into_owned();
            match is_secret(name, value) || named.contains(&text) {
                true => secret.push(text),
                false => drop(plain.insert(text, value.to_string_lossy().into_owned())),
            }
        }
        (plain, secret)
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

pub fn ask_for(secret: &str) -> String {
    format!(
        "its runs wait for the secret {secret}; set that, and use any labq command in the project"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_name_or_by_a_password_in_a_url() {
        let secret = |name: &str, value: &str| is_secret(name.as_ref(), value.as_ref());
        assert!(secret("WANDB_API_KEY", "x") && secret("hf_token", "x"));
        assert!(secret("DATABASE_URL", "postgres://me:pw@db/x"));
        assert!(!secret("TOKENIZERS_PARALLELISM", "false") && !secret("PATH", "/bin"));
    }

    #[test]
    fn a_named_secret_is_not_written_down() {
        let all =
            [("HF_TOKEN", "x"), ("MAX_TOKENS", "9"), ("DB", "pg://me:pw@host"), ("LICENCE", "y")];
        let environment: Environment =
            all.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let (plain, secret) = environment.part(&["LICENCE".to_owned()]);
        assert_eq!(plain.keys().collect::<Vec<_>>(), ["MAX_TOKENS"]);
        assert_eq!(secret, ["DB", "HF_TOKEN", "LICENCE"]);
    }
}
