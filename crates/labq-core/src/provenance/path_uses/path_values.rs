//! Works out the paths that an expression of a program may stand for.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use super::definitions::{Definitions, Source};
use super::format_string::{self, Piece};
use super::settings::Settings;
use super::template::{Ending, LONGEST_PATH, OUT, UNKNOWN, template_of};
use crate::provenance::expression::{self, Call, is_name, split, string};
use crate::provenance::outline::Outline;

/// How many expressions are looked at for one path. This also ends a circle of names.
const MOST_STEPS: usize = 100;
/// The most templates that are kept for one expression.
const MOST_TEMPLATES: usize = 12;
/// The most templates of one format string that have all known values filled in.
const MOST_EXACT: usize = 3;
/// What a setting stands for within its own value.
const ITSELF: &str = "<itself>";
/// The most expressions of one statement that are taken for paths.
const MOST_EXPRESSIONS: usize = 24;

/// The calls that join their arguments with slashes.
const JOINING_CALLS: [&str; 8] =
    ["Path", "PurePath", "datadir", "fullfile", "here", "join", "joinpath", "path"];
/// The calls that join their arguments with nothing between them.
const GLUING_CALLS: [&str; 3] = ["paste0", "strcat", "string"];
/// The calls that stand for the path of their first argument, or else of their receiver.
const PASSING_CALLS: &str = "
    abspath absolute as_posix enumerate expanduser expandvars fspath glob iglob list normpath open
    realpath resolve rstrip sorted str to_absolute_path tqdm walk";

/// Evaluates the expressions of a job's programs.
pub(super) struct PathValues<'a> {
    pub outline: &'a Outline,
    pub definitions: Definitions<'a>,
    pub settings: &'a Settings<'a>,
    steps_left: Cell<usize>,
    /// The settings that are being evaluated. In `self.root = args.root`, one leads to itself.
    open_settings: RefCell<Vec<String>>,
}

impl<'a> PathValues<'a> {
    pub fn new(outline: &'a Outline, settings: &'a Settings<'a>) -> Self {
        Self {
            outline,
            definitions: Definitions::read(outline),
            settings,
            steps_left: Cell::new(0),
            open_settings: RefCell::default(),
        }
    }

    /// Returns the templates of an expression in the statement at `index`.
    pub fn templates(&self, text: &'a str, index: usize) -> Vec<String> {
        self.steps_left.set(MOST_STEPS);
        self.evaluate(Source { text, index })
    }

    /// Returns the templates of what the programs' own functions of that name return.
    pub fn results_of(&self, function: &str) -> Vec<String> {
        self.steps_left.set(MOST_STEPS);
        self.returned_by(function)
    }

    /// Returns the paths that a statement gives to its calls, or calls a method of.
    pub fn paths_in(&self, index: usize) -> Vec<Ending> {
        let mut calls = expression::calls(&self.outline[index].text);
        calls.retain(|call| !matches!(call.name, "join" | "Path" | "format"));
        let outermost_first = calls.iter().rev().take(MOST_EXPRESSIONS);
        let parts = |call: &Call<'a>| {
            call.arguments().into_iter().map(|it| it.value).chain([call.receiver])
        };
        let texts = outermost_first.flat_map(parts).take(MOST_EXPRESSIONS);
        texts.flat_map(|it| self.templates(it, index)).filter_map(|it| Ending::of(&it)).collect()
    }

    pub fn is_own_function(&self, call: &Call<'_>) -> bool {
        call.receiver.is_empty() && !self.definitions.blocks_of(self.outline, call.name).is_empty()
    }

    /// Always returns at least one template.
    fn evaluate(&self, source: Source<'a>) -> Vec<String> {
        let mut templates = Vec::new();
        if self.steps_left.get() > 0 {
            self.steps_left.set(self.steps_left.get() - 1);
            templates = self.evaluate_by_form(source);
        }
        let mut seen = HashSet::new();
        templates.retain(|it| it.len() <= LONGEST_PATH && seen.insert(it.clone()));
        // What is known goes first, so that it is not cut off.
        templates.sort_by_key(|it| it == UNKNOWN);
        templates.truncate(MOST_TEMPLATES);
        if templates.is_empty() { vec![UNKNOWN.to_owned()] } else { templates }
    }

    fn evaluate_by_form(&self, source: Source<'a>) -> Vec<String> {
        let Source { text, index } = source;
        let parts = |separator| Some(split(text, separator)).filter(|it| it.len() > 1);
        let enclosed = text.strip_prefix(['(', '[']).and_then(|it| it.strip_suffix([')', ']']));
        if let Some(all) = parts("+=") {
            self.joined(&all, "", index)
        } else if let Some(all) = parts("/=") {
            self.joined(&all, "/", index)
        } else if let Some(choices) =
            parts(",").or_else(|| parts(" else ")).or_else(|| parts(" or "))
        {
            self.any_of(choices.into_iter().map(|text| Source { text, index }))
        } else if let Some(all) = parts(" for ").or_else(|| parts(" if ")) {
            // A comprehension may only choose among some items, as in `p for p in paths if …`.
            let items = all[1].strip_prefix(all[0]).and_then(|it| it.strip_prefix(" in "));
            self.evaluate(Source { text: items.unwrap_or(all[0]), index })
        } else if let Some(all) = parts("/") {
            self.joined(&all, "/", index)
        } else if let Some(all) = parts("+") {
            self.joined(&all, "", index)
        } else if let Some(all) = parts("%") {
            let values = all[1].strip_prefix('(').and_then(|it| it.strip_suffix(')'));
            self.printed(&[&all[..1], &split(values.unwrap_or(all[1]), ",")].concat(), index)
        } else if let Some(inner) = string(text) {
            if text.starts_with('f') {
                self.filled_in(&format_string::with_expressions(inner), index)
            } else {
                vec![template_of(inner)]
            }
        } else if let Some(call) = expression::calls(text).pop().filter(|it| it.text == text) {
            self.result_of(&call, index)
        } else if let Some(inner) = enclosed {
            self.evaluate(Source { text: inner.trim(), index })
        } else {
            self.value_of_name(source)
        }
    }

    fn value_of_name(&self, source: Source<'a>) -> Vec<String> {
        if let Some((holder, key)) =
            source.text.strip_suffix(']').and_then(|it| it.rsplit_once('['))
        {
            return match (string(key), key.parse::<usize>()) {
                (Some(key), _) => self.setting(key),
                (_, Ok(number @ 1..)) if holder.ends_with("argv") => {
                    self.settings.positional(number - 1)
                }
                _ => Vec::new(),
            };
        }
        match source.text.rsplit_once(['.', '$']) {
            Some((_, attribute)) => self.setting(attribute),
            None if !is_name(source.text) => Vec::new(),
            None => match self.definitions.variable(self.outline, source) {
                Some(values) => self.any_of(values),
                // A name that is imported, or a parameter that click fills in.
                None if source.text.contains('_') || !source.text.contains(char::is_lowercase) => {
                    self.setting(source.text)
                }
                None => Vec::new(),
            },
        }
    }

    /// Returns the values of an attribute, a key, an option or a variable of the environment.
    fn setting(&self, name: &str) -> Vec<String> {
        if name == "LABQ_OUT" {
            return vec![OUT.to_owned()];
        } else if self.open_settings.borrow().iter().any(|it| it == name) {
            return vec![ITSELF.to_owned()];
        }
        let mut given = self.settings.named(name);
        let position = self.definitions.position_of(name);
        given.extend(position.into_iter().flat_map(|it| self.settings.positional(it)));
        if !given.iter().any(|it| it.starts_with(OUT)) {
            self.open_settings.borrow_mut().push(name.to_owned());
            given.extend(self.any_of(self.definitions.field(name).iter().copied()));
            given.extend(self.returned_by(name));
            self.open_settings.borrow_mut().pop();
            let (extended, plain): (Vec<_>, Vec<_>) =
                given.into_iter().partition(|it| it.contains(ITSELF));
            let base = plain.first().map_or(UNKNOWN, String::as_str);
            given =
                extended.iter().map(|it| it.replace(ITSELF, base)).chain(plain.clone()).collect();
        }
        given
    }

    fn result_of(&self, call: &Call<'a>, index: usize) -> Vec<String> {
        let values = Vec::from_iter(call.arguments().iter().map(|it| it.value));
        let of = |text| self.evaluate(Source { text, index });
        match (call.name, &values[..]) {
            ("joinpath", _) if !call.receiver.is_empty() => {
                self.joined(&[&[call.receiver], &values[..]].concat(), "/", index)
            }
            ("glob" | "rglob", &[pattern]) if !matches!(call.receiver, "" | "glob" | "Sys") => {
                let here = self.joined(&[call.receiver, pattern], "/", index);
                let is_deep = call.name == "rglob";
                let below = product(&of(call.receiver), "/*/", &of(pattern));
                here.into_iter().chain(below.into_iter().filter(|_| is_deep)).collect()
            }
            ("iterdir", _) => product(&of(call.receiver), "/", &[UNKNOWN.to_owned()]),
            ("join", _) if string(call.receiver).is_some() => Vec::new(),
            ("format", _) => match string(call.receiver) {
                Some(text) => {
                    self.filled_in(&format_string::with_arguments(text, &call.arguments()), index)
                }
                None => of(call.receiver),
            },
            ("sprintf", _) => self.printed(&values, index),
            ("with_suffix", &[suffix]) => {
                let stem = |path: String| {
                    std::path::Path::new(&path).with_extension("").display().to_string()
                };
                product(&Vec::from_iter(of(call.receiver).into_iter().map(stem)), "", &of(suffix))
            }
            ("replace", &[old, new]) => {
                let (old, new) = (string(old).unwrap_or(old), of(new).swap_remove(0));
                let replaced = |it: &String| {
                    let is_hidden = it.ends_with(UNKNOWN) && !it.contains(old);
                    if is_hidden { format!("{it}{new}") } else { it.replace(old, &new) }
                };
                of(call.receiver).iter().map(replaced).collect()
            }
            ("get" | "getenv", &[key, ref default @ ..]) => {
                let mut all = string(key).map(|key| self.setting(key)).unwrap_or_default();
                if !all.iter().any(|it| it.starts_with(OUT)) {
                    all.extend(default.iter().flat_map(|it| of(it)));
                }
                all
            }
            ("gettempdir", _) => self.settings.named("TMPDIR"),
            ("c", _) => values.into_iter().flat_map(of).collect(),
            (name, _) if JOINING_CALLS.contains(&name) => self.joined(&values, "/", index),
            (name, _) if GLUING_CALLS.contains(&name) => self.joined(&values, "", index),
            (name, _) if PASSING_CALLS.split_whitespace().any(|it| it == name) => {
                of(values.first().filter(|_| name != "rstrip").unwrap_or(&call.receiver))
            }
            (name, _) => self.returned_by(name),
        }
    }

    /// Returns what the programs' own functions or properties of that name return.
    fn returned_by(&self, function: &str) -> Vec<String> {
        let returned = |index: usize| {
            Some(Source { text: self.outline[index].text.strip_prefix("return ")?, index })
        };
        let blocks = self.definitions.blocks_of(self.outline, function);
        self.any_of(blocks.into_iter().flat_map(|it| it.take(MOST_STEPS)).filter_map(returned))
    }

    /// Takes the arguments that `printf` would.
    fn printed(&self, arguments: &[&'a str], index: usize) -> Vec<String> {
        let Some((&text, values)) = arguments.split_first() else { return Vec::new() };
        match string(text) {
            Some(text) => self.filled_in(&format_string::with_percents(text, values), index),
            None => self.evaluate(Source { text, index }),
        }
    }

    /// Fills in a format string. A sweep may give any value to a part of a name.
    fn filled_in(&self, pieces: &[Piece<'a>], index: usize) -> Vec<String> {
        let is_word = |value: &String| !value.is_empty() && !value.contains(['/', '.', '*', '<']);
        let (mut loose, mut exact) = (vec![String::new()], vec![String::new()]);
        for Piece { value, then } in pieces.iter().rev() {
            let values = value
                .map_or_else(|| vec![String::new()], |text| self.evaluate(Source { text, index }));
            let is_in_name = !then.starts_with('/') && values.iter().all(is_word);
            let (then, unknown) = (template_of(then), [UNKNOWN.to_owned()]);
            loose = product(if is_in_name { &unknown } else { &values }, &then, &loose);
            exact = product(&values, &then, &exact);
        }
        loose.extend(exact.into_iter().take(MOST_EXACT));
        loose
    }

    /// Goes from the end, which says the most about a path, in case the steps run out.
    fn joined(&self, parts: &[&'a str], glue: &str, index: usize) -> Vec<String> {
        let values = parts.iter().rev().map(|text| self.evaluate(Source { text, index }));
        values.reduce(|ends, starts| product(&starts, glue, &ends)).unwrap_or_default()
    }

    fn any_of(&self, sources: impl IntoIterator<Item = Source<'a>>) -> Vec<String> {
        sources.into_iter().flat_map(|it| self.evaluate(it)).collect()
    }
}

fn product(starts: &[String], glue: &str, ends: &[String]) -> Vec<String> {
    let all =
        starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{glue}{end}")));
    all.take(MOST_TEMPLATES).collect()
}
