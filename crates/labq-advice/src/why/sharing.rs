//! Finds runs that leave so much of their GPU unused that several could share it.

use labq_core::usage::Slice;

use super::bottleneck::{BUSY_GPU, UNTOUCHED_GPU, gpu_use};
use super::{AttemptFacts, Cause};

/// The numbers of runs on one GPU that are suggested, the largest first.
const RUNS_PER_GPU: [u32; 2] = [4, 2];
/// The part of a GPU's memory that the runs on it may need together.
const USABLE_MEMORY: f64 = 0.8;

/// Reports a run that has one GPU to itself, and would fit on it several times.
pub fn spare_gpu(attempt: &AttemptFacts<'_>, window: &Slice) -> Option<Cause> {
    let ([used], None) = (&window.gpus[..], attempt.job.gpu.share) else {
        return None;
    };
    let (busy, total) = (gpu_use(used)?, used.capacity?);
    // The whole attempt counts for its memory, since a run that has too little fails.
    let peak = attempt.usage?.total().gpus.first()?.memory?;
    let fits = |&runs: &u32| {
        busy * runs <= BUSY_GPU && peak.0 as f64 * f64::from(runs) <= USABLE_MEMORY * total.0 as f64
    };
    let is_at_work = busy > 0 && peak >= UNTOUCHED_GPU;
    let runs = RUNS_PER_GPU.into_iter().find(fits)?;
    let share = 1.0 / f64::from(runs);
    let is_exclusive = attempt.gpus.iter().any(|gpu| gpu.is_exclusive);
    (is_at_work && !is_exclusive && !attempt.job.spans_nodes()).then(|| {
        let evidence =
            format!("its GPU worked {busy}% of the time, with at most {peak} of {total} in use");
        let advice = format!(
            "set gpus = {share} (--gpus {share}), and {runs} of your runs share each GPU; \
             `labq scale {} --gpus 1,{share}` measures the gain",
            attempt.job.name
        );
        Cause::new("gpu-shareable", evidence, advice)
    })
}
