//! Metrics in CSV, as programs write it and as spreadsheets save it again.

use csv::{ReaderBuilder, StringRecord, Trim};
use labq_core::curve::STEP_KEYS;

use super::rows::{Cell, Rows};
use crate::metrics::values::Values;

/// The cells that mean "no value at this step".
const MISSING: [&str; 5] = ["na", "n/a", "#n/a", "none", "null"];

/// Whether a file that begins like this is Lightning's table, or one like Keras's.
pub fn is_training_log(name: &str, head: &str) -> bool {
    let Some(header) = reader(head).0.records().flatten().find(has_content) else { return false };
    let has_loss = header.iter().any(|title| title.to_lowercase().contains("loss"));
    let has_steps = header.iter().any(|title| STEP_KEYS.contains(&title));
    (name == "metrics.csv" && has_steps) || (has_loss && header[0].eq_ignore_ascii_case("epoch"))
}

pub fn parse(text: &str, is_over: bool) -> Result<Values, String> {
    let end_of_lines = text.rfind(['\n', '\r']).map_or(0, |at| at + 1);
    let has_open_end = is_over && !text[end_of_lines..].trim().is_empty();
    let (mut reader, delimiter) = reader(if is_over { text } else { &text[..end_of_lines] });
    let mut rows = reader.records().flatten().filter(has_content).peekable();
    let Some(header) = rows.next() else { return Ok(Values::default()) };
    if header.iter().all(|title| number(title, delimiter).is_some()) {
        return Err("its first row does not name its columns".into());
    }
    let titled = (0..header.len()).rfind(|&at| !header[at].is_empty()).map_or(0, |at| at + 1);
    let (mut table, mut values) = (Rows::default(), Values::default());
    while let Some(row) = rows.next() {
        if row.len() < titled || row.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            // A program that was killed may have torn its last line.
            values.skipped += usize::from(!(has_open_end && rows.peek().is_none()));
        } else if row != header {
            let cells = header.iter().zip(&row).take(titled);
            table.add(cells.filter_map(|(title, text)| Some((title, cell(text, delimiter)?))));
        }
    }
    table.record("", &mut values)?;
    if values.curves.is_empty() && (values.skipped > 0 || !table.is_empty()) {
        return Err("it has no row of numbers that fits its first row".into());
    }
    Ok(values)
}

fn cell(text: &str, delimiter: u8) -> Option<Cell> {
    if text.is_empty() {
        Some(Cell::Empty)
    } else if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) {
        None
    } else {
        Some(number(text, delimiter).map_or_else(|| Cell::Text(text.into()), Cell::Number))
    }
}

/// Returns a reader for the text, and the delimiter, which is the commonest one in the header.
fn reader(text: &str) -> (csv::Reader<&[u8]>, u8) {
    // Excel may name its delimiter on a line of its own.
    let text = text.strip_prefix("sep=").and_then(|rest| rest.get(1..)).unwrap_or(text);
    let is_header = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    let header = text.split(['\n', '\r']).find(is_header).unwrap_or_default();
    let uses = |delimiter: &u8| header.bytes().filter(|byte| byte == delimiter).count();
    let delimiter = [b'\t', b';', b','].into_iter().max_by_key(uses).unwrap_or(b',');
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).comment(Some(b'#'));
    (builder.delimiter(delimiter).from_reader(text.as_bytes()), delimiter)
}

fn has_content(row: &StringRecord) -> bool {
    row.iter().any(|cell| !cell.is_empty())
}

/// Parses a cell. A spreadsheet that parts its cells with semicolons writes `0,5` for a half.
/// Elsewhere `1,234` could mean two things, and is no number.
fn number(cell: &str, delimiter: u8) -> Option<f64> {
    let cell = cell.trim_matches('"').trim_end_matches('%').trim_end();
    let cell =
        cell.strip_prefix("tensor(").and_then(|it| it.split([',', ')']).next()).unwrap_or(cell);
    let Some((whole, rest)) = cell.split_once(',') else { return cell.parse().ok() };
    let could_be_thousands = |group: &str| group.split('.').next().is_some_and(|it| it.len() == 3);
    let is_grouped =
        rest.split(',').all(could_be_thousands) && whole.trim_start_matches('-') != "0";
    if is_grouped && rest.contains([',', '.']) {
        cell.replace(',', "").parse().ok()
    } else if delimiter == b';' || !is_grouped {
        format!("{whole}.{rest}").parse().ok()
    } else {
        None
    }
}
