//! What an attempt has used, in a history that stays small however long it runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::units::{Seconds, Size};

const MAX_SLICES: usize = 64;
const MAX_STALLS: usize = 8;
/// Processes that wait use less than this share of a core, even if they wake now and then.
const IDLE_CORES: f64 = 0.02;

/// The resources that an attempt has used, as stored in `usage.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub format: u32,
    /// The number of cores that the attempt was given.
    pub cores: u32,
    /// The number of cores that a program sees if it counts the machine's.
    pub machine_cores: u32,
    /// The locations from which the attempt reads its data sets.
    pub inputs: Vec<Location>,
    /// For each file system on which the attempt was seen to wait, one of the files, and how often
    /// that was.
    pub stalls: Vec<(Location, u32)>,
    /// What its processes were waiting for, if they did nothing at the latest sample.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<String>,
    /// How many processes the machine killed for lack of memory during the attempt, if it reports
    /// that.
    pub oom_kills: Option<u64>,
    #[serde(rename = "headway")]
    pub throughput: Option<Throughput>,
    /// The CPU time that sampling took.
    pub overhead_ms: u64,
    /// The usage over time, oldest first.
    pub history: Vec<Slice>,
}

/// A path, with the file system that it is on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    pub path: PathBuf,
    pub mount: PathBuf,
    /// The type of the file system, such as `ext4` or `nfs4`.
    pub file_system: String,
    /// The data set that the path is in.
    pub data: Option<String>,
}

/// The usage in one stretch of time. Times are summed over all threads, so they may exceed its
/// length.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub ms: u64,
    pub samples: u32,
    /// The time that threads spent on a core.
    pub cpu_ms: u64,
    /// The time that threads were ready, but waited for a core.
    pub ready_ms: u64,
    /// The part of `cpu_ms` and `ready_ms` in which threads only queued for their process's lock,
    /// such as Python's GIL.
    pub turns_ms: u64,
    pub storage_ms: u64,
    /// The time in which a thread waited on storage and no other thread had work.
    pub stalled_ms: u64,
    pub read: Size,
    pub written: Size,
    /// The writes to a disk after which a thread had to wait, as it does for a flush.
    #[serde(skip_serializing_if = "is_zero")]
    pub flushes: u64,
    /// The bytes that were added to the log.
    #[serde(skip_serializing_if = "is_zero")]
    pub printed: u64,
    /// The peak memory, over all processes. Pages that they share count once for each.
    pub memory: Size,
    pub threads: u32,
    /// The use of each GPU, in the order of the record's GPUs. It is empty if they were not sampled
    /// in this stretch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuUse>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// The use of one GPU in one [`Slice`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUse {
    /// The number of samples that gave a utilisation.
    pub samples: u32,
    /// The sum of those samples' percentages.
    pub percents: u32,
    /// The peak memory.
    pub memory: Option<Size>,
    /// The memory that the GPU has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Size>,
}

/// How far a program says it has come, from its first report to its latest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Throughput {
    pub unit: String,
    pub amount: f64,
    pub ms: u64,
}

impl Usage {
    /// Appends a slice to the history. If the history is full, the two neighbours that are shortest
    /// together are merged first, so that the slices stay about equally long. The moment at which
    /// work stopped is kept.
    pub fn record(&mut self, slice: Slice) {
        if self.history.len() >= MAX_SLICES {
            let together =
                |at: &usize| self.history[at - 1].ms.saturating_add(self.history[*at].ms);
            let idle_from = self.history.len() - self.idle_slices().count();
            let seams = (1..self.history.len()).filter(|&at| at != idle_from);
            if let Some(at) = seams.min_by_key(together) {
                let later = self.history.remove(at);
                self.history[at - 1].absorb(&later);
            }
        }
        self.history.push(slice);
    }

    fn idle_slices(&self) -> impl Iterator<Item = &Slice> {
        self.history.iter().rev().take_while(|slice| slice.is_idle())
    }

    /// Returns for how long the attempt has now done nothing.
    pub fn idle_time(&self) -> Seconds {
        Seconds(self.idle_slices().map(|slice| slice.length().0).sum())
    }

    /// Counts one wait on this file.
    pub fn note_stall(&mut self, file: Location) {
        let has_room = self.stalls.len() < MAX_STALLS;
        let is_alike = |known: &Location| (&known.mount, &known.data) == (&file.mount, &file.data);
        match self.stalls.iter_mut().find(|(known, _)| is_alike(known)) {
            Some((known, times)) => {
                *known = file;
                *times = times.saturating_add(1);
            }
            None if has_room => self.stalls.push((file, 1)),
            None => {}
        }
    }

    /// Returns the cores that the attempt had work for and those that it got, if other processes
    /// took many of them.
    pub fn core_shortfall(&self, seen: &Slice) -> Option<(f64, f64)> {
        let wanted = seen.cores_wanted().min(self.cores.into());
        let used = seen.cores_used();
        (wanted >= 0.5 && used < 0.75 * wanted).then_some((wanted, used))
    }

    /// Returns the whole history, merged into one slice.
    pub fn total(&self) -> Slice {
        self.latest(Seconds(f64::INFINITY))
    }

    /// Returns the last slices that cover `span`, merged into one.
    pub fn latest(&self, span: Seconds) -> Slice {
        let mut sum = Slice::default();
        for slice in self.history.iter().rev() {
            if sum.length().0 < span.0 {
                sum.absorb(slice);
            }
        }
        sum
    }
}

impl Slice {
    /// Merges another slice into this one.
    pub fn absorb(&mut self, other: &Self) {
        let sums = [
            (&mut self.ms, other.ms),
            (&mut self.cpu_ms, other.cpu_ms),
            (&mut self.ready_ms, other.ready_ms),
            (&mut self.turns_ms, other.turns_ms),
            (&mut self.storage_ms, other.storage_ms),
            (&mut self.stalled_ms, other.stalled_ms),
            (&mut self.read.0, other.read.0),
            (&mut self.written.0, other.written.0),
            (&mut self.flushes, other.flushes),
            (&mut self.printed, other.printed),
        ];
        for (sum, more) in sums {
            *sum = sum.saturating_add(more);
        }
        self.samples = self.samples.saturating_add(other.samples);
        self.memory = self.memory.max(other.memory);
        self.threads = self.threads.max(other.threads);
        self.gpus.resize(self.gpus.len().max(other.gpus.len()), GpuUse::default());
        for (gpu, more) in self.gpus.iter_mut().zip(&other.gpus) {
            gpu.samples = gpu.samples.saturating_add(more.samples);
            gpu.percents = gpu.percents.saturating_add(more.percents);
            gpu.memory = gpu.memory.max(more.memory);
            gpu.capacity = gpu.capacity.max(more.capacity);
        }
    }

    pub fn length(&self) -> Seconds {
        Seconds(self.ms as f64 / 1000.0)
    }

    /// Converts a time that is summed over threads into an average number of threads.
    pub fn average_threads(&self, ms: u64) -> f64 {
        ms as f64 / self.ms.max(1) as f64
    }

    /// Whether the attempt neither computed, nor read, wrote or printed anything.
    pub fn is_idle(&self) -> bool {
        self.cores_used() < IDLE_CORES
            && [self.read.0, self.written.0, self.printed, self.storage_ms] == [0; 4]
            && self.gpus.iter().all(|gpu| gpu.percents == 0)
    }

    pub fn cores_used(&self) -> f64 {
        self.average_threads(self.cpu_ms)
    }

    pub fn busy_threads(&self) -> f64 {
        self.average_threads(self.cpu_ms.saturating_add(self.ready_ms))
    }

    /// Returns the cores that the attempt would have used, given enough.
    pub fn cores_wanted(&self) -> f64 {
        (self.busy_threads() - self.average_threads(self.turns_ms)).max(self.cores_used())
    }

    /// Extrapolates this slice's waiting times to a new slice of `ms` milliseconds.
    pub fn extrapolated(&self, ms: u64) -> Self {
        let scaled = |time: u64| (self.average_threads(time) * ms as f64) as u64;
        Self {
            ms,
            ready_ms: scaled(self.ready_ms),
            turns_ms: scaled(self.turns_ms),
            storage_ms: scaled(self.storage_ms),
            stalled_ms: scaled(self.stalled_ms),
            ..Self::default()
        }
    }

    pub fn flushes_per_second(&self) -> f64 {
        self.flushes as f64 * 1000.0 / self.ms.max(1) as f64
    }

    pub fn per_second(&self, size: Size) -> Size {
        Size((self.average_threads(size.0) * 1000.0) as u64)
    }
}

impl GpuUse {
    pub fn percent_busy(&self) -> Option<u32> {
        self.percents.checked_div(self.samples)
    }
}

impl Location {
    pub fn is_on_network(&self) -> bool {
        is_network_file_system(&self.file_system)
    }
}

/// Whether a kind of file system, as `mount` names it, is one that machines share.
pub fn is_network_file_system(kind: &str) -> bool {
    let kinds = [
        "nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "beegfs", "fuse.", "9p", "panfs", "weka",
        "afs",
    ];
    kinds.iter().any(|known| kind.starts_with(known))
}

impl Throughput {
    pub fn per_second(&self) -> Option<f64> {
        (self.ms > 0 && self.amount > 0.0).then(|| self.amount * 1000.0 / self.ms as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_stays_small_and_even_and_loses_nothing() {
        let (mut usage, samples) = (Usage::default(), 7 * 86_400 / 2);
        for sample in 0..samples {
            let memory = Size(if sample == 1234 { 9 << 30 } else { 1 << 30 });
            let gpu = GpuUse { samples: 1, percents: 80, memory: Some(memory), capacity: None };
            let gpus = vec![gpu; 8];
            let slice = Slice { ms: 2000, samples: 1, cpu_ms: 3000, ..Slice::default() };
            usage.record(Slice { memory, gpus, ..slice });
        }
        let total = usage.total();
        assert_eq!((total.samples, total.cores_used()), (samples, 1.5));
        assert_eq!((total.memory, total.gpus[7].percent_busy()), (Size(9 << 30), Some(80)));
        assert!(serde_json::to_vec(&usage).unwrap().len() < 48 << 10);
        assert!(usage.history.iter().all(|slice| slice.ms < total.ms / 20));
    }
}
