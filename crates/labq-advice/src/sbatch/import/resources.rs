//! Imports a script's directives.

use std::collections::BTreeSet;

use labq_core::slurm::options::{Choice, SbatchOptions};
use labq_core::text::count;
use labq_core::units::{Seconds, Size};

use super::Draft;
use super::table::Table;
use crate::sbatch::getopt::{Form, Given};
use crate::sbatch::request::{GPU_OPTIONS, MEMORY_OPTIONS, SbatchRequest};
use crate::sbatch::{ParsedScript, shown, values};

/// The options that become a job's own keys, or say nothing that matters to a job.
const ABSORBED: [&str; 15] = [
    "chdir",
    "job-name",
    "time",
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "cpus-per-task",
    "cpus-per-gpu",
    "mincpus",
    "account",
    "partition",
    "array",
    "export",
    "ignore-pbs",
    "requeue",
];
/// The most array indices to list. Nobody could read a longer list.
const LONGEST_LIST: usize = 10_000;

/// Adds the script's options to `draft`, and notes those that are left out. `variables` are those of
/// Slurm that the script or its programs read.
pub fn import(parsed: &ParsedScript<'_>, variables: &BTreeSet<String>, draft: &mut Draft) {
    let mut request = parsed.request().clone();
    request.given.retain(|given| !matches!(given.form, Form::Swallowing | Form::OneDash(_)));
    let mut sbatch = Table::default();
    import_array(&request, variables, draft);
    import_resources(&request, draft, &mut sbatch);
    for name in ["account", "partition"] {
        if let Some(value) = request.value(name) {
            draft.job.set(name, value);
        }
    }
    import_exports(&request, draft);

    let mut seen = BTreeSet::new();
    for name in request.given.iter().map(|given| given.name).filter(|&name| seen.insert(name)) {
        let is_absorbed = [&ABSORBED[..], &GPU_OPTIONS, &MEMORY_OPTIONS].concat().contains(&name);
        if is_absorbed {
            continue;
        }
        let Some(given) = request.get(name) else { continue };
        match (why_left_out(given), &given.value) {
            (Some(why), _) => {
                let written = shown(&parsed.text[given.span.clone()]);
                draft.left_out.push(format!("{written}: {why}"));
            }
            (None, Some(_)) if name == "mail-type" => {
                let all = request.given.iter().filter(|given| given.name == name);
                sbatch.set(name, all.map(Given::text).collect::<Vec<_>>().join(","));
            }
            (None, Some(value)) => sbatch.set(name, value),
            (None, None) => sbatch.set(name, true),
        }
    }
    draft.job.nest("sbatch", sbatch);
    if let more @ 1.. = parsed.requests.len().saturating_sub(1) {
        draft.left_out.push(format!(
            "{} after `hetjob`: all nodes of a run are alike",
            count(more, "component")
        ));
    }
    if request.given.iter().any(|given| given.form == Form::Foreign) {
        let kept = "name, account, queue, time, memory, tasks and array";
        draft.left_out.push(format!("all that #PBS and #BSUB lines say beyond {kept}"));
    }
}

/// Returns why an option is left out, or `None` if the job can pass it to sbatch.
fn why_left_out(given: &Given) -> Option<&'static str> {
    Some(match given.name {
        "output" | "error" | "open-mode" => "each run has its own log, which `labq logs` shows",
        "input" => "redirect the command's input with <",
        "dependency" => "name the job that comes first in `after`",
        "clusters" => "make that cluster a target, and name it with --on",
        "signal" => "if the program can go on from a checkpoint, set `resume` and `signal`",
        "ntasks-per-gpu" | "ntasks-per-socket" | "ntasks-per-core" | "distribution" => {
            "a run is one task"
        }
        "help" | "usage" | "version" | "verbose" | "quiet" => "labq calls sbatch itself",
        name => {
            let choice = given.value.clone().map_or(Choice::Flag, Choice::Value);
            SbatchOptions::default().add(name, choice).err()?;
            "labq cannot pass it to sbatch"
        }
    })
}

/// Imports the GPUs, cores, memory and time.
fn import_resources(request: &SbatchRequest, draft: &mut Draft, sbatch: &mut Table) {
    if let Some(gpus) = request.gpus() {
        draft.job.set("gpus", gpus.count);
        if let Some(model) = gpus.model {
            draft.job.set("gpu_model", model);
        }
    }
    let resources = request.value("gres").unwrap_or_default().split(',');
    let others: Vec<&str> = resources.filter(|item| values::gpu_part(item).is_none()).collect();
    if !matches!(others[..], [] | [""] | ["none" | "NONE"]) {
        sbatch.set("gres", others.join(","));
    }
    let counts = ["cpus-per-task", "cpus-per-gpu", "mincpus"];
    if request.cpus() > 1 || counts.iter().any(|name| request.has(name)) {
        draft.job.set("cpus", request.cpus());
    }
    match request.memory() {
        Some((_, Size(0))) => sbatch.set("mem", 0),
        Some((_, size)) => draft.job.set("memory", exact_size(size)),
        None => {}
    }
    match request.time() {
        Some(time) if time.0.is_finite() => draft.job.set("time", exact_time(time)),
        Some(_) => {
            draft.left_out.push("an unlimited --time: set `time` to what a run needs".into())
        }
        None => {}
    }
    if let nodes @ 2.. = request.node_count() {
        draft.job.set("nodes", nodes);
        // sbatch starts a script only on the first node.
        draft.job.set("launch", "once");
    } else if let tasks @ 2.. = request.tasks_per_node() {
        draft.left_out.push(format!(
            "{tasks} tasks on a node: Slurm is asked for one task with all their cores, which srun \
             can divide again"
        ));
    }
}

fn exact_size(Size(bytes): Size) -> String {
    let units = [(40, 'T'), (30, 'G'), (20, 'M')];
    let (shift, unit) =
        units.into_iter().find(|(shift, _)| bytes.is_multiple_of(1 << shift)).unwrap_or((10, 'K'));
    format!("{}{unit}", bytes >> shift)
}

fn exact_time(Seconds(seconds): Seconds) -> String {
    let minutes = (seconds / 60.0) as u64;
    let parts = [(minutes / 1440, 'd'), (minutes / 60 % 24, 'h'), (minutes % 60, 'm')];
    parts
        .iter()
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, unit)| format!("{amount}{unit}"))
        .collect()
}

pub fn is_array(parsed: &ParsedScript<'_>) -> bool {
    let indices = parsed.request().value("array").and_then(values::array);
    indices.is_some_and(|ranges| !ranges.is_empty())
        || super::paths::slurm_variables(parsed.text).any(|name| name == "SLURM_ARRAY_TASK_ID")
}

/// Imports `--array` as the parameter `task`. The index reaches the program in Slurm's own
/// variable, wherever the program reads it.
fn import_array(request: &SbatchRequest, read: &BTreeSet<String>, draft: &mut Draft) {
    let written = request.value("array").unwrap_or_default();
    let ranges = values::array(written).unwrap_or_default().into_iter();
    let indices: BTreeSet<u32> =
        ranges.flatten().take(values::HIGHEST_INDEX as usize + 1).collect();
    let mut grid = Table::default();
    let (first, last) = match indices.first().zip(indices.last()) {
        Some((&first, &last)) => (first, last),
        None if draft.has_tasks => {
            let caution = "the script reads SLURM_ARRAY_TASK_ID and has no --array, so set the \
                           indices in `grid`, or with -p task=0..9";
            draft.cautions.push(caution.to_owned());
            (0, 0)
        }
        None => return,
    };
    if indices.len() > (last - first) as usize && first < last {
        grid.set("task", format!("{first}..{last}"));
    } else {
        let mut listed: Vec<u32> = indices.iter().copied().take(LONGEST_LIST).collect();
        if listed.is_empty() {
            listed.push(0);
        }
        grid.set("task", listed);
        if indices.len() > LONGEST_LIST {
            draft.left_out.push(format!("the indices of --array after the first {LONGEST_LIST}"));
        }
    }
    draft.job.nest("grid", grid);
    draft.vars.set("SLURM_ARRAY_TASK_ID", "{task}");
    let step = indices.iter().nth(1).map_or(1, |second| second - first);
    let is_regular = indices.iter().zip(indices.iter().skip(1)).all(|(a, b)| b - a == step);
    let variables = [
        ("COUNT", indices.len().max(1) as u32),
        ("MIN", first),
        ("MAX", last),
        ("STEP", if is_regular { step } else { 1 }),
    ];
    for (name, value) in variables.map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value))
    {
        if read.contains(&name) {
            draft.vars.set(&name, value.to_string());
        }
    }
    if let Some(most) = written.split_once('%').and_then(|(_, most)| values::number(most)) {
        draft.left_out.push(format!("the %{most} of --array: run with -j {most}"));
    }
}

fn import_exports(request: &SbatchRequest, draft: &mut Draft) {
    for item in request.value("export").into_iter().flat_map(|list| list.split(',')) {
        match item.split_once('=') {
            // The script's own exports come later, and win.
            Some((name, _)) if draft.vars.has(name) => {}
            Some((name, value)) => draft.set_variable(name, &draft.escaped(value)),
            None if ["", "ALL"].contains(&item.to_uppercase().as_str()) => {}
            None => draft.left_out.push(format!(
                "{} of --export: a run has the target's variables, and those in `vars`",
                shown(item)
            )),
        }
    }
}
