//! The load, the GPUs and the health of this machine and of lab machines.

use labq_core::config::RemoteTarget;
use labq_core::host::{Host, LOCAL_TARGET};
use labq_core::run::State;
use labq_core::text::{count, printable};
use labq_core::units::Size;
use labq_node::home::Home;
use labq_node::host_info::{self, GpuStatus, HostInfo};
use labq_node::sys;
use labq_ssh::{LogoutProbe, Ssh};
use serde_json::{Value as Json, json};

use crate::failure::Result;
use crate::project::Project;
use crate::ui;

/// What one machine has reported, or why it could not be asked.
pub struct MachineRow {
    pub target: String,
    pub name: String,
    pub info: labq_store::Result<HostInfo>,
    /// The result of the logout test, if that was run.
    pub logout_probe: Option<LogoutProbe>,
}

/// Whether to test that a process on each lab machine survives a logout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogoutTest {
    Run,
    Skip,
}

/// Asks the machines of all `targets` but clusters. The target `None` is this machine.
pub fn machines(
    project: &Project,
    targets: &[Option<RemoteTarget>],
    ssh: &Ssh,
    logout_test: LogoutTest,
) -> Result<Vec<MachineRow>> {
    let mut rows = Vec::new();
    if targets.iter().any(Option::is_none) {
        let info =
            host_info::gather(&Home::locate()?, &project.settings.local, project.root.clone());
        rows.push(MachineRow {
            target: LOCAL_TARGET.into(),
            name: sys::host_name(),
            info: Ok(info),
            logout_probe: None,
        });
    }
    let remote = targets.iter().flatten().filter(|target| target.cluster.is_none());
    let hosts: Vec<(&RemoteTarget, &Host)> =
        remote.flat_map(|target| target.hosts.iter().map(move |host| (target, host))).collect();
    let infos = ssh.query_host_info(
        &hosts.iter().map(|&(target, host)| (host, target.drive.as_ref())).collect::<Vec<_>>(),
    );
    let tested =
        hosts.iter().zip(&infos).filter(|(_, info)| logout_test == LogoutTest::Run && info.is_ok());
    let mut probes =
        ssh.probe_logout(&tested.map(|(&(_, host), _)| host).collect::<Vec<_>>()).into_iter();
    for ((target, host), info) in hosts.into_iter().zip(infos) {
        let logout_probe = if info.is_ok() { probes.next() } else { None };
        rows.push(MachineRow {
            target: target.name.clone(),
            name: host.name().to_owned(),
            info,
            logout_probe,
        });
    }
    Ok(rows)
}

impl MachineRow {
    /// Whether it is reachable and healthy, and was not found to end runs at logout.
    pub fn is_usable(&self) -> bool {
        !matches!(self.logout_probe, Some(LogoutProbe::Dies))
            && self.info.as_ref().is_ok_and(|info| info.faults.is_empty())
    }

    /// Returns the machine's own warnings, and those of the logout test.
    pub fn warnings(&self) -> Vec<String> {
        let logout_probe = match &self.logout_probe {
            Some(LogoutProbe::Dies) => Some(
                "a test process did not survive a disconnect, so runs would not; tell its admin"
                    .to_owned(),
            ),
            Some(LogoutProbe::Untested(why)) => Some(format!(
                "cannot promise that runs survive a disconnect: for a second connection, {why}"
            )),
            Some(LogoutProbe::Survives) | None => None,
        };
        self.info.iter().flat_map(|info| info.warnings.clone()).chain(logout_probe).collect()
    }

    pub fn to_json(&self) -> Json {
        let info = self.info.as_ref().ok();
        let gpu = |GpuStatus { state, holder, outsider }: &GpuStatus| {
            let kind = match (holder, state.is_in_use()) {
                (Some(_), _) => "leased",
                (None, true) => "outside",
                (None, false) => "free",
            };
            json!({
                "index": state.gpu.index, "uuid": state.gpu.uuid, "model": state.gpu.name,
                "memory": state.gpu.memory, "memory_used": state.used, "utilization": state.utilization,
                "state": kind,
                "holder": holder.as_ref().map(|holder| &holder.person).or(outsider.as_ref()),
                "since": holder.as_ref().and_then(|holder| holder.since),
            })
        };
        let (state, cause) = match &self.info {
            Ok(info) if info.faults.is_empty() => ("ok", None),
            Ok(info) => ("unhealthy", Some(info.faults.join("; "))),
            Err(error) => ("unreachable", Some(error.in_one_line())),
        };
        let survives =
            self.logout_probe.as_ref().filter(|s| !matches!(s, LogoutProbe::Untested(_)));
        json!({
            "target": self.target, "name": self.name, "state": state, "cause": cause,
            "cores": info.map(|info| info.cores), "load": info.and_then(|info| info.load),
            "memory": info.map(|info| info.memory), "memory_free": info.and_then(|info| info.free_memory),
            "disk": info.map(|info| info.disk_path.to_string_lossy()),
            "disk_free": info.and_then(|info| info.disk).map(|disk| disk.free),
            "driver": info.and_then(|info| info.driver.as_ref()),
            "gpus": info.iter().flat_map(|info| &info.gpus).map(gpu).collect::<Vec<_>>(),
            "waiting": info.map_or(&[][..], |info| &info.waiting),
            "warnings": self.warnings(),
            "survives_logout": survives.map(|logout_probe| matches!(logout_probe, LogoutProbe::Survives)),
        })
    }
}

/// Sums up a machine's cores, load, memory, disk and driver in one line.
pub fn vitals(info: &HostInfo) -> String {
    let HostInfo { cores, load, memory, free_memory, disk, driver, .. } = info;
    let parts = [
        Some(count(*cores, "core")),
        load.map(|load| format!("load {load:.1}")),
        Some(free_memory.map_or(format!("{memory} of memory"), |free| {
            format!("{free} of {memory} memory free")
        })),
        disk.map(|disk| format!("{} of disk free", disk.free)),
        driver.as_ref().map(|driver| format!("driver {}", printable(driver))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Returns a GPU's used and total memory, such as `2G of 24G`.
pub fn gpu_memory(GpuStatus { state, .. }: &GpuStatus) -> String {
    let size = |size: Option<Size>| size.map_or("?".to_owned(), |size| size.to_string());
    format!("{} of {}", size(state.used), size(state.gpu.memory))
}

/// Says who holds a GPU, or that it is free.
pub fn gpu_holder(gpu: &GpuStatus) -> String {
    match (&gpu.holder, &gpu.outsider) {
        (Some(holder), _) => {
            let since = holder.since.map(|since| format!(" for {}", ui::age(since)));
            format!("{}{}", printable(&holder.person), since.unwrap_or_default())
        }
        (None, _) if gpu.is_free() => ui::paint(ui::state_style(State::Done), "free"),
        (None, Some(user)) => format!("{}, outside labq", printable(user)),
        (None, None) => "in use outside labq".to_owned(),
    }
}
