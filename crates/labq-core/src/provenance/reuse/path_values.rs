//! Follows what stands for a path in a program back to the text that gives it its value.

use std::collections::HashMap;
use std::ops::Range;

use crate::provenance::file_uses::{assigned_name, words};
use crate::provenance::outline::Outline;

/// How many variables, settings and arguments are followed for one path.
const MOST_SOURCES: usize = 32;
/// What follows a variable that is only the start of a path.
const CONTINUATIONS: [&str; 4] = ["+", "/", ".with_", ".replace"];

/// What may stand for a path in a statement. Equal operands have the same value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operand<'a> {
    Text(&'a str),
    /// A variable, by the statement that has last given it a value.
    Variable(usize),
    Parameter {
        function: usize,
        name: &'a str,
    },
    /// An attribute, a key or an imported name, as in `args.cache` and `config["cache"]`.
    Setting(&'a str),
}

/// An operand at one place in a statement.
#[derive(Debug, Clone, Copy)]
pub(super) struct Use<'a> {
    pub operand: Operand<'a>,
    /// Whether more of the path follows it.
    pub is_prefix: bool,
}

/// Which parts of a path are followed.
#[derive(Debug, Clone, Copy)]
enum Parts {
    All,
    Last,
}

/// Knows where the variables of a job's programs get their values.
pub(super) struct PathValues<'a> {
    outline: &'a Outline,
    /// The values that the command and the settings files give to each name.
    settings: HashMap<String, Vec<&'a str>>,
    /// The statement that defines each function.
    functions: HashMap<&'a str, usize>,
    /// The statements that call each function.
    calls: HashMap<&'a str, Vec<usize>>,
    /// The statements that assign to each variable, in their order.
    variables: HashMap<String, Vec<usize>>,
    /// The statements that assign to each attribute or option, or to a name outside functions.
    fields: HashMap<String, Vec<usize>>,
}

impl<'a> PathValues<'a> {
    /// `settings` are the texts of the command and of the settings files.
    pub fn new(outline: &'a Outline, settings: &[&'a str]) -> Self {
        let (functions, calls, variables, fields) = Default::default();
        let mut values =
            Self { outline, settings: values_set(settings), functions, calls, variables, fields };
        for (index, statement) in outline.iter().enumerate() {
            if statement.first_word() == "def" {
                values.functions.extend(statement.calls().next().map(|name| (name, index)));
            }
            for called in statement.calls() {
                values.calls.entry(called).or_default().push(index);
            }
            let Some(name) = assigned_name(&statement.text) else { continue };
            let is_field = statement.text.split('=').next().is_some_and(|it| it.contains('.'));
            if is_field || outline[statement.scope].text.is_empty() {
                values.fields.entry(name.clone()).or_default().push(index);
            }
            if !is_field {
                values.variables.entry(name).or_default().push(index);
            }
        }
        values
    }

    /// Returns the operands of one statement.
    pub fn uses_in(&self, index: usize) -> Vec<Use<'a>> {
        self.uses_in_part(&self.outline[index].text, index)
    }

    fn uses_in_part(&self, part: &'a str, index: usize) -> Vec<Use<'a>> {
        let pieces = Vec::from_iter(part.split(['"', '\'']));
        let mut found = Vec::new();
        for (position, &piece) in pieces.iter().enumerate() {
            if position % 2 == 0 {
                found.extend(self.names_in(piece, index));
                continue;
            }
            let after = pieces.get(position + 1).copied().unwrap_or_default();
            found.push(match after.strip_prefix(']') {
                Some(after) => {
                    Use { operand: Operand::Setting(piece), is_prefix: path_continues(after) }
                }
                None => Use { operand: Operand::Text(piece), is_prefix: path_continues(after) },
            });
        }
        found
    }

    /// Returns the variables and attributes in code that has no quotes.
    fn names_in(&self, code: &'a str, index: usize) -> Vec<Use<'a>> {
        let mut found = Vec::new();
        let mut rest = code;
        while let Some(name) = words(rest).next() {
            let (before, after) = rest.split_once(name).unwrap_or_default();
            rest = after;
            // In `config.path.exists()`, `config` only holds the path, and `exists` is a call.
            let member = after.strip_prefix('.').and_then(|it| words(it).next());
            let has_field = member.is_some_and(|it| !after[1..].starts_with(&format!("{it}(")));
            let is_keyword = after.starts_with('=') && !after.starts_with("==");
            if after.starts_with(['(', '[']) || has_field || is_keyword {
                continue;
            }
            let operand = match before.strip_suffix('.') {
                Some(_) if name == "path" && code.contains("os.path") => None,
                Some(_) => Some(Operand::Setting(name)),
                None => self.variable(name, index),
            };
            found.extend(operand.map(|operand| Use { operand, is_prefix: path_continues(after) }));
        }
        found
    }

    /// Returns what a name means in a statement, unless the programs give it no value.
    fn variable(&self, name: &'a str, index: usize) -> Option<Operand<'a>> {
        let all = self.variables.get(name).map_or(&[][..], Vec::as_slice);
        let (mut scope, mut before) = (self.outline[index].scope, index);
        loop {
            let earlier = &all[..all.partition_point(|it| *it < before)];
            let mut latest_first = earlier.iter().rev().take_while(|it| **it > scope);
            if let Some(&assignment) = latest_first.find(|it| self.outline[**it].scope == scope) {
                return Some(Operand::Variable(assignment));
            } else if self.parameters(scope).any(|it| words(it).next() == Some(name)) {
                return Some(Operand::Parameter { function: scope, name });
            } else if self.outline[scope].scope == scope {
                let is_constant = !name.contains(char::is_lowercase) && !all.is_empty();
                return is_constant.then_some(Operand::Setting(name));
            }
            scope = self.outline[scope].scope;
            before = self.outline.block(scope).end;
        }
    }

    fn parameters(&self, function: usize) -> impl Iterator<Item = &'a str> {
        let text = &self.outline[function].text;
        let all = text.split_once('(').map(|(_, it)| arguments(it)).unwrap_or_default();
        all.into_iter().filter(|it| !matches!(*it, "self" | "cls"))
    }

    /// Returns the texts with which an operand's path may end.
    pub fn texts_of(&self, operand: Operand<'a>) -> Vec<&'a str> {
        let text = |source| if let Operand::Text(text) = source { Some(text) } else { None };
        self.follow(operand, Parts::Last).into_iter().filter_map(text).collect()
    }

    /// Whether a path lies in the run's own `{out}`.
    pub fn is_in_out(&self, operand: Operand<'a>) -> bool {
        self.follow(operand, Parts::All).iter().any(|source| {
            matches!(source, Operand::Text(text) | Operand::Setting(text)
                if text.contains("{out}") || text.contains("LABQ_OUT"))
        })
    }

    /// Whether an operand is a flag that the command never gives.
    pub fn is_flag_left_off(&self, operand: Operand<'a>) -> bool {
        let Operand::Setting(name) = operand else { return false };
        let mut fields = self.fields.get(name).into_iter().flatten();
        fields.any(|it| self.outline[*it].has_any(&["store_true"]))
            && [name, "options"].iter().all(|it| !self.settings.contains_key(*it))
    }

    /// Returns the blocks of the functions that a statement calls, where the programs have them.
    pub fn blocks_called_by(&self, index: usize) -> impl Iterator<Item = Range<usize>> {
        let calls = self.outline[index].calls();
        let functions = calls.filter_map(|name| self.functions.get(name));
        functions.map(|function| self.outline.block(*function))
    }

    /// Returns an operand, and all from which it gets its value.
    fn follow(&self, operand: Operand<'a>, parts: Parts) -> Vec<Operand<'a>> {
        let (mut sources, mut next) = (vec![operand], 0);
        while let Some(&source) = sources.get(next) {
            for further in self.sources_of(source, parts) {
                if sources.len() < MOST_SOURCES && !sources.contains(&further) {
                    sources.push(further);
                }
            }
            next += 1;
        }
        sources
    }

    fn sources_of(&self, operand: Operand<'a>, parts: Parts) -> Vec<Operand<'a>> {
        let assigned = |index: usize| {
            let value = self.outline[index].text.split_once('=').map_or("", |(_, value)| value);
            self.operands_of(value, index, parts)
        };
        match operand {
            Operand::Text(_) => Vec::new(),
            Operand::Variable(assignment) => assigned(assignment),
            Operand::Parameter { function, name } => {
                let values = self.values_passed(function, name).into_iter();
                values.flat_map(|(index, value)| self.operands_of(value, index, parts)).collect()
            }
            Operand::Setting(name) => {
                let set = self.settings.get(name).into_iter().flatten().map(|it| Operand::Text(it));
                let fields = self.fields.get(name).into_iter().flatten().take(MOST_SOURCES);
                set.take(MOST_SOURCES).chain(fields.flat_map(|it| assigned(*it))).collect()
            }
        }
    }

    /// Returns the operands of the expression for a path.
    fn operands_of(&self, value: &'a str, index: usize, parts: Parts) -> Vec<Operand<'a>> {
        let cut = |value: &'a str, tail| value.split(tail).next().unwrap_or(value);
        let value = ["help=", ".format(", " % "].into_iter().fold(value, cut);
        let all = self.uses_in_part(value, index).into_iter().map(|it| it.operand);
        match parts {
            Parts::All => all.collect(),
            Parts::Last => all.rev().take(1).collect(),
        }
    }

    /// Returns a parameter's default, and what each call passes for it, with their statements.
    fn values_passed(&self, function: usize, name: &str) -> Vec<(usize, &'a str)> {
        let name_of = |index: usize| words(&self.outline[index].text).nth(1).unwrap_or_default();
        let called = match name_of(function) {
            "__init__" => name_of(self.outline[function].parent),
            other => other,
        };
        let is_it = |text: &&str| words(text).next() == Some(name);
        let position = self.parameters(function).position(|it| is_it(&it)).unwrap_or_default();
        let call = format!("{called}(");
        let callers = self.calls.get(called).into_iter().flatten().take(MOST_SOURCES);
        let passed = callers.chain([&function]).filter_map(|&index| {
            let opening = if index == function { "(" } else { &call };
            let all = arguments(self.outline[index].text.split_once(opening)?.1);
            let by_name = all.iter().copied().filter(is_it).find_map(|it| it.split_once('='));
            let in_place = all.get(position).filter(|it| index != function && !it.contains('='));
            Some((index, by_name.map(|(_, value)| value).or(in_place.copied())?))
        });
        passed.collect()
    }
}

fn path_continues(after: &str) -> bool {
    CONTINUATIONS.iter().any(|it| after.trim_start().starts_with(it))
}

/// Splits what follows an opening bracket at its commas, up to the closing one.
fn arguments(text: &str) -> Vec<&str> {
    let (mut all, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, character) in text.char_indices() {
        match character {
            ',' | ')' if depth == 0 => {
                all.push(text[start..at].trim());
                start = at + 1;
                if character == ')' {
                    break;
                }
            }
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    all
}

/// Returns the words that follow each name in some texts, as in `--name x` and `name: x`.
fn values_set<'a>(texts: &[&'a str]) -> HashMap<String, Vec<&'a str>> {
    let mut values: HashMap<_, Vec<_>> = HashMap::new();
    for text in texts {
        let all = text.split(|it: char| it.is_whitespace() || "=:,\"'".contains(it));
        let all = all.filter(|word| !word.is_empty());
        for (key, value) in all.clone().zip(all.skip(1).chain([""])) {
            let name = key.rsplit('.').next().unwrap_or(key).trim_matches(['-', '+', '{', '}']);
            values.entry(name.replace('-', "_")).or_default().push(value);
        }
    }
    values
}
