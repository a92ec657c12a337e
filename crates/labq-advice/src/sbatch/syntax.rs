//! Finds commands that the shell refuses, or reads otherwise than they were meant.

use labq_core::text::printable;

use super::shell::Command;
use super::{ParsedScript, directives, is_for_bash, shown};
use crate::finding::Finding;

pub fn find(parsed: &ParsedScript<'_>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(refused_by_bash(parsed));
    let mut previous: Option<&Command> = None;
    for command in parsed.shell.commands.iter().take_while(|command| !is_the_end(command)) {
        // The parts of a test such as `[[ -f a && -f b ]]` are read as commands.
        if !command.is_conditional && findings.len() < directives::MOST_MISTAKES {
            findings.extend(spaced_assignment(parsed, command));
            findings.extend(broken_line(parsed, command, previous));
        }
        previous = Some(command);
    }
    findings
}

/// Returns whether a command is an `exit` that is sure to run, after which people keep notes.
fn is_the_end(command: &Command) -> bool {
    command.program() == "exit" && !command.is_nested && !command.is_conditional
}

/// Reports the first thing that `bash -n` complains of.
fn refused_by_bash(parsed: &ParsedScript<'_>) -> Option<Finding> {
    if !is_for_bash(parsed.text) {
        return None;
    }
    let said = (parsed.context.ask_bash)(parsed.text);
    let [number, complaint] = pattern!(r"line ([0-9]+): (.*)").groups(&said)?;
    let opening = pattern!(r"here-document at line ([0-9]+)").groups(complaint);
    let number: usize = opening.map_or(number, |[number]| number).parse().ok()?;
    // At the end of the file, bash names a line that does not exist.
    let lines = directives::lines(parsed.text).take(number);
    let (start, line) = lines.filter(|(_, line)| !line.trim().is_empty()).last()?;
    if parsed.shell.commands.iter().any(|it| is_the_end(it) && it.span.end < start) {
        return None;
    }
    let finding = if opening.is_some() {
        Finding::warning(
            "shell-syntax",
            "this here-document never ends, so it swallows the rest of the script",
            "put its closing word on a line of its own, with no spaces around it",
        )
    } else {
        let fix = if complaint.contains("unexpected end of file") {
            "close each `if` with `fi`, each loop with `done`, and each `case` with `esac`"
        } else if complaint.contains("matching") {
            "close that quote or bracket; the one that is left open may be on an earlier line"
        } else if pattern!(r"<[^<>]+>").is_match(line) {
            "replace the <…> by your own value"
        } else {
            "correct the line, and put characters such as ( and ; in quotes if they are text"
        };
        let complaint: String = printable(complaint).chars().take(200).collect();
        Finding::error("shell-syntax", format!("bash stops here: {complaint}"), fix)
    };
    Some(finding.at(start..start + line.len()))
}

/// Reports `name = value`, and the other ways of writing an assignment that make it a command.
fn spaced_assignment(parsed: &ParsedScript<'_>, command: &Command) -> Option<Finding> {
    let mistake = pattern!(
        r#"(?x) ^(?:export\ +)? (?:
            ([A-Za-z_]\w*) [\ \t]+ = (?:[^=~]|$)
          | ([A-Za-z_]\w*) = [\ \t]+ (?: [0-9][\w.]* | "[^"]*" | '[^']*' | \$\(.*\) )$ )"#
    );
    let name = mistake.groups::<2>(parsed.written(command))?.concat();
    if command.is_tested || ["echo", "printf"].contains(&name.as_str()) {
        return None;
    }
    let message = format!("with a space beside the =, this does not set {}", shown(&name));
    let finding = Finding::warning("spaced-assignment", message, "remove the spaces around the =");
    Some(finding.at(command.first_line(parsed.text)))
}

/// Reports a command that was meant to go on in the next line, and does not.
fn broken_line(
    parsed: &ParsedScript<'_>,
    command: &Command,
    previous: Option<&Command>,
) -> Option<Finding> {
    let last = command.words.last()?;
    let ends_line = parsed.text[last.span.end..].trim_start_matches([' ', '\t']).starts_with('\n');
    if last.text.ends_with("\\ ") && ends_line {
        let message = "a space follows this backslash, so the command ends here";
        let finding = Finding::warning("broken-line", message, "remove the space");
        return Some(finding.at(last.span.clone()));
    }
    // The patterns of a `case`, such as `-h | --help)`, look like options too.
    let is_pattern = command.words.len() == 1
        && parsed.text[command.span.end..].trim_start_matches(' ').starts_with(['|', ')']);
    let is_option = pattern!(r"^--?[A-Za-z]").is_match(parsed.written(command)) && !is_pattern;
    let previous = previous?;
    let is_reported = pattern!(r"^-|\\ $").is_match(parsed.written(previous));
    let message = "the command above has ended, so these options never reach it";
    let fix = "end each line above with a backslash, and put no comment or empty line between them";
    (is_option && !is_reported)
        .then(|| Finding::warning("broken-line", message, fix).at(command.first_line(parsed.text)))
}
