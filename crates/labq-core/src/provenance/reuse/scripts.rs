//! Finds the paths that shell scripts make only if they are missing.

use std::collections::HashSet;

use super::shell_variables::ShellVariables;
use super::template::Ending;
use super::{Made, Sign};
use crate::shell::{PathTest, path_tests};

/// The commands that make no data. They report, leave, set something up or clear the way.
const IDLE_COMMANDS: &str = "
    . : break cd chmod conda continue date die echo exit export false local log ls mamba mkdir module
    pip pip3 popd printf pushd return rm set sleep source true usage virtualenv";
/// The commands that fetch, unpack or copy what exists elsewhere.
const FETCHING_COMMANDS: &str = "
    7z aria2c aws bunzip2 bzip2 cp curl dvc gdown git gsutil gunzip gzip hf huggingface-cli kaggle ln mv
    rsync scp tar unrar unxz unzip wget xz";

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
pub(super) fn signs(texts: &[&str], variables: &ShellVariables) -> Vec<Sign> {
    let mut signs = Vec::new();
    let targets = texts.iter().flat_map(|text| text.split(">>").skip(1));
    let tallies: HashSet<&str> =
        targets.filter_map(|it| it.split_whitespace().next()).map(bare).collect();
    for test in texts.iter().flat_map(|text| tests_in(text)) {
        for word in test.paths.iter().map(|it| bare(it)).filter(|it| !tallies.contains(it)) {
            let Some(made) = how_made(&test, word) else { continue };
            let paths = variables.templates(word).into_iter().filter_map(|it| Ending::of(&it));
            signs.extend(paths.map(|path| Sign::new(made, path, test.text)));
        }
    }
    signs
}

/// The single lines of a Makefile or of a list of arguments are scripts, though the whole is none.
fn tests_in(text: &str) -> Vec<PathTest<'_>> {
    path_tests(text).unwrap_or_else(|| text.lines().filter_map(path_tests).flatten().collect())
}

fn how_made(test: &PathTest<'_>, path: &str) -> Option<Made> {
    let PathTest { if_there, if_missing, .. } = test;
    let is_cleared = if_there.iter().any(|it| program_of(it) == Some("rm") && it.contains(path));
    let is_error = if_there.last().is_some_and(|it| it.starts_with("exit ") && *it != "exit 0");
    if is_cleared || is_error {
        return None;
    }
    let resumes = |command: &&str| {
        command.contains(path)
            && RESUMING_WORDS.iter().any(|it| command.to_lowercase().contains(it))
    };
    if if_there.iter().any(resumes) {
        return Some(Made::FileOrFolder);
    }
    // Where both branches do work, the path may only choose between them.
    let is_choice = if_there.iter().any(|command| effect_of(command) == Effect::Computes);
    let makers = if_missing.iter().filter(|command| !is_choice || command.contains(path));
    match makers.map(|command| effect_of(command)).max() {
        Some(Effect::Computes) => Some(Made::FileOrFolder),
        Some(Effect::Fetches) => Some(Made::Download),
        Some(Effect::Idles) | None => None,
    }
}

fn effect_of(command: &str) -> Effect {
    let Some(program) = program_of(command) else { return Effect::Idles };
    let is_among = |list: &str| list.split_whitespace().any(|it| it == program);
    let prints_to_file = ["echo", "printf", "date"].contains(&program)
        && command.split('>').skip(1).any(|it| !it.starts_with('&') && !it.contains("/dev/"));
    let is_download = |word: &str| {
        word.rsplit('/').next().is_some_and(|name| {
            ["download", "fetch", "get_data"].iter().any(|it| name.contains(it))
        })
    };
    if (is_among(IDLE_COMMANDS) && !prints_to_file) || command.contains(" venv ") {
        Effect::Idles
    } else if is_among(FETCHING_COMMANDS) || command.split_whitespace().take(3).any(is_download) {
        Effect::Fetches
    } else {
        Effect::Computes
    }
}

/// Returns `None` for a command that only sets variables.
fn program_of(command: &str) -> Option<&str> {
    let first = command.split_whitespace().next()?;
    let has_long_value = first.contains('=') && first.contains(['"', '\'', '(', '`']);
    let mut words = command.split_whitespace().filter(|word| !word.contains(['=', '>', '\\']));
    words.next().filter(|_| !has_long_value)
}

fn bare(word: &str) -> &str {
    word.trim_matches(['"', '\'', ';'])
}
