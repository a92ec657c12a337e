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

pub fn gather(home: &Home, settings: &HostSettings, disk_path: PathBuf) -> HostInfo {
    let (found, mut faults) =
        gpu::query().map_or_else(|fault| (GpuQuery::default(), vec![fault]), |g| (g, vec![]));
    let (capacity, board) = (capacity(settings, &found), LeaseTable::read(&gpus(&found)));
    faults.extend(files::real_fs().disk_obstacle(&disk_path, capacity.disk));
    let report =
        os::agent_status(home).map_err(|error| faults.push(error.in_one_line())).ok().flatten();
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
