//! Knows where the names in a job's programs get their values.

use std::collections::HashMap;
use std::ops::Range;

use super::settings::{Settings, plain_name};
use crate::provenance::expression::{self, Argument, Call, is_name, split, string};
use crate::provenance::file_uses::identifiers;
use crate::provenance::outline::Outline;

/// The most places that are followed for one name.
const MOST_SOURCES: usize = 8;

/// An expression, and the statement that it stands in.
#[derive(Debug, Clone, Copy)]
pub(super) struct Source<'a> {
    pub text: &'a str,
    pub index: usize,
}

#[derive(Default)]
pub(super) struct Definitions<'a> {
    /// The statements that define the functions of each name.
    functions: HashMap<&'a str, Vec<usize>>,
    /// The statements that call each function.
    callers: HashMap<&'a str, Vec<usize>>,
    /// The values of each variable by its scope, in the order of the text.
    variables: HashMap<(usize, &'a str), Vec<Source<'a>>>,
    /// The values of each attribute, key, option, and name outside functions.
    fields: HashMap<String, Vec<Source<'a>>>,
    /// The place of each positional argument of the command line.
    positions: HashMap<&'a str, usize>,
    flags: Vec<String>,
}

impl<'a> Definitions<'a> {
    pub fn read(outline: &'a Outline) -> Self {
        let mut all = Self::default();
        for (index, statement) in outline.iter().enumerate() {
            if let Some(name) = statement.function_name() {
                all.functions.entry(name).or_default().push(index);
                continue;
            }
            for called in statement.called_names() {
                all.callers.entry(called).or_default().push(index);
            }
            if statement.has_any(&["map(", "map_unordered("]) {
                for (function, _) in expression::calls(&statement.text).iter().filter_map(mapped) {
                    all.callers.entry(function).or_default().push(index);
                }
            }
            if statement.has_any(&["add_argument(", ".option(", "DEFINE_"]) {
                expression::calls(&statement.text).last().inspect(|it| all.add_option(it, index));
            } else if let Some((target, text)) = assignment(&statement.text) {
                let is_local = is_name(target) && !outline[statement.scope].text.is_empty();
                let source = Source { text, index };
                if is_name(target) {
                    all.variables.entry((statement.scope, target)).or_default().push(source);
                }
                if let Some(name) = identifiers(target).last().filter(|_| !is_local) {
                    all.fields.entry(name.to_owned()).or_default().push(source);
                }
            }
        }
        all
    }

    fn add_option(&mut self, call: &Call<'a>, index: usize) {
        let arguments = call.arguments();
        let names = arguments.iter().filter(|it| it.keyword.is_none());
        let names = Vec::from_iter(names.filter_map(|it| string(it.value)));
        let Some(name) = names.iter().find(|it| it.starts_with("--")).or(names.first()) else {
            return;
        };
        let default = if call.name.starts_with("DEFINE_") {
            arguments.get(1)
        } else {
            arguments.iter().find(|it| it.keyword == Some("default"))
        };
        let default = default.map(|it| Source { text: it.value, index });
        self.fields.entry(plain_name(name)).or_default().extend(default);
        if call.text.contains("store_true") {
            self.flags.push(plain_name(name));
        } else if call.name == "add_argument" && !name.starts_with('-') {
            let position = self.positions.len();
            self.positions.entry(name).or_insert(position);
        }
    }

    /// Returns the values of a variable in a statement, or `None` if its file gives it none. Which
    /// branch has run is not known, so each of its latest values counts.
    pub fn variable(&self, outline: &'a Outline, name: Source<'a>) -> Option<Vec<Source<'a>>> {
        let (mut scope, mut before) = (outline[name.index].scope, name.index);
        let mut found = Vec::new();
        loop {
            let all = self.variables.get(&(scope, name.text)).map_or(&[][..], Vec::as_slice);
            let earlier = &all[..all.partition_point(|it| it.index < before)];
            for source in earlier.iter().rev().take(MOST_SOURCES) {
                found.push(*source);
                if outline.block(outline[source.index].parent).contains(&name.index) {
                    return Some(found);
                }
            }
            if let Some(passed) = self.values_passed(outline, scope, name.text) {
                found.extend(passed);
                return Some(found).filter(|it| !it.is_empty());
            } else if !found.is_empty() || outline[scope].scope == scope {
                return Some(found).filter(|it| !it.is_empty());
            }
            scope = outline[scope].scope;
            before = outline.block(scope).end;
        }
    }

    /// Returns what each call passes for a parameter, or else its default. Returns `None` if the
    /// function has no such parameter.
    fn values_passed(
        &self,
        outline: &'a Outline,
        function: usize,
        name: &str,
    ) -> Option<Vec<Source<'a>>> {
        let name_of = |it: &Argument<'a>| identifiers(it.keyword.unwrap_or(it.value)).next();
        let mut parameters = expression::calls(&outline[function].text).last()?.arguments();
        parameters.retain(|it| !matches!(it.value, "self" | "cls"));
        let position = parameters.iter().position(|it| name_of(it) == Some(name))?;
        let default = Some(parameters[position]).filter(|it| it.keyword.is_some());
        let default = default.map(|it| Source { text: it.value, index: function });
        let called = match outline[function].function_name()? {
            "__init__" => identifiers(&outline[outline[function].parent].text).nth(1)?,
            other => other,
        };
        let passed = |&index: &usize| {
            let calls = expression::calls(&outline[index].text);
            if let Some((_, text)) = calls.iter().filter_map(mapped).find(|it| it.0 == called) {
                return (position == 0).then_some(Source { text, index }).or(default);
            }
            let all = calls.iter().find(|it| it.name == called)?.arguments();
            let in_place = all.get(position).filter(|it| it.keyword.is_none());
            let argument = all.iter().find(|it| it.keyword == Some(name)).or(in_place);
            argument.map(|it| Source { text: it.value, index }).or(default)
        };
        let found = Vec::from_iter(self.callers_of(called).iter().filter_map(passed));
        Some(if found.is_empty() { Vec::from_iter(default) } else { found })
    }

    pub fn field(&self, name: &str) -> &[Source<'a>] {
        self.fields.get(name).map_or(&[], |all| first_few(all))
    }

    pub fn callers_of(&self, function: &str) -> &[usize] {
        self.callers.get(function).map_or(&[], |all| first_few(all))
    }

    /// Returns the blocks of the functions that have a name.
    pub fn blocks_of(&self, outline: &Outline, function: &str) -> Vec<Range<usize>> {
        let all = self.functions.get(function).map_or(&[][..], |all| first_few(all));
        all.iter().map(|it| outline.block(*it)).collect()
    }

    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Whether an expression is a flag that the command never gives.
    pub fn is_flag_left_off(&self, text: &str, settings: &Settings<'_>) -> bool {
        let Some((_, name)) = text.rsplit_once('.') else { return false };
        self.flags.iter().any(|it| it == name) && !settings.has_option(name)
    }
}

/// Returns the function and the items of a call such as `pool.map(clean, paths)`.
fn mapped<'a>(call: &Call<'a>) -> Option<(&'a str, &'a str)> {
    let [function, items, ..] = call.arguments()[..] else { return None };
    matches!(call.name, "map" | "imap" | "imap_unordered").then_some((function.value, items.value))
}

fn first_few<T>(all: &[T]) -> &[T] {
    &all[..all.len().min(MOST_SOURCES)]
}

/// Returns what a statement assigns to, and the value. A loop assigns each item of its value.
pub(super) fn assignment(statement: &str) -> Option<(&str, &str)> {
    if let Some(rest) = statement.strip_prefix("for ") {
        let (name, items) = rest.split_once(" in ")?;
        let mut names = identifiers(name);
        let name = match items.split('(').next() {
            Some("enumerate") => names.last()?,
            Some("os.walk") => names.next()?,
            _ => name.trim_start_matches('('),
        };
        return Some((name, items.trim_end_matches([':', '{', ' '])));
    }
    // The value of `a += b` is the whole statement.
    if let Some(parts) = ["+=", "/="].map(|it| split(statement, it)).iter().find(|it| it.len() == 2)
    {
        return Some((parts[0], statement));
    }
    let parts = [split(statement, "<-"), split(statement, "=")];
    let [target, value] = parts.iter().find(|it| it.len() == 2)?[..] else { return None };
    let target = split(target, ":")[0];
    let is_target = !target.contains([' ', '(']) && !target.ends_with(['+', '!', '<', '>']);
    is_target.then_some((target, value))
}
