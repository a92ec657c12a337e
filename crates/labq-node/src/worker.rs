//! The worker's main function, and the division of a Slurm job's cores and GPUs among its runs.

use labq_core::gpu::Gpu;
use labq_core::slurm::WorkerSpec;
use labq_engine::attempt::HostSubmission;
use labq_engine::cluster::worker::{
    self, SlotResources, WorkerArguments, WorkerNode, WorkerOutcome,
};
use labq_store::Result;

use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::os::{self, ChildSupervisors, children};
use crate::{gpu, relay, slurm, sys};

/// The variables that are hidden from runs. With these, Lightning expects `srun` to start its
/// processes, and requeues the job by itself.
pub(crate) const TASK_COUNTS: [&str; 2] = ["SLURM_NTASKS", "SLURM_NPROCS"];

/// Serves as the worker of the Slurm job that this process runs in.
pub fn serve(arguments: WorkerArguments<'_>) -> Result<WorkerOutcome> {
    let supervisors = ChildSupervisors::new()?;
    let job = labq_slurm::worker_job(sys::host_name())?;
    let node = WorkerNode {
        ports: os::ports(),
        scheduler: &slurm::with(Environment::own()).inside(job.clone()),
        job: &job,
        supervisors: &supervisors,
        divide: &|submission, spec| Ok(split_allocation(spec, environment_of_runs(submission)?)),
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
    Ok(environment)
}

/// Divides the allocation among the runs that go in parallel. Those are fewer than planned if Slurm
/// gave fewer GPUs than it was asked for.
fn split_allocation(spec: &WorkerSpec, mut environment: Environment) -> Vec<SlotResources> {
    for name in TASK_COUNTS {
        environment.remove(name);
    }
    // The lists come from this process, since a start-up file may have changed `environment`.
    let device_list = |name: &'static str| {
        let list = std::env::var(name).ok().filter(|list| !list.is_empty())?;
        Some((name, list.split(',').map(str::to_owned).collect::<Vec<_>>()))
    };
    let mut devices: Vec<_> = DEVICE_VARIABLES.into_iter().filter_map(device_list).collect();
    if devices.is_empty() && spec.gpus > 0 && spec.runs_in_parallel > 1 {
        devices.push((
            DEVICE_VARIABLES[0],
            (0..spec.held_gpus).map(|index| index.to_string()).collect(),
        ));
    }
    let gpus_per_run = spec.gpus as usize;
    let cpus_per_run = spec.cpus as usize;
    let slots_by_gpus =
        devices.iter().filter_map(|(_, list)| list.len().checked_div(gpus_per_run)).min();
    let slot_count =
        slots_by_gpus.unwrap_or(usize::MAX).clamp(1, spec.runs_in_parallel.max(1) as usize);
    let known_gpus =
        if gpus_per_run > 0 { gpu::query().unwrap_or_default().gpus } else { Vec::new() };
    let cores = sys::usable_cores();
    let pins_cores = slot_count > 1
        && cores.len() == cpus_per_run.saturating_mul(spec.runs_in_parallel as usize);

    let slot = |position: usize| {
        let mut environment = environment.clone();
        let mut gpus = Vec::new();
        for (name, list) in &devices {
            let own: &[String] =
                match list.get(position * gpus_per_run..(position + 1) * gpus_per_run) {
                    Some(share) if gpus_per_run > 0 => share,
                    _ => list,
                };
            environment.set(name, own.join(",").into());
            let is_own =
                |gpu: &&Gpu| own.contains(&gpu.index.to_string()) || own.contains(&gpu.uuid);
            gpus = known_gpus.iter().map(|state| &state.gpu).filter(is_own).cloned().collect();
        }
        let cores = if pins_cores {
            cores[position * cpus_per_run..][..cpus_per_run].to_vec()
        } else {
            Vec::new()
        };
        SlotResources { variables: environment.into(), cores, gpus }
    };
    (0..slot_count).map(slot).collect()
}
