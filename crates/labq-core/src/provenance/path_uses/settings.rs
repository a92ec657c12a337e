//! The values that a job's command, shell scripts and settings files give to its programs.

use std::collections::{HashMap, HashSet};

use super::shell_variables::ShellVariables;
use super::template::{LONGEST_PATH, OUT};
use crate::provenance::file_uses::identifiers;
use crate::template;

/// The most values that are kept for one name or one position.
const MOST_VALUES: usize = 8;

pub(super) struct Settings<'a> {
    /// The words that follow each name, as in `--name x` and `name: x`.
    values: HashMap<String, Vec<&'a str>>,
    /// Those of the names that are options, and no keys of a settings file.
    options: HashSet<String>,
    /// The arguments of each script that is started.
    command_lines: Vec<Vec<&'a str>>,
    pub variables: ShellVariables,
}

impl<'a> Settings<'a> {
    /// The last of the texts is the command.
    pub fn read(texts: &[&'a str]) -> Self {
        let mut values: HashMap<_, Vec<_>> = HashMap::new();
        let mut options = HashSet::new();
        for text in texts.iter().rev() {
            let all = text.split(|it: char| it.is_whitespace() || "=:,\"'".contains(it));
            let all = all.filter(|word| !word.is_empty());
            for (key, value) in all.clone().zip(all.skip(1).chain([""])) {
                if key.starts_with("--") {
                    options.insert(plain_name(key));
                }
                let known = values.entry(plain_name(key)).or_default();
                if known.len() < MOST_VALUES {
                    known.push(value);
                }
            }
        }
        let arguments = |command: &'a str| {
            let words = command.split_whitespace().skip_while(|word| !word.ends_with(".py"));
            Some(Vec::from_iter(words.skip(1))).filter(|it| !it.is_empty())
        };
        let commands = texts.iter().rev().flat_map(|text| text.split([';', '&', '|']));
        let command_lines = commands.filter_map(arguments).take(MOST_VALUES).collect();
        Self { values, options, command_lines, variables: ShellVariables::read(texts) }
    }

    pub fn named(&self, name: &str) -> Vec<String> {
        self.filled_in(self.values.get(name).into_iter().flatten().copied())
    }

    /// Returns a script's arguments at a position, which counts from 0 and leaves out the options.
    pub fn positional(&self, position: usize) -> Vec<String> {
        self.filled_in(self.words_at(position))
    }

    fn words_at(&self, position: usize) -> impl Iterator<Item = &'a str> {
        self.command_lines.iter().filter_map(move |words| {
            let is_option = |word: &str| word.starts_with('-');
            let takes_value = |word: &str| is_option(word) && !word.contains('=');
            let pairs = words.iter().zip([&""].into_iter().chain(words));
            let mut plain = pairs.filter(|(word, before)| !is_option(word) && !takes_value(before));
            plain.nth(position).map(|(word, _)| *word)
        })
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.options.contains(name)
    }

    /// Returns the job's parameters that a statement takes from an attribute, a key or `sys.argv`.
    pub fn parameters_in(&self, statement: &str) -> Vec<String> {
        let names = statement.split(['.', '[']).skip(1).filter_map(|rest| identifiers(rest).next());
        let mut given =
            Vec::from_iter(names.filter_map(|it| self.values.get(it)).flatten().copied());
        let numbers =
            statement.split("argv[").skip(1).filter_map(|it| identifiers(it).next()?.parse().ok());
        given.extend(
            numbers.filter_map(|it: usize| it.checked_sub(1)).flat_map(|it| self.words_at(it)),
        );
        given.into_iter().flat_map(placeholders_in).collect()
    }

    fn filled_in(&self, words: impl Iterator<Item = &'a str>) -> Vec<String> {
        let values =
            words.filter(|word| (1..LONGEST_PATH).contains(&word.len()) && !word.starts_with('-'));
        let all = Vec::from_iter(values.flat_map(|word| self.variables.templates(word)));
        // Whoever points a setting at the run's own folder overrides the other values.
        all.iter().find(|it| it.starts_with(OUT)).cloned().map_or(all, |own| vec![own])
    }
}

/// Returns the name by which a program knows an option or a key, as `a_b` for `--a-b` and `x.a_b`.
pub(super) fn plain_name(key: &str) -> String {
    let name = key.rsplit('.').next().unwrap_or(key);
    name.trim_matches(['-', '+', '{', '}']).replace('-', "_")
}

pub(super) fn placeholders_in(text: &str) -> impl Iterator<Item = String> {
    template::names(text).map(str::to_owned)
}
