//! labq on a Slurm cluster: the worker that a batch script starts, and the upkeep that workers and
//! the login node share.
//!
//! Nothing stays alive between the two. All that they know of each other is in the files of
//! [`labq_store::cluster`], and in what Slurm says.

mod commands;
mod notifications;
pub(crate) mod reconcile;
mod slot;
mod submission;
mod submissions;
mod submit;
pub mod worker;

pub use commands::Slurm;
pub(crate) use submissions::ClusterSubmissions;
