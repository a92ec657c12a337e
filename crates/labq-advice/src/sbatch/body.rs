//! Finds mistakes in a script's commands.

use super::release::{self, Release};
use super::shell::{Command, Terminator};
use super::{ParsedScript, shebang, site};
use crate::finding::Finding;

pub fn find(parsed: &ParsedScript<'_>) -> Vec<Finding> {
    let rules = [visible_devices, conda, install, results_on_node, script_folder];
    let mut findings: Vec<Finding> = rules.iter().filter_map(|rule| rule(parsed)).collect();
    let srun = srun_cpus(parsed);
    findings.extend(release::across(parsed.context.releases(), |release| {
        let is_affected = [Release(22, 5), Release(23, 2)].contains(&release);
        if is_affected { srun.iter().cloned().collect() } else { Vec::new() }
    }));
    findings
}

/// Reports an srun that relies on inheriting `--cpus-per-task`, which some releases do not pass on.
fn srun_cpus(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let request = parsed.request();
    let cpus = request.number("cpus-per-task").filter(|&cpus| cpus > 1)?;
    let sets_cpus = |word: &str| {
        ["-c", "--cpus-per", "--whole", "$"].iter().any(|start| word.starts_with(start))
    };
    let relies_on_inheritance = |srun: &&Command| {
        // A word after an option may be its value, so the program starts at two plain words.
        let words: Vec<&str> = srun.arguments().collect();
        let is_plain = |at: usize| !words[at].starts_with(['-', '$']);
        let program = (0..words.len()).find(|&at| is_plain(at) && is_plain(at.saturating_sub(1)));
        !words.iter().take(program.unwrap_or(words.len())).copied().any(sets_cpus)
    };
    let srun = parsed.calls("srun").find(relies_on_inheritance)?;
    if parsed.mentions("SRUN_CPUS_PER") {
        return None;
    }
    let message =
        format!("srun does not inherit --cpus-per-task={cpus}, and a task may get one core");
    let fix = "write srun --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"";
    Some(Finding::warning("srun-cpus", message, fix).at(srun.first_line(parsed.text)))
}

/// Reports a command that sets `CUDA_VISIBLE_DEVICES` to fixed numbers.
fn visible_devices(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let request = parsed.request();
    if request.has("exclusive") || site::gives_all_gpus(parsed) {
        return None;
    }
    let gpus = request.gpus()?.count;
    let sets_devices = |command: &&Command| {
        // Giving each of several programs one GPU is a way to share out what Slurm gave.
        let shares_out =
            gpus > 1 && (command.terminator == Terminator::Background || command.is_nested);
        command.assignments().any(|(name, value)| {
            name == "CUDA_VISIBLE_DEVICES" && pattern!(r"^[0-9][0-9, ]*$").is_match(value)
        }) && !shares_out
    };
    let message = "Slurm has set CUDA_VISIBLE_DEVICES to this job's GPUs, and other numbers can \
                   name someone else's, or none";
    let finding = Finding::warning("cuda-visible-devices", message, "leave the variable alone");
    let command = parsed.shell.commands.iter().find(sets_devices)?;
    Some(finding.at(command.first_line(parsed.text)))
}

/// Reports a script that looks for its own folder. Slurm runs a copy of it, from elsewhere.
fn script_folder(parsed: &ParsedScript<'_>) -> Option<Finding> {
    // A script that reads Slurm's own record, or falls back on this only off a cluster, knows that.
    if parsed.directives.lines.is_empty()
        || ["SLURM_SUBMIT_DIR", "scontrol show job", "sbatch "].iter().any(|it| parsed.mentions(it))
    {
        return None;
    }
    let asks = pattern!(r"dirname\b[^;|]*\$\{?(0|BASH_SOURCE)|\$\{(0|BASH_SOURCE(\[0\])?)%/");
    let mut commands = parsed.shell.commands.iter();
    let command = commands.find(|c| !c.is_nested && asks.is_match(parsed.written(c)))?;
    let message = "Slurm runs a copy of the script, so this finds Slurm's folder and not yours";
    let fix = "start from $SLURM_SUBMIT_DIR, the folder in which you call sbatch";
    Some(Finding::warning("script-folder", message, fix).at(command.first_line(parsed.text)))
}

/// Reports `conda init`, or an activation before conda's shell function is defined.
fn conda(parsed: &ParsedScript<'_>) -> Option<Finding> {
    // A login shell, a module or a sourced file may each define the function.
    let mut is_ready = pattern!(r" (-[a-z]*[li]|--login)").is_match(shebang(parsed.text));
    for command in &parsed.shell.commands {
        is_ready |= ["source", ".", "eval", "ml"].contains(&command.program())
            || (command.program() == "module"
                && pattern!(r"(?i)conda|forge|mamba|restore|\$")
                    .is_match(&parsed.text[command.span.clone()]));
        let message = match command.argument() {
            _ if !command.is_conda() || command.is_in_function => continue,
            "init" => "`conda init` edits ~/.bashrc, and does nothing for the shell that runs it",
            "activate" if !is_ready => {
                "a batch shell does not read ~/.bashrc, so `activate` is not set up here"
            }
            _ => continue,
        };
        let fix = match command.program() {
            "micromamba" => "first run eval \"$(micromamba shell hook --shell bash)\"",
            _ => "before activating, run eval \"$(conda shell.bash hook)\"",
        };
        let finding = Finding::warning("conda-setup", message, fix);
        return Some(finding.at(command.first_line(parsed.text)));
    }
    None
}

/// Reports a job that installs packages into a shared environment.
fn install(parsed: &ParsedScript<'_>) -> Option<Finding> {
    // It is fine if a job only installs, or builds a private environment on the node's own disk.
    parsed.work().find(|command| !command.installs())?;
    let is_private = |command: &Command| {
        command.texts().any(is_on_node) && command.texts().any(|word| word.contains("activate"))
    };
    let before_private = parsed.shell.commands.iter().take_while(|command| !is_private(command));
    let mut installs = before_private.filter(|command| command.installs() && !command.is_nested);
    let command =
        installs.find(|c| !c.texts().any(|word| word == "--no-index" || is_on_node(word)))?;
    let message = "installing here uses up the allocation, and changes packages under other jobs";
    let finding = Finding::warning("install-in-job", message, "install once, before submitting");
    Some(finding.at(command.first_line(parsed.text)))
}

/// Returns whether `word` is a path on the node's own disk.
fn is_on_node(word: &str) -> bool {
    pattern!(r"^(\$\{?(SLURM_TMPDIR|TMPDIR|LOCAL_?SCRATCH)\b|/(tmp|local|lscratch|localscratch)/)")
        .is_match(word)
}

/// Reports results that are copied off the node's disk only after the work has ended.
fn results_on_node(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let commands = &parsed.shell.commands;
    let assigned = commands.iter().flat_map(Command::assignments);
    let aliases: Vec<&str> =
        assigned.filter(|(_, value)| is_on_node(value)).map(|(name, _)| name).take(20).collect();
    let is_local = |word: &str| {
        let variable = pattern!(r"^\$\{?(\w+)").groups(word);
        is_on_node(word) || variable.is_some_and(|[name]| aliases.contains(&name))
    };
    let copies_out = |command: &&Command| {
        let paths: Vec<&str> = command.arguments().filter(|word| !word.starts_with('-')).collect();
        ["cp", "mv", "rsync"].contains(&command.program())
            && matches!(paths[..], [first, .., last] if is_local(first) && !is_local(last))
    };
    let last = parsed.work().next_back()?;
    let (during, after) =
        commands.split_at(commands.partition_point(|c| c.span.start < last.span.end));
    if parsed.calls("trap").next().is_some() || during.iter().any(|command| copies_out(&command)) {
        return None;
    }
    let message = "the results leave the node's disk only here, so a timeout loses them all";
    let fix = "write checkpoints to shared storage, or copy in a trap on --signal=B:USR1@300";
    let copy = after.iter().filter(|command| !command.is_nested).find(copies_out)?;
    Some(Finding::warning("results-on-node", message, fix).at(copy.first_line(parsed.text)))
}
