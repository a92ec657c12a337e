//! A submitter's variables, kept so that they outlast an agent and yet stand in no file.
//!
//! They are encrypted with a one-time pad. The queue file has the result, and the pad lies in the
//! runtime folder, which is local to the machine. So a home folder, or its backup, gives nothing away.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use fs_err as fs;
use labq_store::{Result, files};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::home;

/// The text is filled up to a multiple of this, so that its length tells of no value's.
const BLOCK: usize = 1024;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Encrypted {
    pad: PathBuf,
    bytes: Vec<u8>,
}

impl Encrypted {
    pub fn new(variables: Environment) -> Result<Self> {
        let mut text = Vec::new();
        for (name, value) in variables {
            text.extend([name.as_encoded_bytes(), b"\0", value.as_encoded_bytes(), b"\0"].concat());
        }
        text.resize(text.len().next_multiple_of(BLOCK), 0);
        let mut random = vec![0; text.len()];
        fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        let pad = home::runtime_folder()?.join(format!("{}.pad", files::unique_token()));
        files::replace(&pad, &random)?;
        Ok(Self { pad, bytes: combine(&text, &random) })
    }

    /// `None` once the pad is gone, as it mostly is after a restart of the machine.
    pub fn read(&self) -> Option<Vec<(OsString, OsString)>> {
        let random = fs::read(&self.pad).ok().filter(|random| random.len() == self.bytes.len())?;
        let text = combine(&self.bytes, &random);
        let mut words = text.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec()));
        let mut variables = Vec::new();
        while let (Some(name), Some(value)) = (words.next(), words.next()) {
            if !name.is_empty() {
                variables.push((name, value));
            }
        }
        Some(variables)
    }

    pub fn destroy(&self) {
        // A pad that stays tells nothing without its queue file.
        let _ = fs::remove_file(&self.pad);
    }
}

fn combine(text: &[u8], pad: &[u8]) -> Vec<u8> {
    text.iter().zip(pad).map(|(byte, random)| byte ^ random).collect()
}
