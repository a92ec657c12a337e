//! `labq.toml` and the user's `config.toml`. Every mistake is reported with its place.

mod cluster;
mod data;
mod env;
mod fields;
mod inputs;
mod jobs;
pub mod keys;
mod notify;
mod settings;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::UserError;
use crate::data::Dataset;
use crate::env::Layer;
use crate::job::{Job, Sweep};
use crate::units::Size;
pub use cluster::SiteProfile;
pub use env::link_path;
use fields::Table;
pub use notify::NotifySettings;
pub use settings::{RemoteTarget, UserConfig};

/// A refusal, and the bytes of the file that it is about.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{refusal}")]
pub struct ConfigError {
    pub span: Range<usize>,
    pub refusal: UserError,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProjectConfig {
    /// A job named `ludwig` with no command holds settings for the project's Ludwig job, and has
    /// an empty package name.
    pub sweeps: Vec<Sweep>,
    pub data: BTreeMap<String, Dataset>,
    /// For every job. The sweeps have it already.
    pub env: Vec<Layer>,
    pub snapshot_limit: Option<Size>,
    pub settings: UserConfig,
}

impl ProjectConfig {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let document = fields::parse(text)?;
        let top = Table::top(&document);
        top.check_keys(&keys::PROJECT)?;

        let (data, env) = (data::read(&top)?, env::layers(&top)?);
        let mut snapshot_limit = None;
        if let Some(snapshot) = top.subtable("snapshot")? {
            snapshot.check_keys(&keys::SNAPSHOT)?;
            snapshot_limit = snapshot.parsed("max_size")?;
        }
        let sweeps = jobs::read(&top, &env, &data)?;
        Ok(Self { sweeps, data, env, snapshot_limit, settings: UserConfig::read(&top, false)? })
    }

    /// For a job that has no table.
    pub fn sweep_of(&self, job: Job) -> Sweep {
        let job = Job { vars: crate::env::common_vars(&self.env), ..job };
        Sweep { env: self.env.clone(), ..Sweep::new(job) }
    }
}

#[cfg(test)]
mod tests;
