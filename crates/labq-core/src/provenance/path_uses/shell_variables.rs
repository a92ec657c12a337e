//! Fills in the variables in a word of a shell script, with the values that any script gives them.

use std::collections::HashMap;

use super::template::{LONGEST_PATH, template_of};
use crate::provenance::expression::{split, without_comment};

/// The most values that are kept for one variable, and the most spellings of one word.
const MOST_VALUES: usize = 16;
/// How many variables are filled in for one word, those in their values included.
const MOST_STEPS: usize = 8;

/// The values of each variable. A script's arguments go by their numbers.
pub(super) struct ShellVariables(HashMap<String, Vec<String>>);

impl ShellVariables {
    pub fn read(texts: &[&str]) -> Self {
        let mut variables = Self(HashMap::new());
        for line in texts.iter().flat_map(|text| text.split(['\n', ';', '&', '|'])) {
            let line = without_quotes(line).replace('\t', " ");
            let words = Vec::from_iter(
                split(without_comment(&line), " ").into_iter().filter(|it| !it.is_empty()),
            );
            for (name, value) in words.iter().filter_map(|word| word.split_once('=')) {
                variables.add(name.trim_start_matches('-').replace('-', "_"), value);
            }
            if let ["for", name, "in", items @ ..] = &words[..] {
                let patterns = items.iter().filter(|it| it.contains('*'));
                patterns.for_each(|it| variables.add((*name).to_owned(), it));
            }
            let arguments = words.iter().skip_while(|word| !word.ends_with(".sh"));
            for (number, value) in arguments.enumerate().skip(1) {
                variables.add(number.to_string(), value);
            }
        }
        variables
    }

    fn add(&mut self, name: String, value: &str) {
        let values = self.0.entry(name).or_default();
        if values.len() < MOST_VALUES && (1..LONGEST_PATH).contains(&value.len()) {
            values.push(value.to_owned());
        }
    }

    /// Returns what a word may stand for.
    pub fn templates(&self, word: &str) -> Vec<String> {
        let mut spellings = vec![without_quotes(word)];
        for _ in 0..MOST_STEPS {
            let filled = spellings.iter().flat_map(|it| self.fill_last(it));
            spellings = filled.take(MOST_VALUES).filter(|it| it.len() <= LONGEST_PATH).collect();
        }
        spellings.iter().map(|it| template_of(it)).collect()
    }

    /// Goes from the end, since the last part of a path says the most.
    fn fill_last(&self, word: &str) -> Vec<String> {
        let Some((before, reference)) = word.rsplit_once('$') else { return vec![word.to_owned()] };
        let name_end = |text: &str| {
            text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len())
        };
        let (inner, after) = match reference.strip_prefix('{') {
            Some(braced) => braced.split_once('}').unwrap_or((braced, "")),
            None if reference.starts_with('(') => {
                reference.split_once(')').unwrap_or((reference, ""))
            }
            None => reference.split_at(name_end(reference)),
        };
        let (name, operation) = inner.split_at(name_end(inner));
        let default = operation.trim_start_matches(':').strip_prefix(['-', '=']);
        let known = self.0.get(name).filter(|_| operation.is_empty() || default.is_some());
        // In `A=${A:-x}`, the variable is not its own value.
        let known =
            known.into_iter().flatten().filter(|value| !value.contains(&format!("${{{inner}}}")));
        let mut values = Vec::from_iter(known.map(String::as_str).chain(default));
        if values.is_empty() {
            values.push(match name {
                "LABQ_OUT" => "{out}",
                "HOME" => "~",
                _ => "{}",
            });
        }
        values.iter().map(|value| format!("{before}{value}{after}")).collect()
    }
}

fn without_quotes(text: &str) -> String {
    text.replace(['"', '\''], "")
}
