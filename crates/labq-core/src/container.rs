//! Container engines, and the image that a job runs in.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A program that runs containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Apptainer,
    Singularity,
    Podman,
    Docker,
}

impl Engine {
    /// All engines, in the order in which labq looks for them.
    pub const ALL: [Self; 4] = [Self::Apptainer, Self::Singularity, Self::Podman, Self::Docker];

    pub fn program(self) -> &'static str {
        match self {
            Self::Apptainer => "apptainer",
            Self::Singularity => "singularity",
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }

    /// Returns whether the engine keeps images and containers in a store of its own, and not as
    /// plain files.
    pub fn has_store(self) -> bool {
        matches!(self, Self::Podman | Self::Docker)
    }

    /// Returns the name that a variable must have in the engine's own process, for the engine to
    /// pass it into the container.
    pub fn outer_name(self, name: &str) -> String {
        match self {
            Self::Apptainer => format!("APPTAINERENV_{name}"),
            Self::Singularity => format!("SINGULARITYENV_{name}"),
            Self::Podman | Self::Docker => name.to_owned(),
        }
    }
}

/// A job's container settings, as the project configuration gives them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub image: Option<String>,
    pub dockerfile: Option<String>,
    pub engine: Option<Engine>,
    /// The extra mounts, each written `PATH`, `PATH:INSIDE` or `PATH:INSIDE:ro`.
    pub mounts: Vec<String>,
    pub args: Vec<String>,
}

/// An image that has been seen to start on a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub engine: Engine,
    /// The image's file, folder or id, as the engine takes it.
    pub reference: String,
    /// The options that the engine turned out to need on that machine.
    pub flags: Vec<String>,
    /// An archive of the image, for nodes whose own image store lacks it.
    pub archive: Option<PathBuf>,
    pub shell: PathBuf,
    pub python: Option<PathBuf>,
    pub packages: Vec<String>,
}
