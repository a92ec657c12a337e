//! This machine's GPUs, and sharing them between users who share no daemon.

mod board;
mod lessor;
mod smi;

pub use board::{Board, Holder};
pub(crate) use lessor::spawn_sharing;
pub use lessor::{Lease, Lessor};
pub use smi::{CardState, Gpus, is_installed, query, query_in_full};
