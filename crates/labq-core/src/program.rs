//! What a job runs.

use serde::{Deserialize, Serialize};

/// What a job runs: a command, or a Python function.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Shell(String),
    Arguments(Vec<String>),
    /// `package.module:function`.
    Python(String),
    /// The package whose `job.main` is called.
    Ludwig(String),
}

impl Program {
    /// The shell command or the arguments, as written. Empty for a Python job.
    pub fn words(&self) -> &[String] {
        match self {
            Self::Shell(command) => std::slice::from_ref(command),
            Self::Arguments(words) => words,
            Self::Python(_) | Self::Ludwig(_) => &[],
        }
    }

    /// Roughly what a shell would split it into, which is enough to find programs and paths.
    pub fn rough_words(&self) -> impl Iterator<Item = &str> {
        let separates = |c: char| c.is_whitespace() || "\"';&|()=".contains(c);
        self.words().iter().flat_map(move |text| text.split(separates))
    }
}
