//! What a run has used, in the figures that a verdict rests on.

use labq_core::gpu::Gpu;
use labq_core::text::{count, printable};
use labq_core::units::{Seconds, Size};
use labq_core::usage::{Location, Slice, Usage};
use serde::Serialize;

use crate::ui;

const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_WIDTH: u64 = 32;

/// The resources that one attempt has used.
#[derive(Debug, Serialize)]
pub struct Figures {
    seconds: Seconds,
    cores: u32,
    cores_used: f64,
    busy_threads: f64,
    threads: u32,
    threads_on_storage: f64,
    read_bytes: Size,
    written_bytes: Size,
    peak_memory_bytes: Size,
    inputs: Vec<Location>,
    gpus: Vec<GpuFigures>,
    /// The cost of sampling, as a share of one core.
    sampling_cost: f64,
    /// The whole attempt, in slices of about the same length.
    #[serde(skip)]
    timeline: Vec<Slice>,
}

#[derive(Debug, Serialize)]
struct GpuFigures {
    name: Option<String>,
    percent_busy: Option<u32>,
    peak_memory_bytes: Option<Size>,
}

impl Figures {
    /// Takes the averages from `window`, and the peak memory from the whole attempt.
    pub fn new(usage: &Usage, window: &Slice, devices: &[Gpu]) -> Self {
        let total = usage.total();
        let gpus = window.gpus.iter().enumerate().map(|(position, used)| GpuFigures {
            name: devices.get(position).map(|gpu| gpu.name.clone()),
            percent_busy: used.percent_busy(),
            peak_memory_bytes: used.memory,
        });
        let mut timeline: Vec<Slice> = Vec::new();
        for slice in &usage.history {
            match timeline.last_mut().filter(|last| last.ms < total.ms / SPARK_WIDTH) {
                Some(last) => last.absorb(slice),
                None => timeline.push(slice.clone()),
            }
        }
        Self {
            seconds: window.length(),
            cores: usage.cores,
            cores_used: window.cores_used(),
            busy_threads: window.busy_threads(),
            threads: window.threads,
            threads_on_storage: window.average_threads(window.storage_ms),
            read_bytes: window.read,
            written_bytes: window.written,
            peak_memory_bytes: total.memory,
            inputs: usage.inputs.clone(),
            gpus: gpus.collect(),
            sampling_cost: total.average_threads(usage.overhead_ms),
            timeline,
        }
    }

    /// Returns a line for each resource, with a sparkline. `node` is the rank of one node among
    /// several.
    pub fn lines(&self, node: Option<usize>) -> Vec<String> {
        let Self { cores, cores_used, busy_threads, threads, threads_on_storage, .. } = self;
        let mut rows = vec![
            (
                "cores".to_owned(),
                self.sparks(|slice| Some(slice.cores_used() / f64::from(*cores))),
                format!(
                    "{cores_used:.1} of {cores} used; {busy_threads:.1} of {} busy",
                    count(*threads, "thread")
                ),
            ),
            (
                "storage".to_owned(),
                self.sparks(|slice| Some(slice.average_threads(slice.stalled_ms))),
                format!(
                    "{threads_on_storage:.1} threads waiting; {} read, {} written",
                    self.read_bytes, self.written_bytes
                ),
            ),
            (
                "memory".to_owned(),
                self.sparks(|slice| Some(slice.memory.0 as f64 / self.peak_memory_bytes.0 as f64)),
                format!("at most {}", self.peak_memory_bytes),
            ),
        ];
        for (position, gpu) in self.gpus.iter().enumerate() {
            let busy = |slice: &Slice| slice.gpus.get(position)?.percent_busy();
            let parts = [
                gpu.percent_busy.map(|busy| format!("{busy}% busy")),
                gpu.peak_memory_bytes.map(|memory| format!("at most {memory}")),
                gpu.name.as_deref().map(printable),
            ];
            rows.push((
                format!("GPU {}", position + 1),
                self.sparks(|slice| busy(slice).map(|busy| f64::from(busy) / 100.0)),
                parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
            ));
        }
        let input = |Location { path, file_system, data, .. }: &Location| {
            let name = data.as_deref().unwrap_or_default();
            printable(&format!("  {:8} {name} in {} ({file_system})", "input", path.display()))
        };
        let rows = rows.iter().map(|(what, sparks, text)| format!("  {what:8} {sparks}  {text}"));
        let over = node.map_or("Over".to_owned(), |rank| format!("Node {rank}, over"));
        let title = ui::dim(format_args!("{over} {}:", self.seconds));
        [title].into_iter().chain(rows).chain(self.inputs.iter().map(input)).collect()
    }

    /// Draws a sparkline. A slice without a value repeats the one before it.
    fn sparks(&self, share: impl Fn(&Slice) -> Option<f64>) -> String {
        let spark = |last: &mut char, slice: &Slice| {
            let level = share(slice).map(|share| (share.clamp(0.0, 1.0) * 7.0).round() as usize);
            *last = level.map_or(*last, |level| SPARKS[level]);
            Some(*last)
        };
        self.timeline.iter().scan(' ', spark).collect()
    }
}
