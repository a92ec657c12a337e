//! Jobs that make one run for each batch of files.
//!
//! A batch is a configuration whose `inputs` lists its files, so the results tree alone says which
//! files are done.

mod batches;
mod bisection;
pub mod glob;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::data::Locations;
use crate::value::{Params, Value};
use crate::{UserError, template};
pub(crate) use batches::Batches;
pub use batches::controls;
pub use bisection::{BatchFailure, Bisection, BisectionStep};

/// The name of the parameter, and of the placeholder, that lists a batch's files.
pub const INPUTS: &str = "inputs";
/// The name of the placeholder for a folder of links to a batch's files.
pub const INPUTS_DIR: &str = "inputs_dir";

/// A job's `each` setting: which files it processes, and how many go into one run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Each {
    pub root: Root,
    /// The pattern. It and the names of the files are relative to `root`, unless it is absolute.
    pub glob: String,
    /// The number of files in a batch.
    pub batch: u32,
    /// Sample files from all over the job. If the command fails on each of them, it is at fault
    /// itself.
    pub controls: Vec<String>,
}

/// What the pattern of an `each` is relative to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    Data(String),
    Project,
    /// The pattern is an absolute path on the target.
    Absolute,
}

impl Each {
    pub fn parse(pattern: &str, batch: u32) -> Result<Self, UserError> {
        glob::check_length(pattern)?;
        let in_data = pattern.strip_prefix("{data.").and_then(|rest| rest.split_once('}'));
        let (root, glob) = match in_data {
            Some((name, glob)) => (Root::Data(name.to_owned()), glob.trim_start_matches('/')),
            None if pattern.starts_with('/') => (Root::Absolute, pattern),
            None => (Root::Project, pattern.trim_start_matches("./")),
        };
        let fail = |message: &str| {
            let help =
                "write it like \"{data.NAME}/**/*.pod5\", or \"inputs/*.csv\" in the project";
            Err(UserError::new(message, help))
        };
        if template::names(glob).next().is_some() {
            return fail("`each` is matched at submission, and can only start with a data set");
        } else if glob.is_empty() {
            return fail("`each` needs a pattern of files");
        } else if glob.starts_with('~') {
            return fail("`each` cannot start with ~; declare that folder as a data set");
        } else if glob.split('/').any(|part| part == "..") {
            return fail("`each` cannot lead out of its folder");
        }
        Ok(Self { root, glob: glob.to_owned(), batch, controls: Vec::new() })
    }

    /// Returns the folder that the names of the files are relative to, on one machine.
    pub fn folder(&self, data: &Locations, project: &Path) -> Option<PathBuf> {
        match &self.root {
            Root::Data(name) => data.get(name).cloned(),
            Root::Project => Some(project.to_owned()),
            Root::Absolute => Some("/".into()),
        }
    }
}

/// A file on which the command fails, although it works on others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BadInput {
    /// The file's name as its batch lists it.
    pub name: String,
    /// Its path on the submitter's machine if it was sent from there, and otherwise on the target.
    pub path: PathBuf,
    pub cause: String,
    /// What the program printed about the file.
    pub lines: Vec<String>,
}

/// Returns the files of a batch.
pub fn batch_files(params: &Params) -> Vec<&str> {
    let Some(Value::List(items)) = params.get(INPUTS) else { return Vec::new() };
    let names = items.iter().filter_map(|item| match item {
        Value::Str(name) => Some(name.as_str()),
        _ => None,
    });
    names.collect()
}

/// Returns the names of files as a value for the parameter `inputs`.
pub fn files_value(names: impl IntoIterator<Item = impl Into<String>>) -> Value {
    Value::List(names.into_iter().map(|name| Value::Str(name.into())).collect())
}

/// Returns the identity of the parameters without `inputs`, which all batches of one grid point
/// share.
pub fn grid_point(params: &Params) -> String {
    let mut point = params.clone();
    point.retain(|name| name != INPUTS);
    point.identity()
}
