//! Queries the GPUs through `nvidia-smi`, since a static binary cannot load its library.

use std::process::Command;
use std::time::Duration;

use labq_core::gpu::Gpu;
use labq_core::text::printable;
use labq_core::units::Size;
use serde::{Deserialize, Serialize};

use crate::subprocess;

const PROGRAM: &str = "nvidia-smi";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The fields of the query for GPUs. The name comes last, since it may hold a comma.
const GPU_FIELDS: &str = "index,uuid,driver_version,memory.total,memory.used,utilization.gpu,name";
const PROCESS_FIELDS: &str = "gpu_uuid,pid,process_name";

/// Desktop programs that can show up among those that compute.
const DESKTOP: [&str; 7] =
    ["Xorg", "Xwayland", "gnome-", "kwin", "plasmashell", "nxnode", "snapd-desktop"];
/// More GPU memory than a desktop takes. In a container, memory is all that shows of other people's
/// work.
const DESKTOP_MEMORY: Size = Size(1536 << 20);

/// The driver's version and the state of each GPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuQuery {
    pub driver: Option<String>,
    #[serde(rename = "cards")]
    pub gpus: Vec<GpuState>,
}

/// One GPU and its current use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuState {
    #[serde(rename = "card")]
    pub gpu: Gpu,
    pub used: Option<Size>,
    /// How busy it is, in percent.
    pub utilization: Option<u32>,
    /// The processes that compute on it.
    pub pids: Vec<u32>,
}

impl GpuState {
    pub fn is_in_use(&self) -> bool {
        !self.pids.is_empty() || self.used.is_some_and(|used| used > DESKTOP_MEMORY)
    }
}

/// Returns whether `nvidia-smi` is on `PATH`.
pub fn is_installed() -> bool {
    which::which(PROGRAM).is_ok()
}

/// Lists the GPUs, or none if `nvidia-smi` is missing. An error says why the driver cannot be
/// trusted.
pub fn query() -> Result<GpuQuery, String> {
    if !is_installed() {
        return Ok(GpuQuery::default());
    }
    let listed = ask(format!("--query-gpu={GPU_FIELDS}"))?;
    // Some GPUs cannot list processes, and their memory has to tell.
    parse(&listed, &ask(format!("--query-compute-apps={PROCESS_FIELDS}")).unwrap_or_default())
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
        let rows = ask("--query-gpu=uuid,compute_cap".to_owned()).unwrap_or_default();
        for GpuState { gpu, .. } in &mut found.gpus {
            let cell = rows.lines().find_map(|row| row.strip_prefix(&gpu.uuid)?.strip_prefix(','));
            gpu.capability = cell.and_then(|cell| cell.trim().parse().ok());
        }
    }
    Ok(found)
}

fn ask(option: String) -> Result<String, String> {
    let mut command = Command::new(PROGRAM);
    command.args([&option, "--format=csv,noheader,nounits"]);
    match subprocess::ask(command, TIMEOUT) {
        Ok((status, text)) if status.success() => Ok(text),
        Ok((status, text)) => {
            let first_line = text.lines().find(|line| !line.trim().is_empty());
            Err(format!("{PROGRAM} fails: {}", first_line.map_or(status.to_string(), printable)))
        }
        Err(error) => Err(format!("{PROGRAM} fails: {error}")),
    }
}

/// Parses the lists of GPUs and of processes. A cell such as `[N/A]` is unknown, never zero.
pub fn parse(listed: &str, processes: &str) -> Result<GpuQuery, String> {
    let cells = |line: &str, fields| -> Vec<String> {
        line.splitn(fields, ',').map(|cell| printable(cell.trim())).collect()
    };
    let size = |cell: &str| cell.parse::<u32>().ok().map(|mib| Size(u64::from(mib) << 20));
    let mut found = GpuQuery::default();
    for line in listed.lines() {
        // Warnings come between the rows.
        if let [index, uuid, driver, total, used, utilization, name] = cells(line, 7).as_slice()
            && let Ok(index) = index.parse()
            && uuid.starts_with("GPU-")
        {
            let gpu = Gpu {
                index,
                uuid: uuid.clone(),
                name: name.clone(),
                memory: size(total),
                capability: None,
            };
            found.driver = Some(driver.clone());
            found.gpus.push(GpuState {
                gpu,
                used: size(used),
                utilization: utilization.parse().ok(),
                pids: Vec::new(),
            });
        }
    }
    for line in processes.lines() {
        let [uuid, pid, program] = &cells(line, 3)[..] else { continue };
        let program = program.rsplit('/').next().unwrap_or(program);
        if let Some(state) = found.gpus.iter_mut().find(|state| state.gpu.uuid == *uuid)
            && !DESKTOP.iter().any(|name| program.starts_with(name))
        {
            state.pids.push(pid.parse().unwrap_or(0));
        }
    }
    if found.gpus.is_empty() {
        let first_line = listed.lines().next().unwrap_or("");
        return Err(format!("{PROGRAM} lists no GPU: {}", printable(first_line)));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_in_use_by_its_processes_or_its_memory_but_not_by_a_desktop() {
        let listed = "WARNING: infoROM is corrupted at gpu 0000:01:00.0\n\
                     0, GPU-a, 535.1, 12288, 600, 3, NVIDIA TITAN V\n\
                     1, GPU-b, 535.1, 12288, 300, 0, NVIDIA TITAN V\n\
                     2, GPU-c, 535.1, 12288, 9000, [N/A], NVIDIA TITAN V\n\
                     3, GPU-d, 535.1, [N/A], [Insufficient Permissions], [N/A], Odd, Card\n";
        let processes =
            "GPU-a, 7, /usr/libexec/gnome-remote-desktop-daemon\nGPU-b, 8, [Not Found]\n";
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
