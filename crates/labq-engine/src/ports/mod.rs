//! All that the engine needs of the world.
//!
//! | Port | For | The real one is in |
//! |---|---|---|
//! | [`Fs`], [`Clock`] | Files and time | `labq-store` |
//! | [`Processes`], [`Supervisors`], [`Machine`], [`Gpus`] | This machine | `labq-node` |
//! | [`crate::attempt::WorkFolders`] | What a run leaves outside its attempt's folder | `labq-node` |
//! | [`crate::agent_client::AgentSocket`] | Calls to this machine's agent | `labq-node` |
//! | [`crate::relay::RelayHost`] | A host's login environment | `labq-node` |
//! | [`crate::link::Network`] | Calls to other machines | `labq-ssh` |
//! | [`Scheduler`] | A cluster's queue | `labq-slurm` |

mod machine;
mod processes;
mod scheduler;

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use labq_store::ports::{Clock, Deadline, Fs, System};
use labq_store::{Result, Store};

use crate::attempt::WorkFolders;
pub use machine::{GpuRequest, GpuShare, Gpus, JobKey, Lease, Lock, Machine, TrackedFolder};
pub use processes::{Pressure, Processes, Signal, Supervisor, SupervisorLaunch, Supervisors};
pub use scheduler::{ArrayRequest, Scheduler, ScriptPaths, SubmitError, WorkerJob};

/// The ports that every process has.
#[derive(Debug, Clone, Copy)]
pub struct Ports {
    pub system: System,
    pub processes: &'static dyn Processes,
    pub machine: &'static dyn Machine,
    pub work_folders: &'static dyn WorkFolders,
}

impl Ports {
    pub fn fs(&self) -> Fs {
        self.system.fs
    }

    pub fn clock(&self) -> &'static dyn Clock {
        self.system.clock
    }

    pub fn now(&self) -> Timestamp {
        self.clock().now()
    }

    pub fn deadline(&self, after: Duration) -> Deadline {
        Deadline::after(self.clock(), after)
    }

    /// Opens a store, and refuses one of a later format.
    pub fn open_store(&self, root: &Path) -> Result<Store> {
        Store::open_in(self.system, root)
    }

    /// A store whose format is not looked at, as for working out paths on another machine.
    pub fn store_at(&self, root: &Path) -> Store {
        Store::unchecked(self.system, root)
    }
}
