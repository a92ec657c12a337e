//! This machine's GPUs, and sharing them between users who share no daemon.

mod allocator;
mod lease_table;
mod smi;

pub(crate) use allocator::spawn_sharing;
pub use allocator::{GpuAllocator, Lease};
pub use lease_table::{LeaseHolder, LeaseTable};
pub use smi::{GpuQuery, GpuState, is_installed, parse, query, query_in_full};
