//! Which of the submitter's variables may be written down, and where.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

/// Inherited variables that decide what a command does, and so belong in a run's record.
const RECORDED: [&str; 9] = [
    "PATH",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CUDA_VISIBLE_DEVICES",
    "LANG",
    "LC_ALL",
    "TZ",
];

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

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: OsString) {
        self.0.insert(name.into(), value);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    pub fn secrets(&self) -> Vec<(OsString, OsString)> {
        self.0.clone().into_iter().filter(|(name, value)| is_secret(name, value)).collect()
    }

    pub fn without_secrets(&self) -> BTreeMap<String, String> {
        let plain = self.0.clone().into_iter().filter(|(name, value)| !is_secret(name, value));
        plain
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect()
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

pub fn for_record() -> BTreeMap<String, String> {
    RECORDED.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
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
}
