//! The page of all commands, from their definitions for clap.

use clap::{Arg, ArgAction, Command};

use super::markdown::table;
use crate::commands::ludwig;

const OPENING: &str = "\
# Command reference

`labq VERB --help` says the same. Every verb takes `-C DIR`, to act as if it was started in that
folder. [Names, states, exit codes and JSON](../commands.md) have their own page.
";

/// Returns the page for `definition`, which is the whole command line.
pub fn page(definition: Command) -> String {
    let mut top = definition.disable_help_subcommand(true);
    top.build();
    // These two read their flags themselves.
    let own_parsers = ludwig::parsers().map(|mut parser| {
        parser = parser.clone().bin_name(format!("labq {}", parser.get_name()));
        parser.build();
        parser
    });
    let mut verbs = Vec::new();
    for verb in top.get_subcommands().filter(|verb| !verb.is_hide_set()) {
        let verb = own_parsers.iter().find(|own| own.get_name() == verb.get_name()).unwrap_or(verb);
        let inner = verb.get_subcommands().filter(|inner| !inner.is_hide_set());
        verbs.extend(
            inner.map(|inner| (format!("{} {}", verb.get_name(), inner.get_name()), inner)),
        );
        if !verb.has_subcommands() {
            verbs.push((verb.get_name().to_owned(), verb));
        }
    }
    let listed = |(name, verb): &(String, &Command)| {
        vec![format!("[`{name}`](#labq-{})", name.replace(' ', "-")), about(verb)]
    };
    let mut parts = vec![OPENING.to_owned(), table(&["Verb", "Does"], verbs.iter().map(listed))];
    parts.extend(verbs.iter().flat_map(|(name, verb)| section(name, verb)));
    parts.join("\n")
}

fn about(verb: &Command) -> String {
    prose(verb.get_about().map(ToString::to_string).unwrap_or_default().trim_end_matches('.'))
}

fn section(name: &str, verb: &Command) -> Vec<String> {
    let usage = verb.clone().render_usage().to_string();
    let forms: Vec<&str> = usage.trim_start_matches("Usage:").lines().map(str::trim).collect();
    let mut parts = vec![format!("## labq {name}\n\n{}: `{}`\n", about(verb), forms.join("`, `"))];
    let is_own = |arg: &&Arg| {
        !arg.is_hide_set() && !arg.is_global_set() && !matches!(arg.get_action(), ArgAction::Help)
    };
    let rows: Vec<_> =
        verb.get_arguments().filter(is_own).map(|arg| vec![spelling(arg), meaning(arg)]).collect();
    if !rows.is_empty() {
        parts.push(table(&["Argument", "Meaning"], rows));
    }
    parts
}

fn spelling(arg: &Arg) -> String {
    match (arg.get_short(), arg.get_long()) {
        (Some(short), Some(_)) => format!("`-{short}`, `{arg}`"),
        _ => format!("`{arg}`"),
    }
}

fn meaning(arg: &Arg) -> String {
    let mut sentences: Vec<String> = arg.get_help().iter().map(|h| prose(&h.to_string())).collect();
    if arg.get_action().takes_values() {
        let choices = arg.get_possible_values();
        let shown = choices.iter().filter(|choice| !choice.is_hide_set()).map(|choice| {
            let help = choice.get_help().map(|help| format!(" ({})", prose(&help.to_string())));
            format!("`{}`{}", choice.get_name(), help.unwrap_or_default())
        });
        let shown = shown.collect::<Vec<_>>().join(", ");
        if !shown.is_empty() {
            sentences.push(format!("One of {shown}"));
        }
        if let Some(value) = arg.get_default_values().first() {
            sentences.push(format!("Default: `{}`", value.display()));
        }
    }
    sentences.join(". ")
}

/// Escapes help text for Markdown, apart from what it has in backticks.
fn prose(help: &str) -> String {
    let escaped = |(position, part): (usize, &str)| match position % 2 {
        0 => part.replace('\\', "\\\\").replace('<', "\\<").replace('*', "\\*"),
        _ => part.to_owned(),
    };
    help.split('`').enumerate().map(escaped).collect::<Vec<_>>().join("`")
}
