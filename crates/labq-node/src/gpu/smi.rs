//! What `nvidia-smi` says. Its library cannot be loaded by a static binary.

use std::process::Command;
use std::time::Duration;

use labq_core::gpu::Card;
use labq_core::text::printable;
use labq_core::units::Size;
use serde::{Deserialize, Serialize};

use crate::subprocess;

const PROGRAM: &str = "nvidia-smi";
const PATIENCE: Duration = Duration::from_secs(10);
/// The name comes last, since it may hold a comma.
const CARD_FIELDS: &str = "index,uuid,driver_version,memory.total,memory.used,utilization.gpu,name";
const PROCESS_FIELDS: &str = "gpu_uuid,pid,process_name";

/// Desktop programs that can show up among those that compute.
const DESKTOP: [&str; 7] =
    ["Xorg", "Xwayland", "gnome-", "kwin", "plasmashell", "nxnode", "snapd-desktop"];
/// More than a desktop takes. In a container, memory is all that shows of other people's work.
const DESKTOP_MEMORY: Size = Size(1536 << 20);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpus {
    pub driver: Option<String>,
    pub cards: Vec<CardState>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CardState {
    pub card: Card,
    pub used: Option<Size>,
    /// In percent.
    pub utilization: Option<u32>,
    /// The processes that compute on it.
    pub pids: Vec<u32>,
}

impl CardState {
    pub fn is_in_use(&self) -> bool {
        !self.pids.is_empty() || self.used.is_some_and(|used| used > DESKTOP_MEMORY)
    }
}

pub fn is_installed() -> bool {
    which::which(PROGRAM).is_ok()
}

/// No cards without the program. An error says why the driver cannot be trusted.
pub fn query() -> Result<Gpus, String> {
    if !is_installed() {
        return Ok(Gpus::default());
    }
    let cards = ask(format!("--query-gpu={CARD_FIELDS}"))?;
    // Some cards cannot list processes, and their memory has to tell.
    parse(&cards, &ask(format!("--query-compute-apps={PROCESS_FIELDS}")).unwrap_or_default())
}

/// With the capabilities. They have a query of their own, since a driver before 510 fails it.
pub fn query_in_full() -> Result<Gpus, String> {
    let mut gpus = query()?;
    if !gpus.cards.is_empty() {
        let rows = ask("--query-gpu=uuid,compute_cap".to_owned()).unwrap_or_default();
        for CardState { card, .. } in &mut gpus.cards {
            let cell = rows.lines().find_map(|row| row.strip_prefix(&card.uuid)?.strip_prefix(','));
            card.capability = cell.and_then(|cell| cell.trim().parse().ok());
        }
    }
    Ok(gpus)
}

fn ask(option: String) -> Result<String, String> {
    let mut command = Command::new(PROGRAM);
    command.args([&option, "--format=csv,noheader,nounits"]);
    match subprocess::ask(command, PATIENCE) {
        Ok((status, text)) if status.success() => Ok(text),
        Ok((status, text)) => {
            let said = text.lines().find(|line| !line.trim().is_empty());
            Err(format!("{PROGRAM} fails: {}", said.map_or(status.to_string(), printable)))
        }
        Err(error) => Err(format!("{PROGRAM} fails: {error}")),
    }
}

/// A cell such as `[N/A]` is unknown, never zero.
pub fn parse(cards: &str, processes: &str) -> Result<Gpus, String> {
    let cells = |line: &str, fields| -> Vec<String> {
        line.splitn(fields, ',').map(|cell| printable(cell.trim())).collect()
    };
    let size = |cell: &str| cell.parse::<u32>().ok().map(|mib| Size(u64::from(mib) << 20));
    let mut gpus = Gpus::default();
    for line in cards.lines() {
        // Warnings come between the rows.
        if let [index, uuid, driver, total, used, utilization, name] = cells(line, 7).as_slice()
            && let Ok(index) = index.parse()
            && uuid.starts_with("GPU-")
        {
            let (uuid, name, memory) = (uuid.clone(), name.clone(), size(total));
            let card = Card { index, uuid, name, memory, capability: None };
            gpus.driver = Some(driver.clone());
            gpus.cards.push(CardState {
                card,
                used: size(used),
                utilization: utilization.parse().ok(),
                pids: Vec::new(),
            });
        }
    }
    for line in processes.lines() {
        let [uuid, pid, program] = &cells(line, 3)[..] else { continue };
        let program = program.rsplit('/').next().unwrap_or(program);
        if let Some(state) = gpus.cards.iter_mut().find(|state| state.card.uuid == *uuid)
            && !DESKTOP.iter().any(|name| program.starts_with(name))
        {
            state.pids.push(pid.parse().unwrap_or(0));
        }
    }
    match gpus.cards.is_empty() {
        true => Err(format!(
            "{PROGRAM} lists no card: {}",
            printable(cards.lines().next().unwrap_or(""))
        )),
        false => Ok(gpus),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_in_use_by_its_processes_or_its_memory_but_not_by_a_desktop() {
        let cards = "WARNING: infoROM is corrupted at gpu 0000:01:00.0\n\
                     0, GPU-a, 535.1, 12288, 600, 3, NVIDIA TITAN V\n\
                     1, GPU-b, 535.1, 12288, 300, 0, NVIDIA TITAN V\n\
                     2, GPU-c, 535.1, 12288, 9000, [N/A], NVIDIA TITAN V\n\
                     3, GPU-d, 535.1, [N/A], [Insufficient Permissions], [N/A], Odd, Card\n";
        let processes =
            "GPU-a, 7, /usr/libexec/gnome-remote-desktop-daemon\nGPU-b, 8, [Not Found]\n";
        let gpus = parse(cards, processes).unwrap();
        let in_use: Vec<bool> = gpus.cards.iter().map(CardState::is_in_use).collect();
        assert_eq!(in_use, [false, true, true, false]);
        assert_eq!(
            (gpus.cards[3].card.name.as_str(), gpus.cards[3].card.memory),
            ("Odd, Card", None)
        );
        assert!(parse("No devices were found\n", "").is_err());
    }
}
