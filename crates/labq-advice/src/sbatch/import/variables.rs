//! Gives a run the values that Slurm's variables had under sbatch.

use std::collections::BTreeSet;

use labq_core::text::first_few;

use super::Draft;
use super::paths::{Named, slurm_variables};
use crate::sbatch::request::SbatchRequest;
use crate::sbatch::{ParsedScript, is_for_bash, values};

/// Replaces those of Slurm's variables that a run would lack, or see with other values. Returns the
/// lines that must run before `body`, which is what is left of the script.
pub fn replace(
    parsed: &ParsedScript<'_>,
    body: &str,
    named: &Named,
    draft: &mut Draft,
) -> Vec<String> {
    let request = parsed.request();
    let in_body: BTreeSet<&str> = slurm_variables(body).collect();
    // A variable that only the moved lines read is no longer needed.
    let is_needed = |name: &&String| {
        in_body.contains(name.as_str())
            || named.in_other_files.contains(*name)
            || !is_for_bash(parsed.text)
    };
    let mut lines = task_layout(parsed);
    let has_layout = !lines.is_empty();
    let mut others = Vec::new();
    for name in named.slurm_variables.iter().filter(is_needed).map(String::as_str) {
        let is_only_here = in_body.contains(name) && !named.in_other_files.contains(name);
        let megabytes = |option| Some(values::memory(request.value(option)?)?.0 >> 20);
        match name {
            "SLURM_CPUS_PER_TASK" if has_no_cpus_per_task(parsed) => {
                lines.push(format!("unset {name}"));
            }
            "SLURM_CPUS_PER_TASK" => draft.vars.set(name, cpus_per_task(request)),
            // The node has more cores than the job has named.
            "SLURM_CPUS_ON_NODE" | "SLURM_JOB_CPUS_PER_NODE" if is_whole_node(request) => {
                lines.push(format!("export {name}=${{{name}:-$(getconf _NPROCESSORS_ONLN)}}"));
            }
            "SLURM_CPUS_ON_NODE" => draft.vars.set(name, "{cpus}"),
            "SLURM_JOB_CPUS_PER_NODE" if request.node_count() == 1 => {
                draft.vars.set(name, "{cpus}");
            }
            "SLURM_GPUS_ON_NODE" if request.gpus().is_some() => draft.vars.set(name, "{gpus}"),
            "SLURM_JOB_NAME" => draft.vars.set(name, draft.escaped(&named.job_name)),
            "SLURM_SUBMIT_DIR" => lines.push("export SLURM_SUBMIT_DIR=$PWD".to_owned()),
            // If this were empty, `rm -r $SLURM_TMPDIR/*` would start at the root. Each run gets
            // its own folder, since runs may share a Slurm job.
            "SLURM_TMPDIR" => lines.extend([
                "export SLURM_TMPDIR=$(mktemp -d \"${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/run.XXXXXX\")"
                    .to_owned(),
                "trap \"rm -rf '${SLURM_TMPDIR:?}'\" EXIT".to_owned(),
            ]),
            // If this were empty, `rm -r $SCRATCH/$SLURM_JOB_ID` would delete all of that folder.
            "SLURM_JOB_ID" | "SLURM_JOBID" | "SLURM_ARRAY_JOB_ID" if in_body.contains(name) => {
                if draft.has_tasks || name != "SLURM_ARRAY_JOB_ID" {
                    lines.push(format!("{name}=${{{name}:-$$}}"));
                }
                others.push(format!("${name}"));
            }
            "SLURM_NNODES" | "SLURM_JOB_NUM_NODES" if request.node_count() == 1 => {
                draft.vars.set(name, "1");
            }
            "SLURM_NTASKS" | "SLURM_NPROCS" if has_layout => {}
            "SLURM_NTASKS" | "SLURM_NPROCS" if request.counts_tasks() => draft.vars.set(name, "1"),
            "SLURM_NTASKS_PER_NODE" | "SLURM_TASKS_PER_NODE" if request.tasks_per_node() > 1 => {}
            // srun refuses to start if it sees both of these, so neither is exported.
            "SLURM_MEM_PER_NODE" | "SLURM_MEM_PER_CPU" if is_only_here => {
                match megabytes(if name.ends_with("CPU") { "mem-per-cpu" } else { "mem" }) {
                    Some(amount @ 1..) => lines.push(format!("{name}={amount}")),
                    _ => others.push(format!("${name}")),
                }
            }
            _ if draft.has_tasks && name.starts_with("SLURM_ARRAY_TASK_") => {}
            // A run that spans nodes has a Slurm job's nodes to itself.
            _ if request.node_count() > 1
                && pattern!(r"NODE|TASKS|PROC|LOCALID").is_match(name) => {}
            // These are for srun to read.
            "SLURM_EXPORT_ENV" | "SLURM_CPU_BIND" | "SLURM_MPI_TYPE" => {}
            _ => others.push(format!("${name}")),
        }
    }
    if !others.is_empty() {
        draft.left_out.push(format!(
            "{}: off a cluster there is no Slurm job, and on one it is a job that runs may share; \
             $LABQ_RUN names a run, and {{out}} is its own folder",
            first_few(others, 20)
        ));
    }
    lines
}

fn is_whole_node(request: &SbatchRequest) -> bool {
    request.value("exclusive").is_some_and(str::is_empty)
}

/// Returns whether Slurm leaves `$SLURM_CPUS_PER_TASK` unset, and the script is prepared for that.
fn has_no_cpus_per_task(parsed: &ParsedScript<'_>) -> bool {
    let mut uses = parsed.expansions().filter(|(name, _)| *name == "SLURM_CPUS_PER_TASK");
    let is_tested = pattern!(r#"-[nz] +"?\$\{?SLURM_CPUS_PER_TASK"#).is_match(parsed.text);
    !["cpus-per-task", "cpus-per-gpu"].iter().any(|name| parsed.request().has(name))
        && !parsed.is_left_to_caller(&["--cpus-per", "-c"])
        && (is_tested || uses.any(|(_, found)| found.has_fallback))
}

/// Returns the lines that give `srun` and `mpirun` the script's tasks. labq asks Slurm for one task
/// on each node, with all of that node's cores.
fn task_layout(parsed: &ParsedScript<'_>) -> Vec<String> {
    let request = parsed.request();
    let (nodes, tasks, per_node) =
        (request.node_count(), request.tasks(), request.tasks_per_node());
    if tasks < 2 {
        return Vec::new();
    }
    let mut lines = vec![format!("export SLURM_NTASKS={tasks} SLURM_NPROCS={tasks}")];
    if per_node > 1 {
        let cpus = cpus_per_task(request);
        let repeat = if nodes > 1 { format!("(x{nodes})") } else { String::new() };
        lines.extend([
            format!(
                "export SLURM_NTASKS_PER_NODE={per_node} SLURM_TASKS_PER_NODE='{per_node}{repeat}'"
            ),
            format!("export SLURM_CPUS_PER_TASK={cpus} SRUN_CPUS_PER_TASK={cpus}"),
            "unset SLURM_TRES_PER_TASK".to_owned(),
        ]);
        // Without a launcher, one program has the cores of all tasks.
        let has_launcher = ["srun", "mpirun", "mpiexec"].iter().any(|name| parsed.mentions(name));
        if has_launcher && !parsed.mentions("OMP_NUM_THREADS=") {
            lines.push(format!("export OMP_NUM_THREADS={cpus}"));
        }
    }
    lines
}

/// Returns what `$SLURM_CPUS_PER_TASK` becomes.
pub fn cpus_per_task(request: &SbatchRequest) -> String {
    match request.tasks_per_node() {
        tasks @ 2.. => (request.cpus() / tasks).max(1).to_string(),
        _ => "{cpus}".to_owned(),
    }
}
