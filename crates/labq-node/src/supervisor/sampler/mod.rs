//! Keeps an attempt's `usage.json`, between the supervisor's other duties.

mod gpus;
mod throughput;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use labq_advice::why::STALLED_AFTER;
use labq_core::data::Locations;
use labq_core::gpu::Gpu;
use labq_core::units::Size;
use labq_core::usage::{Location, Slice, Usage};
use labq_engine::attempt::Attempt;
use labq_store::FORMAT;
use labq_store::attempt::RunFolder;

use super::run_resources::RunResources;
use crate::sys::{self, Meter, Reading};
use gpus::GpuSampler;
use throughput::ProgressCounter;

/// The age of a run at its first sample. A run that is over by then costs nothing to sample.
const FIRST_SAMPLE: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const USUAL_PAUSE: Duration = Duration::from_secs(2);
/// After each sample, the sampler rests this many times as long as the sample took. The processes
/// and the GPUs each take under half a percent of a core that way, whatever their number.
const REST_FACTOR: u32 = 300;
const LONGEST_UNSAVED: Duration = Duration::from_secs(30);

/// Samples what an attempt uses of the CPUs, the memory, the storage and the GPUs.
pub struct Sampler<'a> {
    attempt: &'a Attempt<'a>,
    cores: u32,
    /// The tag of the attempt's processes, where not all of them descend from the supervisor.
    tag: Option<u64>,
    /// The pid of the fork server that the attempt was forked from.
    pub fork_server: Option<i32>,
    inputs: Vec<(String, PathBuf)>,
    gpus: GpuSampler,
    began: Instant,
    due: Instant,
    log: Option<UsageLog>,
}

/// The sampler's state from the first sample on.
struct UsageLog {
    usage: Usage,
    meter: Meter,
    mounts: Vec<(PathBuf, String)>,
    progress: Option<ProgressCounter>,
    kills_before: Option<u64>,
    log_length: u64,
    overhead: Duration,
    sampled: Instant,
    saved: Instant,
}

impl<'a> Sampler<'a> {
    pub fn new(
        attempt: &'a Attempt<'a>,
        resources: &RunResources,
        data: &Locations,
        tag: Option<u64>,
    ) -> Self {
        let input = |name: &String| Some((name.clone(), data.get(name)?.clone()));
        let began = Instant::now();
        Self {
            attempt,
            cores: resources.cpus(),
            tag,
            fork_server: None,
            inputs: attempt.job.data.iter().filter_map(input).collect(),
            gpus: GpuSampler::new(&resources.gpus),
            began,
            due: began + FIRST_SAMPLE,
            log: None,
        }
    }

    /// Samples these GPUs, in place of those among the attempt's resources.
    pub fn watch_gpus(&mut self, gpus: &[Gpu]) {
        self.gpus = GpuSampler::new(gpus);
    }

    /// Samples if that is due, and says how long it is until the next time. It never waits for
    /// another program.
    pub fn tick(&mut self) -> Duration {
        if Instant::now() >= self.due {
            let is_first = self.log.is_none();
            let cost = self.sample(false);
            let age = self.began.elapsed();
            let usual = (age / 60).clamp(SHORTEST_PAUSE, USUAL_PAUSE);
            // The first sample reads every process of the machine, and says little of later costs.
            let rest = if is_first { Duration::ZERO } else { cost * REST_FACTOR };
            self.due = Instant::now() + usual.max(rest);
            self.gpus.query_if_due(age);
        }
        self.due.saturating_duration_since(Instant::now())
    }

    /// Kills the sampler's `nvidia-smi`, so that the supervisor has no child but the run's own.
    pub fn stop_helpers(&mut self) {
        self.gpus.kill_query();
    }

    /// Returns whether a child of the supervisor was started by the sampler.
    pub fn is_helper(&self, pid: i32) -> bool {
        self.gpus.pid() == Some(pid)
    }

    /// Takes the last sample. Call it once no process is left.
    pub fn finish(mut self) {
        if self.log.is_some() {
            self.sample(true);
        }
    }

    /// Takes a sample, and returns the CPU time that this took.
    fn sample(&mut self, is_last: bool) -> Duration {
        let before = sys::thread_cpu();
        let now = Instant::now();
        let mut log = self.log.take().unwrap_or_else(|| self.open_log());
        let helpers: Vec<i32> = self.gpus.pid().into_iter().chain(self.fork_server).collect();
        if let Some(reading) = log.meter.read(&helpers) {
            let (gpus, cost) = self.gpus.take_answer().unwrap_or_default();
            log.overhead += cost;
            // The supervisor has waited for nvidia-smi, so its time is among the run's.
            let cpu_ms = millis(reading.cpu.saturating_sub(cost));
            let ms = millis(now - log.sampled);
            let slice = match log.usage.history.last() {
                // The threads have ended, and only their CPU time can still be read.
                Some(previous) if is_last => Slice {
                    memory: previous.memory.max(Size(reading.memory)),
                    ..previous.extrapolated(ms)
                },
                _ => slice(&reading, ms),
            };
            let log_length = self.attempt.folder.log().metadata().map_or(0, |file| file.len());
            let printed =
                log_length.saturating_sub(std::mem::replace(&mut log.log_length, log_length));
            let slice = Slice { cpu_ms, gpus, printed, ..slice };
            // The last sample comes after the processes have been ended, which is no work of theirs.
            if !is_last || log.usage.idle_time().0 < STALLED_AFTER.0 {
                log.usage.record(slice);
            }
            log.sampled = now;
            for path in reading.awaited {
                let location = log.locate(path);
                log.usage.note_stall(location);
            }
            if let Some(counter) = &mut log.progress {
                counter.read(&self.attempt.folder);
            }
            let save_interval = ((now - self.began) / 8).min(LONGEST_UNSAVED);
            if is_last || now - log.saved >= save_interval {
                if !is_last {
                    let is_idle = log.usage.history.last().is_some_and(Slice::is_idle);
                    log.usage.waits = if is_idle { log.meter.waits(&helpers) } else { Vec::new() };
                }
                log.save(&self.attempt.folder);
            }
        }
        let cost = sys::thread_cpu().saturating_sub(before);
        log.overhead += cost;
        self.log = Some(log);
        cost
    }

    fn open_log(&self) -> UsageLog {
        let cores = self.cores;
        let machine_cores = sys::machine_cores();
        let mut log = UsageLog {
            usage: Usage { format: FORMAT, cores, machine_cores, ..Usage::default() },
            meter: Meter::new(self.began, self.tag),
            mounts: sys::mounts(),
            progress: self.attempt.job.scale_trial.as_ref().map(ProgressCounter::new),
            kills_before: sys::oom_kills(),
            log_length: 0,
            overhead: Duration::ZERO,
            sampled: self.began,
            saved: self.began,
        };
        for (name, path) in &self.inputs {
            let location = log.locate(path.canonicalize().unwrap_or_else(|_| path.clone()));
            log.usage.inputs.push(Location { data: Some(name.clone()), ..location });
        }
        log
    }
}

impl UsageLog {
    /// Finds the mount and the data set that a path lies in.
    fn locate(&self, path: PathBuf) -> Location {
        let depth = |path: &Path| path.components().count();
        let (mount, file_system) = sys::mount_of(&self.mounts, &path).cloned().unwrap_or_default();
        let sets = self.usage.inputs.iter().filter(|input| path.starts_with(&input.path));
        let data = sets.max_by_key(|input| depth(&input.path)).and_then(|set| set.data.clone());
        // JSON takes only paths that are valid UTF-8.
        Location { path: path.to_string_lossy().into_owned().into(), mount, file_system, data }
    }

    fn save(&mut self, folder: &RunFolder) {
        let kills = sys::oom_kills().zip(self.kills_before);
        self.usage.oom_kills = kills.map(|(now, before)| now.saturating_sub(before));
        self.usage.throughput = self.progress.as_ref().and_then(ProgressCounter::throughput);
        self.usage.overhead_ms = millis(self.overhead);
        // The run's result does not depend on its samples.
        let _ = folder.write_usage(&self.usage);
        self.saved = Instant::now();
    }
}

fn slice(reading: &Reading, ms: u64) -> Slice {
    Slice {
        ms,
        samples: 1,
        ready_ms: millis(reading.ready),
        turns_ms: millis(reading.turns),
        storage_ms: ms * u64::from(reading.on_storage),
        stalled_ms: if reading.on_storage > 0 && reading.runnable == 0 { ms } else { 0 },
        read: Size(reading.read),
        written: Size(reading.written),
        flushes: reading.flushes,
        memory: Size(reading.memory),
        threads: reading.threads,
        ..Slice::default()
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
