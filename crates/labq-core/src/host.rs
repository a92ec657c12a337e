//! A machine that runs go to, and what labq may use there.

use serde::{Deserialize, Serialize};

use crate::units::Size;

/// The name of the target that is this very machine.
pub const LOCAL_TARGET: &str = "local";

/// What labq may use on one machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSettings {
    pub slots: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub python: Option<String>,
    /// In percent.
    pub max_full: Option<u32>,
    pub ample_space: Option<Size>,
    /// Shell lines that set up the environment of runs.
    pub activate: Option<String>,
    pub binary: Option<String>,
    pub work: Option<String>,
    pub fast: Option<String>,
    /// For staged copies on the fast disk.
    pub cache_size: Option<Size>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// As `ssh` takes it: `hoff` or `ludwig@hoff`. Or `local`, for this very machine.
    pub address: String,
    pub settings: HostSettings,
}

impl Host {
    pub fn is_here(&self) -> bool {
        self.address == LOCAL_TARGET
    }

    /// The address without its user.
    pub fn name(&self) -> &str {
        self.address.rsplit('@').next().unwrap_or(&self.address)
    }
}
