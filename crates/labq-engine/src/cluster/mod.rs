//! labq on a cluster: the worker that a batch script starts, and the reconciling that workers and
//! the relay on the login node share.
//!
//! Nothing stays alive between the two. All that they know of each other is in the files of
//! [`labq_store::cluster`], and in what the scheduler says.

mod notifications;
mod queue_snapshot;
mod reconcile;
mod repair;
mod steering;
mod submission;
mod submissions;
mod submit;
pub mod worker;

pub(crate) use queue_snapshot::QueueSnapshot;
pub(crate) use reconcile::reconcile;
pub(crate) use submission::{ClusterSubmission, Milestone};
pub(crate) use submissions::ClusterSubmissions;
