//! What holds a run back. Too few cores, too many threads and slow storage all leave a GPU idle,
//! and differ in what the threads do meanwhile.

use labq_core::job::Job;
use labq_core::text::{count, printable};
use labq_core::units::Size;
use labq_core::usage::{GpuUse, Location, Slice, Usage};

use super::{AttemptFacts, Cause, setting};

/// In percent. With its cards above the first, nothing else is what a run waits for.
const BUSY_GPU: u32 = 85;
const UNDERFED_GPU: u32 = 60;
const IDLE_GPU: u32 = 10;
/// Less than a CUDA context takes on any card, over what the driver keeps for itself.
const UNTOUCHED_GPU: Size = Size(100 << 20);

/// Busy threads for each core.
const STARVED: f64 = 1.5;
const STARVED_BESIDE_GPUS: f64 = 1.25;
const OVERSUBSCRIBED: f64 = 3.0;
/// More than the data loaders that people choose, and so a pool that was sized for a machine.
const POOL: f64 = 14.0;

/// In cores: more than threads use that only wake now and then.
const AT_WORK: f64 = 0.1;

/// The share of the time in which nothing but storage is waited for.
const STALLED: f64 = 0.4;

pub fn brake(job: &Job, usage: &Usage, seen: &Slice) -> Option<Cause> {
    let gpus = busyness(&seen.gpus);
    if gpus.is_some_and(|busy| busy >= BUSY_GPU) {
        return None;
    }
    let underfed = gpus.filter(|&busy| busy < UNDERFED_GPU);
    let (cores, wanted) = (f64::from(usage.cores.max(1)), seen.cores_wanted());
    let on_storage = seen.per_moment(seen.storage_ms);
    // Threads that meet at a barrier take turns too, but so do sleepers on a crowded machine.
    let pool = if seen.cores_used() >= AT_WORK { seen.busy_threads() } else { wanted };
    let mut cause = if pool >= POOL.max(OVERSUBSCRIBED * cores) {
        oversubscribed(job, usage, seen, underfed.is_some())
    } else if wanted >= cores * if underfed.is_some() { STARVED_BESIDE_GPUS } else { STARVED } {
        starved(usage, seen)
    } else if seen.per_moment(seen.stalled_ms) >= STALLED
        || (on_storage >= (1.5 * wanted).max(1.5) && wanted < 0.75 * cores)
    {
        on_slow_storage(job, usage, seen)
    } else {
        return None;
    };
    if let Some(busy) = underfed {
        let gpus = count(seen.gpus.len(), "GPU");
        cause.evidence += &format!(", which left its {gpus} busy only {busy}% of the time");
    }
    Some(cause)
}

/// The mean over the cards that tell.
fn busyness(gpus: &[GpuUse]) -> Option<u32> {
    let known: Vec<u64> = gpus.iter().filter_map(judged).map(u64::from).collect();
    known.iter().sum::<u64>().checked_div(known.len() as u64).map(|mean| mean as u32)
}

/// The first look comes before most programs have reached their card.
fn judged(gpu: &GpuUse) -> Option<u32> {
    gpu.percent_busy().filter(|_| gpu.samples >= 2)
}

fn crush(usage: &Usage, seen: &Slice) -> String {
    let busy = seen.busy_threads();
    format!(
        "{busy:.*} busy threads shared {}, and waited for one {:.0}% of the time",
        usize::from(busy < 10.0),
        count(usage.cores, "core"),
        100.0 * (1.0 - seen.cores_used() / busy).max(0.0)
    )
}

fn starved(usage: &Usage, seen: &Slice) -> Cause {
    let wanted = (seen.cores_wanted().round() as u32).max(usage.cores.saturating_add(1));
    let mut advice = setting("cpus", wanted);
    if (1..wanted).contains(&usage.machine_cores) {
        advice += &format!(", on a machine that has more than this one's {}", usage.machine_cores);
    }
    if seen.gpus.len() > 1 {
        advice += "; until then, more GPUs will not make it faster";
    }
    Cause::new("cpu-starved", crush(usage, seen), advice)
}

fn oversubscribed(job: &Job, usage: &Usage, seen: &Slice, starves_gpus: bool) -> Cause {
    let own_setting = "pass {cpus} to its own option for threads or workers";
    let mut advice = match job.hide_cores {
        true => format!("it does not go by the number of cores, so {own_setting}"),
        false => format!(
            "if it has one, {own_setting}; if it counts the machine's {}, set hide_cores = true \
             (--hide-cores), and it counts {}",
            count(usage.machine_cores, "core"),
            usage.cores
        ),
    };
    if starves_gpus {
        advice += "; then `labq scale` shows how many cores feed a GPU";
    }
    Cause::new("oversubscribed", crush(usage, seen), advice)
}

fn on_slow_storage(job: &Job, usage: &Usage, seen: &Slice) -> Cause {
    let seen_at = usage.stalls.iter().max_by_key(|(_, times)| times).map(|(place, _)| place);
    let share = seen.per_moment(seen.storage_ms)
        / (seen.per_moment(seen.storage_ms) + seen.cores_wanted()).max(1.0);
    let mut evidence = format!(
        "its working threads spent {:.0}% of their time waiting on storage, to read {}/s and \
         write {}/s",
        100.0 * share,
        seen.per_second(seen.read),
        seen.per_second(seen.written)
    );
    let likely = || usage.inputs.iter().max_by_key(|input| input.is_on_network());
    let place = seen_at.or_else(likely);
    if let Some(Location { path, file_system, .. }) = place {
        let how = if seen_at.is_some() { "as for" } else { "with its inputs in" };
        let place = printable(&format!("{} ({file_system})", path.display()));
        evidence += &format!(", {how} {place}");
    }
    let set = place.and_then(|place| place.data.as_ref());
    let advice = match set {
        _ if seen.written > seen.read => {
            "write less often and in larger pieces, without flushing each; keep temporary files on \
             the node's own disk"
                .to_owned()
        }
        Some(set) if !job.staged.contains(set) => format!(
            "set stage = true under [data.{}], which copies it to the node's fast disk first",
            printable(set)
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

pub fn idle_gpus(
    case: &AttemptFacts<'_>,
    usage: &Usage,
    seen: &Slice,
    brake: Option<&Cause>,
) -> Option<Cause> {
    let is_idle = |gpu: &&GpuUse| judged(gpu).is_some_and(|busy| busy < IDLE_GPU);
    let idle: Vec<GpuUse> = seen.gpus.iter().filter(is_idle).copied().collect();
    let (busy, all) = (busyness(&idle)?, seen.gpus.len());
    let memory = idle.iter().filter_map(|gpu| gpu.memory).max();
    let model = case.gpus.first().map(|gpu| format!(" ({})", printable(&gpu.name)));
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
        format!("{}, or start one process for each card", setting("gpus", all - idle.len()))
    } else if memory.is_some_and(|memory| memory < UNTOUCHED_GPU) {
        format!(
            "it has put nothing there: move its work to the GPU, where `labq check` shows whether \
             its torch can, or {}",
            setting("gpus", 0)
        )
    } else if let Some(brake) = brake {
        format!("it waits for its input, so mend {} first", brake.code)
    } else if seen.cores_used() > 0.5 {
        let more = setting("cpus", usage.cores.max(4));
        format!("it works on the CPU instead: prepare its batches in several workers, and {more}")
    } else {
        "it does no other work either: look in its log for a download, a lock or a prompt that it \
         waits for"
            .to_owned()
    };
    Some(Cause::new("gpu-idle", evidence, advice))
}
