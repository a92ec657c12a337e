//! A machine that runs go to, and what labq may use there.

use serde::{Deserialize, Serialize};

use crate::units::Size;

/// The name of the target that is this very machine.
pub const LOCAL_TARGET: &str = "local";

/// What labq may use on one machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSettings {
    /// The most runs at once, over all projects.
    pub slots: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub python: Option<String>,
    /// How full a disk may be for a run to start, in percent.
    pub max_full: Option<u32>,
    /// The free space at which `max_full` no longer counts.
    pub ample_space: Option<Size>,
    /// Shell lines that set up the environment of runs.
    pub activate: Option<String>,
    /// The labq binary for the host: a local file to send, or else a path on the host.
    pub binary: Option<String>,
    /// The folder on the bulk disk for code, data and results.
    pub work: Option<String>,
    /// The folder on the fast disk for working copies and staged data.
    pub fast: Option<String>,
    /// How much of the fast disk staged copies may take.
    pub cache_size: Option<Size>,
    /// Whether cron starts the agent after a reboot. By default it does, with a drive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<bool>,
}

/// A machine, with its settings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// The address as `ssh` takes it, such as `hoff` or `ludwig@hoff`, or `local` for this machine.
    pub address: String,
    pub settings: HostSettings,
}

impl Host {
    /// Whether the host is this machine.
    pub fn is_local(&self) -> bool {
        self.address == LOCAL_TARGET
    }

    /// Returns the address without its user.
    pub fn name(&self) -> &str {
        self.address.rsplit('@').next().unwrap_or(&self.address)
    }
}
