//! Finds the calls in Python source and their literal arguments, without running anything.

use std::ops::Range;

/// Python source without its comments and triple-quoted strings.
#[derive(Debug)]
pub struct PythonText {
    code: String,
    /// The same, with the inside of each string blanked out, so that offsets fit both.
    outline: String,
}

/// A call such as `parser.add_argument("--lr", type=float)`. Its parts are source text.
#[derive(Debug, Default)]
pub struct Call<'a> {
    /// The text of its line, up to the name of the function.
    pub before: &'a str,
    pub positional: Vec<&'a str>,
    keywords: Vec<(&'a str, &'a str)>,
}

/// A parameter of a function or an annotated field of a class, with its default as source text.
#[derive(Debug)]
pub struct Declaration<'a> {
    /// The name of the function or the class.
    pub owner: &'a str,
    pub name: &'a str,
    pub default: &'a str,
}

impl<'a> Call<'a> {
    pub fn keyword(&self, name: &str) -> Option<&'a str> {
        self.keywords.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
    }
}

impl PythonText {
    pub fn new(source: &str) -> Self {
        let (mut code, mut outline) = (String::new(), String::new());
        let mut rest = source;
        while let Some(start) = rest.find(['#', '"', '\'']) {
            let (plain, from) = rest.split_at(start);
            code += plain;
            outline += plain;
            if from.starts_with('#') {
                rest = &from[from.find('\n').unwrap_or(from.len())..];
                continue;
            }
            let is_triple = from.starts_with("\"\"\"") || from.starts_with("'''");
            let (string, after) = from.split_at(string_length(from, if is_triple { 3 } else { 1 }));
            let kept = if is_triple { "..." } else { string };
            code += kept;
            outline += &"$".repeat(kept.len());
            rest = after;
        }
        Self { code: code + rest, outline: outline + rest }
    }

    pub fn contains(&self, text: &str) -> bool {
        self.code.contains(text)
    }

    /// Returns the calls of a function, which may be given with what it belongs to.
    pub fn calls(&self, function: &str) -> Vec<Call<'_>> {
        let opening = format!("{function}(");
        let starts = self.outline.match_indices(&opening);
        starts.filter_map(|(start, _)| self.call_at(start, start + opening.len())).collect()
    }

    /// Returns the statements, each with its indentation. One may have several lines in brackets.
    pub fn statements(&self) -> Vec<&str> {
        let ranges = outside_brackets(&self.outline, b'\n');
        ranges
            .into_iter()
            .map(|range| &self.code[range])
            .filter(|it| !it.trim().is_empty())
            .collect()
    }

    /// Returns the parameters and the fields that have defaults.
    pub fn declarations(&self) -> Vec<Declaration<'_>> {
        let mut found = Vec::new();
        // The classes and functions around a statement: the indentation, and a class's name.
        let mut around: Vec<(usize, Option<&str>)> = Vec::new();
        for statement in self.statements() {
            let words = statement.trim_start();
            let indentation = statement.len() - words.len();
            around.retain(|&(outer, _)| outer < indentation);
            if let Some(rest) = words.strip_prefix("class ") {
                around.push((indentation, rest.split(['(', ':', '[']).next().map(str::trim)));
            } else if let Some(rest) = words.trim_start_matches("async ").strip_prefix("def ") {
                let Some((name, rest)) = rest.split_once('(') else { continue };
                let class = around.last().and_then(|&(_, class)| class);
                let owner = class.filter(|_| name == "__init__").unwrap_or(name);
                found.extend(split(rest, b',').into_iter().filter_map(|it| declared(owner, it)));
                around.push((indentation, None));
            } else if let Some(&(_, Some(class))) = around.last() {
                found.extend(declared(class, words));
            }
        }
        found
    }

    fn call_at(&self, start: usize, mut argument_start: usize) -> Option<Call<'_>> {
        let line_start = self.outline[..start].rfind('\n').map_or(0, |end| end + 1);
        let mut call = Call { before: self.code[line_start..start].trim(), ..Call::default() };
        let mut depth = 0;
        for (at, byte) in self.outline.bytes().enumerate().skip(argument_start) {
            match byte {
                b',' | b')' if depth == 0 => {
                    let argument = self.code[argument_start..at].trim();
                    match argument.split_once('=') {
                        Some((key, value)) if is_identifier(key.trim()) => {
                            call.keywords.push((key.trim(), value.trim()));
                        }
                        _ if argument.is_empty() => {}
                        _ => call.positional.push(argument),
                    }
                    if byte == b')' {
                        return Some(call);
                    }
                    argument_start = at + 1;
                }
                b'(' | b'[' | b'{' => depth += 1,
                b')' | b']' | b'}' => depth -= 1,
                _ => {}
            }
        }
        None
    }
}

/// Reads `name = default` or `name: type = default`.
fn declared<'a>(owner: &'a str, text: &'a str) -> Option<Declaration<'a>> {
    let [left, default] = split(text, b'=')[..] else { return None };
    let name = left.split(':').next()?.trim();
    is_identifier(name).then(|| Declaration { owner, name, default: default.trim() })
}

/// Cuts code at each `separator` that is in no string and no brackets.
fn split(code: &str, separator: u8) -> Vec<&str> {
    let ranges = outside_brackets(&PythonText::new(code).outline, separator);
    ranges.into_iter().filter_map(|range| code.get(range)).collect()
}

/// Returns the pieces between the separators that are in no brackets. They end at a closing bracket
/// that was not opened.
fn outside_brackets(outline: &str, separator: u8) -> Vec<Range<usize>> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, byte) in outline.bytes().enumerate() {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth == 0 => {
                pieces.push(start..at);
                return pieces;
            }
            b')' | b']' | b'}' => depth -= 1,
            _ if byte == separator && depth == 0 => {
                pieces.push(start..at);
                start = at + 1;
            }
            _ => {}
        }
    }
    pieces.push(start..outline.len());
    pieces
}

/// Returns the length of the string that `text` starts with, whose quotes have this length.
fn string_length(text: &str, quote_length: usize) -> usize {
    let quote = &text[..quote_length];
    let mut characters = text.char_indices().skip(quote_length);
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if text[at..].starts_with(quote) {
            return at + quote_length;
        } else if character == '\n' && quote_length == 1 {
            return at;
        }
    }
    text.len()
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Returns the value of an expression that is one string with no escapes.
pub fn plain_string(expression: &str) -> Option<&str> {
    let quote = expression.chars().next().filter(|c| ['"', '\''].contains(c))?;
    let inside = expression[1..].strip_suffix(quote)?;
    (!inside.contains([quote, '\\'])).then_some(inside)
}
