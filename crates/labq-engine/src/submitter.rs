//! What runs inherit from the process that submitted them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use labq_core::env::Vars;
use labq_store::ports::Fs;
use serde::{Deserialize, Serialize};

/// The text is filled up to a multiple of this, so that its length tells of no value's.
const BLOCK: usize = 1024;

/// A process's environment variables, which need not be text.
pub type Variables = BTreeMap<OsString, OsString>;

/// Sets some variables.
pub fn extend(variables: &mut Variables, more: &Vars) {
    variables.extend(more.iter().map(|(name, value)| (name.into(), value.into())));
}

/// The submitting process, as far as its runs take after it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Submitter {
    /// The pinned binary that supervises its runs.
    pub binary: PathBuf,
    pub umask: u32,
    pub limits: Limits,
    /// The few variables that may be written down as they are.
    pub env: Vars,
    /// The names of the other variables. A client supplies those that the agent cannot read.
    pub secret_names: Vec<String>,
    /// Their values, except those that `labq.toml` calls secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<Encrypted>,
}

/// What `nice` and `ulimit` have set for a process.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Limits {
    pub niceness: i32,
    /// The soft limits on open files, the stack, core files, address space, data and file size.
    pub soft: Vec<Option<u64>>,
}

/// Variables under a one-time pad, so that they outlast an agent and yet stand in no file.
///
/// The pad lies in a folder that is local to the machine. So a home folder, or its backup, gives
/// nothing away.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Encrypted {
    pad: PathBuf,
    bytes: Vec<u8>,
}

impl Encrypted {
    /// Encrypts the variables with bytes from `random`, and writes those to `pad`.
    pub fn new(
        fs: Fs,
        variables: &Variables,
        pad: PathBuf,
        mut random: impl io::Read,
    ) -> io::Result<Self> {
        let mut text = Vec::new();
        for (name, value) in variables {
            text.extend([name.as_encoded_bytes(), b"\0", value.as_encoded_bytes(), b"\0"].concat());
        }
        text.resize(text.len().next_multiple_of(BLOCK), 0);
        let mut key = vec![0; text.len()];
        random.read_exact(&mut key)?;
        fs.replace(&pad, &key)?;
        Ok(Self { pad, bytes: combine(&text, &key) })
    }

    /// Decrypts the variables, unless the pad is gone, as it may be after a restart.
    pub fn read(&self, fs: Fs) -> Option<Variables> {
        let key = fs.read(&self.pad).ok().filter(|key| key.len() == self.bytes.len())?;
        let text = combine(&self.bytes, &key);
        let mut words = text.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec()));
        let mut variables = Variables::new();
        while let (Some(name), Some(value)) = (words.next(), words.next()) {
            if !name.is_empty() {
                variables.insert(name, value);
            }
        }
        Some(variables)
    }

    /// Deletes the pad.
    pub fn destroy(&self, fs: Fs) {
        // A pad that stays tells nothing without its spool entry.
        let _ = fs.remove(&self.pad);
    }
}

fn combine(text: &[u8], key: &[u8]) -> Vec<u8> {
    text.iter().zip(key).map(|(byte, random)| byte ^ random).collect()
}

/// Says what to do about a secret that a submission's runs wait for.
pub fn missing_secret_advice(secret: &str) -> String {
    format!(
        "its runs wait for the secret {secret}; set that, and use any labq command in the project"
    )
}
