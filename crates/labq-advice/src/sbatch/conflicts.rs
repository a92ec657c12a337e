//! Finds options that are valid one by one, and that sbatch refuses together.

use super::getopt::Given;
use super::release::Release;
use super::request::{GPU_OPTIONS, GpuRequest, MEMORY_OPTIONS, SbatchRequest};
use super::values;
use crate::finding::Finding;

/// The pairs of options that exclude each other.
const EXCLUSIVE: [(&str, &str); 8] = [
    ("mem", "mem-per-cpu"),
    ("mem", "mem-per-gpu"),
    ("mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("ntasks-per-gpu", "gpus-per-task"),
    ("ntasks-per-gpu", "gpus-per-socket"),
    ("ntasks-per-gpu", "ntasks-per-node"),
    ("core-spec", "thread-spec"),
];

pub fn find(requests: &[SbatchRequest], release: Release) -> Vec<Finding> {
    let mut findings = Vec::new();
    for request in requests {
        let find_clash = |(a, b): (&str, &str)| Some(clash(request.get(a)?, request.get(b)?));
        findings.extend(EXCLUSIVE.into_iter().filter_map(find_clash));
        if release > Release(22, 5) {
            findings.extend(find_clash(("exclusive", "oversubscribe")));
        }
        findings.extend(missing_option(request, release));
        findings.extend(times(request));
        findings.extend(tasks(request).or_else(|| gpus(request, release)));
    }
    if let [first, later @ ..] = requests
        && !later.is_empty()
    {
        findings.extend(requests.iter().filter_map(|request| request.get("array")).map(|array| {
            let message = "a heterogeneous job cannot be an array";
            conflict(array, message, "remove --array, or the `hetjob` line")
        }));
        // The first component's choice reaches the others through sbatch's own environment.
        let memory =
            |request| MEMORY_OPTIONS.iter().find_map(|name| SbatchRequest::get(request, name));
        let pairs = later.iter().filter_map(|other| memory(first).zip(memory(other)));
        let mixed =
            pairs.filter(|(a, b)| a.name == "mem" && b.name != "mem" && release == Release(22, 5));
        findings.extend(mixed.map(|(a, b)| clash(a, b)));
    }
    findings
}

fn conflict(given: &Given, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding::error("conflicting-options", message, fix).at(given.span.clone())
}

/// Reports two options that exclude each other, at the later one.
fn clash(a: &Given, b: &Given) -> Finding {
    let later = if a.span.start > b.span.start { a } else { b };
    conflict(later, format!("--{} and --{} exclude each other", a.name, b.name), "remove one")
}

/// Reports an option that needs another one, which is missing.
fn missing_option(request: &SbatchRequest, release: Release) -> Option<Finding> {
    let has_any = |names: &[&str]| names.iter().any(|name| request.has(name));
    let has_gpus = GPU_OPTIONS.iter().any(|name| request.gpus_in(name).is_some());
    let has_tasks = request.counts_tasks()
        || request.has("gpus")
        || (release != Release(22, 5) && has_any(&["nodes", "ntasks-per-node"]));
    let has_sockets = request.has("sockets-per-node")
        || request.value("extra-node-info").is_some_and(|layout| !layout.starts_with('*'));
    let wants_memory = request.value("mem-per-gpu").and_then(values::memory);
    let (name, needed) = if request.gpus_in("gpus-per-task").is_some() && !has_tasks {
        ("gpus-per-task", "--ntasks")
    } else if request.gpus_in("gpus-per-socket").is_some() && !has_sockets {
        ("gpus-per-socket", "--sockets-per-node")
    } else if request.has("ntasks-per-gpu")
        && !has_gpus
        && !has_tasks
        && request.nodes().is_none_or(|(least, most)| least < most)
    {
        ("ntasks-per-gpu", "--gpus")
    } else if wants_memory.is_some_and(|size| size.0 > 0)
        && !has_gpus
        && !request.has("ntasks-per-gpu")
    {
        ("mem-per-gpu", "--gpus")
    } else if request.value("distribution").is_some_and(|how| how.starts_with("arbitrary"))
        && !has_any(&["nodelist", "nodefile"])
    {
        ("distribution", "--nodelist")
    } else {
        return None;
    };
    let message = format!("this --{name} needs {needed} beside it");
    let fix = format!("add {needed}, here or on sbatch's command line");
    Some(Finding::error("missing-option", message, fix).at(request.get(name)?.span.clone()))
}

/// Reports a `--time-min` that is longer than `--time`.
fn times(request: &SbatchRequest) -> Option<Finding> {
    let least = request.get("time-min")?;
    (values::time(least.text())?.0 > request.time()?.0)
        .then(|| conflict(least, "--time-min is longer than --time", "shorten it"))
}

/// Reports more tasks than the other options leave room for.
fn tasks(request: &SbatchRequest) -> Option<Finding> {
    if request.has("overcommit") {
        return None;
    }
    let tasks = request.number("ntasks")?;
    let on_nodes = request.nodes().map(|(_, most)| most).zip(request.number("ntasks-per-node"));
    let on_gpus =
        request.gpus_in("gpus").map(|all| all.count).zip(request.number("ntasks-per-gpu"));
    let (places, each) = on_nodes.or(on_gpus)?;
    let room = places.saturating_mul(each);
    let message = format!("the other options leave room for {room} of these {tasks} tasks");
    (tasks > room).then_some(conflict(request.get("ntasks")?, message, "remove --ntasks"))
}

/// Reports GPU options that disagree. Each way of counting GPUs implies a number of nodes or tasks,
/// and all must agree.
fn gpus(request: &SbatchRequest, release: Release) -> Option<Finding> {
    let total = request.gpus_in("gpus");
    let per_node = request.gpus_in("gres").or(request.gpus_in("gpus-per-node"));
    let per_task = request.gpus_in("gpus-per-task");
    let per_socket = request.gpus_in("gpus-per-socket");
    let mismatch = |whole: GpuRequest<'_>, part: GpuRequest<'_>, why: String| {
        let (a, b) = (whole.given.name, part.given.name);
        let fix = format!("make them agree, or keep just one of --{a} and --{b}");
        conflict(part.given, format!("--{a} and --{b} {why}"), fix)
    };
    let all: Vec<GpuRequest<'_>> =
        GPU_OPTIONS.iter().filter_map(|name| request.gpus_in(name)).collect();
    let (named, unnamed): (Vec<_>, Vec<_>) = all.into_iter().partition(|c| c.model.is_some());
    if let (Some(&named), Some(&unnamed)) = (named.first(), unnamed.first()) {
        return Some(mismatch(named, unnamed, "must both name a model, or neither".into()));
    }

    let exactly = |count: u64| (count, count);
    let has_tasks = request.has("ntasks") || (request.counts_tasks() && release == Release(22, 5));
    let ratios = [
        (total, per_node, "nodes", request.nodes()),
        (per_socket, per_task, "tasks on a socket", None),
        (per_node, per_socket, "sockets", request.number("sockets-per-node").map(exactly)),
        (total, per_task, "tasks", has_tasks.then(|| exactly(request.tasks()))),
        (per_node, per_task, "tasks on a node", request.number("ntasks-per-node").map(exactly)),
    ];
    for (whole, part, noun, asked) in ratios {
        let Some((whole, part)) = whole.zip(part) else { continue };
        let implied = whole.count / part.count;
        let must_divide = ["gpus", "gpus-per-socket"].contains(&whole.given.name) || implied == 0;
        if must_divide && !whole.count.is_multiple_of(part.count) {
            return Some(mismatch(whole, part, format!("make no whole number of {noun}")));
        }
        if let Some((least, _)) = asked.filter(|&(least, most)| !(least..=most).contains(&implied))
        {
            let why = format!("put the {noun} at {implied}, and other options at {least}");
            return Some(mismatch(whole, part, why));
        }
    }
    let by_tasks = || {
        let count = request.tasks() / request.number("ntasks-per-gpu")?;
        let given = request.get("ntasks-per-gpu")?;
        (per_node.is_none() && count > 0).then_some((given, count))
    };
    let (given, count) = total.map(|total| (total.given, total.count)).or_else(by_tasks)?;
    let message = "this gives fewer GPUs than there are nodes";
    (count < request.node_count()).then(|| conflict(given, message, "write --gpus-per-node"))
}
