//! Names the commands that stay in the job, and will not do what they did under sbatch.

use std::collections::{BTreeSet, HashSet};

use labq_core::text::first_few;

use super::Draft;
use super::paths::Named;
use super::setup::{is_secret, is_startup_file};
use crate::sbatch::shell::Command;
use crate::sbatch::{ParsedScript, shebang, shown};

const LEAVES: &str = "leaves the run's copy of the code, so labq records neither code nor files";

pub fn add(parsed: &ParsedScript<'_>, kept: &[&Command], named: &Named, draft: &mut Draft) {
    if let Some(folder) = named.chdir.as_ref().filter(|it| it.starts_with('/') || it.contains(".."))
    {
        draft.cautions.push(format!("--chdir to {} {LEAVES}", shown(folder)));
    }
    let has_scratch = named.slurm_variables.iter().any(|name| name == "SLURM_TMPDIR");
    let mut is_conda_set_up = false;
    for command in kept {
        is_conda_set_up |=
            command.is_source() || command.is_module() || command.program() == "eval";
        let written = parsed.written(command);
        let why = match (command.program(), command.argument()) {
            _ if command.assignments().any(|(name, value)| is_secret(name, value)) => {
                let caution = "a secret stays in the command; remove it, and name it in `secrets`";
                draft.cautions.push(caution.to_owned());
                continue;
            }
            _ if named.leaving.contains(&command.span.start) => LEAVES,
            _ if named.above.contains(&command.span.start) => {
                "reaches above the project, which is empty in a run's copy; declare it as [data.NAME]"
            }
            (_, "activate") if command.is_conda() && !is_conda_set_up => {
                "stays in the command, where it is not set up; name the environment as `conda` in `env`"
            }
            ("sbatch", _) | ("scontrol", "requeue") => "bypasses labq; see `after` and `resume`",
            _ if pattern!(r"(\$\(|`) *sbatch ").is_match(written) => "bypasses labq; see `after`",
            ("trap", _) if has_scratch && pattern!(r" (EXIT|0)( |$)").is_match(written) => {
                "replaces the trap that deletes the run's $SLURM_TMPDIR; let it delete that too"
            }
            ("scancel", _) | ("scontrol", "update") => {
                "may act on a Slurm job that other runs share"
            }
            _ if draft.has_tasks && pattern!(r#">> *"?[\w.][-\w./]*"?( |$)"#).is_match(written) => {
                "adds to a file in each run's own copy of the code, so the tasks no longer share it"
            }
            _ => continue,
        };
        draft.cautions.push(format!("{} {why}", shown(written)));
    }
    draft.cautions.extend(arguments(parsed));
    let inherited = inherited_variables(parsed);
    if !inherited.is_empty() && !may_set_any_variable(parsed) {
        let has_modules = parsed.shell.commands.iter().any(Command::is_module);
        let of_module =
            |name: &str| pattern!(r"(?i)ROOT|HOME|DIR|PATH|BASE|LIB|INC").is_match(name);
        let names = inherited.into_iter().filter(|name| !(has_modules && of_module(name)));
        let names: Vec<String> = names.map(|name| format!("${name}")).collect();
        if !names.is_empty() {
            draft.cautions.push(format!(
                "the script reads {} from the shell that calls sbatch; a run on another machine \
                 has only what a login there sets, and `vars`",
                first_few(names, 8)
            ));
        }
    }
}

/// Returns a caution if the script reads its own arguments.
fn arguments(parsed: &ParsedScript<'_>) -> Option<String> {
    if parsed.calls("set").any(|set| set.argument() == "--") {
        return None;
    }
    let is_argument = |name: &str| pattern!(r"^([1-9][0-9]*|[@*#])$").is_match(name);
    let read = parsed.expansions().find(|(name, found)| is_argument(name) && !found.is_in_function);
    let place = match read {
        Some((name, _)) => format!("${name}"),
        None => parsed.calls("getopts").find(|it| !it.is_in_function)?.program().to_owned(),
    };
    Some(format!(
        "`{place}` reads the script's arguments, and a job has none; write {{NAME}} for a parameter"
    ))
}

/// Returns whether the script runs shell code that labq does not see.
pub fn may_set_any_variable(parsed: &ParsedScript<'_>) -> bool {
    let is_unseen = |command: &Command| {
        let is_activation =
            pattern!(r"(activate|conda\.sh|modules\.sh)$").is_match(command.argument());
        (command.is_source() && !is_activation)
            || is_startup_file(command)
            || (command.program() == "eval" && !parsed.written(command).contains("hook"))
    };
    pattern!(r" -[a-z]*i").is_match(shebang(parsed.text))
        || parsed.shell.commands.iter().any(is_unseen)
}

/// Returns the variables that the script reads with no fallback, that it does not set, and that
/// are not set everywhere.
pub fn inherited_variables<'a>(parsed: &ParsedScript<'a>) -> BTreeSet<&'a str> {
    let everywhere = pattern!(
        r"(?x)^( [^A-Za-z].* | (SLURM|SLURMD|SRUN|BASH|CONDA|CUDA|LC|OMP|OPT|LMOD)_?.* | .*PATH
        | HOME | USER | LOGNAME | (OLD)?PWD | HOSTNAME | SHELL | E?UID | PPID | RANDOM | SECONDS
        | LINENO | IFS | REPLY | PIPESTATUS | FUNCNAME | OSTYPE | LANG | TERM | VIRTUAL_ENV
        | TMPDIR | SCRATCH | WORK | PROJECT | LOADEDMODULES )$"
    );
    let setting =
        pattern!(r"^(for|read|select|getopts|mapfile|readarray|declare|local|readonly|let)$");
    let filled: HashSet<usize> = parsed.expansions().map(|(_, found)| found.name.start).collect();
    let mut set: HashSet<&str> = HashSet::new();
    for command in &parsed.shell.commands {
        let written = parsed.written(command);
        set.extend(command.assignments().map(|(name, _)| name.trim_end_matches('+')));
        // In these commands, any word that is not filled in may be a variable that is being set.
        let may_set = pattern!(r"(?s)\(\(|\$\(.*[;\n]|^\w+\[|^printf -v|:=");
        if setting.is_match(command.program()) || may_set.is_match(written) {
            let words = pattern!(r"\w+").matches(written);
            let is_set = |word: &regex::Match<'_>| {
                !filled.contains(&(command.span.start + word.start()))
                    || written[word.end()..].starts_with(":=")
            };
            set.extend(words.filter(is_set).map(|word| word.as_str()));
        }
    }
    let read = parsed.expansions().filter(|(_, found)| !found.has_fallback).map(|(name, _)| name);
    read.filter(|name| !everywhere.is_match(name) && !set.contains(name)).collect()
}
