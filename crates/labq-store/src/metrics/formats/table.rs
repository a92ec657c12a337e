//! Metrics in CSV, as programs write it and as spreadsheets save it again.

use csv::{ReaderBuilder, StringRecord, Trim};
use labq_core::curve::STEP_KEYS;

use crate::metrics::values::Values;

/// The cells that mean "no value at this step".
const MISSING: [&str; 6] = ["", "na", "n/a", "#n/a", "none", "null"];
/// The titles of a column that holds the values of the metrics that are named beside it.
const VALUE_TITLES: [&str; 4] = ["value", "score", "result", "0"];

/// Whether a file that begins like this is Lightning's table, or one like Keras's.
pub fn is_training_log(name: &str, head: &str) -> bool {
    let Some(header) = reader(head).0.records().flatten().find(has_content) else { return false };
    let has_loss = header.iter().any(|title| title.to_lowercase().contains("loss"));
    match step_column(&header) {
        Some(_) if name == "metrics.csv" => true,
        Some(_) => has_loss && header[0].eq_ignore_ascii_case("epoch"),
        None => false,
    }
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
    let table = Table { step: step_column(&header), header, delimiter };
    let mut values = Values::default();
    let (mut is_first, mut bad_cells) = (true, vec![0; table.header.len()]);
    while let Some(row) = rows.next() {
        let is_last = rows.peek().is_none();
        if row == table.header {
            continue;
        } else if !table.fits(&row) {
            // A program that was killed may have torn its last line.
            values.skipped += usize::from(!(is_last && has_open_end));
        } else {
            table.record(&row, is_first && is_last, &mut values, &mut bad_cells);
        }
        is_first = false;
    }
    // Text is a fault only in a column that also has numbers.
    for (title, bad) in table.header.iter().zip(bad_cells) {
        if values.curves.contains_key(title) {
            values.skipped += bad;
        }
    }
    if values.curves.is_empty() && !is_first {
        return Err("it has no row of numbers that fits its first row".into());
    }
    Ok(values)
}

struct Table {
    header: StringRecord,
    step: Option<usize>,
    delimiter: u8,
}

impl Table {
    /// Whether a row has a cell for each column, and a number for its step.
    fn fits(&self, row: &StringRecord) -> bool {
        let titled = (0..self.header.len()).rfind(|&at| !self.header[at].is_empty()).unwrap_or(0);
        row.len() > titled
            && row.iter().skip(self.header.len()).all(str::is_empty)
            && self.step.is_none_or(|column| number(&row[column], self.delimiter).is_some())
    }

    fn record(&self, row: &StringRecord, is_only: bool, values: &mut Values, bad: &mut [usize]) {
        let step = self.step.and_then(|column| number(&row[column], self.delimiter));
        // Without steps, a first column of text names the rows, such as classes or splits.
        let is_labelled =
            step.is_none() && !row[0].is_empty() && number(&row[0], self.delimiter).is_none();
        for (column, (title, cell)) in self.header.iter().zip(row).enumerate() {
            let is_index = title.is_empty() || title.starts_with("Unnamed: ");
            if is_index || is_among(title, &STEP_KEYS) || is_among(cell, &MISSING) {
                continue;
            }
            let Some(value) = number(cell, self.delimiter) else {
                bad[column] += 1;
                continue;
            };
            if is_labelled && is_among(title, &VALUE_TITLES) && self.header.len() == 2 {
                values.record(&row[0], None, value);
            } else if is_labelled && !is_only {
                values.record(&format!("{}/{title}", &row[0]), None, value);
            } else {
                values.record(title, step, value);
            }
        }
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

fn step_column(header: &StringRecord) -> Option<usize> {
    STEP_KEYS.iter().find_map(|key| header.iter().position(|it| it.eq_ignore_ascii_case(key)))
}

fn is_among(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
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
