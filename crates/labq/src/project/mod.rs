//! The user's project: where it is, and how it is configured.

mod code;
mod data;
mod interpreter;
pub mod ludwig;
pub mod toml_file;

use std::env;
use std::path::{Path, PathBuf};

use labq_core::config::{ProjectConfig, RemoteTarget, UserConfig};
use labq_core::job::{Needs, Sweep};

pub use code::CodeSource;

use crate::failure::{Result, refuse};

/// The name of the project's configuration file.
pub const DESCRIPTION_FILE: &str = "labq.toml";

/// A project's folder and its configuration.
#[derive(Debug)]
pub struct Project {
    pub root: PathBuf,
    pub config: ProjectConfig,
    /// The project's settings, and the user's where the project sets none.
    pub settings: UserConfig,
}

impl Project {
    /// Loads the project that the working folder lies in.
    pub fn from_current_dir() -> Result<Self> {
        Self::at(find_root()?)
    }

    /// Loads the project in `root`, which need not have a `labq.toml`.
    pub fn at(root: PathBuf) -> Result<Self> {
        let config = toml_file::read(&root.join(DESCRIPTION_FILE), ProjectConfig::parse)?
            .unwrap_or_default();
        let settings = config.settings.clone().or(user_settings()?);
        Ok(Self { root, config, settings })
    }

    /// Returns whether labq has been used in this folder, or it has a `labq.toml` or a Ludwig
    /// package.
    pub fn is_set_up(&self) -> bool {
        [DESCRIPTION_FILE, ".labq"].iter().any(|name| self.root.join(name).exists())
            || ludwig::find_package(&self.root).is_some()
    }

    /// Returns the working folder, relative to the project.
    pub fn directory(&self) -> Result<String> {
        let here = here()?;
        Ok(here.strip_prefix(&self.root).unwrap_or(Path::new("")).to_string_lossy().into_owned())
    }

    /// Resolves a path as written in `labq.toml`, which may be relative to the project or start
    /// with `~`.
    pub fn resolve(&self, written: &str) -> PathBuf {
        let home = env::var_os("HOME").map(PathBuf::from);
        let path = match (Path::new(written).strip_prefix("~"), home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.root.join(written),
        };
        path.components().collect()
    }

    /// Returns the named targets, or else all. `None` is this machine.
    pub fn targets(&self, names: &[String]) -> Result<Vec<Option<RemoteTarget>>> {
        if names.is_empty() {
            return Ok([None]
                .into_iter()
                .chain(self.settings.targets.values().cloned().map(Some))
                .collect());
        }
        Ok(names.iter().map(|name| self.settings.target(name)).collect::<Result<_, _>>()?)
    }

    /// Gives a job its settings and data sets for a target. `options` override all else.
    pub fn apply_target_settings(&self, sweep: &mut Sweep, target: &str, options: Needs) {
        sweep.resolve_for_target(target, options);
        self.bind_data(sweep);
    }
}

/// Returns the nearest folder, from here upwards, that is a project, or else the working folder.
pub fn find_root() -> Result<PathBuf> {
    let here = here()?;
    let home = env::var_os("HOME").and_then(|home| Path::new(&home).canonicalize().ok());
    let is_ludwig = || ludwig::find_package(&here).is_some();
    // One command that was once run further up must not capture all the projects below it.
    let mut needs_config = false;
    for folder in here.ancestors() {
        needs_config |= folder != here && Some(folder) == home.as_deref();
        let was_used = || folder.join(".labq").is_dir() || (folder == here && is_ludwig());
        if folder.join(DESCRIPTION_FILE).exists() || (!needs_config && was_used()) {
            return Ok(folder.to_owned());
        }
        needs_config |= folder.join(".git").exists();
    }
    Ok(here)
}

/// Returns the working folder, and refuses one whose path is not UTF-8.
pub fn here() -> Result<PathBuf> {
    match env::current_dir() {
        Ok(here) if here.to_str().is_some() => Ok(here),
        Ok(here) => refuse(
            format!("the path {} is not UTF-8, which labq's records need", here.display()),
            "rename that folder",
        ),
        Err(error) => refuse(
            format!("cannot tell the working folder: {error}"),
            "`cd` into the project again",
        ),
    }
}

/// Returns the user's name in labq, which says whose turn a run counts as and who may cancel it.
pub fn person(settings: &UserConfig) -> String {
    let named = env::var("LABQ_USER").ok().or_else(|| settings.name.clone());
    named.filter(|name| !name.is_empty()).unwrap_or_else(labq_node::sys::user_name)
}

/// Returns the name of a target that is a cluster, if there is one.
pub fn first_cluster(settings: &UserConfig) -> Option<&str> {
    let mut targets = settings.targets.values();
    targets.find(|target| target.cluster.is_some()).map(|target| target.name.as_str())
}

/// Says how to run a job on a cluster, and first how to name one if there is none.
pub fn how_to_use_a_cluster(settings: &UserConfig) -> String {
    match first_cluster(settings) {
        Some(name) => format!("run it on your cluster with --on {name}"),
        None => "name your cluster in ~/.config/labq/config.toml, and then add --on cluster:\n\
                 [targets.cluster]\n\
                 slurm = \"USER@LOGIN-HOST\"   # or \"local\", on the login node itself\n\
                 account = \"ACCOUNT\"         # if the cluster asks for one"
            .to_owned(),
    }
}

/// Reads the user's own configuration file, or returns the defaults if there is none.
pub fn user_settings() -> Result<UserConfig> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let default_path = || {
        let base = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        Some(base?.join("labq/config.toml"))
    };
    let Some(path) = variable("LABQ_CONFIG").or_else(default_path) else {
        return Ok(UserConfig::default());
    };
    Ok(toml_file::read(&path, UserConfig::parse)?.unwrap_or_default())
}
