//! The user's project: where it is, and what it describes.

mod code;
mod interpreter;
pub mod ludwig;
mod staleness;
mod toml_file;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use labq_core::description::{Description, Settings};

pub use code::CodeSource;
pub use staleness::Staleness;

use crate::failure::{Result, refuse};

pub const DESCRIPTION_FILE: &str = "labq.toml";

#[derive(Debug)]
pub struct Project {
    pub root: PathBuf,
    pub description: Description,
    /// The project's, and the user's where those are silent.
    pub settings: Settings,
}

impl Project {
    /// The project that the working folder is in, or else the working folder.
    pub fn around_here() -> Result<Self> {
        // A stray `.labq` further up must not turn a home folder into the project.
        Self::at(find_root(|folder| folder.join(DESCRIPTION_FILE).is_file())?)
    }

    pub fn at(root: PathBuf) -> Result<Self> {
        let description =
            toml_file::read(&root.join(DESCRIPTION_FILE), Description::parse)?.unwrap_or_default();
        let settings = description.settings.clone().or(user_settings()?);
        Ok(Self { root, description, settings })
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

    pub fn data(&self) -> BTreeMap<String, PathBuf> {
        let data = self.description.data.iter();
        data.map(|(name, path)| (name.clone(), self.resolve(path))).collect()
    }
}

/// The folder with the results that the working folder belongs to.
pub fn results_root() -> Result<PathBuf> {
    find_root(|folder| folder.join(DESCRIPTION_FILE).is_file() || folder.join(".labq").is_dir())
}

fn find_root(is_root_above: impl Fn(&Path) -> bool) -> Result<PathBuf> {
    let here = here()?;
    if here.join(".labq").is_dir() || ludwig::find_package(&here).is_some() {
        return Ok(here);
    }
    Ok(here.ancestors().find(|folder| is_root_above(folder)).unwrap_or(&here).to_owned())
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

fn user_settings() -> Result<Settings> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || {
        let base = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        Some(base?.join("labq/config.toml"))
    };
    let Some(path) = variable("LABQ_CONFIG").or_else(usual) else {
        return Ok(Settings::default());
    };
    Ok(toml_file::read(&path, Settings::parse)?.unwrap_or_default())
}
