//! Attempts that span several nodes.
//!
//! ```text
//! supervisor ──────────── labq part ── labq part --inner ── program    on the first node
//!            └── srun ─── labq part ── labq part --inner ── program    on each other node
//! ```
//!
//! The supervisor alone keeps the record and the log. Each part activates the environment and
//! stages the data for its own node, and watches its program as a supervisor does.

mod connection;
mod guard;
mod lead;
mod messages;
mod part;
mod unseen_srun;
mod verdict;

use std::path::Path;

use labq_core::nodes::{self, ADDRESS_VARIABLES, Launch, Place};
use labq_store::files;

use super::execution::Execution;
use crate::port;
pub use guard::guard_part;
pub(super) use lead::run_parts;
pub(super) use messages::PartOrder;
pub use part::run_part;
pub(super) use verdict::blame_task;

impl Execution<'_> {
    /// Returns where this start of the program stands among the attempt's nodes.
    pub(super) fn place(&self) -> Place<'_> {
        let job = self.attempt.job;
        if let Some(order) = self.part {
            return Place { rank: order.rank, address: &order.address, has_own_launcher: false };
        }
        let Some(share) = self.resources.slurm_share.as_ref().filter(|_| job.spans_nodes()) else {
            return Place::default();
        };
        let exported = ADDRESS_VARIABLES.into_iter().find(|name| job.activation_exports(name));
        let address = exported.and_then(|name| self.job_context.job_env.environment.get(name));
        let resumed = self.folders.previous_out.as_ref().and(job.resume_program());
        let folder = self.folders.work.join(&job.directory);
        let read = |script: &Path| files::read_script(&folder.join(script));
        // An unclear case was refused when the run was submitted.
        let launch = nodes::launch_of(job, resumed.unwrap_or(&job.program), &read);
        Place {
            rank: 0,
            address: address.and_then(|address| address.to_str()).unwrap_or(&share.node),
            has_own_launcher: launch.is_ok_and(|launch| launch == Launch::Once),
        }
    }

    /// Returns the port at which the attempt's processes meet. A part's own activation lines must
    /// not choose another.
    pub(super) fn master_port(&self) -> u16 {
        match self.part {
            Some(order) => order.master_port,
            None => self.job_context.job_env.own_port().unwrap_or(port::master_port(self.port)),
        }
    }
}
