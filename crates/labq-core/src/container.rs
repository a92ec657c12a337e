//! Container engines, and the image that a job runs in.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Apptainer,
    Singularity,
    Podman,
    Docker,
}

impl Engine {
    /// In the order in which they are looked for.
    pub const ALL: [Self; 4] = [Self::Apptainer, Self::Singularity, Self::Podman, Self::Docker];

    pub fn program(self) -> &'static str {
        match self {
            Self::Apptainer => "apptainer",
            Self::Singularity => "singularity",
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }

    /// Whether it keeps images and containers in a store of its own, and not as plain files.
    pub fn has_store(self) -> bool {
        matches!(self, Self::Podman | Self::Docker)
    }

    /// The name under which the engine's own process must have a variable, to hand it on.
    pub fn outer_name(self, name: &str) -> String {
        match self {
            Self::Apptainer => format!("APPTAINERENV_{name}"),
            Self::Singularity => format!("SINGULARITYENV_{name}"),
            Self::Podman | Self::Docker => name.to_owned(),
        }
    }
}

/// As it is described.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub image: Option<String>,
    pub dockerfile: Option<String>,
    pub engine: Option<Engine>,
    /// `PATH`, `PATH:INSIDE` or `PATH:INSIDE:ro`.
    pub mounts: Vec<String>,
    pub args: Vec<String>,
}

/// An image that has been seen to start on a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub engine: Engine,
    /// A file, a folder or an id.
    pub reference: String,
    /// What the engine turned out to need there.
    pub flags: Vec<String>,
    /// For nodes whose own store lacks it.
    pub archive: Option<PathBuf>,
    pub shell: PathBuf,
    pub python: Option<PathBuf>,
    pub packages: Vec<String>,
}
