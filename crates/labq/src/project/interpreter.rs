//! Finds the user's Python.

use std::env;
use std::path::{Path, PathBuf};

use labq_core::UserError;

use super::Project;

impl Project {
    /// Returns the Python that the user has named, or `None` if they have named none.
    pub fn named_python(&self) -> Option<Result<PathBuf, UserError>> {
        let (name, source) =
            variable("LABQ_PYTHON").map(|name| (name, "LABQ_PYTHON")).or_else(|| {
                Some((self.settings.local.python.clone()?, "`python` under [targets.local]"))
            })?;
        Some(self.find_program(&name).ok_or_else(|| {
            let message = format!("{source} names `{name}`, which is no program");
            UserError::new(message, "give it the path of a Python, version 3.7 or later")
        }))
    }

    /// Returns the Python that jobs use. Links are left unresolved, since a virtual environment is
    /// known by the link's place.
    pub fn python(&self) -> Result<PathBuf, UserError> {
        if let Some(named) = self.named_python() {
            return named;
        }

        // Conda's `base` is active in every shell, and so says less than the project's own does.
        let is_base = variable("CONDA_DEFAULT_ENV").is_some_and(|name| name == "base");
        let conda = if is_base { None } else { variable("CONDA_PREFIX") };
        let active = [variable("VIRTUAL_ENV"), conda];
        let own = [".venv", "venv"].map(|name| self.root.join(name));
        let environments = active.into_iter().flatten().map(PathBuf::from).chain(own);
        environments
            .map(|environment| environment.join("bin/python"))
            .find(|python| python.is_file())
            .or_else(|| self.find_program("python3"))
            .or_else(|| self.find_program("python"))
            .ok_or_else(|| {
                let help = "activate its environment, or name it in LABQ_PYTHON";
                UserError::new("there is no Python on the PATH", help)
            })
    }

    /// Looks a bare name up on the `PATH`, and resolves any other as a path.
    pub(super) fn find_program(&self, name: &str) -> Option<PathBuf> {
        match Path::new(name).components().count() {
            1 => which::which(name).ok(),
            _ => Some(self.resolve(name)).filter(|path| path.is_file()),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
