//! The division of a Slurm job's cores and GPUs among the runs that share it.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use labq_core::env::Vars;
use labq_core::gpu::Gpu;
use labq_core::slurm::WorkerSpec;
use labq_engine::cluster::worker::SlotResources;
use labq_slurm::share::{self, Share};
use labq_store::{Result, Store, files};

use crate::environment::{DEVICE_VARIABLES, Environment};
use crate::{gpu, machine, sys};

/// Divides the allocation among the runs that go in parallel. Those are fewer than planned if Slurm
/// gave fewer GPUs than it was asked for.
pub(crate) fn divide(
    spec: &WorkerSpec,
    environment: &Environment,
    local_dir: &Store,
) -> Result<Vec<SlotResources>> {
    // The job's variables come from this process, since a start-up file may have changed the runs'.
    let own = Environment::own();
    let job = own.pick(&own.names());
    let devices = device_lists(spec, &own);
    let (gpus, planned) = (spec.gpus as usize, spec.runs_in_parallel.max(1) as usize);
    let known_gpus = if gpus > 0 { visible_gpus() } else { Vec::new() };
    let can_share = known_gpus.iter().all(|gpu| !gpu.is_exclusive);
    let runs_per_gpu = spec.runs_per_gpu.filter(|_| can_share).unwrap_or(1).max(1) as usize;
    let by_gpus = devices.iter().filter_map(|(_, list)| list.len().checked_div(gpus)).min();
    let parts = by_gpus.map_or(usize::MAX, |sets| sets * runs_per_gpu).clamp(1, planned);
    let is_on_one_node = job.get("SLURM_JOB_NUM_NODES").is_none_or(|nodes| nodes == "1");
    let is_shared = is_on_one_node && (planned > 1 || spec.held_gpus > spec.gpus);
    let cores = if parts > 1 { own_cores(spec, &job) } else { Vec::new() };
    let mut core_shares = divide_cores(cores, sys::first_thread_of_core, parts, spec.cpus as usize);

    let mut slots = Vec::new();
    for position in 0..parts {
        let mut own_devices = Vars::new();
        let mut slot = SlotResources::default();
        for (name, list) in &devices {
            let first = position / runs_per_gpu * gpus;
            let share = list.get(first..first + gpus).filter(|_| gpus > 0);
            let ids = share.unwrap_or(list);
            own_devices.insert(name.clone(), ids.join(","));
            slot.gpus = ids.iter().filter_map(|id| find(&known_gpus, id)).cloned().collect();
        }
        slot.cores = core_shares.next().unwrap_or_default();
        let mut environment = environment.clone();
        environment.extend(&own_devices);
        if is_shared {
            let (cores, devices) = (&slot.cores, &own_devices);
            let share =
                Share { position, parts, cpus: spec.cpus, cores, gpus, runs_per_gpu, devices };
            confine(&mut environment, &share, &job, local_dir)?;
        }
        slots.push(SlotResources { variables: environment.into(), ..slot });
    }
    Ok(slots)
}

/// Returns each variable that lists the job's GPUs, with their ids.
fn device_lists(spec: &WorkerSpec, job: &Environment) -> Vec<(String, Vec<String>)> {
    let lists = job.pick(&DEVICE_VARIABLES).into_iter().filter(|(_, list)| !list.is_empty());
    let mut devices: Vec<_> =
        lists.map(|(name, list)| (name, list.split(',').map(str::to_owned).collect())).collect();
    if devices.is_empty() && spec.gpus > 0 && spec.runs_in_parallel > 1 {
        let ids = (0..spec.held_gpus).map(|index| index.to_string());
        devices.push((DEVICE_VARIABLES[0].to_owned(), ids.collect()));
    }
    devices
}

fn visible_gpus() -> Vec<Gpu> {
    machine::gpus(&gpu::query().unwrap_or_default())
}

fn find<'a>(gpus: &'a [Gpu], id: &str) -> Option<&'a Gpu> {
    gpus.iter().find(|gpu| id == gpu.index.to_string() || id == gpu.uuid)
}

/// Returns the UUIDs of the GPUs in a list of Slurm's, or else their ids. In the job's cgroup its GPUs
/// count from 0, but a container engine counts all of the node's.
pub fn gpu_uuids(list: &str) -> Vec<String> {
    let gpus = if list.is_empty() { Vec::new() } else { visible_gpus() };
    let ids = list.split(',').filter(|id| !id.is_empty());
    ids.map(|id| find(&gpus, id).map_or(id, |gpu| &gpu.uuid).to_owned()).collect()
}

/// Returns the job's cores, or none if Slurm does not confine it to them.
fn own_cores(spec: &WorkerSpec, job: &Vars) -> Vec<u32> {
    let cores = sys::usable_cores();
    let asked = spec.cpus as usize * spec.runs_in_parallel as usize;
    // Slurm rounds up to whole cores, or to the whole node.
    let given = job.get("SLURM_CPUS_ON_NODE").and_then(|count| count.parse().ok());
    if cores.len() == asked || Some(cores.len()) == given { cores } else { Vec::new() }
}

/// Gives each of `parts` runs `each` hardware threads. Where there are enough, no two runs have
/// threads of the same core.
fn divide_cores(
    mut threads: Vec<u32>,
    core_of: impl Fn(u32) -> u32,
    parts: usize,
    each: usize,
) -> impl Iterator<Item = Vec<u32>> {
    threads.sort_by_cached_key(|&thread| (core_of(thread), thread));
    let per_core = threads.chunk_by(|&a, &b| core_of(a) == core_of(b)).map(<[u32]>::len).max();
    let in_whole_cores = each.next_multiple_of(per_core.unwrap_or(1));
    let stride = [in_whole_cores, each].into_iter().find(|it| it * parts <= threads.len());
    (0..parts).filter_map(move |position| {
        let mut own = threads.get(position * stride?..)?.get(..each)?.to_vec();
        own.sort_unstable();
        Some(own)
    })
}

/// Makes Slurm's variables and `srun` show a run only its share.
fn confine(
    environment: &mut Environment,
    share: &Share<'_>,
    job: &Vars,
    local_dir: &Store,
) -> Result<()> {
    let keep_script = |name, text: &str| -> Result<PathBuf> {
        let path = local_dir.keep_tool(name, text)?;
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o700))?;
        Ok(path)
    };
    let prolog = keep_script("task-prolog", &share.task_prolog(job))?;
    for name in share::DROPPED {
        environment.remove(name);
    }
    environment.extend(&share.variables(job, &prolog.to_string_lossy()));
    let mut path = OsString::from(files::parent(&keep_script("srun", share::SRUN)?));
    path.extend([":".as_ref(), environment.get("PATH").unwrap_or_default()]);
    environment.set("PATH", path);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Case S19. Linux numbers the second threads of all cores after the first ones.
    #[test]
    fn runs_get_whole_cores() {
        let divided = |parts, each| -> Vec<Vec<u32>> {
            divide_cores(vec![0, 1, 2, 3, 32, 33, 34, 35], |thread| thread % 32, parts, each)
                .collect()
        };
        assert_eq!(divided(2, 4), [[0, 1, 32, 33], [2, 3, 34, 35]]);
        assert_eq!(divided(2, 3), [[0, 1, 32], [2, 3, 34]]);
        assert_eq!(divided(8, 1).concat(), [0, 32, 1, 33, 2, 34, 3, 35]);
        assert!(divided(3, 3).is_empty());
    }
}
