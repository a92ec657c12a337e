//! The seeds of runs, which follow from their job, their values and their replication.

use crate::inventory::RunRef;
use crate::value::Params;

/// Returns the seed of a run that exists.
pub fn seed_of(found: &RunRef<'_>) -> u32 {
    found.run.origin.seed.unwrap_or_else(|| run_seed(found.job, &found.config.params, found.rep))
}

/// Returns the seed of a configuration's replication.
pub(crate) fn run_seed(job: &str, params: &Params, rep: u32) -> u32 {
    seed(seed_base(job, params), rep)
}

pub(super) fn seed_base(job: &str, params: &Params) -> u32 {
    let hash = blake3::hash(format!("{job}\0{}", params.identity()).as_bytes());
    let [a, b, c, d, ..] = *hash.as_bytes();
    u32::from_le_bytes([a, b, c, d])
}

/// Returns a replication's seed. It is below 2³¹, which every library accepts. The step is odd, so
/// that each replication gets its own seed.
pub(super) fn seed(base: u32, rep: u32) -> u32 {
    base.wrapping_add(rep.wrapping_mul(0x9E37_79B1)) & 0x7FFF_FFFF
}
