//! Finds what slows a run down. Too few cores, too many threads and slow storage all leave a GPU
//! idle. They differ in what the threads do meanwhile.

use labq_core::job::Job;
use labq_core::text::{count, printable};
use labq_core::units::Size;
use labq_core::usage::{GpuUse, Location, Slice, Usage};

use super::{AttemptFacts, Cause, STALLED_AFTER, how_to_set};

/// These three are GPU use in percent. From `BUSY_GPU` up, a run waits only for its GPUs.
pub(super) const BUSY_GPU: u32 = 85;
const UNDERFED_GPU: u32 = 60;
const IDLE_GPU: u32 = 10;
/// A GPU with less memory in use is untouched. This is less than a CUDA context takes on any GPU,
/// beyond what the driver keeps for itself.
pub(super) const UNTOUCHED_GPU: Size = Size(100 << 20);

/// These three are numbers of busy threads for each core.
const STARVED: f64 = 1.5;
const STARVED_BESIDE_GPUS: f64 = 1.25;
const OVERSUBSCRIBED: f64 = 3.0;
/// This many threads are more than people choose as data loaders, so they are a pool that was sized
/// for the machine.
const POOL: f64 = 14.0;

/// A run that uses this many cores is at work. Threads that only wake now and then use less.
const AT_WORK: f64 = 0.1;

/// A run is bound by storage if it waits for nothing else for this share of the time, or if it
/// flushes this often in a second.
const ONLY_STORAGE: f64 = 0.4;
const MANY_FLUSHES: f64 = 500.0;

const WRITE_LESS_OFTEN: &str = "write less often and in larger pieces, without flushing each; keep \
                                temporary files on the node's own disk";

/// A GPU that works less than this, in percent, is mostly idle.
const MOSTLY_IDLE_GPU: u32 = 50;

/// The programs that have the work done by processes which labq cannot sample.
const REMOTE_STARTERS: [&str; 5] = ["srun ", "mpirun ", "mpiexec", "ssh ", "sbatch "];

/// Returns the verdict on a run that has stopped doing anything.
pub fn stall(attempt: &AttemptFacts<'_>, usage: &Usage) -> Option<Cause> {
    let idle = usage.idle_time();
    let works_elsewhere = |wait: &String| REMOTE_STARTERS.iter().any(|name| wait.starts_with(name));
    // A run that has finished was only waiting.
    if idle.0 < STALLED_AFTER.0 || attempt.took.is_some() || usage.waits.iter().any(works_elsewhere)
    {
        return None;
    }
    let mut evidence =
        format!("for {idle} it has used no core, and read, written and printed nothing");
    if !usage.waits.is_empty() {
        evidence += &format!(": {}", printable(&usage.waits.join(", ")));
    }
    let advice = "it may be deadlocked: `py-spy dump --pid PID` or `gdb -p PID` on its host shows \
                  the line; if it has workers, try it with none, or start them with spawn, not fork";
    Some(Cause::new("stalled", evidence, advice))
}

/// Returns the run's bottleneck, if it has too many threads, too few cores or slow storage.
pub fn find(job: &Job, usage: &Usage, window: &Slice) -> Option<Cause> {
    let gpus = mean_gpu_use(&window.gpus);
    if gpus.is_some_and(|busy| busy >= BUSY_GPU) {
        return None;
    }
    let underfed = gpus.filter(|&busy| busy < UNDERFED_GPU);
    let cores = f64::from(usage.cores.max(1));
    let wanted = window.cores_wanted();
    let on_storage = window.average_threads(window.storage_ms);
    // Threads that meet at a barrier take turns too. So do sleeping threads on a crowded machine,
    // so the busy threads count only if the run is at work.
    let pool = if window.cores_used() >= AT_WORK { window.busy_threads() } else { wanted };
    let starved_from = if underfed.is_some() { STARVED_BESIDE_GPUS } else { STARVED };
    let mut cause = if pool >= POOL.max(OVERSUBSCRIBED * cores) {
        let mut cause = oversubscribed(job, usage, window);
        if underfed.is_some() {
            cause.advice += "; then `labq scale` shows how many cores feed a GPU";
        }
        cause
    } else if wanted >= cores * starved_from {
        starved(usage, window)
    } else if window.average_threads(window.stalled_ms) >= ONLY_STORAGE
        || (on_storage >= (1.5 * wanted).max(1.5) && wanted < 0.75 * cores)
    {
        on_slow_storage(job, usage, window)
    } else if window.flushes_per_second() >= MANY_FLUSHES {
        on_small_flushes(window)
    } else if gpus.is_some_and(|busy| busy < MOSTLY_IDLE_GPU) && has_one_loader(usage, window) {
        on_one_loader(usage, window)
    } else {
        return None;
    };
    if let Some(busy) = underfed {
        let gpus = count(window.gpus.len(), "GPU");
        cause.evidence += &format!(", which left its {gpus} busy only {busy}% of the time");
    }
    Some(cause)
}

/// Returns the mean use in percent of the GPUs whose use is known.
fn mean_gpu_use(gpus: &[GpuUse]) -> Option<u32> {
    let known: Vec<u64> = gpus.iter().filter_map(gpu_use).map(u64::from).collect();
    known.iter().sum::<u64>().checked_div(known.len() as u64).map(|mean| mean as u32)
}

/// Returns a GPU's use in percent, once it has two samples. The first sample comes before most
/// programs have reached their GPU.
pub(super) fn gpu_use(gpu: &GpuUse) -> Option<u32> {
    if gpu.samples >= 2 { gpu.percent_busy() } else { None }
}

/// Describes how many threads competed for the cores.
fn describe_contention(usage: &Usage, window: &Slice) -> String {
    let busy = window.busy_threads();
    format!(
        "{busy:.*} busy threads shared {}, and waited for one {:.0}% of the time",
        usize::from(busy < 10.0),
        count(usage.cores, "core"),
        100.0 * (1.0 - window.cores_used() / busy).max(0.0)
    )
}

fn starved(usage: &Usage, window: &Slice) -> Cause {
    let wanted = (window.cores_wanted().round() as u32).max(usage.cores.saturating_add(1));
    let mut advice = how_to_set("cpus", wanted);
    if (1..wanted).contains(&usage.machine_cores) {
        advice += &format!(", on a machine that has more than this one's {}", usage.machine_cores);
    }
    if window.gpus.len() > 1 {
        advice += "; until then, more GPUs will not make it faster";
    }
    Cause::new("cpu-starved", describe_contention(usage, window), advice)
}

fn oversubscribed(job: &Job, usage: &Usage, window: &Slice) -> Cause {
    let own_setting = "pass {cpus} to its own option for threads or workers";
    let advice = if job.hide_cores {
        format!("it does not go by the number of cores, so {own_setting}")
    } else {
        format!(
            "if it has one, {own_setting}; if it counts the machine's {}, set hide_cores = true \
             (--hide-cores), and it counts {}",
            count(usage.machine_cores, "core"),
            usage.cores
        )
    };
    Cause::new("oversubscribed", describe_contention(usage, window), advice)
}

/// Whether one busy thread feeds each GPU, while at least as many cores rest.
fn has_one_loader(usage: &Usage, window: &Slice) -> bool {
    let gpus = window.gpus.len() as f64;
    let is_used = |gpu: &GpuUse| gpu.percents > 0;
    window.gpus.iter().all(is_used)
        && (0.8 * gpus..1.3 * gpus).contains(&window.cores_wanted())
        && f64::from(usage.cores) >= 2.0 * gpus
}

fn on_one_loader(usage: &Usage, window: &Slice) -> Cause {
    let evidence = format!(
        "one thread fed each GPU, so it used {:.1} of its {}",
        window.cores_used(),
        count(usage.cores, "core")
    );
    let advice = "prepare its batches in worker processes, as with num_workers={cpus} in torch's \
                  DataLoader; if it does so already, use larger batches";
    Cause::new("single-loader", evidence, advice)
}

fn on_small_flushes(window: &Slice) -> Cause {
    let evidence = format!(
        "it waited for a write about {:.0} times a second, and wrote {} each time",
        window.flushes_per_second(),
        Size(window.written.0 / window.flushes.max(1))
    );
    Cause::new("io-bound", evidence, WRITE_LESS_OFTEN)
}

fn on_slow_storage(job: &Job, usage: &Usage, window: &Slice) -> Cause {
    let stalled_at = usage.stalls.iter().max_by_key(|(_, times)| times).map(|(place, _)| place);
    let share = window.average_threads(window.storage_ms)
        / (window.average_threads(window.storage_ms) + window.cores_wanted()).max(1.0);
    let mut evidence = format!(
        "its working threads spent {:.0}% of their time waiting on storage, to read {}/s and \
         write {}/s",
        100.0 * share,
        window.per_second(window.read),
        window.per_second(window.written)
    );
    let likely = || usage.inputs.iter().max_by_key(|input| input.is_on_network());
    let place = stalled_at.or_else(likely);
    if let Some(Location { path, file_system, .. }) = place {
        let how = if stalled_at.is_some() { "as for" } else { "with its inputs in" };
        let place = printable(&format!("{} ({file_system})", path.display()));
        evidence += &format!(", {how} {place}");
    }
    let dataset = place.and_then(|place| place.data.as_ref());
    let advice = match dataset {
        _ if window.written > window.read => WRITE_LESS_OFTEN.to_owned(),
        Some(dataset) if !job.staged.contains(dataset) => format!(
            "set stage = true under [data.{}], which copies it to the node's fast disk first",
            printable(dataset)
        ),
        None if place.is_none_or(Location::is_on_network) => {
            "declare its inputs as [data.NAME] with stage = true, which copies them to the node's \
             fast disk first"
                .to_owned()
        }
        _ => "read ahead with more workers, or pack small files into a few large ones".to_owned(),
    };
    Cause::new("io-bound", evidence, advice)
}

/// Reports GPUs that did almost no work. `bottleneck` is what [`find`] returned.
pub fn idle_gpus(
    attempt: &AttemptFacts<'_>,
    usage: &Usage,
    window: &Slice,
    bottleneck: Option<&Cause>,
) -> Option<Cause> {
    let is_idle = |gpu: &&GpuUse| gpu_use(gpu).is_some_and(|busy| busy < IDLE_GPU);
    let idle: Vec<GpuUse> = window.gpus.iter().filter(is_idle).copied().collect();
    let busy = mean_gpu_use(&idle)?;
    let all = window.gpus.len();
    let memory = idle.iter().filter_map(|gpu| gpu.memory).max();
    let model = attempt.gpus.first().map(|gpu| format!(" ({})", printable(&gpu.name)));
    let which = match idle.len() {
        1 if all == 1 => "its GPU".to_owned(),
        some if some == all => format!("all {all} of its GPUs"),
        some => format!("{some} of its {all} GPUs"),
    };
    let evidence = format!(
        "{which}{} worked {busy}% of the time{}",
        model.unwrap_or_default(),
        memory.map(|memory| format!(", with at most {memory} in memory")).unwrap_or_default()
    );
    let advice = if idle.len() < all {
        format!("{}, or start one process for each GPU", how_to_set("gpus", all - idle.len()))
    } else if memory.is_some_and(|memory| memory < UNTOUCHED_GPU) {
        format!(
            "it has put nothing there: move its work to the GPU, where `labq check` shows whether \
             its torch can, or {}",
            how_to_set("gpus", 0)
        )
    } else if let Some(bottleneck) = bottleneck {
        format!("it waits for its input, so mend {} first", bottleneck.code)
    } else if window.cores_used() > 0.5 {
        let more = how_to_set("cpus", usage.cores.max(4));
        format!("it works on the CPU instead: prepare its batches in several workers, and {more}")
    } else {
        "it does no other work either: look in its log for a download, a lock or a prompt that it \
         waits for"
            .to_owned()
    };
    Some(Cause::new("gpu-idle", evidence, advice))
}
