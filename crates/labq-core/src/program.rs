//! What a job runs.

use serde::{Deserialize, Serialize};

/// What a job runs: a command, or a Python function.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A script for a shell.
    Shell(String),
    /// A program and its arguments, which no shell reads.
    Arguments(Vec<String>),
    /// A Python function, as `package.module:function`.
    Python(String),
    /// The package whose `job.main` is called.
    Ludwig(String),
}

impl Program {
    /// Returns the shell command or the arguments as written, or nothing for a Python job.
    pub fn words(&self) -> &[String] {
        match self {
            Self::Shell(command) => std::slice::from_ref(command),
            Self::Arguments(words) => words,
            Self::Python(_) | Self::Ludwig(_) => &[],
        }
    }

    /// Splits the command roughly as a shell would, which is enough to find programs and paths.
    pub fn rough_words(&self) -> impl Iterator<Item = &str> {
        let separates = |c: char| c.is_whitespace() || "\"';&|()=".contains(c);
        self.words().iter().flat_map(move |text| text.split(separates))
    }
}
