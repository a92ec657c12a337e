//! What a target is to be prepared for, and where the progress of that is reported.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::data::DatasetSpecs;
use labq_core::job::Job;
use labq_core::remote::SharedFs;
use labq_core::submission::PlannedRun;
use labq_node::environment::{Environment, Secrets};

/// The jobs, code and data that a target is to be prepared for.
#[derive(Clone)]
pub struct PrepareRequest<'a> {
    pub target: &'a RemoteTarget,
    pub jobs: &'a [&'a Job],
    /// The runs, in the order of their indexes.
    pub runs: &'a [&'a PlannedRun],
    pub slots: Option<u32>,
    /// The number that the submission is likely to get.
    pub number: u32,
    pub code: &'a Code,
    pub project: &'a Path,
    pub datasets: &'a DatasetSpecs,
    /// The paths of all data sets that lie in the project, whether they are used or not.
    pub declared: Vec<PathBuf>,
    /// See [`labq_core::remote::Remote::folder`].
    pub folder: String,
    /// Whether the results tree is `<drive>/<project>`, as Ludwig's is.
    pub is_on_drive: bool,
    /// The data files that the jobs expect to find as a finished job has left them.
    pub relied_on: Option<&'a HashSet<PathBuf>>,
    /// Whether those stay as the host has them, if they were changed there.
    pub keeps_data: bool,
    pub progress_sink: &'a dyn ProgressSink,
}

impl PrepareRequest<'_> {
    pub(super) fn shared_fs(&self) -> SharedFs {
        match (&self.target.drive, self.is_on_drive) {
            (None, _) => SharedFs::None,
            (Some(_), false) => SharedFs::Hosts,
            (Some(_), true) => SharedFs::HostsAndClient,
        }
    }

    /// Returns the jobs' secrets that are set on this machine, which are sent along.
    pub fn secrets(&self) -> Secrets {
        Environment::own()
            .pick(&self.jobs.iter().flat_map(|job| &job.env.secrets).collect::<Vec<_>>())
    }
}

/// Tells the user about work that takes a while.
pub trait ProgressSink: Sync {
    fn say(&self, text: &str);

    fn warn(&self, text: &str);

    /// Reports a task's progress in bytes. The task is over when `done` has reached `total`.
    fn progress(&self, task: &str, done: u64, total: u64);
}
