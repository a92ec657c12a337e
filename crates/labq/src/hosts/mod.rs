//! Asks machines and clusters what they have, and who uses it.

mod cluster;
mod machine;

pub use cluster::{ClusterRow, clusters, free_gpus, gpu_models};
pub use machine::{LogoutTest, MachineRow, gpu_holder, gpu_memory, machines, vitals};
