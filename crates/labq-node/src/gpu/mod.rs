//! This machine's GPUs, and sharing them between users who share no daemon.

mod allocator;
mod lease_table;
mod shares;
mod smi;

pub use allocator::{GpuAllocator, spawn_sharing};
pub use lease_table::{LeaseHolder, LeaseTable};
pub use smi::{GpuQuery, GpuState, is_installed, parse, query, query_in_full, visible};
