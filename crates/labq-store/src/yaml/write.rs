//! Writing parameters as YAML, as PyYAML does.

use std::cmp::Ordering;

use labq_core::value::{Opaque, Params, Value, float_repr};

use super::scalar;

/// The length of the longest plain key. A longer one must be written as `? key`.
const MAX_SIMPLE_KEY: usize = 120;

/// Writes parameters in block style with sorted keys, as PyYAML does, but folds no long line.
pub fn write(params: &Params) -> String {
    let pairs = params.iter().map(|(name, value)| (Value::Str(name.to_owned()), value.clone()));
    let Block { tag, lines } = block(&Value::Dict(pairs.collect()));
    let lines = if lines.is_empty() { vec![tag] } else { lines };
    lines.join("\n") + "\n"
}

/// A value as text: what stays on the line of its key, and the lines below.
struct Block {
    tag: String,
    lines: Vec<String>,
}

fn block(value: &Value) -> Block {
    let collection = |tag: &str, empty: &str, lines: Vec<String>| {
        if lines.is_empty() {
            Block { tag: format!("{tag} {empty}").trim_start().to_owned(), lines }
        } else {
            Block { tag: tag.to_owned(), lines }
        }
    };
    let sequence = |items: &[Value]| items.iter().flat_map(|item| marked("-", item)).collect();
    let text = match value {
        Value::List(items) => return collection("", "[]", sequence(items)),
        Value::Tuple(items) => return collection("!!python/tuple", "[]", sequence(items)),
        Value::Dict(pairs) => {
            return collection("", "{}", mapping(pairs.iter().map(|(k, v)| (k, v))));
        }
        Value::Set(items) => {
            return collection("!!set", "{}", mapping(items.iter().map(|k| (k, &Value::None))));
        }
        Value::None => "null".to_owned(),
        Value::Bool(_) | Value::Int(_) | Value::BigInt(_) => value.to_string(),
        Value::Float(number) => float(*number),
        Value::Str(text) => string(text),
        Value::Opaque(Opaque::Timestamp, text) => text.clone(),
        Value::Opaque(Opaque::Bytes, text) => format!("!!binary \"{text}\""),
        Value::Opaque(Opaque::Complex, text) => format!("!!python/complex '{text}'"),
        Value::Opaque(Opaque::Name, name) => format!("!!python/name:{name} ''"),
    };
    Block { tag: text, lines: Vec::new() }
}

/// Returns the lines of a value behind `-`, `?` or `:`.
fn marked(mark: &str, value: &Value) -> Vec<String> {
    let Block { tag, lines } = block(value);
    let mut lines = Some(tag).filter(|tag| !tag.is_empty()).into_iter().chain(lines);
    let first = format!("{mark} {}", lines.next().unwrap_or_default());
    [first].into_iter().chain(lines.map(|line| format!("  {line}"))).collect()
}

fn mapping<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> Vec<String> {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by(|(a, _), (b, _)| key_order(a, b));
    let mut lines = Vec::new();
    for (key, value) in pairs {
        let name = block(key);
        if !name.lines.is_empty() || name.tag.len() > MAX_SIMPLE_KEY {
            lines.extend(marked("?", key));
            lines.extend(marked(":", value));
            continue;
        }
        let below = block(value);
        let indent = if matches!(value, Value::List(_) | Value::Tuple(_)) { "" } else { "  " };
        lines.push(format!("{}: {}", name.tag, below.tag).trim_end_matches(' ').to_owned());
        lines.extend(below.lines.iter().map(|line| format!("{indent}{line}")));
    }
    lines
}

/// Orders keys: numbers by size, then strings by code point, then the rest as they came.
fn key_order(a: &Value, b: &Value) -> Ordering {
    fn rank(key: &Value) -> (u8, f64, &str) {
        match key {
            Value::Int(number) => (0, *number as f64, ""),
            Value::Float(number) => (0, *number, ""),
            Value::Str(text) => (1, 0.0, text),
            _ => (2, 0.0, ""),
        }
    }
    let (a, b) = (rank(a), rank(b));
    a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(b.2))
}

fn float(number: f64) -> String {
    match float_repr(number) {
        text if !number.is_finite() => text.replace("inf", ".inf").replace("nan", ".nan"),
        text if text.contains('.') => text,
        text => text.replace('e', ".0e"),
    }
}

fn string(text: &str) -> String {
    let needs_escape = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if text.contains(needs_escape) {
        let escape = |c: char| match c {
            '\n' => "\\n".to_owned(),
            '\t' => "\\t".to_owned(),
            '"' | '\\' => format!("\\{c}"),
            _ if needs_escape(c) => format!("\\u{:04X}", u32::from(c)),
            _ => c.to_string(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    } else if can_be_plain(text) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

fn can_be_plain(text: &str) -> bool {
    // PyYAML takes some of these for numbers, and then fails or overflows on them.
    let is_numeric = |text: &str| {
        let body = text.trim_start_matches(['-', '+']);
        body.strip_prefix("0x")
            .is_some_and(|hex| hex.chars().all(|c| c.is_ascii_hexdigit() || c == '_'))
            || body.trim_start_matches("0b").chars().all(|c| c.is_ascii_digit() || "_:".contains(c))
    };
    matches!(scalar::resolve(text), Value::Str(_))
        && !is_numeric(text)
        && !["<<", "=", "-", "?"].contains(&text)
        && !["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        && !text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
}
