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

/// The resources that runs may use on a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub cores: Vec<u32>,
    pub memory: Size,
    /// The most runs at once, over all submissions.
    pub slots: Option<u32>,
    /// The machine's GPUs. It is also empty where no job asked for one.
    #[serde(rename = "cards")]
    pub gpus: Vec<Gpu>,
    #[serde(default)]
    pub driver: Option<String>,
    /// The UUIDs of the GPUs that each job's torch cannot use, by the job's name.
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

/// The used and the free space of a disk.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DiskSpace {
    pub used: Size,
    pub free: Size,
}

impl DiskSpace {
    /// Returns how full the disk is as `df` shows it, without the blocks that are kept for root.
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

/// The cores and GPUs of a machine that nobody uses.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FreeResources {
    pub cores: u32,
    /// The UUIDs of the free GPUs.
    #[serde(rename = "cards")]
    pub gpus: Vec<String>,
}

/// The cores and resources that one running attempt has been given.
#[derive(Debug, Clone, PartialEq)]
pub struct Reservation {
    pub cores: Vec<u32>,
    pub resources: Resources,
}

/// What a run that wants to start asks for.
#[derive(Debug, Clone, Copy)]
pub struct ResourceRequest {
    pub resources: Resources,
    /// The number of runs at once that the user asked for, which may exceed the cores.
    pub slots: Option<u32>,
    /// How many runs would go at once if there were room for all.
    pub contenders: u32,
    /// The position among the machine's cores at which the run's own should preferably start.
    pub first_core: usize,
}

impl Capacity {
    /// Refuses a job that could never start here. `machine` is how the error names this machine.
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
            _ if self.gpus_for(job).count() < job.gpu.count_on(&self.gpus) as usize => {
                let describe = |gpu: &Gpu| match gpu.memory {
                    Some(memory) => format!("{} ({memory})", gpu.name),
                    None => gpu.name.clone(),
                };
                let have = first_few(self.gpus.iter().map(describe), 4);
                Err(UserError::new(
                    format!(
                        "{} asks for {}, and {machine} has {}",
                        job.name,
                        job.gpu.describe(job.gpu.count_on(&self.gpus)),
                        if have.is_empty() { "none" } else { have.as_str() }
                    ),
                    "ask for less in `gpus`, `gpu_model` or `gpu_memory`, or run it elsewhere with --on",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the job could ever start here.
    pub fn fits(&self, job: &Job) -> bool {
        self.check(job, "").is_ok()
    }

    /// Returns the GPUs that the job can use.
    pub fn gpus_for<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Gpu> {
        let barred = self.barred.get(&job.name).map_or(&[][..], Vec::as_slice);
        self.gpus.iter().filter(|gpu| job.gpu.accepts(gpu) && !barred.contains(&gpu.uuid))
    }

    /// Returns how many runs of a job fit side by side into `free`, or else into the whole machine.
    pub fn runs_at_once(&self, job: &Job, free: Option<&FreeResources>) -> u32 {
        let gpus_each = job.gpu.count_on(&self.gpus);
        let gpus = self.gpus_for(job).filter(|gpu| free.is_none_or(|f| f.gpus.contains(&gpu.uuid)));
        let by_gpus = job.gpu.runs_on(gpus, gpus_each);
        let cores = self.cores.len() as u32;
        let cores = match free {
            Some(free) if gpus_each == 0 => free.cores.min(cores),
            _ => cores,
        };
        let by_cores = match job.resources.cpus {
            Some(cpus) => cores.checked_div(cpus),
            None if gpus_each == 0 => Some(cores),
            None => None,
        };
        let by_memory = job.resources.memory.and_then(|memory| self.memory.0.checked_div(memory.0));
        let by_memory = by_memory.map(|runs| runs.try_into().unwrap_or(u32::MAX));
        [by_gpus, by_cores, by_memory, self.slots].into_iter().flatten().min().unwrap_or(0)
    }

    /// Picks the cores for a run, or returns `None` while it does not fit beside `reservations`.
    pub fn pick_cores(
        &self,
        request: ResourceRequest,
        reservations: &[&Reservation],
    ) -> Option<Vec<u32>> {
        let memory = |resources: &Resources| resources.memory.map_or(0, |size| size.0);
        let used_memory =
            reservations.iter().map(|held| memory(&held.resources)).fold(0, u64::saturating_add);
        if used_memory.saturating_add(memory(&request.resources)) > self.memory.0
            || self.slots.is_some_and(|slots| reservations.len() >= slots as usize)
        {
            return None;
        }

        let mut unreserved = self.unreserved_by_load(reservations, request.first_core);
        let flexible = reservations
            .iter()
            .filter(|held| held.resources.cpus.is_none())
            .filter(|held| held.cores.iter().any(|core| self.cores.contains(core)))
            .count();
        let share = match request.resources.cpus {
            Some(cpus) if cpus as usize + flexible > unreserved.len() => return None,
            Some(cpus) => cpus as usize,
            None => {
                let slots = request.slots.or(self.slots).unwrap_or(0) as usize;
                if unreserved.is_empty() || flexible >= unreserved.len().max(slots) {
                    return None;
                }
                let by_memory = self.memory.0.checked_div(memory(&request.resources));
                let at_once = [request.slots, self.slots]
                    .into_iter()
                    .flatten()
                    .map(u64::from)
                    .chain(by_memory)
                    .fold(u64::from(request.contenders), u64::min);
                (unreserved.len() / (at_once as usize).max(flexible + 1)).max(1)
            }
        };
        unreserved.truncate(share);
        unreserved.sort_unstable();
        Some(unreserved)
    }

    /// Returns the cores that no run has to itself, the least used first. Equally used cores are in
    /// order, starting at position `first`.
    fn unreserved_by_load(&self, reservations: &[&Reservation], first: usize) -> Vec<u32> {
        // Each core has the number of runs that share it, or `None` if one run has it to itself.
        let mut loads: Vec<(u32, Option<u32>)> = self.cores.iter().map(|&c| (c, Some(0))).collect();
        for held in reservations {
            for core in &held.cores {
                if let Ok(position) = loads.binary_search_by_key(core, |&(core, _)| core) {
                    let load = &mut loads[position].1;
                    if held.resources.cpus.is_some() {
                        *load = None;
                    } else if let Some(runs) = load {
                        *runs += 1;
                    }
                }
            }
        }
        loads.rotate_left(first.min(self.cores.len()));
        loads.retain(|(_, load)| load.is_some());
        loads.sort_by_key(|&(_, load)| load);
        loads.into_iter().map(|(core, _)| core).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Capacity {
        crate::samples::machine(8)
    }

    /// Returns the cores of each run that starts when `contenders` equal runs wait.
    fn fill(resources: Resources, slots: Option<u32>, contenders: u32) -> Vec<Vec<u32>> {
        let mut reservations: Vec<Reservation> = Vec::new();
        while reservations.len() < contenders.min(slots.unwrap_or(u32::MAX)) as usize {
            let request = ResourceRequest { resources, slots, contenders, first_core: 0 };
            match machine().pick_cores(request, &reservations.iter().collect::<Vec<_>>()) {
                Some(cores) => reservations.push(Reservation { cores, resources }),
                None => break,
            }
        }
        reservations.into_iter().map(|held| held.cores).collect()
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
        assert_eq!(machine().pick_cores(request, &[&wide]).unwrap().len(), 4);
    }
}
