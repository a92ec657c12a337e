//! Asks `nvidia-smi` about a run's GPUs, and reads the answer at a later sample.

use std::io::{self, PipeReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use labq_core::gpu::Gpu;
use labq_core::run::ProcessId;
use labq_core::units::Size;
use labq_core::usage::GpuUse;
use rustix::process::Signal;

use super::REST_FACTOR;
use crate::{processes, sys};

const USUAL_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Until a run is this old, its GPUs are sampled whatever that costs.
const STARTUP_PERIOD: Duration = Duration::from_secs(6);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Samples the use of a run's GPUs, without ever waiting for `nvidia-smi`.
pub struct GpuSampler {
    uuids: Vec<String>,
    query: Option<PendingQuery>,
    /// The age of the run at the latest query.
    last_asked: Duration,
    /// The CPU time that the latest answered query took.
    last_cost: Duration,
}

/// An `nvidia-smi` whose answer has not been read to its end.
struct PendingQuery {
    process: ProcessId,
    output: PipeReader,
    text: Vec<u8>,
    at: Instant,
    reaped_before: Duration,
}

impl GpuSampler {
    pub fn new(gpus: &[Gpu]) -> Self {
        let uuids = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        Self { uuids, query: None, last_asked: Duration::ZERO, last_cost: Duration::ZERO }
    }

    /// Returns the pid of the `nvidia-smi` that is being waited for, if any.
    pub fn pid(&self) -> Option<i32> {
        self.query.as_ref().map(|query| query.process.pid)
    }

    /// Starts a query if one is due at this age of the run.
    pub fn query_if_due(&mut self, age: Duration) {
        let asked = self.last_asked;
        let cost = self.last_cost;
        let pause = if age < STARTUP_PERIOD {
            asked
        } else {
            (cost * REST_FACTOR).clamp(USUAL_PAUSE, LONGEST_PAUSE)
        };
        if !self.uuids.is_empty() && self.query.is_none() && age >= asked + pause {
            // Without the program, the use of the GPUs stays unknown.
            self.query = self.start_query().ok();
            self.last_asked = age;
        }
    }

    fn start_query(&self) -> io::Result<PendingQuery> {
        let (output, to_output) = io::pipe()?;
        rustix::fs::fcntl_setfl(&output, rustix::fs::OFlags::NONBLOCK)?;
        let reaped_before = sys::reaped_cpu();
        let mut command = Command::new("nvidia-smi");
        command.arg(format!("--id={}", self.uuids.join(",")));
        command.args([
            "--query-gpu=uuid,utilization.gpu,memory.used,memory.total",
            "--format=csv,noheader,nounits",
        ]);
        // The supervisor waits for all of its children, and so for this one.
        let child = command.stdin(Stdio::null()).stdout(to_output).stderr(Stdio::null()).spawn()?;
        let process = processes::identify(child.id());
        Ok(PendingQuery { process, output, text: Vec::new(), at: Instant::now(), reaped_before })
    }

    /// Returns the use of each GPU and the CPU time that the query took, once it has finished.
    pub fn take_answer(&mut self) -> Option<(Vec<GpuUse>, Duration)> {
        let query = self.query.as_mut()?;
        if query.output.read_to_end(&mut query.text).is_err() {
            if query.at.elapsed() > QUERY_TIMEOUT {
                processes::signal(&query.process, Signal::KILL);
            }
            return None;
        }
        let query = self.query.take()?;
        self.last_cost = sys::reaped_cpu().saturating_sub(query.reaped_before);
        Some((parse(&String::from_utf8_lossy(&query.text), &self.uuids), self.last_cost))
    }

    /// Kills the pending query. An answer that has come already can still be read.
    pub fn kill_query(&mut self) {
        if let Some(query) = &self.query {
            processes::signal(&query.process, Signal::KILL);
        }
    }
}

/// Reads the use of each GPU from the answer. A cell such as `[N/A]` is unknown, never zero.
fn parse(text: &str, uuids: &[String]) -> Vec<GpuUse> {
    let gpu = |uuid: &String| {
        let row = text.lines().find_map(|line| line.strip_prefix(uuid.as_str())?.strip_prefix(','));
        let mut cells =
            row.unwrap_or_default().split(',').map(|cell| cell.trim().parse::<u32>().ok());
        let percent = cells.next().flatten();
        let mut size = || cells.next().flatten().map(|mib| Size(u64::from(mib) << 20));
        GpuUse {
            samples: percent.is_some().into(),
            percents: percent.unwrap_or(0).min(100),
            memory: size(),
            capacity: size(),
        }
    };
    uuids.iter().map(gpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_keep_their_order_and_unknown_is_not_idle() {
        let text = "WARNING: infoROM is corrupted\nGPU-b, [N/A], 5\nGPU-a, 97, [N/A]\n";
        let gpus = parse(text, &["GPU-a", "GPU-b", "GPU-c"].map(str::to_owned));
        let seen: Vec<_> = gpus.iter().map(|gpu| (gpu.percent_busy(), gpu.memory)).collect();
        assert_eq!(seen, [(Some(97), None), (None, Some(Size(5 << 20))), (None, None)]);
    }
}
