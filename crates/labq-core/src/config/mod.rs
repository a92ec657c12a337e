//! Parses `labq.toml` and the user's `config.toml`. Each error says where in the file it is.

mod cluster;
mod data;
mod env;
mod fields;
mod inputs;
mod jobs;
pub mod keys;
mod notify;
mod pipeline;
mod queue;
mod search;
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

/// An error in a configuration file, with the range of bytes that caused it.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{error}")]
pub struct ConfigError {
    pub span: Range<usize>,
    pub error: UserError,
}

/// The content of a project's `labq.toml`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProjectConfig {
    /// One sweep for each job. A job named `ludwig` with no command holds settings for the
    /// project's Ludwig job, and has an empty package name.
    pub sweeps: Vec<Sweep>,
    pub data: BTreeMap<String, Dataset>,
    /// The environment layers that apply to every job. The sweeps already include them.
    pub env: Vec<Layer>,
    pub snapshot_limit: Option<Size>,
    pub settings: UserConfig,
}

/// The kind of file that settings are read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ConfigFile {
    /// `labq.toml`, which is stored with each run's code and so must hold no secret.
    Project,
    /// The user's private `config.toml`, or the file of a Ludwig drive.
    User,
}

impl ProjectConfig {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let document = fields::parse(text)?;
        let top = Table::top(&document);
        top.check_keys(&keys::PROJECT)?;

        let data = data::read(&top)?;
        let env = env::layers(&top)?;
        let mut snapshot_limit = None;
        if let Some(snapshot) = top.subtable("snapshot")? {
            snapshot.check_keys(&keys::SNAPSHOT)?;
            snapshot_limit = snapshot.parsed("max_size")?;
        }
        let sweeps = jobs::read(&top, &env, &data)?;
        let settings = UserConfig::read(&top, ConfigFile::Project)?;
        Ok(Self { sweeps, data, env, snapshot_limit, settings })
    }

    /// Returns a sweep with the project's environment, for a job that `labq.toml` does not define.
    pub fn sweep_for(&self, job: Job) -> Sweep {
        let job = Job { vars: crate::env::common_vars(&self.env), ..job };
        Sweep { env: self.env.clone(), ..Sweep::new(job) }
    }
}

#[cfg(test)]
mod tests;
