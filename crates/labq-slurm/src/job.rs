//! The variables by which a process knows its own Slurm job.

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::slurm::Allocation;
use labq_engine::ports::WorkerJob;

/// The array element that this process runs in, on the machine with this name.
pub fn worker_job(host_name: String) -> Result<WorkerJob, UserError> {
    let (Some(array), Some(index)) =
        (number::<u32>("SLURM_ARRAY_JOB_ID"), number("SLURM_ARRAY_TASK_ID"))
    else {
        let help = "let `labq run --on TARGET` submit it";
        return Err(UserError::new("this is no element of a Slurm array", help));
    };
    Ok(WorkerJob {
        allocation: Allocation {
            id: format!("{array}_{index}"),
            restarts: number("SLURM_RESTART_COUNT").unwrap_or(0),
            node: std::env::var("SLURMD_NODENAME").unwrap_or(host_name),
        },
        index,
        array_size: number("SLURM_ARRAY_TASK_COUNT").unwrap_or(1),
        // Slurm sets it from 23.02 on.
        ends: number("SLURM_JOB_END_TIME").and_then(|end| Timestamp::from_second(end).ok()),
    })
}

fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}
