//! Queries the GPUs through `nvidia-smi`, since a static binary cannot load its library.

use std::process::{Command, ExitStatus};
use std::time::Duration;

use labq_core::gpu::Gpu;
use labq_core::text::printable;
use labq_core::units::Size;
use serde::{Deserialize, Serialize};

use crate::{subprocess, sys};

const PROGRAM: &str = "nvidia-smi";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The fields of the query for GPUs. The name comes last, since it may hold a comma.
const GPU_FIELDS: &str = "index,uuid,driver_version,memory.total,memory.used,utilization.gpu,\
                          compute_mode,mig.mode.current,name";
const PROCESS_FIELDS: &str = "gpu_uuid,pid,used_memory,process_name";
/// What `nvidia-smi` says of a GPU that has fallen off the bus.
const NO_HANDLE: &str = "Unable to determine the device handle";
const NO_FIELD: &str = "not a valid field";
const MOST_GPUS: u32 = 64;

/// Desktop programs that can show up among those that compute.
const DESKTOP: [&str; 10] = [
    "Xorg",
    "Xwayland",
    "gnome-",
    "kwin",
    "plasmashell",
    "nxnode",
    "snapd-desktop",
    "nautilus",
    "firefox",
    "chrome",
];
/// The argument of the process that draws for Chromium, and so for VS Code and Slack.
const BROWSER_PROCESS: &str = "--type=gpu-process";
/// The server of CUDA's Multi-Process Service, which stays when its clients have gone. Before Volta,
/// it is all that shows of their work.
const MPS_SERVER: &str = "nvidia-cuda-mps";

/// A desktop's drawing is not listed, and nor is other people's work in a container. So memory that
/// no listed process has is taken for a desktop's, up to this much.
const DESKTOP_MEMORY: Size = Size(1536 << 20);
/// On an idle GPU, the limit is a third of its memory, up to this much.
const IDLE_DESKTOP_MEMORY: Size = Size(4 << 30);
/// A GPU is idle below this utilization, in percent.
const IDLE: u32 = 30;

/// The driver's version and the state of each GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuQuery {
    pub driver: Option<String>,
    /// The GPUs that can be leased.
    #[serde(rename = "cards")]
    pub gpus: Vec<GpuState>,
    /// What is wrong with each of the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unusable: Vec<String>,
}

/// One GPU and its current use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuState {
    #[serde(rename = "card")]
    pub gpu: Gpu,
    pub used: Option<Size>,
    /// The part of `used` that listed desktop programs have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by_desktop: Option<Size>,
    /// How busy it is, in percent.
    pub utilization: Option<u32>,
    /// The processes that compute on it.
    pub pids: Vec<u32>,
}

impl GpuState {
    pub fn is_in_use(&self) -> bool {
        let bytes = |size: Option<Size>| size.map_or(0, |size| size.0);
        let mut limit = DESKTOP_MEMORY.0;
        if self.is_idle() {
            limit = (bytes(self.gpu.memory) / 3).clamp(limit, IDLE_DESKTOP_MEMORY.0);
        }
        !self.pids.is_empty()
            || bytes(self.used).saturating_sub(bytes(self.used_by_desktop)) > limit
    }

    fn is_idle(&self) -> bool {
        self.utilization.is_some_and(|percent| percent < IDLE)
    }

    fn add_process(&mut self, pid: u32, memory: Option<Size>, command: &str) {
        let program = command.split(" -").next().and_then(|path| path.rsplit('/').next());
        let is_named = |name: &str| program.is_some_and(|program| program.starts_with(name));
        if DESKTOP.into_iter().any(is_named) || command.contains(BROWSER_PROCESS) {
            let both = [self.used_by_desktop, memory].into_iter().flatten();
            self.used_by_desktop = both.reduce(|a, b| Size(a.0.saturating_add(b.0)));
        } else if !is_named(MPS_SERVER) || self.utilization.is_some_and(|percent| percent >= IDLE) {
            self.pids.push(pid);
        }
    }
}

/// Returns whether `nvidia-smi` is on `PATH`.
pub fn is_installed() -> bool {
    which::which(PROGRAM).is_ok()
}

/// Lists the GPUs, or none if `nvidia-smi` is missing. An error says why none can be used.
pub fn query() -> Result<GpuQuery, String> {
    if !is_installed() {
        return Ok(GpuQuery::default());
    }
    // A driver before 450 knows no MIG, and fails the whole query. Another field takes its place.
    let without_mig = GPU_FIELDS.replace("mig.mode.current", "compute_mode");
    let listed = match ask(&format!("--query-gpu={GPU_FIELDS}")) {
        Err(fault) if fault.contains(NO_FIELD) => ask(&format!("--query-gpu={without_mig}")),
        answer => answer,
    };
    // Some GPUs cannot list processes, and their memory has to tell.
    parse(&listed?, &ask(&format!("--query-compute-apps={PROCESS_FIELDS}")).unwrap_or_default())
}

/// Lists the GPUs that Slurm has named for this process.
pub fn visible() -> Vec<Gpu> {
    let list = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let is_named =
        |gpu: &Gpu| list.split(',').any(|it| it == gpu.uuid || it.parse() == Ok(gpu.index));
    query().unwrap_or_default().gpus.into_iter().map(|state| state.gpu).filter(is_named).collect()
}

/// Lists the GPUs with their compute capabilities. Those have a query of their own, since a driver
/// before 510 fails it.
pub fn query_in_full() -> Result<GpuQuery, String> {
    let mut found = query()?;
    if !found.gpus.is_empty() {
        let rows = ask("--query-gpu=uuid,compute_cap").unwrap_or_default();
        for GpuState { gpu, .. } in &mut found.gpus {
            let cell = rows.lines().find_map(|row| row.strip_prefix(&gpu.uuid)?.strip_prefix(','));
            gpu.capability = cell.and_then(|cell| cell.trim().parse().ok());
        }
    }
    Ok(found)
}

/// Returns the rows of a query, with any complaints about single GPUs between them.
fn ask(query: &str) -> Result<String, String> {
    match call(query, None)? {
        (status, text) if status.success() => Ok(text),
        (_, text) if text.contains(NO_HANDLE) => ask_each(query),
        // A warning, as of a corrupted infoROM, also sets the exit code.
        (_, text) if text.contains("GPU-") => Ok(text),
        (status, text) => {
            let first_line = text.lines().find(|line| !line.trim().is_empty());
            Err(format!("{PROGRAM} fails: {}", first_line.map_or(status.to_string(), printable)))
        }
    }
}

/// Asks about one GPU at a time, since a lost GPU fails a query about all.
fn ask_each(query: &str) -> Result<String, String> {
    let (mut all, mut absent) = (String::new(), Vec::new());
    for index in 0..MOST_GPUS {
        let (status, text) = call(query, Some(index))?;
        if text.contains(NO_FIELD) {
            return Err(format!("{PROGRAM} fails: {}", printable(text.trim())));
        } else if !status.success() && !text.contains(NO_HANDLE) {
            // This is past the last GPU, unless another follows.
            absent.push(index);
            if absent.len() > 2 {
                break;
            }
            continue;
        }
        all.extend(absent.drain(..).map(|index| format!("{NO_HANDLE} for GPU{index}\n")));
        all += &text;
    }
    Ok(all)
}

fn call(query: &str, index: Option<u32>) -> Result<(ExitStatus, String), String> {
    let mut command = Command::new(PROGRAM);
    command.args([query, "--format=csv,noheader,nounits"]);
    command.args(index.map(|index| format!("--id={index}")));
    subprocess::ask(command, TIMEOUT).map_err(|error| format!("{PROGRAM} fails: {error}"))
}

/// Parses the lists of GPUs and of processes. A cell such as `[N/A]` is unknown, never zero.
pub fn parse(listed: &str, processes: &str) -> Result<GpuQuery, String> {
    let cells = |line: &str, fields| -> Vec<String> {
        line.splitn(fields, ',').map(|cell| printable(cell.trim())).collect()
    };
    let size = |cell: &str| cell.parse::<u32>().ok().map(|mib| Size(u64::from(mib) << 20));
    let (mut found, mut answering) = (GpuQuery::default(), 0);
    for line in listed.lines() {
        if line.contains(NO_HANDLE) {
            found.unusable.push(format!("a GPU does not answer ({})", printable(line.trim())));
        }
        // Warnings come between the rows.
        let row = cells(line, 9);
        let [index, uuid, driver, total, used, utilization, mode, mig, name] = &row[..] else {
            continue;
        };
        let Ok(index) = index.parse() else { continue };
        if row.iter().any(|cell| is_lost(cell)) || total == "[Unknown Error]" {
            found.unusable.push(format!("GPU {index} does not answer"));
            continue;
        }
        let needs_uuid = index != answering;
        answering += 1;
        if mode == "Prohibited" {
            found.unusable.push(format!("GPU {index} is in the compute mode Prohibited"));
        } else if mig == "Enabled" {
            found.unusable.push(format!("GPU {index} is split by MIG"));
        } else if uuid.starts_with("GPU-") {
            // A GPU without memory of its own, such as the GB10, uses the machine's.
            let is_unified = ["[N/A]", "[Not Supported]"].contains(&total.as_str());
            let memory = if is_unified { Some(Size(sys::usable_memory())) } else { size(total) };
            let (uuid, name) = (uuid.clone(), name.clone());
            found.driver = Some(driver.clone());
            let is_exclusive = mode.starts_with("Exclusive");
            found.gpus.push(GpuState {
                gpu: Gpu { index, uuid, name, memory, capability: None, needs_uuid, is_exclusive },
                used: size(used),
                used_by_desktop: None,
                utilization: utilization.parse().ok(),
                pids: Vec::new(),
            });
        }
    }
    for line in processes.lines() {
        let [uuid, pid, memory, command] = &cells(line, 4)[..] else { continue };
        if let Some(state) = found.gpus.iter_mut().find(|state| state.gpu.uuid == *uuid) {
            state.add_process(pid.parse().unwrap_or(0), size(memory), command);
        }
    }
    match (found.gpus.is_empty(), found.unusable.is_empty()) {
        (false, _) => Ok(found),
        (true, false) => Err(format!("no GPU can be used: {}", found.unusable.join("; "))),
        (true, true) => {
            let first_line = listed.lines().next().unwrap_or("");
            Err(format!("{PROGRAM} lists no GPU: {}", printable(first_line)))
        }
    }
}

fn is_lost(cell: &str) -> bool {
    ["[GPU is lost]", "[GPU requires reset]"].contains(&cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_in_use_by_its_processes_or_its_memory_but_not_by_a_desktop() {
        let listed = "WARNING: infoROM is corrupted at gpu 0000:01:00.0\n\
                     0, GPU-a, 535.1, 12288, 600, 3, Default, [N/A], NVIDIA TITAN V\n\
                     1, GPU-b, 535.1, 12288, 300, 0, Default, [N/A], NVIDIA TITAN V\n\
                     2, GPU-c, 535.1, 12288, 9000, [N/A], Default, [N/A], NVIDIA TITAN V\n\
                     3, GPU-d, 535.1, [Insufficient Permissions], [N/A], [N/A], Default, [N/A], Odd, Card\n";
        let processes = "GPU-a, 7, 90, /usr/libexec/gnome-remote-desktop-daemon\nGPU-b, 8, [N/A], [Not Found]\n";
        let found = parse(listed, processes).unwrap();
        let in_use: Vec<bool> = found.gpus.iter().map(GpuState::is_in_use).collect();
        assert_eq!(in_use, [false, true, true, false]);
        assert_eq!(
            (found.gpus[3].gpu.name.as_str(), found.gpus[3].gpu.memory),
            ("Odd, Card", None)
        );
        assert!(parse("No devices were found\n", "").is_err());
    }
}
