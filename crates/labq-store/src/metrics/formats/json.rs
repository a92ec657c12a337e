//! Metrics in JSON: one object, a list of objects, or JSON Lines.

use labq_core::curve::STEP_KEYS;
use serde_json::{Map, Value};

use super::document::{Document, Place};
use super::rows::{Cell, Rows};
use super::stepless::ListKind;
use crate::metrics::evaluations::{END_OF_TRAINING, Evaluations};
use crate::metrics::json_line::{cells, with_words_quoted};

pub fn parse(text: &str) -> Result<Document, String> {
    let mut document = match value_of(text) {
        Ok(Value::Array(objects)) => Document::of(rows_of(&objects)),
        Ok(ref whole @ Value::Object(ref object)) => match data_frame(object) {
            Some(rows) => Document::of(rows),
            None => Document { summary: rows_of([whole]), ..lists_in(object) },
        },
        Ok(_) => Document::default(),
        Err(why) if !is_json_lines(text) => return Err(why),
        Err(_) => parse_lines(text),
    };
    document.if_no_curves = Some("it has no numbers with names");
    Ok(document)
}

/// Reads the history in a `trainer_state.json`. Its other numbers are settings.
pub fn parse_trainer_state(text: &str) -> Result<Document, String> {
    let state = value_of(text)?;
    let history = state["log_history"].as_array().ok_or("it has no `log_history`")?;
    let end = history.iter().rposition(|row| row.get(END_OF_TRAINING).is_some());
    let (mut rows, mut final_evaluations) = (Rows::default(), Evaluations::default());
    for (position, row) in history.iter().enumerate() {
        let Some(mut cells) = cells(row) else { continue };
        // Rows at later steps belong to a training that has gone on.
        let is_final = end.is_some_and(|end| position > end && row["step"] == history[end]["step"]);
        if is_final && let Some(step) = row["step"].as_f64() {
            for (metric, cell) in cells.extract_if(.., |(metric, _)| metric.starts_with("eval_")) {
                final_evaluations.note(&metric, step, cell.number().unwrap_or(f64::NAN));
            }
        }
        rows.add(cells);
    }
    Ok(Document { final_evaluations, ..Document::of(rows) })
}

fn value_of(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_slice(&with_words_quoted(text.as_bytes())))
        .map_err(|error| format!("it is no JSON ({error})"))
}

fn is_json_lines(text: &str) -> bool {
    let is_object = |line: &str| line.starts_with('{') && line.trim_end().ends_with('}');
    text.split(['\n', '\r']).any(is_object)
}

fn parse_lines(text: &str) -> Document {
    let (mut rows, mut skipped) = (Rows::default(), 0);
    for line in text.split_inclusive(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
        match value_of(line).ok().as_ref().and_then(cells) {
            Some(cells) => rows.add(cells),
            // A last line without an end may be torn.
            None => skipped += usize::from(line.ends_with(['\n', '\r'])),
        }
    }
    Document { skipped, ..Document::of(rows) }
}

/// Reads an object that is a table with steps as pandas writes it: `{"epoch": {"0": 1, "1": 2}, …}`.
fn data_frame(object: &Map<String, Value>) -> Option<Rows> {
    let steps = STEP_KEYS.iter().find_map(|key| object.get(*key)?.as_object())?;
    let mut index: Vec<u64> = steps.keys().map(|key| key.parse().ok()).collect::<Option<_>>()?;
    index.sort_unstable();
    let column = |cells| {
        index.iter().map(move |row| Value::get(cells, row.to_string()).unwrap_or(&Value::Null))
    };
    Some(side_by_side(object.iter().map(|(name, cells)| (name, column(cells).collect()))))
}

/// Makes a table of each list of objects that are steps or folds, and one of each object's lists of
/// numbers.
fn lists_in(object: &Map<String, Value>) -> Document {
    let mut document = Document::default();
    for (name, value) in object {
        let rows = match value {
            Value::Array(items) => {
                Some(rows_of(items)).filter(|it| it.has_steps() || ListKind::of_key(name).is_some())
            }
            Value::Object(inner) => Some(lists_of_numbers(inner)),
            _ => None,
        };
        let rows = rows.filter(|it| !it.is_empty());
        document.tables.extend(rows.map(|rows| (Place::Under(name.clone()), rows)));
    }
    document.tables.push((Place::Lists, lists_of_numbers(object)));
    document
}

fn lists_of_numbers(object: &Map<String, Value>) -> Rows {
    side_by_side(
        object.iter().filter_map(|(name, it)| Some((name, it.as_array()?.iter().collect()))),
    )
}

/// Makes a table of some columns, which may differ in length.
fn side_by_side<'a>(columns: impl Iterator<Item = (&'a String, Vec<&'a Value>)>) -> Rows {
    let mut rows: Vec<Vec<(&String, Cell)>> = Vec::new();
    for (name, items) in columns {
        rows.resize_with(rows.len().max(items.len()), Vec::new);
        for (row, item) in rows.iter_mut().zip(items) {
            row.extend(list_item(item).map(|cell| (name, cell)));
        }
    }
    let mut table = Rows::default();
    rows.into_iter().for_each(|row| table.add(row));
    table
}

fn rows_of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Rows {
    let mut rows = Rows::default();
    for cells in objects.into_iter().filter_map(cells) {
        rows.add(cells);
    }
    rows
}

fn list_item(value: &Value) -> Option<Cell> {
    match value {
        Value::Null => Some(Cell::Empty),
        Value::Number(number) => number.as_f64().map(Cell::Number),
        Value::String(text) => Some(Cell::of_json_text(text)),
        Value::Bool(_) | Value::Array(_) | Value::Object(_) => None,
    }
}
