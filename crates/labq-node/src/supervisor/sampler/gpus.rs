//! Asks `nvidia-smi` about a run's cards, and reads the answer at a later sample.

use std::io::{self, PipeReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use labq_core::gpu::Gpu;
use labq_core::run::ProcessId;
use labq_core::units::Size;
use labq_core::usage::GpuUse;
use rustix::process::Signal;

use super::REST;
use crate::{processes, sys};

const USUAL_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Until a run is this old, its cards are looked at whatever that costs.
const YOUTH: Duration = Duration::from_secs(6);
const PATIENCE: Duration = Duration::from_secs(30);

pub struct GpuWatch {
    uuids: Vec<String>,
    question: Option<Question>,
    /// At which age of the run they were last asked about, and the CPU time that it took.
    last: (Duration, Duration),
}

struct Question {
    process: ProcessId,
    output: PipeReader,
    text: Vec<u8>,
    at: Instant,
    reaped_before: Duration,
}

impl GpuWatch {
    pub fn new(gpus: &[Gpu]) -> Self {
        let uuids = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        Self { uuids, question: None, last: Default::default() }
    }

    pub fn pid(&self) -> Option<i32> {
        self.question.as_ref().map(|question| question.process.pid)
    }

    pub fn ask_if_due(&mut self, age: Duration) {
        let (asked, cost) = self.last;
        let pause =
            if age < YOUTH { asked } else { (cost * REST).clamp(USUAL_PAUSE, LONGEST_PAUSE) };
        if !self.uuids.is_empty() && self.question.is_none() && age >= asked + pause {
            // Without the program, the cards' use stays unknown.
            (self.question, self.last) = (self.ask().ok(), (age, cost));
        }
    }

    fn ask(&self) -> io::Result<Question> {
        let (output, to_output) = io::pipe()?;
        rustix::fs::fcntl_setfl(&output, rustix::fs::OFlags::NONBLOCK)?;
        let reaped_before = sys::reaped_cpu();
        let mut command = Command::new("nvidia-smi");
        command.arg(format!("--id={}", self.uuids.join(",")));
        command.args([
            "--query-gpu=uuid,utilization.gpu,memory.used",
            "--format=csv,noheader,nounits",
        ]);
        // The supervisor waits for all of its children, and so for this one.
        let child = command.stdin(Stdio::null()).stdout(to_output).stderr(Stdio::null()).spawn()?;
        let process = processes::identify(child.id());
        Ok(Question { process, output, text: Vec::new(), at: Instant::now(), reaped_before })
    }

    /// With the CPU time that it took.
    pub fn answer(&mut self) -> Option<(Vec<GpuUse>, Duration)> {
        let question = self.question.as_mut()?;
        if question.output.read_to_end(&mut question.text).is_err() {
            if question.at.elapsed() > PATIENCE {
                processes::signal(&question.process, Signal::KILL);
            }
            return None;
        }
        let question = self.question.take()?;
        self.last.1 = sys::reaped_cpu().saturating_sub(question.reaped_before);
        Some((parse(&String::from_utf8_lossy(&question.text), &self.uuids), self.last.1))
    }

    /// An answer that has come already can still be read.
    pub fn abandon(&mut self) {
        self.question
            .iter()
            .for_each(|question| processes::signal(&question.process, Signal::KILL));
    }
}

/// A cell such as `[N/A]` is unknown, never zero.
fn parse(text: &str, uuids: &[String]) -> Vec<GpuUse> {
    let gpu = |uuid: &String| {
        let row = text.lines().find_map(|line| line.strip_prefix(uuid.as_str())?.strip_prefix(','));
        let mut cells =
            row.unwrap_or_default().split(',').map(|cell| cell.trim().parse::<u32>().ok());
        let (percent, mib) = (cells.next().flatten(), cells.next().flatten());
        GpuUse {
            samples: percent.is_some().into(),
            percents: percent.unwrap_or(0).min(100),
            memory: mib.map(|mib| Size(u64::from(mib) << 20)),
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
