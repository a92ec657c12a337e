//! The ports for this machine's resources.

use std::any::Any;
use std::fmt::Debug;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use labq_core::budget::FreeResources;
use labq_core::env::Vars;
use labq_core::gpu::Gpu;
use labq_core::queue::SubmissionKey;
use labq_core::remote::{HostSetup, SharedFs};
use labq_core::submission::Submission;
use labq_core::units::Size;
use labq_store::snapshot::Manifest;
use labq_store::{Result, Store};

/// A lock among this machine's labq commands, which is held until it is dropped.
pub type Lock = Box<dyn Any>;

/// This machine, and this user on it.
pub trait Machine: Debug + Sync {
    /// The name under which it has its queue, which outlasts a change of its host name.
    fn host_name(&self) -> String;

    /// Starts to follow a folder, if this machine can.
    fn track(&self, _folder: &Path) -> Option<Box<dyn TrackedFolder>> {
        None
    }

    fn user_id(&self) -> u32;

    /// The values that this process has of some secrets.
    fn secrets(&self, names: &[String]) -> Vars;

    /// Those of the variables that a submission's commands or code make use of.
    fn variables_used(
        &self,
        names: &[String],
        submission: &Submission,
        code: &Store,
    ) -> Vec<String>;

    fn free_memory(&self) -> Option<Size>;

    /// The cores that nobody uses, and with `wants_gpus` the GPUs, which takes longer.
    fn free_resources(&self, wants_gpus: bool) -> FreeResources;

    /// Closes labq's folders on this host to other users again, as is needed after a restart.
    fn keep_private(&self, host_setup: &HostSetup, shared_fs: SharedFs);

    /// Says whether this machine should start the agent at its next boot. It may be unable to.
    fn start_agent_at_boot(&self, is_wanted: bool);

    /// Copies the running binary to a path, unless one is there.
    fn copy_binary(&self, to: &Path) -> Result<()>;

    /// Lists the files of a snapshot, for sending them.
    fn snapshot_manifest(&self, store: &Store, id: &str) -> Result<Manifest>;

    /// Takes the lock with this name on a store, unless another command holds it.
    fn try_lock(&self, store: &Store, name: &str) -> Result<Option<Lock>>;

    /// Waits for the lock with this name on a store.
    fn lock(&self, store: &Store, name: &str) -> Result<Lock>;
}

/// A folder that can be found again after it has been renamed.
pub trait TrackedFolder: Debug {
    /// Returns where it is now, if it has left `path` and still exists.
    fn moved_from(&self, path: &Path) -> Option<PathBuf>;
}

/// A submission in an agent's queue, and the name of one of its jobs.
pub type JobKey = (SubmissionKey, String);

/// What a run needs of this machine's GPUs.
#[derive(Debug, Clone, Copy, Default)]
pub struct GpuRequest<'a> {
    pub person: &'a str,
    /// It orders that person's own requests.
    pub priority: i32,
    pub count: u32,
    /// The part of its one GPU that it takes, if it shares that.
    pub share: Option<f64>,
    /// The GPUs that would do.
    pub wanted: &'a [&'a Gpu],
}

/// This machine's GPUs, which all of its users share.
pub trait Gpus {
    /// Leases GPUs, or says why not yet. A job keeps its place in line by asking again soon.
    fn acquire(&mut self, job: &JobKey, request: GpuRequest<'_>) -> Result<Lease, String>;

    /// Takes the jobs out of line that have not asked since the last call.
    fn forget_silent_jobs(&mut self);

    /// Why no GPU can be had until somebody steps in.
    fn fault(&self) -> Option<String>;
}

/// GPUs that are leased for as long as this lives, or any process that it was passed to.
#[derive(Debug, Default)]
pub struct Lease {
    pub gpus: Vec<Gpu>,
    /// The GPUs are free when the last copies of these are closed.
    pub handles: Vec<OwnedFd>,
    pub share: Option<Arc<GpuShare>>,
}

/// One run's part of a leased GPU. That part is taken for as long as this lives.
#[derive(Debug)]
pub struct GpuShare {
    pub size: f64,
    /// Copies of the lease's handles, for the next run that joins.
    pub handles: Vec<OwnedFd>,
}

impl Lease {
    pub fn indexes(&self) -> Vec<u32> {
        self.gpus.iter().map(|gpu| gpu.index).collect()
    }
}
