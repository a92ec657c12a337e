//! Keeps an attempt's `usage.json`, between the supervisor's other duties.

mod gpus;
mod throughput;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use labq_core::data::Locations;
use labq_core::units::Size;
use labq_core::usage::{Location, Slice, Usage};
use labq_store::FORMAT;
use labq_store::attempt::RunFolder;

use super::runner::RunResources;
use crate::sys::{self, Meter, Reading};
use gpus::GpuWatch;
use labq_engine::attempt::Attempt;
use throughput::ProgressCounter;

/// A run that is over by then costs nothing.
const FIRST_SAMPLE: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const USUAL_PAUSE: Duration = Duration::from_secs(2);
/// After each piece of work it rests this many times as long. The processes and the cards each
/// take under half a percent of a core that way, whatever their number.
const REST: u32 = 300;
const LONGEST_UNSAVED: Duration = Duration::from_secs(30);

pub struct Sampler<'a> {
    attempt: &'a Attempt<'a>,
    cores: u32,
    /// The mark of its processes, where not all of them descend from the supervisor.
    tag: Option<u64>,
    /// The interpreter from which it was forked.
    pub template: Option<i32>,
    inputs: Vec<(String, PathBuf)>,
    gpus: GpuWatch,
    began: Instant,
    due: Instant,
    log: Option<Log>,
}

/// What there is from the first sample on.
struct Log {
    usage: Usage,
    meter: Meter,
    mounts: Vec<(PathBuf, String)>,
    odometer: Option<ProgressCounter>,
    kills_before: Option<u64>,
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
            template: None,
            inputs: attempt.job.data.iter().filter_map(input).collect(),
            gpus: GpuWatch::new(&resources.gpus),
            began,
            due: began + FIRST_SAMPLE,
            log: None,
        }
    }

    /// Samples if that is due, and says how long it is until the next time. It never waits for
    /// another program.
    pub fn tick(&mut self) -> Duration {
        if Instant::now() >= self.due {
            let is_first = self.log.is_none();
            let cost = self.sample(false);
            let age = self.began.elapsed();
            let usual = (age / 60).clamp(SHORTEST_PAUSE, USUAL_PAUSE);
            // The first looks at every process of the machine, and says little of later costs.
            let rest = if is_first { Duration::ZERO } else { cost * REST };
            self.due = Instant::now() + usual.max(rest);
            self.gpus.ask_if_due(age);
        }
        self.due.saturating_duration_since(Instant::now())
    }

    /// Leaves the supervisor no child but the run's own.
    pub fn stand_aside(&mut self) {
        self.gpus.abandon();
    }

    /// Whether a child of the supervisor is one that this has started.
    pub fn is_helper(&self, pid: i32) -> bool {
        self.gpus.pid() == Some(pid)
    }

    /// Once no process is left.
    pub fn finish(mut self) {
        if self.log.is_some() {
            self.sample(true);
        }
    }

    /// Gives the CPU time that it took.
    fn sample(&mut self, is_last: bool) -> Duration {
        let (before, now) = (sys::thread_cpu(), Instant::now());
        let mut log = self.log.take().unwrap_or_else(|| self.open_log());
        let helpers: Vec<i32> = self.gpus.pid().into_iter().chain(self.template).collect();
        if let Some(reading) = log.meter.read(&helpers) {
            let (gpus, cost) = self.gpus.answer().unwrap_or_default();
            log.overhead += cost;
            // The supervisor has waited for nvidia-smi, so its time is among the run's.
            let cpu_ms = millis(reading.cpu.saturating_sub(cost));
            let ms = millis(now - log.sampled);
            let slice = match log.usage.history.last().filter(|_| is_last) {
                // All but their CPU time has gone with the threads.
                Some(before) => Slice {
                    memory: before.memory.max(Size(reading.memory)),
                    ..before.extrapolated(ms)
                },
                None => slice(&reading, ms),
            };
            log.usage.record(Slice { cpu_ms, gpus, ..slice });
            log.sampled = now;
            for path in reading.awaited {
                let location = log.locate(path);
                log.usage.note_stall(location);
            }
            log.odometer.iter_mut().for_each(|odometer| odometer.read(&self.attempt.folder));
            let unsaved = ((now - self.began) / 8).min(LONGEST_UNSAVED);
            if is_last || now - log.saved >= unsaved {
                log.save(&self.attempt.folder);
            }
        }
        let cost = sys::thread_cpu().saturating_sub(before);
        log.overhead += cost;
        self.log = Some(log);
        cost
    }

    fn open_log(&self) -> Log {
        let (cores, machine_cores) = (self.cores, sys::machine_cores());
        let mut log = Log {
            usage: Usage { format: FORMAT, cores, machine_cores, ..Usage::default() },
            meter: Meter::new(self.began, self.tag),
            mounts: sys::mounts(),
            odometer: self.attempt.job.scale_trial.as_ref().map(ProgressCounter::new),
            kills_before: sys::oom_kills(),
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

impl Log {
    fn locate(&self, path: PathBuf) -> Location {
        let depth = |path: &Path| path.components().count();
        let above = self.mounts.iter().filter(|(mount, _)| path.starts_with(mount));
        let (mount, file_system) =
            above.max_by_key(|(mount, _)| depth(mount)).cloned().unwrap_or_default();
        let sets = self.usage.inputs.iter().filter(|input| path.starts_with(&input.path));
        let data = sets.max_by_key(|input| depth(&input.path)).and_then(|set| set.data.clone());
        // JSON takes no other path.
        Location { path: path.to_string_lossy().into_owned().into(), mount, file_system, data }
    }

    fn save(&mut self, folder: &RunFolder) {
        let kills = sys::oom_kills().zip(self.kills_before);
        self.usage.oom_kills = kills.map(|(now, before)| now.saturating_sub(before));
        self.usage.throughput = self.odometer.as_ref().and_then(ProgressCounter::throughput);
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
        memory: Size(reading.memory),
        threads: reading.threads,
        ..Slice::default()
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
