//! The page of all keys, from the tables that the parser uses.

use labq_core::config::keys::{CONFIG, Key, PROJECT, Section, ValueType};

use super::markdown::table;

const OPENING: &str = r#"# Configuration reference

`labq.toml` is in the project's root. Your own `~/.config/labq/config.toml` has the targets and
notifications for all projects. Where both set something, the project wins; a lab or a cluster is
taken whole from one of them. An unknown key is an error.

A *size* is text such as `"512M"` or `"32G"`, in powers of 1024. A *time* is text such as `"90s"`,
`"2h30m"`, `"3d"` or `"1-12:00:00"`.

An [editor can check both files](../install.md#in-an-editor) with their JSON Schemas,
[`labq.schema.json`](labq.schema.json) and [`config.schema.json`](config.schema.json).
"#;

pub fn page() -> String {
    let mut sections = PROJECT.with_inner();
    sections.insert(1, &CONFIG);
    let mut parts = vec![OPENING.to_owned()];
    let mut shown: Vec<(&Key, &Section)> = Vec::new();
    for section in sections {
        parts.push(format!("## {}\n", section.title));
        if !section.header.is_empty() {
            let needs = section.required.map(|name| format!(", with `{name}`")).unwrap_or_default();
            parts.push(format!("`{}`{needs}\n", section.header.replace(", ", "`, `")));
        }
        // A table that only repeats another's keys names them.
        let earlier = |key: &Key| {
            let same = |(other, _): &&(&Key, _)| {
                (other.name, other.description) == (key.name, key.description)
            };
            shown.iter().find(same).map(|&(_, section)| section)
        };
        let (repeated, own): (Vec<&Key>, Vec<&Key>) =
            section.keys().partition(|key| earlier(key).is_some());
        match repeated.first().and_then(|key| earlier(key)) {
            Some(source) if own.len() <= 1 => {
                let names: Vec<_> = repeated.iter().map(|key| format!("`{}`", key.name)).collect();
                parts.push(format!("As for {}: {}.\n", link(source), names.join(", ")));
                if !own.is_empty() {
                    parts.push(rows(own));
                }
            }
            _ => parts.push(rows(section.keys().collect())),
        }
        shown.splice(0..0, section.keys().map(|key| (key, section)));
    }
    parts.join("\n")
}

fn rows(keys: Vec<&Key>) -> String {
    let row = |key: &Key| {
        let name = match key.page {
            "" => format!("`{}`", key.name),
            page => format!("[`{}`](../{page})", key.name),
        };
        vec![name, kind(&key.value_type), key.description.to_owned(), key.default.to_owned()]
    };
    table(&["Key", "Type", "Meaning", "Default"], keys.into_iter().map(row))
}

fn link(section: &Section) -> String {
    format!("[{}](#{})", section.title.to_lowercase(), section.id())
}

fn kind(value_type: &ValueType) -> String {
    match value_type {
        ValueType::Text => "text".to_owned(),
        ValueType::Flag => "boolean".to_owned(),
        ValueType::False => "`false`".to_owned(),
        ValueType::Whole(least) => format!("integer from {least}"),
        ValueType::Number => "number".to_owned(),
        ValueType::Integer => "integer".to_owned(),
        ValueType::Share => "number from 0.01 to 1".to_owned(),
        ValueType::Percent => "percent".to_owned(),
        ValueType::Size => "size".to_owned(),
        ValueType::Time => "time".to_owned(),
        ValueType::Range => "range".to_owned(),
        ValueType::Word(words) | ValueType::LooseWord(words) => {
            either(words.iter().map(|word| format!("`\"{word}\"`")).collect())
        }
        ValueType::Any => "any".to_owned(),
        ValueType::List(_) => "list".to_owned(),
        ValueType::Table(section) => format!("[table](#{})", section.id()),
        ValueType::Named(ValueType::Table(section)) => format!("[tables](#{})", section.id()),
        ValueType::Named(_) => "table".to_owned(),
        ValueType::Targets => either(value_type.sections().into_iter().map(link).collect()),
        ValueType::Either(value_types) => either(value_types.iter().map(kind).collect()),
    }
}

fn either(kinds: Vec<String>) -> String {
    match kinds.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => kinds.concat(),
    }
}
