//! Metrics in JSON: one object, a list of objects, an object of lists, or JSON Lines.

use serde_json::{Map, Value};

use crate::metrics::json_line::{self, numbers_in, with_words_quoted};
use crate::metrics::values::Values;

pub fn parse(text: &str, is_over: bool) -> Result<Values, String> {
    let mut values = Values::default();
    match document(text) {
        Ok(Value::Array(rows)) => record_rows(&mut values, &rows),
        Ok(Value::Object(columns)) if has_only_lists(&columns) => {
            record_rows(&mut values, &rows_of(&columns));
        }
        Ok(object) => record_rows(&mut values, &[object]),
        Err(why) if !is_json_lines(text) => return Err(why),
        Err(_) => {
            for line in text.split_inclusive(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
                let is_whole = line.ends_with(['\n', '\r']);
                if is_whole || is_over {
                    json_line::read_into(&mut values, line.as_bytes(), is_whole);
                }
            }
        }
    }
    if values.curves.is_empty() { Err("it has no numbers with names".into()) } else { Ok(values) }
}

/// Reads the history in a `trainer_state.json`. Its other numbers are settings.
pub fn parse_trainer_state(text: &str, _is_over: bool) -> Result<Values, String> {
    let state = document(text)?;
    let rows = state["log_history"].as_array().ok_or("it has no `log_history`")?;
    let mut values = Values::default();
    record_rows(&mut values, rows);
    Ok(values)
}

fn document(text: &str) -> Result<Value, String> {
    serde_json::from_slice(&with_words_quoted(text.as_bytes()))
        .map_err(|error| format!("it is no JSON ({error})"))
}

fn is_json_lines(text: &str) -> bool {
    let is_object = |line: &str| line.starts_with('{') && line.trim_end().ends_with('}');
    text.split(['\n', '\r']).any(is_object)
}

fn record_rows(values: &mut Values, rows: &[Value]) {
    for found in rows.iter().filter_map(numbers_in) {
        json_line::record(values, &found);
    }
}

/// Whether an object has only lists, as Keras's `history` does.
fn has_only_lists(object: &Map<String, Value>) -> bool {
    object.values().all(Value::is_array)
}

/// Turns an object of lists into a list of objects.
fn rows_of(columns: &Map<String, Value>) -> Vec<Value> {
    let mut rows: Vec<Map<String, Value>> = Vec::new();
    for (name, column) in columns {
        for (position, value) in column.as_array().into_iter().flatten().enumerate() {
            if position == rows.len() {
                rows.push(Map::new());
            }
            rows[position].insert(name.clone(), value.clone());
        }
    }
    rows.into_iter().map(Value::Object).collect()
}
