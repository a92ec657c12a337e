//! A run's parameters as command-line arguments: `{--name}`, `{options}` and `{overrides}`.

use std::collections::BTreeSet;

use crate::UserError;
use crate::job::Job;
use crate::submission::PlannedRun;
use crate::template;
use crate::text::printable;
use crate::value::Value;

pub const OPTIONS: &str = "options";
pub const OVERRIDES: &str = "overrides";

/// Returns the parameters that are `false` in some of a job's runs, and for which its command then
/// passes nothing.
pub fn dropped_options<'a>(
    job: &Job,
    runs: impl IntoIterator<Item = &'a PlannedRun>,
) -> BTreeSet<String> {
    let false_in = |run: &PlannedRun| {
        let are_false = run.params.iter().filter(|(_, value)| **value == Value::Bool(false));
        Vec::from_iter(are_false.map(|(name, _)| name.to_owned()))
    };
    let own: Vec<&PlannedRun> = runs.into_iter().filter(|run| run.id.job == job.name).collect();
    let mut dropped: BTreeSet<String> = own.iter().flat_map(|run| false_in(run)).collect();
    if let Some((search, run)) = job.search.as_ref().zip(own.iter().find(|run| run.is_undrawn)) {
        let examples = (0..search.space.example_count()).map(|it| run.with_example(job, it));
        dropped.extend(examples.flat_map(|example| false_in(&example)));
    }
    dropped.retain(|name| is_only_an_option(job, name));
    dropped
}

/// Returns the parameters that are `None` in some runs, which then get the program's default.
pub fn options_left_to_default(job: &Job, runs: &[PlannedRun]) -> BTreeSet<String> {
    let absent = runs.iter().flat_map(|run| run.params.iter()).filter(|(_, value)| is_none(value));
    let names = BTreeSet::from_iter(absent.map(|(name, _)| name));
    names.into_iter().filter(|name| is_only_an_option(job, name)).map(str::to_owned).collect()
}

/// Whether a parameter reaches the program only through `{options}` or `{--name}`.
fn is_only_an_option(job: &Job, name: &str) -> bool {
    let placeholders: Vec<&str> = job.templates().flat_map(template::names).collect();
    let passes = |it: &&str| *it == OPTIONS || template::stands_for(it, name);
    placeholders.iter().any(passes) && !placeholders.contains(&name)
}

/// Whether a value is absent. TOML has no such value, so there it is written as the text `None`.
fn is_none(value: &Value) -> bool {
    matches!(value, Value::None) || matches!(value, Value::Str(text) if text == "None")
}

/// Returns the words that give an option its value, as argparse reads them. `text` is a single
/// value as it was typed.
pub fn option(flag: &str, value: &Value, text: String) -> Result<Vec<String>, UserError> {
    let flag = flag.to_owned();
    Ok(match value {
        _ if is_none(value) => Vec::new(),
        Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![flag],
        Value::List(items) | Value::Tuple(items) | Value::Set(items) => {
            let items = items.iter().map(|item| list_item(&flag, item));
            std::iter::once(Ok(flag.clone())).chain(items).collect::<Result<_, _>>()?
        }
        // As a word of its own, this would be taken for another option.
        _ if text.starts_with('-') => vec![format!("{flag}={text}")],
        _ => vec![flag, text],
    })
}

fn list_item(flag: &str, item: &Value) -> Result<String, UserError> {
    match item {
        // argparse takes `-1e-05` for an option, and `-0.00001` for a number.
        Value::Float(number) if number.is_finite() && *number < 0.0 => Ok(format!("{number}")),
        Value::Int(_) | Value::BigInt(_) => Ok(item.to_string()),
        _ if item.to_string().starts_with('-') => Err(UserError::new(
            format!(
                "`{}` in the list for {flag} would be taken for an option",
                printable(&item.to_string())
            ),
            "give the program this list in another way, such as the JSON that {NAME} gives",
        )),
        _ => Ok(item.to_string()),
    }
}

/// Returns `key=value` as Hydra reads it. `text` is a single value as it was typed.
pub fn hydra_override(name: &str, value: &Value, text: String) -> String {
    match value {
        Value::Int(_) | Value::Float(_) => format!("{name}={text}"),
        _ => format!("{name}={}", hydra_value(value)),
    }
}

fn hydra_value(value: &Value) -> String {
    match value {
        _ if is_none(value) => "null".to_owned(),
        Value::Str(text) | Value::Opaque(_, text) => hydra_text(text),
        Value::List(items) | Value::Tuple(items) | Value::Set(items) => {
            format!("[{}]", items.iter().map(hydra_value).collect::<Vec<_>>().join(","))
        }
        Value::Dict(pairs) => {
            let pair = |(key, value): &(Value, Value)| {
                format!("{}:{}", hydra_key(key), hydra_value(value))
            };
            format!("{{{}}}", pairs.iter().map(pair).collect::<Vec<_>>().join(","))
        }
        _ => value.to_string(),
    }
}

/// Escapes a key of a dictionary, which Hydra does not take in quotes.
fn hydra_key(key: &Value) -> String {
    let mut escaped = String::new();
    for character in key.to_string().chars() {
        if "\\()[]{}:=, \t".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Quotes a text, unless Hydra reads it as it is. `null` stays Hydra's word for no value.
fn hydra_text(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
    let is_keyword = ["true", "false", "inf", "nan"].contains(&text.to_lowercase().as_str());
    if is_word && !is_keyword {
        return text.to_owned();
    }
    // OmegaConf would fill in `${…}`, even in quotes.
    let text = escape(text, "${", false);
    format!("'{}'", escape(&text, "'", true))
}

/// Puts a backslash before each `sign`, and doubles the backslashes that are already before it.
/// With `ends_at_sign`, it also doubles those at the end of the text.
fn escape(text: &str, sign: &str, ends_at_sign: bool) -> String {
    let doubled = |part: &str| format!("{part}{}", &part[part.trim_end_matches('\\').len()..]);
    let mut parts: Vec<&str> = text.split(sign).collect();
    let last = parts.pop().unwrap_or_default();
    let before: String =
        parts.into_iter().map(|part| format!("{}\\{sign}", doubled(part))).collect();
    before + &if ends_at_sign { doubled(last) } else { last.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_written_for_argparse() {
        let words = |typed: &str| {
            option("--x", &Value::from_typed(typed), typed.to_owned()).map(|it| it.join("|"))
        };
        for (typed, expected) in [
            ("1e-3", "--x|1e-3"),
            ("true", "--x"),
            ("false", ""),
            ("None", ""),
            ("-O2", "--x=-O2"),
            ("a b", "--x|a b"),
            ("[64,-1,-1e-5]", "--x|64|-1|-0.00001"),
        ] {
            assert_eq!(words(typed).unwrap(), expected);
        }
        assert!(words("['a','-b']").is_err());
    }

    #[test]
    fn overrides_are_written_for_hydra() {
        for (typed, expected) in [
            ("None", "null"),
            ("True", "true"),
            ("adam", "adam"),
            ("007", "'007'"),
            ("nan", "'nan'"),
            ("(8,'a b')", "[8,'a b']"),
            (r"it's ${x}\", r"'it\'s \${x}\\'"),
        ] {
            let written = hydra_override("k", &Value::from_typed(typed), typed.to_owned());
            assert_eq!(written, format!("k={expected}"));
        }
    }
}
