//! Notices that a user's `ProxyCommand` wants to prompt, while nobody is there to answer.
//!
//! `ssh` passes `BatchMode` to no proxy, and discards what the proxy of a lasting master prints.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use labq_node::home::runtime_file;
use labq_store::{Result, files};

/// It ends the `ssh` that asks, which would otherwise send empty answers and so use up the tries
/// that a server allows. A request to touch a security key needs no answer.
const SCRIPT: &str = "#!/bin/sh\n\
                      [ \"$SSH_ASKPASS_PROMPT\" = none ] && exit\n\
                      : > \"${0%.*}.asked\"\n\
                      kill $PPID\n\
                      exit 1\n";

/// A program for `SSH_ASKPASS` that answers nothing, and notes that it was asked.
#[derive(Debug)]
pub struct Refuser {
    pub script: PathBuf,
    note: PathBuf,
}

impl Refuser {
    /// Writes the program for the connection with this name.
    pub fn new(name: &str) -> Result<Self> {
        let (script, note) = (runtime_file(name, "askpass")?, runtime_file(name, "asked")?);
        files::remove(&note)?;
        std::fs::write(&script, SCRIPT)?;
        std::fs::set_permissions(&script, Permissions::from_mode(0o700))?;
        Ok(Self { script, note })
    }

    pub fn was_asked(&self) -> bool {
        self.note.exists()
    }
}
