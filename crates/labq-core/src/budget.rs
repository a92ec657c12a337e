//! Sharing one machine's cores and memory between runs.
//!
//! A run that names its `cpus` gets that many cores to itself among such runs. One that names
//! none counts as one core when deciding whether there is room, and then spreads over its share
//! of the cores that nobody has reserved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::gpu::Gpu;
use crate::job::{Job, Resources};
use crate::text::{count, first_few};
use crate::units::Size;

/// What runs may use on a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub cores: Vec<u32>,
    pub memory: Size,
    /// The most runs at once, over all submissions.
    pub slots: Option<u32>,
    /// Empty also where no job asked.
    #[serde(rename = "cards")]
    pub gpus: Vec<Gpu>,
    #[serde(default)]
    pub driver: Option<String>,
    /// By job: the UUIDs of the cards that its torch cannot use.
    #[serde(default)]
    pub barred: BTreeMap<String, Vec<String>>,
    pub disk: DiskLimit,
}

/// How full a disk may be when a run starts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DiskLimit {
    pub percent: u32,
    /// With this much free, the percentage does not matter.
    pub ample: Size,
}

impl Default for DiskLimit {
    fn default() -> Self {
        Self { percent: 90, ample: Size(20 << 30) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DiskSpace {
    pub used: Size,
    pub free: Size,
}

impl DiskSpace {
    /// As `df` has it, without the blocks that are kept for root.
    pub fn percent_full(self) -> u32 {
        let (used, free) = (u128::from(self.used.0), u128::from(self.free.0));
        (100 * used).div_ceil((used + free).max(1)) as u32
    }
}

impl DiskLimit {
    pub fn allows(self, space: DiskSpace) -> bool {
        space.percent_full() <= self.percent || space.free >= self.ample
    }
}

/// What nobody uses on a machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FreeResources {
    pub cores: u32,
    /// UUIDs.
    #[serde(rename = "cards")]
    pub gpus: Vec<String>,
}

/// What one running attempt has been given.
#[derive(Debug, Clone, PartialEq)]
pub struct Reservation {
    pub cores: Vec<u32>,
    pub resources: Resources,
}

/// A run that wants to start.
#[derive(Debug, Clone, Copy)]
pub struct ResourceRequest {
    pub resources: Resources,
    /// The number of runs at once that the user asked for, which may exceed the cores.
    pub slots: Option<u32>,
    /// How many runs would go at once if there were room for all.
    pub contenders: u32,
    /// The position among the cores from which it would rather have its own.
    pub first_core: usize,
}

impl Capacity {
    /// Refuses a job that could never start here. `machine` is how the refusal names it.
    pub fn check(&self, job: &Job, machine: &str) -> Result<(), UserError> {
        let refuse = |asked: String, have: String, key: &str| {
            UserError::new(
                format!("{} asks for {asked}, and {machine} has {have} to give", job.name),
                format!("lower the job's `{key}`, or pass --{key}"),
            )
        };
        match job.resources {
            Resources { cpus: Some(cpus), .. } if cpus as usize > self.cores.len() => {
                Err(refuse(count(cpus, "core"), self.cores.len().to_string(), "cpus"))
            }
            Resources { memory: Some(memory), .. } if memory > self.memory => {
                Err(refuse(format!("{memory} of memory"), self.memory.to_string(), "memory"))
            }
            _ if self.gpus_for(job).count() < job.gpu.among(&self.gpus) as usize => {
                let describe = |gpu: &Gpu| match gpu.memory {
                    Some(memory) => format!("{} ({memory})", gpu.name),
                    None => gpu.name.clone(),
                };
                let have = Some(first_few(self.gpus.iter().map(describe), 4))
                    .filter(|all| !all.is_empty());
                Err(UserError::new(
                    format!(
                        "{} asks for {}, and {machine} has {}",
                        job.name,
                        job.gpu.describe(job.gpu.among(&self.gpus)),
                        have.as_deref().unwrap_or("none")
                    ),
                    "ask for less in `gpus`, `gpu_model` or `gpu_memory`, or run it elsewhere with --on",
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn fits(&self, job: &Job) -> bool {
        self.check(job, "").is_ok()
    }

    pub fn gpus_for<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Gpu> {
        let barred = self.barred.get(&job.name).map_or(&[][..], Vec::as_slice);
        self.gpus.iter().filter(|gpu| job.gpu.accepts(gpu) && !barred.contains(&gpu.uuid))
    }

    /// How many runs of a job fit side by side: into `room`, or else into the whole machine.
    pub fn width(&self, job: &Job, room: Option<&FreeResources>) -> u32 {
        let gpus_each = job.gpu.among(&self.gpus);
        let gpus = self.gpus_for(job).filter(|gpu| room.is_none_or(|r| r.gpus.contains(&gpu.uuid)));
        let by_gpus = (gpus.count() as u32).checked_div(gpus_each);
        let cores = self.cores.len() as u32;
        let cores = room.filter(|_| gpus_each == 0).map_or(cores, |room| room.cores.min(cores));
        let by_cores = match job.resources.cpus {
            Some(cpus) => cores.checked_div(cpus),
            None => Some(cores).filter(|_| gpus_each == 0),
        };
        let by_memory = job.resources.memory.and_then(|memory| self.memory.0.checked_div(memory.0));
        let by_memory = by_memory.map(|runs| runs.try_into().unwrap_or(u32::MAX));
        [by_gpus, by_cores, by_memory, self.slots].into_iter().flatten().min().unwrap_or(0)
    }

    /// The cores for a run, or `None` while there is no room for it beside `holds`.
    pub fn place(&self, request: ResourceRequest, holds: &[&Reservation]) -> Option<Vec<u32>> {
        let memory = |resources: &Resources| resources.memory.map_or(0, |size| size.0);
        let used_memory =
            holds.iter().map(|hold| memory(&hold.resources)).fold(0, u64::saturating_add);
        if used_memory.saturating_add(memory(&request.resources)) > self.memory.0
            || self.slots.is_some_and(|slots| holds.len() >= slots as usize)
        {
            return None;
        }

        let mut open = self.unreserved_by_load(holds, request.first_core);
        let flexible = holds
            .iter()
            .filter(|hold| hold.resources.cpus.is_none())
            .filter(|hold| hold.cores.iter().any(|core| self.cores.contains(core)))
            .count();
        let share = match request.resources.cpus {
            Some(cpus) => (cpus as usize + flexible <= open.len()).then_some(cpus as usize)?,
            None => {
                let slots = request.slots.or(self.slots).unwrap_or(0) as usize;
                if open.is_empty() || flexible >= open.len().max(slots) {
                    return None;
                }
                let by_memory = self.memory.0.checked_div(memory(&request.resources));
                let at_once = [request.slots, self.slots]
                    .into_iter()
                    .flatten()
                    .map(u64::from)
                    .chain(by_memory)
                    .fold(u64::from(request.contenders), u64::min);
                (open.len() / (at_once as usize).max(flexible + 1)).max(1)
            }
        };
        open.truncate(share);
        open.sort_unstable();
        Some(open)
    }

    fn unreserved_by_load(&self, holds: &[&Reservation], first: usize) -> Vec<u32> {
        let mut users: Vec<(u32, Option<u32>)> = self.cores.iter().map(|&c| (c, Some(0))).collect();
        for hold in holds {
            for core in &hold.cores {
                if let Ok(position) = users.binary_search_by_key(core, |&(core, _)| core) {
                    let load = &mut users[position].1;
                    *load = load.filter(|_| hold.resources.cpus.is_none()).map(|load| load + 1);
                }
            }
        }
        users.rotate_left(first.min(self.cores.len()));
        users.retain(|(_, load)| load.is_some());
        users.sort_by_key(|&(_, load)| load);
        users.into_iter().map(|(core, _)| core).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Capacity {
        crate::samples::machine(8)
    }

    /// The cores of each run that starts when `contenders` equal runs wait.
    fn fill(resources: Resources, slots: Option<u32>, contenders: u32) -> Vec<Vec<u32>> {
        let mut holds: Vec<Reservation> = Vec::new();
        while holds.len() < contenders.min(slots.unwrap_or(u32::MAX)) as usize {
            let request = ResourceRequest { resources, slots, contenders, first_core: 0 };
            match machine().place(request, &holds.iter().collect::<Vec<_>>()) {
                Some(cores) => holds.push(Reservation { cores, resources }),
                None => break,
            }
        }
        holds.into_iter().map(|hold| hold.cores).collect()
    }

    #[test]
    fn runs_without_cpus_divide_the_machine() {
        let any = Resources::default();
        assert_eq!(fill(any, None, 1), [(0..8).collect::<Vec<_>>()]);
        assert_eq!(fill(any, None, 3), [[0, 1], [2, 3], [4, 5]]);
        assert_eq!(fill(any, Some(2), 100), [[0, 1, 2, 3], [4, 5, 6, 7]]);
        assert_eq!(fill(any, None, 100).len(), 8);
        assert_eq!(fill(any, Some(12), 100).len(), 12);
    }

    #[test]
    fn named_cores_and_memory_are_never_overbooked() {
        let three = Resources { cpus: Some(3), ..Resources::default() };
        assert_eq!(fill(three, Some(9), 100), [[0, 1, 2], [3, 4, 5]]);
        let large = Resources { memory: Some(Size(12)), ..Resources::default() };
        assert_eq!(fill(large, None, 100), [[0, 1, 2, 3], [4, 5, 6, 7]]);
    }

    #[test]
    fn a_wide_run_does_not_shut_out_a_later_one() {
        let wide = Reservation { cores: (0..8).collect(), resources: Resources::default() };
        let request = ResourceRequest {
            resources: Resources::default(),
            slots: None,
            contenders: 1,
            first_core: 0,
        };
        assert_eq!(machine().place(request, &[&wide]).unwrap().len(), 4);
    }
}
