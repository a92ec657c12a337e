//! The tables of keys as a JSON Schema, in draft 7, which editors support best.

use serde_json::{Map, Value as Json, json};

use super::{CLUSTER, Key, LAB, LOCAL, Section, ValueType};
use crate::host::LOCAL_TARGET;

const SIZE: &str = r"^\s*[0-9.]+\s*[KkMmGgTt]([Ii]?[Bb])?\s*$";
const TIME: &str = r"^\s*(([0-9.]+\s*[SsMmHhDdWw][A-Za-z]*\s*)+|[0-9]+(:[0-9]+){2}|[0-9]+-[0-9]+(:[0-9]+){0,2})\s*$";
const RANGE: &str = r"^\s*[-+]?[0-9]+\s*\.\.\s*[-+]?[0-9]+\s*$";

/// Returns the JSON Schema of a file whose top-level table is `top`.
pub fn schema(top: &'static Section) -> Json {
    let inner = top.with_inner().into_iter().skip(1);
    let definitions: Map<_, _> =
        inner.map(|section| (section.id(), table_schema(section))).collect();
    let draft = json!({"$schema": "http://json-schema.org/draft-07/schema#"});
    merged(merged(draft, table_schema(top)), json!({"definitions": definitions}))
}

fn table_schema(section: &Section) -> Json {
    let properties: Map<_, _> =
        section.keys().map(|key| (key.name.into(), key_schema(key))).collect();
    let closed = json!({
        "title": section.title,
        "type": "object",
        "additionalProperties": false,
        "properties": properties,
    });
    merged(closed, section.required.map_or(Json::Null, |name| json!({"required": [name]})))
}

fn key_schema(key: &Key) -> Json {
    let description = match key.default {
        "" => format!("{}.", key.description),
        default => format!("{}. Default: {default}.", key.description),
    };
    // Draft 7 ignores the keys beside a `$ref`, so the reference is wrapped in `allOf`.
    let schema = match key.value_type {
        ValueType::Table(_) => json!({"allOf": [type_schema(&key.value_type)]}),
        _ => type_schema(&key.value_type),
    };
    merged(json!({"description": description}), schema)
}

fn type_schema(value_type: &ValueType) -> Json {
    let matching = |pattern: &str| json!({"type": "string", "pattern": pattern});
    match *value_type {
        ValueType::Text => json!({"type": "string"}),
        ValueType::Flag => json!({"type": "boolean"}),
        ValueType::False => json!({"const": false}),
        ValueType::Whole(min) => json!({"type": "integer", "minimum": min}),
        ValueType::Integer => json!({"type": "integer"}),
        ValueType::Share => json!({"type": "number", "minimum": 0.01, "maximum": 1}),
        ValueType::Number => json!({"type": "number"}),
        ValueType::Percent => json!({
            "type": ["integer", "string"],
            "minimum": 1,
            "maximum": 100,
            "pattern": r"^\s*(100|[1-9][0-9]?)\s*%?$",
        }),
        ValueType::Size => matching(SIZE),
        ValueType::Time => matching(TIME),
        ValueType::Range => matching(RANGE),
        ValueType::Word(words) => json!({"enum": words}),
        // The list is for an editor to offer. The pattern lets `SIGUSR1` through too.
        ValueType::LooseWord(words) => {
            let any_case = |word: &&str| -> String {
                let both = |c: char| format!("[{}{}]", c.to_uppercase(), c.to_lowercase());
                word.chars().map(both).collect()
            };
            let spellings: Vec<String> = words.iter().map(any_case).collect();
            json!({"anyOf": [{"enum": words}, matching(&format!("({})$", spellings.join("|")))]})
        }
        ValueType::Any => json!({}),
        ValueType::List(item) => json!({"type": "array", "items": type_schema(item)}),
        ValueType::Table(section) => json!({"$ref": format!("#/definitions/{}", section.id())}),
        ValueType::Named(value) => {
            json!({"type": "object", "additionalProperties": type_schema(value)})
        }
        ValueType::Targets => {
            let others = ValueType::Named(&ValueType::Either(&[
                ValueType::Table(&LAB),
                ValueType::Table(&CLUSTER),
            ]));
            merged(
                type_schema(&others),
                json!({"properties": {LOCAL_TARGET: type_schema(&ValueType::Table(&LOCAL))}}),
            )
        }
        ValueType::Either(types) => {
            json!({"anyOf": types.iter().map(type_schema).collect::<Vec<_>>()})
        }
    }
}

/// Adds the keys of `more` to `object`, if both are objects.
fn merged(mut object: Json, more: Json) -> Json {
    if let (Some(object), Json::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
