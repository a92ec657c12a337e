//! The worker's main function.

use labq_engine::attempt::HostSubmission;
use labq_engine::cluster::worker::{self, WorkerArguments, WorkerNode, WorkerOutcome};
use labq_store::Result;

use crate::environment::Environment;
use crate::os::{self, ChildSupervisors, children};
use crate::{allocation, relay, slurm, suspension, sys};

/// The variables that are hidden from runs. With these, Lightning expects `srun` to start its
/// processes, and requeues the job by itself.
pub(crate) const TASK_COUNTS: [&str; 2] = ["SLURM_NTASKS", "SLURM_NPROCS"];

/// Serves as the worker of the Slurm job that this process runs in.
pub fn serve(arguments: WorkerArguments<'_>) -> Result<WorkerOutcome> {
    let supervisors = ChildSupervisors::new()?;
    let job = labq_slurm::worker_job(sys::host_name())?;
    suspension::watch()?;
    let mut ports = os::ports();
    ports.system.clock = &suspension::JobClock;
    let node = WorkerNode {
        ports,
        scheduler: &slurm::with(Environment::own()).inside(job.clone()),
        job: &job,
        supervisors: &supervisors,
        divide: &|submission, spec| {
            allocation::divide(spec, &environment_of_runs(submission)?, &submission.local_dir)
        },
    };
    let outcome = worker::serve(node, arguments);
    // Slurm would kill the notifiers with the job, so wait for them. Each keeps its own time limit.
    children::wait_for_all();
    outcome
}

fn environment_of_runs(host_submission: &HostSubmission) -> Result<Environment> {
    let mut environment = relay::environment(&host_submission.submission.settings)?;
    if let Some(name) = host_submission.submission.kept_from_runs() {
        environment.remove(name);
    }
    for name in TASK_COUNTS {
        environment.remove(name);
    }
    Ok(environment)
}
