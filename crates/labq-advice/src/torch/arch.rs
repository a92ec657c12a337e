//! The GPU architectures that CUDA code is compiled for.

use std::fmt;

use labq_core::gpu::Capability;

/// One compilation target of a torch build, such as `sm_80` or `compute_90`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CudaArch {
    pub capability: Capability,
    /// Whether the code is PTX, which the driver compiles for this capability or any later one.
    pub is_ptx: bool,
    /// Whether the code fits no other capability, as with `sm_90a`.
    is_exact: bool,
}

impl CudaArch {
    /// Parses a name such as `sm_80`, `80`, `sm_90a` or `compute_90`.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_matches(|c: char| !c.is_ascii_digit());
        Some(Self {
            capability: format!("sm_{digits}").parse().ok()?,
            is_ptx: text.starts_with("compute_"),
            is_exact: text.ends_with('a'),
        })
    }

    /// Returns whether this code runs on a GPU of the `wanted` capability.
    pub fn runs_on(self, wanted: Capability) -> bool {
        let own = self.capability;
        own == wanted
            || (!self.is_exact && own < wanted && (self.is_ptx || own.major == wanted.major))
    }
}

impl fmt::Display for CudaArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Capability { major, minor } = self.capability;
        let kind = if self.is_ptx { "compute" } else { "sm" };
        write!(f, "{kind}_{major}{minor}{}", if self.is_exact { "a" } else { "" })
    }
}
