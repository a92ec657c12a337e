//! The tables of keys as a JSON Schema, in draft 7, which editors know best.

use serde_json::{Map, Value as Json, json};

use super::{CLUSTER, Key, LAB, LOCAL, Section, Shape};
use crate::description::LOCAL_TARGET;

const SIZE: &str = r"^\s*[0-9.]+\s*[KkMmGgTt]([Ii]?[Bb])?\s*$";
const TIME: &str = r"^\s*(([0-9.]+\s*[SsMmHhDdWw][A-Za-z]*\s*)+|[0-9]+(:[0-9]+){2}|[0-9]+-[0-9]+(:[0-9]+){0,2})\s*$";
const RANGE: &str = r"^\s*[-+]?[0-9]+\s*\.\.\s*[-+]?[0-9]+\s*$";

/// `top` is the top of a file.
pub fn schema(top: &'static Section) -> Json {
    let inner = top.with_inner().into_iter().skip(1);
    let definitions: Map<_, _> = inner.map(|section| (section.id(), table(section))).collect();
    let draft = json!({"$schema": "http://json-schema.org/draft-07/schema#"});
    merged(merged(draft, table(top)), json!({"definitions": definitions}))
}

fn table(section: &Section) -> Json {
    let properties: Map<_, _> =
        section.keys().map(|key| (key.name.into(), described(key))).collect();
    let closed = json!({
        "title": section.title,
        "type": "object",
        "additionalProperties": false,
        "properties": properties,
    });
    merged(closed, section.required.map_or(Json::Null, |name| json!({"required": [name]})))
}

fn described(key: &Key) -> Json {
    let description = match key.default {
        "" => format!("{}.", key.meaning),
        default => format!("{}. Default: {default}.", key.meaning),
    };
    // What stands beside a `$ref` is passed over.
    let rule = match key.shape {
        Shape::Table(_) => json!({"allOf": [rule(&key.shape)]}),
        _ => rule(&key.shape),
    };
    merged(json!({"description": description}), rule)
}

fn rule(shape: &Shape) -> Json {
    let matching = |pattern: &str| json!({"type": "string", "pattern": pattern});
    match *shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::False => json!({"const": false}),
        Shape::Whole(least) => json!({"type": "integer", "minimum": least}),
        Shape::Number => json!({"type": "number"}),
        Shape::Percent => json!({
            "type": ["integer", "string"],
            "minimum": 1,
            "maximum": 100,
            "pattern": r"^\s*(100|[1-9][0-9]?)\s*%?$",
        }),
        Shape::Size => matching(SIZE),
        Shape::Time => matching(TIME),
        Shape::Range => matching(RANGE),
        Shape::Word(words) => json!({"enum": words}),
        // The list is for an editor to offer. The pattern lets `SIGUSR1` through too.
        Shape::LooseWord(words) => {
            let any_case = |word: &&str| -> String {
                let both = |c: char| format!("[{}{}]", c.to_uppercase(), c.to_lowercase());
                word.chars().map(both).collect()
            };
            let spellings: Vec<String> = words.iter().map(any_case).collect();
            json!({"anyOf": [{"enum": words}, matching(&format!("({})$", spellings.join("|")))]})
        }
        Shape::Any => json!({}),
        Shape::List(item) => json!({"type": "array", "items": rule(item)}),
        Shape::Table(section) => json!({"$ref": format!("#/definitions/{}", section.id())}),
        Shape::Named(value) => json!({"type": "object", "additionalProperties": rule(value)}),
        Shape::Targets => {
            let others =
                Shape::Named(&Shape::Either(&[Shape::Table(&LAB), Shape::Table(&CLUSTER)]));
            merged(
                rule(&others),
                json!({"properties": {LOCAL_TARGET: rule(&Shape::Table(&LOCAL))}}),
            )
        }
        Shape::Either(shapes) => json!({"anyOf": shapes.iter().map(rule).collect::<Vec<_>>()}),
    }
}

fn merged(mut object: Json, more: Json) -> Json {
    if let (Some(object), Json::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
