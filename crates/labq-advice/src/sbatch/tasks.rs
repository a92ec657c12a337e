//! Finds tasks and nodes that a script asks for, and starts nothing on.

use super::ParsedScript;
use super::shell::{Command, Terminator};
use crate::finding::Finding;

pub fn find(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let hands_out = ["srun", "mpi", "ssh ", "NODELIST", "hostfile"];
    if parsed.work().next().is_none()
        || parsed.requests.len() > 1
        || parsed.work().any(may_start_tasks)
        || parsed.shell.commands.iter().any(|command| command.is_in_function)
        || hands_out.iter().any(|word| is_used(parsed, word))
    {
        return None;
    }
    idle_nodes(parsed).or_else(|| tasks_for_cpus(parsed))
}

/// Returns whether a command contains `text`, and does more than print it.
fn is_used(parsed: &ParsedScript<'_>, text: &str) -> bool {
    let commands = parsed.shell.commands.iter().filter(|command| command.program() != "echo");
    commands.map(|command| parsed.written(command)).any(|written| written.contains(text))
}

/// Returns whether a command may start processes on the job's other tasks by itself.
fn may_start_tasks(command: &Command) -> bool {
    let name = command.program();
    let launcher = pattern!(
        r"(?ix) run | exec | launch | sub | \.(sh|pl|slurm)$ | ^\$ | ^(eval|(ba|z|c|tc)?sh|make|xargs)$
        | ^( parallel | pdsh | deepspeed | ray | dask | spark | snakemake | nextflow | apptainer
           | singularity | orca | g(09|16) | molpro | (py)?molcas | qchem | ams | adf | dalton | pam
           | abaqus | abq | ansys | mapdl | fluent | cfx | comsol | starccm | matlab | gmx | namd
           | castep | crystal | jobex | ridft | dscf | trinity )"
    );
    let is_interpreter = pattern!(r"^(python[0-9.]*|Rscript|julia|torchrun)$").is_match(name);
    // A file of the user's own may be a script that starts them.
    let is_own_file = command.call().first().is_some_and(|word| word.text.contains('/'));
    command.terminator == Terminator::Background
        || (!is_interpreter && (is_own_file || launcher.is_match(name)))
}

fn idle_nodes(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let request = parsed.request();
    let nodes = Some(request.node_count()).filter(|&nodes| nodes > 1)?;
    let message = format!(
        "this asks for {nodes} nodes, but the script runs on the first alone, and no srun or mpirun \
         starts anything on the others"
    );
    let fix = "ask for --nodes=1, or start a program that can use several nodes with srun";
    Some(Finding::warning("idle-nodes", message, fix).at(request.get("nodes")?.span.clone()))
}

/// Reports a job that asks for several tasks where it needs several cores.
fn tasks_for_cpus(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let request = parsed.request();
    let given = request.get("ntasks").or(request.get("ntasks-per-node"))?;
    let tasks = request.tasks();
    if tasks < 2
        || request.number("cpus-per-task").is_some_and(|cpus| cpus > 1)
        || ["exclusive", "cpus-per-gpu"].iter().any(|name| request.has(name))
        || ["SLURM_NTASKS", "SLURM_NPROCS"].iter().any(|name| is_used(parsed, name))
    {
        return None;
    }
    let message = format!(
        "this asks for {tasks} separate tasks of one core each, and no srun or mpirun starts them"
    );
    let fix = format!("for one program with {tasks} cores, write --cpus-per-task={tasks} instead");
    Some(Finding::warning("tasks-for-cpus", message, fix).at(given.span.clone()))
}
