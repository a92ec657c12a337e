//! The environment that a job asks for, and what a machine has built for it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::container::{Container, Image};
use crate::text::single_quoted;
use crate::torch::Torch;

/// Environment variables, by name.
pub type Vars = BTreeMap<String, String>;

/// Where a job's Python packages come from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packages {
    /// A file in the project, from which labq builds a virtual environment.
    Requirements(String),
    Venv(String),
    Conda(String),
}

/// A job's environment on one target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Env {
    pub modules: Vec<String>,
    pub packages: Option<Packages>,
    /// Shell lines that set up the environment.
    pub activate: Option<String>,
    pub container: Option<Container>,
    /// The names of the secret variables, without their values.
    pub secrets: Vec<String>,
    /// The variables that differ on this target. They are no part of the job's command.
    pub vars: Vars,
}

impl Env {
    /// Returns bash code that loads the modules and then runs `activate`. The user's first line
    /// stays the first.
    pub fn activation_script(&self) -> Option<String> {
        if self.modules.is_empty() {
            return self.activate.clone();
        }
        let modules: Vec<String> = self.modules.iter().map(|name| single_quoted(name)).collect();
        let load = format!("module load {}", modules.join(" "));
        match &self.activate {
            Some(own) => Some(format!("{load}; {own}")),
            None => Some(load),
        }
    }

    /// Whether a shell has to set the environment up.
    pub fn needs_activation(&self) -> bool {
        !self.modules.is_empty() || self.packages.is_some() || self.activate.is_some()
    }

    /// Whether a machine has to check or build anything before runs can use the environment.
    pub fn needs_provisioning(&self) -> bool {
        self.needs_activation() || self.container.is_some() || !self.secrets.is_empty()
    }
}

/// One `env` table. A field that is `Some(None)` drops what an earlier layer set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layer {
    /// The target that the layer applies to, or `None` for all.
    pub target: Option<String>,
    pub modules: Option<Vec<String>>,
    pub packages: Option<Option<Packages>>,
    pub activate: Option<Option<String>>,
    pub container: Option<Option<Container>>,
    pub secrets: Option<Vec<String>>,
    pub vars: Vars,
}

/// Returns the variables that hold on every target.
pub fn common_vars(layers: &[Layer]) -> Vars {
    let common = layers.iter().filter(|layer| layer.target.is_none());
    common.flat_map(|layer| layer.vars.clone()).collect()
}

/// Merges the layers that apply to a target. Later layers win.
pub fn merge_layers(layers: &[Layer], target: &str) -> Env {
    let mut env = Env::default();
    let applies = |layer: &&Layer| layer.target.as_ref().is_none_or(|name| name == target);
    for layer in layers.iter().filter(applies).cloned() {
        // A container and packages of the host exclude each other.
        if matches!(layer.container, Some(Some(_))) {
            env.packages = None;
        } else if matches!(layer.packages, Some(Some(_))) {
            env.container = None;
        }
        env.modules = layer.modules.unwrap_or(env.modules);
        env.packages = layer.packages.unwrap_or(env.packages);
        env.activate = layer.activate.unwrap_or(env.activate);
        env.container = layer.container.unwrap_or(env.container);
        env.secrets = layer.secrets.unwrap_or(env.secrets);
        env.vars.extend(layer.vars);
    }
    let common = common_vars(layers);
    env.vars.retain(|name, value| common.get(name) != Some(value));
    env
}

/// What a machine has built or found for one job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BuiltEnv {
    pub venv: Option<PathBuf>,
    /// Folders of the project that its requirements name. Runs import from their own copy of them.
    pub import_roots: Vec<String>,
    pub image: Option<Image>,
    /// What was found out about PyTorch, for a job that uses GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub torch: Option<Torch>,
    /// The program or script that the job's command names, if a check did not find it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "lacks")]
    pub missing_program: Option<String>,
}

/// The built environments, by job.
pub type BuiltEnvs = BTreeMap<String, BuiltEnv>;
