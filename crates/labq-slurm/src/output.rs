//! What `squeue`, `sacct`, `sinfo` and `sbatch` print.
//!
//! Lines that make no sense are passed over, since a site's wrapper may add its own.

use std::collections::{BTreeMap, HashMap};

use labq_core::slurm::GpuKind;
use labq_core::slurm::limits::Route;
use labq_core::slurm::listing::{JobListing, ListedJob, Partition, PartitionUser};
use labq_core::slurm::options::read_time;
use labq_core::units::Size;

use crate::limits::SetAside;

pub const SQUEUE_FORMAT: &str = "%i|%T|%r|%S|%P|%q|%a|%k";
pub const SINFO_FORMAT: &str = "%N|%P|%l|%c|%m|%G|%T";
/// A GPU can be divided into this many MIG slices.
const SLICES: u32 = 7;

/// Reads lines in [`SQUEUE_FORMAT`], or `sacct`'s `JobID,State`.
pub fn read_jobs(text: &str) -> JobListing {
    let listed = |line: &str| {
        let mut fields = line.trim().splitn(8, '|');
        let id = fields.next().filter(|id| id.starts_with(|c: char| c.is_ascii_digit()))?;
        // As in `CANCELLED by 1000`.
        let state = fields.next()?.split(' ').next()?;
        let mut next = || fields.next().unwrap_or_default().to_owned();
        let (reason, start) = (next(), next());
        let mut name = || next().replace("(null)", "");
        let route = Route { partition: name(), qos: name(), account: name() };
        let comment = next();
        let start = Some(start).filter(|at| at.starts_with(|c: char| c.is_ascii_digit()));
        Some(ListedJob {
            id: id.to_owned(),
            state: state.to_owned(),
            reason,
            start,
            route,
            comment,
        })
    };
    JobListing(text.lines().filter_map(listed).collect())
}

/// Reads a user and a count of cores on each line. Whoever has the most comes first.
pub fn read_partition_users(text: &str) -> Vec<PartitionUser> {
    let mut sums: BTreeMap<&str, (u32, u32)> = BTreeMap::new();
    let rows = text.lines().filter_map(|line| line.trim().split_once('|'));
    for (user, held) in rows.filter_map(|(user, cores)| Some((user, cores.parse().ok()?))) {
        let (jobs, cores) = sums.entry(user).or_default();
        (*jobs, *cores) = (*jobs + 1, cores.saturating_add(held));
    }
    let holder =
        |(user, (jobs, cores)): (&str, _)| PartitionUser { user: user.to_owned(), jobs, cores };
    let mut holders: Vec<PartitionUser> = sums.into_iter().map(holder).collect();
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.cores));
    holders
}

/// Reads lines in [`SINFO_FORMAT`]. `in_use` has a node and its `GresUsed` on each line.
pub fn read_partitions(
    nodes: &str,
    in_use: Option<&str>,
    set_aside: &HashMap<&str, SetAside>,
) -> Vec<Partition> {
    let used: HashMap<&str, u32> = (in_use.unwrap_or_default().lines())
        .filter_map(|line| line.trim().split_once(' '))
        .map(|(node, gres)| (node, gpus_in(gres.trim()).iter().map(|(_, count)| count).sum()))
        .collect();
    let mut partitions: Vec<Partition> = Vec::new();
    for line in nodes.lines() {
        let &[node, name, time, cpus, memory, gres, state] =
            line.trim().split('|').collect::<Vec<_>>().as_slice()
        else {
            continue;
        };
        let (is_default, name) = (name.ends_with('*'), name.trim_end_matches('*'));
        let position =
            partitions.iter().position(|known| known.name == name).unwrap_or_else(|| {
                let (name, max_time, free_gpus) =
                    (name.to_owned(), read_time(time), in_use.map(|_| 0));
                partitions.push(Partition {
                    name,
                    is_default,
                    max_time,
                    free_gpus,
                    ..Default::default()
                });
                partitions.len() - 1
            });
        let partition = &mut partitions[position];
        let is_up = !state.ends_with('*')
            && ["idle", "mix", "alloc", "comp", "plan"].iter().any(|up| state.starts_with(up));
        partition.nodes += 1;
        partition.idle_nodes += u32::from(is_up && state.starts_with("idle"));
        partition.down_nodes += u32::from(!is_up);

        let gpus = gpus_in(gres);
        let all: u32 = gpus.iter().map(|(_, count)| count).sum();
        partition.gpus = partition.gpus.saturating_add(all);
        if let Some(free) = partition.free_gpus.as_mut().filter(|_| is_up) {
            *free = free.saturating_add(all.saturating_sub(used.get(node).copied().unwrap_or(0)));
        }
        partition.gpus_per_node = partition.gpus_per_node.max(all);
        let aside = set_aside.get(node).copied().unwrap_or_default();
        let sevenths = |model: &str| u64::from(GpuKind::sevenths_of_slice(model).unwrap_or(SLICES));
        let whole: u64 =
            gpus.iter().map(|(model, count)| sevenths(model) * u64::from(*count)).sum();
        for (model, count) in gpus {
            let share = |total: &str, aside: u32| {
                let usable = total.trim_end_matches('+').parse::<u32>().ok()?.saturating_sub(aside);
                (u64::from(usable) * sevenths(&model)).checked_div(whole)
            };
            let cpus = share(cpus, aside.cpus).map(|cpus| cpus.max(1) as u32);
            // Not all of a node's memory can be asked for.
            let memory = share(memory, aside.memory_mib).map(|mib| Size((mib * 9 / 10) << 20));
            match partition.kinds.iter_mut().find(|kind| kind.model == model) {
                Some(kind) => {
                    kind.per_node = kind.per_node.max(Some(count));
                    (kind.cpus, kind.memory) = (kind.cpus.min(cpus), kind.memory.min(memory));
                }
                None => {
                    let per_node = Some(count);
                    partition.kinds.push(GpuKind {
                        model,
                        per_node,
                        cpus,
                        memory,
                        ..Default::default()
                    });
                }
            }
        }
    }
    partitions.sort_by_key(|partition| (!partition.is_default, partition.name.clone()));
    partitions
}

/// The models and counts in `gpu:a100:4(S:0,1),shard:8` or `gpu:2`.
fn gpus_in(gres: &str) -> Vec<(String, u32)> {
    let outside_brackets: String = gres.split(['(', ')']).step_by(2).collect();
    let gpus = |item: &str| {
        let rest = item.strip_prefix("gpu:")?;
        let (model, count) = rest.rsplit_once(':').unwrap_or(("", rest));
        Some((model.to_owned(), count.parse::<u16>().ok()?.into()))
    };
    outside_brackets.split(',').filter_map(gpus).collect()
}

/// Finds `ID` or `ID;cluster`, among whatever else the site has to say.
pub(crate) fn job_id(said: &str) -> Option<String> {
    let mut ids = said.lines().rev().filter_map(|line| line.trim().split(';').next());
    ids.find(|id| id.parse::<u64>().is_ok()).map(str::to_owned)
}
