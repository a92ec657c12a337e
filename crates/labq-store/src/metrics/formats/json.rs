//! Metrics in JSON: one object, a list of objects, or JSON Lines.

use serde_json::{Map, Value};

use super::rows::{Cell, Rows};
use crate::metrics::json_line::with_words_quoted;
use crate::metrics::values::Values;

pub fn parse(text: &str, _is_over: bool) -> Result<Values, String> {
    let mut values = Values::default();
    match document(text) {
        Ok(Value::Array(objects)) => rows_of(&objects).record("", &mut values)?,
        Ok(Value::Object(object)) => record_object(&object, &mut values)?,
        Ok(_) => {}
        Err(why) if !is_json_lines(text) => return Err(why),
        Err(_) => {
            let mut rows = Rows::default();
            for line in text.split_inclusive(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
                match document(line) {
                    Ok(Value::Object(object)) => rows.add(cells(&object)),
                    // A last line without an end may be torn.
                    _ => values.skipped += usize::from(line.ends_with(['\n', '\r'])),
                }
            }
            rows.record("", &mut values)?;
        }
    }
    if values.curves.is_empty() { Err("it has no numbers with names".into()) } else { Ok(values) }
}

/// Reads the history in a `trainer_state.json`. Its other numbers are settings.
pub fn parse_trainer_state(text: &str, _is_over: bool) -> Result<Values, String> {
    let state = document(text)?;
    let history = state["log_history"].as_array().ok_or("it has no `log_history`")?;
    let mut values = Values::default();
    rows_of(history).record("", &mut values)?;
    Ok(values)
}

fn document(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_slice(&with_words_quoted(text.as_bytes())))
        .map_err(|error| format!("it is no JSON ({error})"))
}

fn is_json_lines(text: &str) -> bool {
    let is_object = |line: &str| line.starts_with('{') && line.trim_end().ends_with('}');
    text.split(['\n', '\r']).any(is_object)
}

/// Records a value for each number in an object, a curve for each list of numbers, and the curves
/// of each list of objects that have steps.
fn record_object(object: &Map<String, Value>, values: &mut Values) -> Result<(), String> {
    let mut single = Rows::default();
    single.add(cells(object));
    single.record("", values)?;

    let mut columns: Vec<Vec<(&String, Cell)>> = Vec::new();
    for (name, items) in object.iter().filter_map(|(name, it)| Some((name, it.as_array()?))) {
        let history = rows_of(items);
        if history.has_steps() {
            history.record(&format!("{name}/"), values)?;
        }
        columns.resize_with(columns.len().max(items.len()), Vec::new);
        for (row, item) in columns.iter_mut().zip(items) {
            row.extend(cell(item).map(|cell| (name, cell)));
        }
    }
    let mut lists = Rows::default();
    for row in columns {
        lists.add(row);
    }
    lists.record("", values)
}

fn rows_of(objects: &[Value]) -> Rows {
    let mut rows = Rows::default();
    for object in objects.iter().filter_map(Value::as_object) {
        rows.add(cells(object));
    }
    rows
}

/// Returns the cells of an object. Those in inner objects are named like `val/loss`.
fn cells(object: &Map<String, Value>) -> Vec<(String, Cell)> {
    let mut found = Vec::new();
    for (name, value) in object {
        let inner = value.as_object().map(cells).unwrap_or_default();
        found.extend(inner.into_iter().map(|(own, cell)| (format!("{name}/{own}"), cell)));
        found.extend(cell(value).map(|cell| (name.clone(), cell)));
    }
    found
}

fn cell(value: &Value) -> Option<Cell> {
    match value {
        Value::Null => Some(Cell::Empty),
        Value::Number(number) => number.as_f64().map(Cell::Number),
        Value::String(text) => {
            Some(text.parse().map_or_else(|_| Cell::Text(text.as_str().into()), Cell::Number))
        }
        Value::Bool(_) | Value::Array(_) | Value::Object(_) => None,
    }
}
