//! What a machine has found out about the torch that a job would use.

use serde::{Deserialize, Serialize};

/// The variable that overrides the detection of torch. With `0`, labq does not look at a job's
/// torch. With `1` in the job's `vars`, labq takes the job to use torch.
pub const SWITCH: &str = "LABQ_TORCH";

/// Whether a job uses torch, and which build.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Torch {
    /// Nothing in the job leads to torch.
    Unused,
    /// The job's Python has no torch. `import` says where the job imports it all the same.
    Missing {
        import: String,
    },
    /// The command enters an environment of its own, with the program `by`.
    Hidden {
        by: String,
    },
    Unreadable {
        cause: String,
    },
    Used(Box<Installed>),
}

/// The installed build of torch that a job uses.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Installed {
    pub version: String,
    /// The CUDA version, or `None` in a build without CUDA.
    pub cuda: Option<String>,
    pub is_rocm: bool,
    /// The architectures that it was built for, such as `sm_80` and `compute_90`. It is empty if
    /// torch would not say.
    pub targets: Vec<String>,
    pub python: String,
    /// Whether NVIDIA's compatibility library is there, which lets a data-centre GPU run a later
    /// CUDA than its driver's.
    pub has_compat: bool,
    /// Why the job counts as using torch, as in "train.py imports torch".
    pub evidence: String,
    /// Whether the job surely loads torch, and no other library that could be the one to use the
    /// GPU.
    pub is_sure: bool,
    /// Whether `is_sure` holds, and the job's own code also imports torch directly.
    pub is_sole: bool,
}

/// Parses a value of [`SWITCH`].
pub fn read_switch(value: &str) -> Option<bool> {
    match value.to_lowercase().as_str() {
        "0" | "false" => Some(false),
        "1" | "true" => Some(true),
        _ => None,
    }
}
