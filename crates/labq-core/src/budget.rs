//! Sharing one machine's cores and memory between runs.
//!
//! A run that names its `cpus` gets that many cores to itself among such runs. One that names
//! none counts as one core when deciding whether there is room, and then spreads over its share
//! of the cores that nobody has reserved.

use serde::{Deserialize, Serialize};

use crate::Refusal;
use crate::job::{Job, Resources};
use crate::text::count;
use crate::units::Size;

/// What runs may use on a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub cores: Vec<u32>,
    pub memory: Size,
    /// The most runs at once, over all submissions.
    pub slots: Option<u32>,
}

/// What one running attempt has been given.
#[derive(Debug, Clone, PartialEq)]
pub struct Hold {
    pub cores: Vec<u32>,
    pub resources: Resources,
}

/// A run that wants to start.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub resources: Resources,
    /// The number of runs at once that the user asked for, which may exceed the cores.
    pub slots: Option<u32>,
    /// How many runs would go at once if there were room for all.
    pub contenders: u32,
}

impl Capacity {
    /// Refuses a job that could never start here.
    pub fn check(&self, job: &Job) -> Result<(), Refusal> {
        let refuse = |asked: String, have: String, key: &str| {
            Refusal::new(
                format!("{} asks for {asked}, and this machine has {have} to give", job.name),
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
            _ => Ok(()),
        }
    }

    /// The cores for a run, or `None` while there is no room for it beside `holds`.
    pub fn place(&self, request: Request, holds: &[&Hold]) -> Option<Vec<u32>> {
        let memory = |resources: &Resources| resources.memory.map_or(0, |size| size.0);
        let used_memory =
            holds.iter().map(|hold| memory(&hold.resources)).fold(0, u64::saturating_add);
        if used_memory.saturating_add(memory(&request.resources)) > self.memory.0
            || self.slots.is_some_and(|slots| holds.len() >= slots as usize)
        {
            return None;
        }

        let mut open = self.unreserved_by_load(holds);
        let sharing = holds
            .iter()
            .filter(|hold| hold.resources.cpus.is_none())
            .filter(|hold| hold.cores.iter().any(|core| self.cores.contains(core)))
            .count();
        let share = match request.resources.cpus {
            Some(cpus) => (cpus as usize + sharing <= open.len()).then_some(cpus as usize)?,
            None => {
                let slots = request.slots.or(self.slots).unwrap_or(0) as usize;
                if open.is_empty() || sharing >= open.len().max(slots) {
                    return None;
                }
                let by_memory = self.memory.0.checked_div(memory(&request.resources));
                let at_once = [request.slots, self.slots]
                    .into_iter()
                    .flatten()
                    .map(u64::from)
                    .chain(by_memory)
                    .fold(u64::from(request.contenders), u64::min);
                (open.len() / (at_once as usize).max(sharing + 1)).max(1)
            }
        };
        open.truncate(share);
        open.sort_unstable();
        Some(open)
    }

    fn unreserved_by_load(&self, holds: &[&Hold]) -> Vec<u32> {
        let mut users: Vec<(u32, Option<u32>)> = self.cores.iter().map(|&c| (c, Some(0))).collect();
        for hold in holds {
            for core in &hold.cores {
                if let Ok(position) = users.binary_search_by_key(core, |&(core, _)| core) {
                    let load = &mut users[position].1;
                    *load = load.filter(|_| hold.resources.cpus.is_none()).map(|load| load + 1);
                }
            }
        }
        users.retain(|(_, load)| load.is_some());
        users.sort_by_key(|&(_, load)| load);
        users.into_iter().map(|(core, _)| core).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Capacity {
        Capacity { cores: (0..8).collect(), memory: Size(32), slots: None }
    }

    /// The cores of each run that starts when `contenders` equal runs wait.
    fn fill(resources: Resources, slots: Option<u32>, contenders: u32) -> Vec<Vec<u32>> {
        let mut holds: Vec<Hold> = Vec::new();
        while holds.len() < contenders.min(slots.unwrap_or(u32::MAX)) as usize {
            let request = Request { resources, slots, contenders };
            match machine().place(request, &holds.iter().collect::<Vec<_>>()) {
                Some(cores) => holds.push(Hold { cores, resources }),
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
        let wide = Hold { cores: (0..8).collect(), resources: Resources::default() };
        let request = Request { resources: Resources::default(), slots: None, contenders: 1 };
        assert_eq!(machine().place(request, &[&wide]).unwrap().len(), 4);
    }
}
