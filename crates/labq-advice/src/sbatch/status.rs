//! Checks that a failure of the work becomes the script's exit status, which is all that Slurm
//! sees.

use super::shell::{Command, Terminator};
use super::{ParsedScript, shebang, shown};
use crate::finding::Finding;

/// Reports the command whose exit status hides a failure of the script's last real work.
pub fn hidden_failure(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let commands = &parsed.shell.commands;
    let position = commands.iter().rposition(|command| command.is_work)?;
    let (work, after) = commands[position..].split_first()?;
    let written = |command: &Command| &parsed.text[command.span.clone()];
    let looks_at_status = |command: &Command| {
        pattern!(r"\$\{?\?|PIPESTATUS").is_match(written(command))
            || (["wait", "exit"].contains(&command.program())
                && !["", "0"].contains(&command.argument()))
    };
    let has_trap = parsed.calls("trap").any(|trap| trap.arguments().any(|word| word == "ERR"));
    // Options that have lost their command are reported as that.
    if work.is_tested
        || after.first().is_some_and(|next| written(next).starts_with('-'))
        || has_trap
        || work.words[0].text == "exec"
        || after.iter().any(looks_at_status)
    {
        return None;
    }

    // What is joined to the work by `|` or `&&` belongs to it.
    let is_joined =
        |command: &&Command| matches!(command.terminator, Terminator::Pipe | Terminator::And);
    let joined = commands[position..].iter().take_while(is_joined).count().min(after.len());
    let terminator = commands[position + joined].terminator;
    let after = &after[joined..];
    let is_bare_exit = |command: &&Command| command.program() == "exit" && command.argument() == "";
    // A command in another branch may not run at all.
    let branches = parsed.shell.branches_around(work);
    let last =
        after.iter().rfind(|command| !is_bare_exit(command) && branches.contains(&command.branch));
    let (culprit, fix) = match terminator {
        Terminator::Or => return None,
        Terminator::Background => (
            after.iter().find(|command| command.program() == "wait")?,
            "keep each program's $! and wait for them one by one: wait \"$pid\" || exit",
        ),
        _ if work.terminator == Terminator::Pipe && !parsed.text.contains("pipefail") => {
            (commands.get(position + 1)?, "put `set -eo pipefail` below the directives")
        }
        _ if stops_at_failure(parsed, &commands[..position]) => return None,
        _ => (last?, "put `set -e` below the directives, or `|| exit` after the program"),
    };
    let message = format!(
        "if {} fails, this still ends well, and Slurm records COMPLETED",
        shown(work.program())
    );
    Some(Finding::warning("hidden-failure", message, fix).at(culprit.first_line(parsed.text)))
}

/// Reports a script that ends while its work still runs in the background.
pub fn no_wait(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let commands = &parsed.shell.commands;
    let position = commands.iter().rposition(|command| command.is_work)?;
    let is_joined =
        |command: &&Command| matches!(command.terminator, Terminator::Pipe | Terminator::And);
    let end = commands[position..].iter().find(|command| !is_joined(command))?;
    let waits = |command: &Command| {
        command.is_tested || ["sleep", "tail", "read", "sbatch"].contains(&command.program())
    };
    if end.terminator != Terminator::Background
        || parsed.directives.lines.is_empty()
        || parsed.calls("wait").next().is_some()
        || commands[position..].iter().any(waits)
    {
        return None;
    }
    let work = &commands[position];
    let message = format!(
        "the script ends while {} runs in the background, and Slurm then kills it",
        shown(work.program())
    );
    let finding = Finding::warning("no-wait", message, "remove the &, or end with `wait`");
    Some(finding.at(work.first_line(parsed.text)))
}

/// Returns whether `set -e` is in effect after the commands in `before`.
pub fn stops_at_failure(parsed: &ParsedScript<'_>, before: &[Command]) -> bool {
    let errexit_setting = |command: &Command| {
        let written = &parsed.text[command.span.clone()];
        let found = pattern!(r"^set\b.* ([-+])(?:[a-z]*e|o errexit)").groups(written);
        found.map(|[sign]| sign == "-")
    };
    let from_start = || pattern!(r" -[a-z]*e").is_match(shebang(parsed.text));
    before.iter().rev().find_map(errexit_setting).unwrap_or_else(from_start)
}
