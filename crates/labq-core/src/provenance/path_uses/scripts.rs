//! Judges the paths that shell scripts test for, change to or write to.

use std::collections::{BTreeSet, HashSet};

use super::settings::placeholders_in;
use super::shell_variables::ShellVariables;
use super::{PathUse, Role};
use crate::provenance::expression::{split, without_comment};
use crate::shell::{PathTest, path_tests};

/// The commands that make no data. They report, leave, set something up or clear the way.
pub(super) const IDLE_COMMANDS: &str = "
    . : break cd chmod conda continue date echo exit export false local log ls mamba mkdir module pip
    pip3 popd printf pushd return rm set sleep source tee touch true virtualenv";
/// The names that scripts give to a function which reports an error and exits.
const FAILING_COMMANDS: &str = "abort bail die err error fail fatal usage";
/// The commands that fetch, unpack or copy what exists elsewhere.
const FETCHING_COMMANDS: &str = "
    7z aria2c aws bunzip2 bzip2 cp curl dvc gdown git gsutil gunzip gzip hf huggingface-cli kaggle ln mv
    rsync scp tar unrar unxz unzip wget xz";
/// The parts of the names of scripts that do the same.
const FETCHING_NAMES: [&str; 3] = ["download", "fetch", "get_data"];
/// The parts of the options with which programs go on from a checkpoint.
const RESUMING_WORDS: [&str; 4] = ["-cpi", "continue", "restart", "resum"];

/// What one command does. The weakest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Idles,
    Fetches,
    Computes,
}

/// Some of the `texts` are no scripts, and give nothing.
pub(super) fn path_uses(texts: &[&str], variables: &ShellVariables) -> Vec<PathUse> {
    let commands = commands_in(texts);
    let tallies = HashSet::<&str>::from_iter(commands.iter().flat_map(|it| redirections(it, ">>")));
    let mut uses = Vec::new();
    for test in texts.iter().flat_map(|text| tests_in(text)) {
        for word in test.paths.iter().map(|it| bare(it)).filter(|it| !tallies.contains(it)) {
            let Some(role) = role_of(word, &test) else { continue };
            let work = test.if_missing.iter().filter(|_| role.is_made());
            let parameters = work.flat_map(|it| placeholders_in(it));
            let parameters = BTreeSet::from_iter(parameters);
            let all = PathUse::of_each(&variables.templates(word), role, test.text).into_iter();
            uses.extend(all.map(|it| PathUse { ingredients: parameters.clone(), ..it }));
        }
    }
    for command in commands {
        if let ["cd" | "pushd", folder] = split(command, " ")[..] {
            uses.extend(PathUse::of_each(
                &variables.templates(folder),
                Role::WorkingFolder,
                command,
            ));
        }
        for word in redirections(command, ">").filter(|it| !tallies.contains(it)) {
            let all = PathUse::of_each(&variables.templates(word), Role::Overwritten, command);
            uses.extend(all.into_iter().filter(|it| it.is_fixed));
        }
    }
    uses
}

pub(super) fn commands_in<'a>(texts: &[&'a str]) -> Vec<&'a str> {
    let lines = texts.iter().flat_map(|text| text.lines().map(without_comment));
    lines.flat_map(|line| line.split([';', '&', '|'])).map(str::trim).collect()
}

/// The single lines of a Makefile or of a list of arguments are scripts, though the whole is none.
fn tests_in(text: &str) -> Vec<PathTest<'_>> {
    path_tests(text).unwrap_or_else(|| text.lines().filter_map(path_tests).flatten().collect())
}

fn role_of(path: &str, test: &PathTest<'_>) -> Option<Role> {
    let PathTest { if_there, if_missing, .. } = test;
    let uses = Vec::from_iter(if_there.iter().filter(|command| command.contains(path)));
    if fails(if_there) || uses.iter().any(|it| program_of(it) == Some("rm")) {
        return None;
    } else if uses
        .iter()
        .any(|it| RESUMING_WORDS.iter().any(|word| it.to_lowercase().contains(word)))
    {
        return Some(Role::MadeFileOrFolder);
    }
    // Where both branches do work, the path may only choose between them.
    let is_choice = if_there.iter().any(|command| effect_of(command) == Effect::Computes);
    let makers = if_missing.iter().filter(|command| !is_choice || command.contains(path));
    match makers.map(|command| effect_of(command)).max() {
        Some(Effect::Computes) => Some(Role::MadeFileOrFolder),
        Some(Effect::Fetches) => Some(Role::Download),
        Some(Effect::Idles) | None => {
            let is_used =
                uses.iter().any(|it| program_of(it).is_none() || effect_of(it) == Effect::Computes);
            (is_used && !fails(if_missing)).then_some(Role::OptionalInput)
        }
    }
}

fn fails(commands: &[&str]) -> bool {
    commands.last().is_some_and(|last| {
        (last.starts_with("exit ") && *last != "exit 0")
            || program_of(last).is_some_and(|it| is_among(FAILING_COMMANDS, it))
    })
}

fn effect_of(command: &str) -> Effect {
    let Some(program) = program_of(command) else { return Effect::Idles };
    let prints_to_file = ["echo", "printf", "date"].contains(&program)
        && redirections(command, ">").any(|it| !it.starts_with('&') && !it.starts_with("/dev/"));
    let is_idle = is_among(IDLE_COMMANDS, program) || is_among(FAILING_COMMANDS, program);
    let mut names = command.split_whitespace().take(3).filter_map(|word| word.rsplit('/').next());
    if (is_idle && !prints_to_file) || command.contains(" venv ") {
        Effect::Idles
    } else if is_among(FETCHING_COMMANDS, program)
        || names.any(|name| FETCHING_NAMES.iter().any(|it| name.contains(it)))
    {
        Effect::Fetches
    } else {
        Effect::Computes
    }
}

/// Whether a command downloads, unpacks or copies something.
pub(super) fn fetches(command: &str) -> bool {
    effect_of(command) == Effect::Fetches
}

/// Returns a command's program and its arguments, up to its first redirection of output.
pub(super) fn words_of(command: &str) -> Vec<&str> {
    let mut words = split(split(command, ">")[0], " ");
    words.retain(|it| !matches!(*it, "" | "do" | "then" | "else"));
    words
}

/// Returns `None` for a command that only sets variables.
fn program_of(command: &str) -> Option<&str> {
    let words = split(command, " ").into_iter();
    words.take(20).find(|word| !word.is_empty() && !word.contains(['=', '>', '\\']))
}

/// Returns the words that follow an arrow which stands outside quotes.
pub(super) fn redirections<'a>(
    command: &'a str,
    arrow: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    split(command, arrow)
        .into_iter()
        .skip(1)
        .filter_map(|it| it.split_whitespace().next())
        .map(bare)
}

pub(super) fn is_among(list: &str, program: &str) -> bool {
    list.split_whitespace().any(|it| it == program)
}

fn bare(word: &str) -> &str {
    word.trim_matches(['"', '\''])
}
