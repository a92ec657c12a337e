//! Adds to a rule's advice what labq knows of the run, and the log does not say.

use labq_core::run::Exit;
use labq_core::text::printable;

use super::rules::Rule;
use crate::why::{AttemptFacts, Cause, how_to_set, round_time, whole_gigabytes};

/// The words by which advice on a path that the run's copy lacks is found in an exit's cause.
pub const RUNS_COPY: &str = "the run's copy of the code";

/// Packages that are installed under another name than they are imported by.
const DISTRIBUTIONS: [(&str, &str); 7] = [
    ("cv2", "opencv-python"),
    ("sklearn", "scikit-learn"),
    ("skimage", "scikit-image"),
    ("PIL", "pillow"),
    ("yaml", "pyyaml"),
    ("Bio", "biopython"),
    ("hydra", "hydra-core"),
];

/// Returns the cause for a rule. `message` is the text that the rule has matched.
pub fn cause(
    attempt: &AttemptFacts<'_>,
    exit: &Exit,
    rule: &'static Rule,
    message: &str,
    mut evidence: String,
) -> Cause {
    let name = printable(&rule.name_in(message).unwrap_or_else(|| "it".to_owned()));
    let name = DISTRIBUTIONS.iter().find(|pair| pair.0 == name).map_or(&*name, |pair| pair.1);
    let mut advice = rule.advice.replace("{name}", name);
    let gpu = attempt.gpus.first();
    if let Some(gpu) = gpu.filter(|_| rule.code.starts_with("gpu-")) {
        let memory = gpu.memory.map(|memory| format!(" with {memory}")).unwrap_or_default();
        evidence = format!("on {}{memory}, {evidence}", printable(&gpu.name));
    }
    match rule.code.as_str() {
        "out-of-memory" => return out_of_memory(attempt, evidence),
        "gpu-out-of-memory" => {
            if let Some(share) = attempt.job.gpu.share {
                evidence += &format!("; it shared that GPU, with gpus = {share}");
                advice = format!("set gpus = {}, or {advice}", (2.0 * share).min(1.0));
            } else if let Some(memory) = gpu.and_then(|gpu| gpu.memory) {
                let larger = whole_gigabytes(memory.0 as f64 * 1.5);
                advice += &format!("; or set gpu_memory = \"{larger}\"");
            }
        }
        "no-gpu" if gpu.is_none() => {
            let ask = format!("{}, on a target that has GPUs", how_to_set("gpus", 1));
            let lacks_cuda = evidence.contains("not compiled with CUDA");
            advice = if lacks_cuda { format!("{advice}; and {ask}") } else { ask };
        }
        "no-network" if attempt.is_on_cluster => {
            advice = "a cluster's compute nodes often have no internet: download in the job's \
                      `setup`, which runs on the login node, or beforehand into a data set"
                .to_owned();
        }
        "staged-read-only" => {
            let sets = printable(&attempt.job.staged.join(" and "));
            advice = format!("staging gave it a read-only copy of {sets}: {advice}");
        }
        "corrupt-checkpoint" if attempt.job.resume.is_some() => {
            advice += "; `labq run --afresh` starts over";
        }
        "missing-file" | "missing-module" | "missing-program" | "missing-library" => {
            advice = advice_on_path(exit).unwrap_or(advice);
        }
        _ => {}
    }
    Cause::new(&rule.code, evidence, advice)
}

/// Returns what the supervisor has found out about a path that the project has and the run lacked.
fn advice_on_path(exit: &Exit) -> Option<String> {
    let advice = exit.cause.as_deref()?.split("; ").find(|part| part.contains(RUNS_COPY))?;
    Some(printable(advice))
}

/// Explains a `SIGKILL`.
pub fn killed(attempt: &AttemptFacts<'_>) -> Cause {
    match attempt.usage.and_then(|usage| usage.oom_kills) {
        Some(0) => Cause::new(
            "killed",
            "it got SIGKILL, and not from the kernel for want of memory",
            "ask who ended it: a person, or a watchdog such as earlyoom or systemd-oomd",
        ),
        Some(_) => out_of_memory(attempt, "the kernel killed it when memory ran out".to_owned()),
        None => {
            out_of_memory(attempt, "it got SIGKILL, most likely because memory ran out".to_owned())
        }
    }
}

fn out_of_memory(attempt: &AttemptFacts<'_>, mut evidence: String) -> Cause {
    let asked = attempt.job.resources.memory;
    let peak = attempt.peak_memory();
    if let Some(peak) = peak {
        evidence += &format!(
            "; its processes had held up to {peak}, with what they share counted for each"
        );
    }
    if let Some(asked) = asked {
        evidence += &format!("; it asked for {asked}");
    }
    let more = match asked.or(peak) {
        Some(known) => how_to_set("memory", whole_gigabytes(2.0 * known.0 as f64)),
        None => "set the job's `memory`".to_owned(),
    };
    Cause::new(
        "out-of-memory",
        evidence,
        format!("{more}, or use fewer workers or smaller batches"),
    )
}

pub fn out_of_time(attempt: &AttemptFacts<'_>, evidence: String) -> Cause {
    let Some(limit) = attempt.job.resources.time else {
        return Cause::new("time-limit", evidence, "set the job's `time`");
    };
    let next = match attempt.job.resume {
        Some(_) => ", and `labq run` goes on from there",
        None => "; with resume = true, a program that keeps checkpoints would not start over",
    };
    let advice = how_to_set("time", round_time(2.0 * limit.0)) + next;
    Cause::new("time-limit", format!("it was stopped at its time limit of {limit}"), advice)
}
