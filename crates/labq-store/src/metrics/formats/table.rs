//! Metrics in CSV, as programs write it and as spreadsheets save it again.

use csv::{ReaderBuilder, StringRecord, Trim};
use labq_core::curve::STEP_KEYS;

use super::document::Document;
use super::rows::{Cell, Rows};
use crate::metrics::{Stage, number};

/// The cells that mean "no value at this step".
const MISSING: [&str; 5] = ["na", "n/a", "#n/a", "none", "null"];
/// How much shorter than those above it a number can be by chance, when all digits are written.
const USUAL_SHORTFALL: usize = 3;
const MOST_TITLE_ROWS: usize = 5;

/// Whether a file that begins like this is Lightning's table, or one like Keras's.
pub fn is_training_log(name: &str, head: &str) -> bool {
    let (mut reader, _) = reader(head);
    let mut rows = reader.records().flatten().filter(has_content);
    let Some(header) = rows.nth(title_rows(head)) else { return false };
    let has_loss = header.iter().any(|title| title.to_lowercase().contains("loss"));
    let has_steps = header.iter().any(|title| STEP_KEYS.contains(&&*title.to_lowercase()));
    // pandas puts its index first, without a title.
    let first = header.iter().find(|title| !title.is_empty()).unwrap_or_default();
    (name == "metrics.csv" && has_steps) || (has_loss && first.eq_ignore_ascii_case("epoch"))
}

/// Parses a table. A last line without its end may be cut inside a number, so it counts only if
/// the run is done.
pub fn parse(text: &str, stage: Stage) -> Result<Document, String> {
    let end_of_lines = text.rfind(['\n', '\r']).map_or(0, |at| at + 1);
    let has_open_end = stage == Stage::Done && !text[end_of_lines..].trim().is_empty();
    let (mut reader, delimiter) = reader(if has_open_end { text } else { &text[..end_of_lines] });
    let mut rows = reader.records().flatten().filter(has_content).skip(title_rows(text)).peekable();
    let Some(header) = rows.next() else { return Ok(Document::default()) };
    if header.iter().all(|title| number::in_cell(title, delimiter).is_some()) {
        return Err("its first row does not name its columns".into());
    }
    let titled = (0..header.len()).rfind(|&at| !header[at].is_empty()).map_or(0, |at| at + 1);
    let (mut table, mut skipped) = (Rows::default(), 0);
    while let Some(row) = rows.next() {
        let is_open = has_open_end && rows.peek().is_none();
        if row.len() < titled || row.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            skipped += usize::from(!is_open);
        } else if row != header && !(is_open && is_cut_short(text, &row)) {
            let cells = header.iter().zip(&row).take(titled);
            table.add(cells.filter_map(|(title, text)| Some((title, cell(text, delimiter)?))));
        }
    }
    let has_lines = skipped > 0 || !table.is_empty();
    let if_no_curves = has_lines.then_some("it has no row of numbers that fits its first row");
    Ok(Document { skipped, if_no_curves, ..Document::of(table) })
}

/// Counts the rows above the header, such as a title that was typed into a spreadsheet.
fn title_rows(text: &str) -> usize {
    let (mut reader, delimiter) = reader(text);
    let is_text =
        |row: &StringRecord| row.iter().all(|it| number::in_cell(it, delimiter).is_none());
    let rows = reader.records().flatten().filter(has_content).take(MOST_TITLE_ROWS + 1);
    let filled = Vec::from_iter(
        rows.take_while(is_text).map(|row| row.iter().filter(|it| !it.is_empty()).count()),
    );
    // A header may lack one title, that of pandas's index.
    let is_header = |own: &usize| filled.iter().all(|other| *other <= own + 1);
    filled.iter().position(is_header).unwrap_or(0)
}

/// Whether the last row of a finished run's table has lost its end, as when the process that wrote
/// it was killed. Python's `csv`, which Lightning and Keras use, ends each line with CR LF. A file
/// that an editor has saved may look the same, so the last number must also lack digits.
fn is_cut_short(text: &str, last: &StringRecord) -> bool {
    let Some((above, _)) = text.rsplit_once("\r\n") else { return false };
    let column = last.len().saturating_sub(1);
    let mut reader = reader(above).0;
    let rows = reader.records().flatten().filter(has_content).skip(1);
    let lengths = rows.filter_map(|row| row.get(column).map(str::len));
    let (own, shortest) = (last[column].len(), lengths.filter(|&length| length > 0).min());
    shortest.is_some_and(|shortest| own + USUAL_SHORTFALL < shortest)
}

fn cell(text: &str, delimiter: u8) -> Option<Cell> {
    if text.is_empty() {
        Some(Cell::Empty)
    } else if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) {
        None
    } else {
        Some(number::in_cell(text, delimiter).map_or_else(|| Cell::Text(text.into()), Cell::Number))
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
