//! The user's project: where it is, and what it describes.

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

pub const DESCRIPTION_FILE: &str = "labq.toml";

#[derive(Debug)]
pub struct Project {
    pub root: PathBuf,
    pub config: ProjectConfig,
    /// The project's, and the user's where those are silent.
    pub settings: UserConfig,
}

impl Project {
    pub fn around_here() -> Result<Self> {
        Self::at(find_root()?)
    }

    pub fn at(root: PathBuf) -> Result<Self> {
        let config = toml_file::read(&root.join(DESCRIPTION_FILE), ProjectConfig::parse)?
            .unwrap_or_default();
        let settings = config.settings.clone().or(user_settings()?);
        Ok(Self { root, config, settings })
    }

    /// False for a folder that labq has not been used in, and that describes nothing.
    pub fn is_set_up(&self) -> bool {
        [DESCRIPTION_FILE, ".labq"].iter().any(|name| self.root.join(name).exists())
            || ludwig::find_package(&self.root).is_some()
    }

    /// Where the working folder is in the project.
    pub fn directory(&self) -> Result<String> {
        let here = here()?;
        Ok(here.strip_prefix(&self.root).unwrap_or(Path::new("")).to_string_lossy().into_owned())
    }

    /// A path as written in a description.
    pub fn resolve(&self, written: &str) -> PathBuf {
        let home = env::var_os("HOME").map(PathBuf::from);
        let path = match (Path::new(written).strip_prefix("~"), home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.root.join(written),
        };
        path.components().collect()
    }

    /// The named targets, or else all. `None` is this machine.
    pub fn targets(&self, names: &[String]) -> Result<Vec<Option<RemoteTarget>>> {
        if names.is_empty() {
            return Ok([None]
                .into_iter()
                .chain(self.settings.targets.values().cloned().map(Some))
                .collect());
        }
        Ok(names.iter().map(|name| self.settings.target(name)).collect::<Result<_, _>>()?)
    }

    /// Gives a job what it has on a target, with `options` above all else.
    pub fn settle(&self, sweep: &mut Sweep, target: &str, options: Needs) {
        sweep.resolve_for_target(target, options);
        self.bind_data(sweep);
    }
}

/// The nearest folder, from here upwards, that is a project; or else the working folder.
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

/// Whose turn a run counts as, and who may cancel it.
pub fn person(settings: &UserConfig) -> String {
    let named = env::var("LABQ_USER").ok().or_else(|| settings.name.clone());
    named.filter(|name| !name.is_empty()).unwrap_or_else(labq_node::sys::user_name)
}

pub fn user_settings() -> Result<UserConfig> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || {
        let base = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        Some(base?.join("labq/config.toml"))
    };
    let Some(path) = variable("LABQ_CONFIG").or_else(usual) else {
        return Ok(UserConfig::default());
    };
    Ok(toml_file::read(&path, UserConfig::parse)?.unwrap_or_default())
}
