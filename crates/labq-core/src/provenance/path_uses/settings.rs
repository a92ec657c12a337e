//! The values that a job's command, shell scripts and settings files give to its programs.

use std::collections::HashMap;

use super::shell_variables::ShellVariables;
use super::template::{LONGEST_PATH, OUT, UNKNOWN};

/// The most values that are kept for one name or one position.
const MOST_VALUES: usize = 8;

pub(super) struct Settings<'a> {
    /// The words that follow each name, as in `--name x` and `name: x`.
    values: HashMap<String, Vec<&'a str>>,
    /// The arguments of each script that is started.
    command_lines: Vec<Vec<&'a str>>,
    pub variables: ShellVariables,
}

impl<'a> Settings<'a> {
    /// The last of the texts is the command.
    pub fn read(texts: &[&'a str]) -> Self {
        let mut values: HashMap<_, Vec<_>> = HashMap::new();
        for text in texts.iter().rev() {
            let all = text.split(|it: char| it.is_whitespace() || "=:,\"'".contains(it));
            let all = all.filter(|word| !word.is_empty());
            for (key, value) in all.clone().zip(all.skip(1).chain([""])) {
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
        Self { values, command_lines, variables: ShellVariables::read(texts) }
    }

    pub fn named(&self, name: &str) -> Vec<String> {
        let mut all = self.filled_in(self.values.get(name).into_iter().flatten().copied());
        if self.gives_parameters() && !all.iter().any(|it| it.starts_with(OUT)) {
            all.push(UNKNOWN.to_owned());
        }
        all
    }

    /// Returns a script's arguments at a position, which counts from 0 and leaves out the options.
    pub fn positional(&self, position: usize) -> Vec<String> {
        let at_position = |words: &Vec<&'a str>| {
            let is_option = |word: &str| word.starts_with('-');
            let takes_value = |word: &str| is_option(word) && !word.contains('=');
            let pairs = words.iter().zip([&""].into_iter().chain(words));
            let mut plain = pairs.filter(|(word, before)| !is_option(word) && !takes_value(before));
            plain.nth(position).map(|(word, _)| *word)
        };
        self.filled_in(self.command_lines.iter().filter_map(at_position))
    }

    /// Whether the command may give an option, by its name or through `{options}`.
    pub fn may_give(&self, name: &str) -> bool {
        self.values.contains_key(name) || self.gives_parameters()
    }

    /// Whether the command passes parameters on without naming them.
    fn gives_parameters(&self) -> bool {
        ["options", "overrides"].iter().any(|it| self.values.contains_key(*it))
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
