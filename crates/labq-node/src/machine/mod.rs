//! This machine's capacity and free resources, and the expansion of paths from its settings.

pub mod kerberos;
pub mod logind;
pub(crate) mod name;

use std::path::{Path, PathBuf};

use labq_core::UserError;
use labq_core::budget::{Capacity, DiskLimit, FreeResources};
use labq_core::gpu::Gpu;
use labq_core::host::HostSettings;
use labq_core::units::Size;
use labq_store::{Error, Result};

use crate::environment::Environment;
use crate::gpu::{self, GpuQuery, LeaseTable};
use crate::sys;

/// Returns what labq may use of this machine under these settings.
pub fn capacity(settings: &HostSettings, gpu_query: &GpuQuery) -> Capacity {
    let mut cores = sys::usable_cores();
    cores.truncate(settings.cpus.map_or(usize::MAX, |cpus| cpus as usize));
    let default_limit = DiskLimit::default();
    Capacity {
        cores,
        memory: settings.memory.unwrap_or_else(|| Size(sys::usable_memory())),
        slots: settings.slots,
        gpus: gpus(gpu_query),
        driver: gpu_query.driver.clone(),
        barred: Default::default(),
        disk: DiskLimit {
            percent: settings.max_full.unwrap_or(default_limit.percent),
            ample: settings.ample_space.unwrap_or(default_limit.ample),
        },
    }
}

/// Returns this machine's capacity for its own user. Its GPUs are those that `CUDA_VISIBLE_DEVICES`
/// leaves the user.
pub fn local_capacity(settings: &HostSettings, needs_gpus: bool) -> Result<Capacity> {
    let gpus = if needs_gpus { gpu::query_in_full() } else { Ok(GpuQuery::default()) };
    let help = "a reboot usually mends the driver or a lost GPU, and an admin can change a GPU's mode; \
                or run elsewhere with --on";
    let mut capacity =
        capacity(settings, &gpus.map_err(|fault| Error::Unavailable(UserError::new(fault, help)))?);
    if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        let is_named = |gpu: &Gpu, name: &str| {
            name == gpu.index.to_string()
                || (name.starts_with("GPU-") && gpu.uuid.starts_with(name))
        };
        capacity.gpus.retain(|gpu| visible.split(',').any(|name| is_named(gpu, name.trim())));
    }
    Ok(capacity)
}

pub(crate) fn gpus(gpu_query: &GpuQuery) -> Vec<Gpu> {
    gpu_query.gpus.iter().map(|state| state.gpu.clone()).collect()
}

/// Returns the cores and GPUs that nobody is using now.
pub fn free_resources(gpu_query: &GpuQuery) -> FreeResources {
    let states = gpu_query.gpus.iter().zip(LeaseTable::read(&gpus(gpu_query)).holders);
    let free = states.filter(|(state, holder)| holder.is_none() && !state.is_in_use());
    FreeResources {
        cores: (sys::usable_cores().len() as u32).saturating_sub(sys::load().unwrap_or(0.0) as u32),
        gpus: free.map(|(state, _)| state.gpu.uuid.clone()).collect(),
    }
}

/// Expands a path from a host's settings. A relative path starts in the home folder.
pub fn expand(written: &str) -> PathBuf {
    let home = std::env::var_os("HOME").map(PathBuf::from).unwrap_or_else(|| "/".into());
    home.join(Path::new(written).strip_prefix("~").unwrap_or(written.as_ref()))
        .components()
        .collect()
}

/// Expands a path that starts in `folder` if it is relative. A part of the path may be a variable,
/// as in `$SCRATCH/runs`.
pub fn expand_in(
    written: &str,
    folder: &Path,
    environment: &Environment,
) -> Result<PathBuf, UserError> {
    let mut path = folder.to_owned();
    for (position, part) in written.split('/').enumerate() {
        match (position, part, part.strip_prefix('$')) {
            (0, "", _) => path.push("/"),
            (0, "~", _) => path = expand("~"),
            (_, _, None) => path.push(part),
            (_, _, Some(name)) => {
                let value =
                    environment.get(name.trim_matches(['{', '}'])).filter(|v| !v.is_empty());
                path.push(value.ok_or_else(|| {
                    UserError::new(
                        format!("{written} names {part}, which is not set"),
                        "write the path out",
                    )
                })?);
            }
        }
    }
    Ok(path.components().collect())
}
