//! What a machine has found out about the torch that a job would use.

use serde::{Deserialize, Serialize};

/// With `0`, a job's torch is not looked at. With `1` in its `vars`, it is taken to use it.
pub const SWITCH: &str = "LABQ_TORCH";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Torch {
    /// Nothing in the job leads to torch.
    Unused,
    /// Its Python has none. This says where the job imports it all the same.
    Missing {
        import: String,
    },
    /// The command enters an environment of its own with this program.
    Hidden {
        by: String,
    },
    Unreadable {
        cause: String,
    },
    Used(Box<Installed>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Installed {
    pub version: String,
    /// `None` in a build without CUDA.
    pub cuda: Option<String>,
    pub is_rocm: bool,
    /// As in `sm_80` and `compute_90`. Empty if it would not say.
    pub targets: Vec<String>,
    pub python: String,
    /// NVIDIA's library that lets a data-centre card run a later CUDA than its driver's.
    pub has_compat: bool,
    /// Why the job counts as using it, as in "train.py imports torch".
    pub evidence: String,
    /// The job surely loads it, and no other library that could be the one to use the card.
    pub is_sure: bool,
    /// It also imports it itself.
    pub is_sole: bool,
}

pub fn read_switch(value: &str) -> Option<bool> {
    match value.to_lowercase().as_str() {
        "0" | "false" => Some(false),
        "1" | "true" => Some(true),
        _ => None,
    }
}
