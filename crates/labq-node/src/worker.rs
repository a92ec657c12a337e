//! The worker's main function, and its share of a Slurm job's cores and GPUs for each run.

use labq_core::gpu::Gpu;
use labq_core::slurm::WorkerSpec;
use labq_engine::attempt::HostSubmission;
use labq_engine::cluster::worker::{
    self, SlotResources, WorkerArguments, WorkerNode, WorkerOutcome,
};
use labq_store::Result;

use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::os::{self, ChildSupervisors, children};
use crate::{gpu, relay, sys};

/// With these, Lightning expects `srun` to start its processes, and requeues the job by itself.
const TASK_COUNTS: [&str; 2] = ["SLURM_NTASKS", "SLURM_NPROCS"];

/// Serves as the worker of the Slurm job that this process runs in.
pub fn serve(arguments: WorkerArguments<'_>) -> Result<WorkerOutcome> {
    let supervisors = ChildSupervisors::new()?;
    let job = labq_slurm::worker_job(sys::host_name())?;
    let node = WorkerNode {
        ports: os::ports(),
        scheduler: &crate::slurm::with(Environment::own()).inside(job.clone()),
        job: &job,
        supervisors: &supervisors,
        divide: &|submission, spec| Ok(divide(spec, environment_of_runs(submission)?)),
    };
    let outcome = worker::serve(node, arguments);
    // Slurm would kill the notifiers with the job. Each keeps its own time limit.
    children::wait_for_all();
    outcome
}

fn environment_of_runs(on_host: &HostSubmission) -> Result<Environment> {
    let mut environment = relay::environment(&on_host.submission.settings)?;
    if let Some(name) = on_host.submission.kept_from_runs() {
        environment.remove(name);
    }
    Ok(environment)
}

/// Divides the allocation among the runs that go in parallel. Those are fewer than planned if Slurm
/// gave fewer GPUs than it was asked for.
fn divide(spec: &WorkerSpec, mut environment: Environment) -> Vec<SlotResources> {
    for name in TASK_COUNTS {
        environment.remove(name);
    }
    // Not from `environment`, in which a start-up file may have set its own.
    let given = |name: &'static str| {
        let list = std::env::var(name).ok().filter(|list| !list.is_empty())?;
        Some((name, list.split(',').map(str::to_owned).collect::<Vec<_>>()))
    };
    let mut devices: Vec<_> = DEVICE_VARIABLES.into_iter().filter_map(given).collect();
    if devices.is_empty() && spec.gpus > 0 && spec.runs_in_parallel > 1 {
        devices.push((
            DEVICE_VARIABLES[0],
            (0..spec.held_gpus).map(|index| index.to_string()).collect(),
        ));
    }
    let (each, cpus) = (spec.gpus as usize, spec.cpus as usize);
    let by_gpus = devices.iter().filter_map(|(_, list)| list.len().checked_div(each)).min();
    let width = by_gpus.unwrap_or(usize::MAX).clamp(1, spec.runs_in_parallel.max(1) as usize);
    let known = if each > 0 { gpu::query().unwrap_or_default().gpus } else { Vec::new() };
    let cores = sys::usable_cores();
    let is_confined =
        width > 1 && cores.len() == cpus.saturating_mul(spec.runs_in_parallel as usize);

    let slot = |position: usize| {
        let (mut environment, mut gpus) = (environment.clone(), Vec::new());
        for (name, list) in &devices {
            let own = list
                .get(position * each..(position + 1) * each)
                .filter(|_| each > 0)
                .unwrap_or(list);
            environment.set(name, own.join(",").into());
            let is_own =
                |gpu: &&Gpu| own.contains(&gpu.index.to_string()) || own.contains(&gpu.uuid);
            gpus = known.iter().map(|state| &state.gpu).filter(is_own).cloned().collect();
        }
        let cores =
            if is_confined { cores[position * cpus..][..cpus].to_vec() } else { Vec::new() };
        SlotResources { variables: environment.into(), cores, gpus }
    };
    (0..width).map(slot).collect()
}
