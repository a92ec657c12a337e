//! Mistakes in a script's commands.

use super::release::{self, Release};
use super::shell::{Command, Terminator};
use super::{Reading, shebang, site};
use crate::finding::Finding;

pub fn find(reading: &Reading<'_>) -> Vec<Finding> {
    let rules = [visible_devices, conda, install, results_on_node];
    let mut findings: Vec<Finding> = rules.iter().filter_map(|rule| rule(reading)).collect();
    let srun = srun_cpus(reading);
    findings.extend(release::across(reading.setting.releases(), |release| {
        let forgets = [Release(22, 5), Release(23, 2)].contains(&release);
        srun.iter().filter(|_| forgets).cloned().collect()
    }));
    findings
}

fn srun_cpus(reading: &Reading<'_>) -> Option<Finding> {
    let request = reading.request();
    let cpus = request.number("cpus-per-task").filter(|&cpus| cpus > 1)?;
    let says_itself = |word: &str| {
        ["-c", "--cpus-per", "--whole", "$"].iter().any(|start| word.starts_with(start))
    };
    let relies = |srun: &&Command| {
        // A word after an option may be its value, so the program starts at two plain words.
        let words: Vec<&str> = srun.arguments().collect();
        let is_plain = |at: usize| !words[at].starts_with(['-', '$']);
        let program = (0..words.len()).find(|&at| is_plain(at) && is_plain(at.saturating_sub(1)));
        !words.iter().take(program.unwrap_or(words.len())).copied().any(says_itself)
    };
    let srun = reading.calls("srun").find(relies).filter(|_| !reading.mentions("SRUN_CPUS_PER"))?;
    let message =
        format!("srun does not inherit --cpus-per-task={cpus}, and a task may get one core");
    let fix = "write srun --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"";
    Some(Finding::warning("srun-cpus", message, fix).at(srun.first_line(reading.text)))
}

fn visible_devices(reading: &Reading<'_>) -> Option<Finding> {
    let request = reading.request();
    if request.has("exclusive") || site::gives_all_gpus(reading) {
        return None;
    }
    let gpus = request.gpus()?.count;
    let sets = |command: &&Command| {
        // One card each for several programs is a way to share out what Slurm gave.
        let shares_out =
            gpus > 1 && (command.ending == Terminator::Background || command.is_nested);
        command.assignments().any(|(name, value)| {
            name == "CUDA_VISIBLE_DEVICES" && pattern!(r"^[0-9][0-9, ]*$").is_match(value)
        }) && !shares_out
    };
    let message = "Slurm has set CUDA_VISIBLE_DEVICES to this job's cards, and other numbers can \
                   name someone else's, or none";
    let finding = Finding::warning("cuda-visible-devices", message, "leave the variable alone");
    let command = reading.shell.commands.iter().find(sets)?;
    Some(finding.at(command.first_line(reading.text)))
}

fn conda(reading: &Reading<'_>) -> Option<Finding> {
    // A login shell, a module or a sourced file may each define the function.
    let mut is_ready = pattern!(r" (-[a-z]*[li]|--login)").is_match(shebang(reading.text));
    for command in &reading.shell.commands {
        is_ready |= ["source", ".", "eval", "ml"].contains(&command.program())
            || (command.program() == "module"
                && pattern!(r"(?i)conda|forge|mamba|restore|\$")
                    .is_match(&reading.text[command.span.clone()]));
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
        return Some(finding.at(command.first_line(reading.text)));
    }
    None
}

fn install(reading: &Reading<'_>) -> Option<Finding> {
    // A job may be there to install, or build a private environment on the node's own disk.
    reading.work().find(|command| !command.installs())?;
    let is_private = |command: &Command| {
        command.texts().any(is_on_node) && command.texts().any(|word| word.contains("activate"))
    };
    let before_private = reading.shell.commands.iter().take_while(|command| !is_private(command));
    let mut installs = before_private.filter(|command| command.installs() && !command.is_nested);
    let command =
        installs.find(|c| !c.texts().any(|word| word == "--no-index" || is_on_node(word)))?;
    let message = "installing here uses up the allocation, and changes packages under other jobs";
    let finding = Finding::warning("install-in-job", message, "install once, before submitting");
    Some(finding.at(command.first_line(reading.text)))
}

fn is_on_node(word: &str) -> bool {
    pattern!(r"^(\$\{?(SLURM_TMPDIR|TMPDIR|LOCAL_?SCRATCH)\b|/(tmp|local|lscratch|localscratch)/)")
        .is_match(word)
}

fn results_on_node(reading: &Reading<'_>) -> Option<Finding> {
    let commands = &reading.shell.commands;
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
    let last = reading.work().next_back()?;
    let (during, after) =
        commands.split_at(commands.partition_point(|c| c.span.start < last.span.end));
    if reading.calls("trap").next().is_some() || during.iter().any(|command| copies_out(&command)) {
        return None;
    }
    let message = "the results leave the node's disk only here, so a timeout loses them all";
    let fix = "write checkpoints to shared storage, or copy in a trap on --signal=B:USR1@300";
    let copy = after.iter().filter(|command| !command.is_nested).find(copies_out)?;
    Some(Finding::warning("results-on-node", message, fix).at(copy.first_line(reading.text)))
}
