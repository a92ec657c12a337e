//! What `labq hosts` shows of this machine.

use std::path::PathBuf;

use labq_core::budget::DiskSpace;
use labq_core::gpu::Waiter;
use labq_core::host::HostSettings;
use labq_core::units::Size;
use labq_store::files;
use serde::{Deserialize, Serialize};

use crate::gpu::{self, GpuQuery, GpuState, LeaseHolder, LeaseTable};
use crate::home::Home;
use crate::machine::{capacity, gpus, logind};
use crate::{os, sys};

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
    /// The people who wait for a GPU.
    pub waiting: Vec<String>,
    /// How many of this account's runs are running.
    pub running: u32,
    pub queued: u32,
    /// Why the machine takes no runs, or none that need a GPU.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
}

/// One GPU, and who is using it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GpuStatus {
    pub state: GpuState,
    pub holder: Option<LeaseHolder>,
    /// The owner of the process that uses the GPU outside labq, if that can be seen.
    pub outsider: Option<String>,
}

impl GpuStatus {
    pub fn is_free(&self) -> bool {
        self.holder.is_none() && !self.state.is_in_use()
    }
}

/// Collects the information about this machine. `disk_path` chooses the disk to report on.
pub fn gather(home: &Home, settings: &HostSettings, disk_path: PathBuf) -> HostInfo {
    let (gpu_query, mut faults) = match gpu::query() {
        Ok(gpu_query) => (gpu_query, Vec::new()),
        Err(fault) => (GpuQuery::default(), vec![fault]),
    };
    let capacity = capacity(settings, &gpu_query);
    let leases = LeaseTable::read(&gpus(&gpu_query));
    faults.extend(files::real_fs().disk_obstacle(&disk_path, capacity.disk));
    let report = match os::agent_status(home) {
        Ok(report) => report,
        Err(error) => {
            faults.push(error.in_one_line());
            None
        }
    };
    let submissions = report.iter().flat_map(|report| &report.submissions);
    let describe = |(state, holder): (GpuState, Option<LeaseHolder>)| {
        let pid = if holder.is_none() { state.pids.first() } else { None };
        GpuStatus { outsider: pid.and_then(|&pid| sys::owner_of(pid)), state, holder }
    };
    let mut waiting: Vec<String> =
        leases.waiters.into_iter().map(|Waiter { person, .. }| person).collect();
    waiting.sort();
    waiting.dedup();
    HostInfo {
        cores: capacity.cores.len() as u32,
        load: sys::load(),
        memory: capacity.memory,
        free_memory: sys::free_memory().map(Size),
        disk: files::space(&disk_path),
        disk_path,
        driver: gpu_query.driver,
        gpus: gpu_query.gpus.into_iter().zip(leases.holders).map(describe).collect(),
        waiting,
        running: submissions.clone().map(|submission| submission.running).sum(),
        queued: submissions.map(|submission| submission.queued).sum(),
        faults,
        warnings: [gpu_query.unusable, logind::Policy::read().warnings()].concat(),
    }
}
