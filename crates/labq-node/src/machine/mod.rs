//! What this machine has, and what is left of it.

pub mod kerberos;
pub mod logind;

use std::path::{Path, PathBuf};

use labq_core::budget::FreeResources;
use labq_core::budget::{Capacity, DiskLimit, DiskSpace};
use labq_core::gpu::{Gpu, Waiter};
use labq_core::host::HostSettings;
use labq_core::units::Size;
use labq_store::files;
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::gpu::{self, GpuQuery, GpuState, LeaseHolder, LeaseTable};
use crate::home::Home;
use crate::{client, sys};
use labq_core::UserError;

pub fn capacity(settings: &HostSettings, found: &GpuQuery) -> Capacity {
    let mut cores = sys::usable_cores();
    cores.truncate(settings.cpus.map_or(usize::MAX, |cpus| cpus as usize));
    let usual = DiskLimit::default();
    Capacity {
        cores,
        memory: settings.memory.unwrap_or_else(|| Size(sys::usable_memory())),
        slots: settings.slots,
        gpus: gpus(found),
        driver: found.driver.clone(),
        barred: Default::default(),
        disk: DiskLimit {
            percent: settings.max_full.unwrap_or(usual.percent),
            ample: settings.ample_space.unwrap_or(usual.ample),
        },
    }
}

fn gpus(found: &GpuQuery) -> Vec<Gpu> {
    found.gpus.iter().map(|state| state.gpu.clone()).collect()
}

pub fn room(found: &GpuQuery) -> FreeResources {
    let states = found.gpus.iter().zip(LeaseTable::read(&gpus(found)).holders);
    let free = states.filter(|(state, holder)| holder.is_none() && !state.is_in_use());
    FreeResources {
        cores: (sys::usable_cores().len() as u32).saturating_sub(sys::load().unwrap_or(0.0) as u32),
        gpus: free.map(|(state, _)| state.gpu.uuid.clone()).collect(),
    }
}

/// Why no run may start on the disk under a path, if that is so.
pub fn disk_obstacle(path: &Path, limit: DiskLimit) -> Option<String> {
    let space = files::space(path).filter(|&space| !limit.allows(space))?;
    Some(format!(
        "the disk with {} is {}% full, over the limit of {}%, with {} left; free some space, or \
         raise the target's `max_full` and submit again",
        path.display(),
        space.percent_full(),
        limit.percent,
        space.free
    ))
}

/// A path from a host's settings. One that is not absolute starts in the home folder.
pub fn expand(written: &str) -> PathBuf {
    let home = std::env::var_os("HOME").map(PathBuf::from).unwrap_or_else(|| "/".into());
    home.join(Path::new(written).strip_prefix("~").unwrap_or(written.as_ref()))
        .components()
        .collect()
}

/// The same from another folder. A part of the path may be a variable, as in `$SCRATCH/runs`.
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

/// A machine as `labq hosts` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostInfo {
    pub cores: u32,
    pub load: Option<f64>,
    pub memory: Size,
    pub free_memory: Option<Size>,
    pub disk_path: PathBuf,
    pub disk: Option<DiskSpace>,
    pub driver: Option<String>,
    pub gpus: Vec<GpuStatus>,
    /// The people who wait for a card.
    pub waiting: Vec<String>,
    /// This account's runs.
    pub running: u32,
    pub queued: u32,
    /// Why it takes no runs, or none that need a GPU.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GpuStatus {
    pub state: GpuState,
    pub holder: Option<LeaseHolder>,
    /// Whose process it is, where the card is in use outside labq and that can be seen.
    pub outsider: Option<String>,
}

impl GpuStatus {
    pub fn is_free(&self) -> bool {
        self.holder.is_none() && !self.state.is_in_use()
    }
}

pub fn outlook(home: &Home, settings: &HostSettings, disk_path: PathBuf) -> HostInfo {
    let (found, mut faults) =
        gpu::query().map_or_else(|fault| (GpuQuery::default(), vec![fault]), |g| (g, vec![]));
    let (capacity, board) = (capacity(settings, &found), LeaseTable::read(&gpus(&found)));
    faults.extend(disk_obstacle(&disk_path, capacity.disk));
    let report =
        client::status(home).map_err(|error| faults.push(error.in_one_line())).ok().flatten();
    let submissions = report.iter().flat_map(|report| &report.submissions);
    let describe = |(state, holder): (GpuState, Option<LeaseHolder>)| {
        let pid = state.pids.first().filter(|_| holder.is_none());
        GpuStatus { outsider: pid.and_then(|&pid| sys::owner_of(pid)), state, holder }
    };
    let mut waiting: Vec<String> =
        board.waiters.into_iter().map(|Waiter { person, .. }| person).collect();
    waiting.sort();
    waiting.dedup();
    HostInfo {
        cores: capacity.cores.len() as u32,
        load: sys::load(),
        memory: capacity.memory,
        free_memory: sys::free_memory().map(Size),
        disk: files::space(&disk_path),
        disk_path,
        driver: found.driver,
        gpus: found.gpus.into_iter().zip(board.holders).map(describe).collect(),
        waiting,
        running: submissions.clone().map(|submission| submission.running).sum(),
        queued: submissions.map(|submission| submission.queued).sum(),
        faults,
        warnings: logind::Policy::read().warnings(),
    }
}
