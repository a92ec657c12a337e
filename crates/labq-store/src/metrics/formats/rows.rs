//! Turning rows of named cells, from CSV or JSON, into curves.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use labq_core::curve::{LAST_PREFIX, MEAN_PREFIX, STEP_KEYS};

use super::stepless::{ListKind, Lists};
use crate::metrics::values::Values;

/// The titles of a column that says what its row is about, as in `epoch,split,loss`.
const LABEL_TITLES: [&str; 14] = [
    "split", "phase", "mode", "set", "subset", "stage", "dataset", "task", "class", "label",
    "fold", "seed", "subject", "id",
];
/// The titles of those of them whose rows repeat one measurement.
const FOLD_TITLES: [&str; 2] = ["fold", "seed"];
/// The titles of a column that names metrics, as in `step,tag,value`.
const NAME_TITLES: [&str; 4] = ["name", "metric", "tag", "key"];
/// The titles of a column that holds the values of the metrics that such a column names.
const VALUE_TITLES: [&str; 4] = ["value", "score", "result", "0"];
/// A table with more labels than this has a row for each sample.
const MOST_LABELS: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Number(f64),
    Text(Box<str>),
    /// Either no value at this step, or NaN as pandas writes it.
    Empty,
}

/// A table, in which a row may lack some columns.
#[derive(Debug, Default)]
pub struct Rows {
    columns: Vec<Column>,
    positions: HashMap<String, usize>,
    count: usize,
}

#[derive(Debug)]
struct Column {
    title: String,
    /// Each cell with the number of its row.
    cells: Vec<(usize, Cell)>,
}

impl Rows {
    pub fn add<T: AsRef<str>>(&mut self, row: impl IntoIterator<Item = (T, Cell)>) {
        for (title, cell) in row {
            let title = title.as_ref();
            let position = self.positions.get(title).copied().unwrap_or_else(|| {
                self.positions.insert(title.to_owned(), self.columns.len());
                self.columns.push(Column { title: title.to_owned(), cells: Vec::new() });
                self.columns.len() - 1
            });
            self.columns[position].cells.push((self.count, cell));
        }
        self.count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Returns a checksum of the first rows. Empty cells, the order of the columns and a number's
    /// last digits do not count, since they change when pandas reads a table and writes it again.
    pub fn checksum(&self, rows: usize) -> u64 {
        let mut sum = 0u64;
        for Column { title, cells } in &self.columns {
            for (row, cell) in cells.iter().take_while(|(row, _)| *row < rows) {
                let mut hasher = DefaultHasher::new();
                match cell {
                    Cell::Number(number) if number.is_nan() => continue,
                    Cell::Number(number) => (*number as f32).to_bits().hash(&mut hasher),
                    Cell::Text(text) => text.hash(&mut hasher),
                    Cell::Empty => continue,
                }
                (title, row).hash(&mut hasher);
                sum = sum.wrapping_add(hasher.finish());
            }
        }
        sum
    }

    pub fn drop_first(&mut self, rows: usize) {
        let whole = std::mem::take(self);
        self.count = whole.count.saturating_sub(rows);
        for Column { title, cells } in whole.columns {
            let later = |(row, cell): (usize, Cell)| Some((row.checked_sub(rows)?, cell));
            let cells: Vec<_> = cells.into_iter().filter_map(later).collect();
            if !cells.is_empty() {
                self.positions.insert(title.clone(), self.columns.len());
                self.columns.push(Column { title, cells });
            }
        }
    }

    pub fn has_steps(&self) -> bool {
        self.step_column().is_some()
    }

    /// Records each column of numbers as a metric, with `prefix` before its name. `file` is the
    /// name of the table's file.
    pub fn record(&self, file: &str, prefix: &str, values: &mut Values) -> Result<(), String> {
        let step_column = self.step_column();
        let mut steps = vec![None; self.count];
        for (row, step) in step_column.iter().flat_map(|column| column.numbers()) {
            steps[row] = Some(step);
        }
        // A row such as `mean`, below the steps, is no point of a curve.
        let texts = step_column.iter().flat_map(|it| &it.cells).filter(|(_, it)| it.is_text());
        let left_out: HashSet<usize> = texts.map(|&(row, _)| row).collect();
        values.skipped += left_out.len();
        let labels = self.labels(&steps)?;
        let is_newest_first = self.count > 1 && steps.is_sorted_by(|a, b| a > b && b.is_some());
        let lists = (labels.is_none() && step_column.is_none()).then(|| self.lists(file));

        for column in &self.columns {
            let is_label = labels.as_ref().is_some_and(|it| it.column.title == column.title);
            if is_label || column.is_among(&STEP_KEYS) || column.is_index() {
                continue;
            }
            let mut points: Vec<(usize, f64)> = column.numbers().collect();
            if points.is_empty() {
                continue;
            }
            values.skipped += column.cells.iter().filter(|(_, cell)| cell.is_text()).count();
            let mut plain_name = format!("{prefix}{}", column.title);
            match lists
                .as_ref()
                .map_or(ListKind::Steps, |it| it.kind_of(&plain_name, column.cells.len()))
            {
                ListKind::Steps => {}
                ListKind::CrossValidation => {
                    values.record(&plain_name, None, column.mean());
                    continue;
                }
                ListKind::Groups => {
                    values.record(&format!("{MEAN_PREFIX}{plain_name}"), None, column.mean());
                    continue;
                }
                ListKind::Unclear => {
                    values.record(&format!("{MEAN_PREFIX}{plain_name}"), None, column.mean());
                    plain_name.insert_str(0, LAST_PREFIX);
                }
            }
            if labels.is_none() && !is_newest_first {
                points.extend(self.diverged_rows(column).into_iter().map(|row| (row, f64::NAN)));
            }
            if is_newest_first {
                points.reverse();
            }
            for (row, value) in points.into_iter().filter(|(row, _)| !left_out.contains(row)) {
                let labelled = labels.as_ref().and_then(|labels| labels.name(row, column));
                let labelled = labelled.map(|name| format!("{prefix}{name}"));
                let name = labelled.as_ref().unwrap_or(&plain_name);
                values.record_or_rewind(name, steps[row], value);
            }
            if let Some(mean) = labels.as_ref().and_then(|labels| labels.mean_over_folds(column)) {
                values.record(&plain_name, None, mean);
            }
        }
        Ok(())
    }

    fn lists(&self, file: &str) -> Lists {
        let losses = self.columns.iter().filter(|column| column.is_loss());
        let loss_lengths = losses.map(|column| column.cells.len()).collect();
        Lists::new(file, |title| self.positions.contains_key(title), loss_lengths)
    }

    /// Returns the rows in which a column's gaps stand for NaN.
    fn diverged_rows(&self, column: &Column) -> Vec<usize> {
        let gaps = column.final_gaps();
        let Some(&first_gap) = gaps.first() else { return gaps };
        // Rows that bring a new column, as Lightning's row for the test set does, may lack the others.
        let is_new = |other: &&Column| other.numbers().next().is_some_and(|it| it.0 >= first_gap);
        let with_new: HashSet<usize> =
            self.columns.iter().filter(is_new).flat_map(Column::numbers).map(|it| it.0).collect();
        // A single value beside a loss that goes on is an evaluation that was not repeated.
        let goes_on = |other: &Column| other.is_loss() && other.numbers().count() == self.count;
        let is_lone = first_gap == 1 && self.columns.iter().any(goes_on);
        if is_lone || gaps.iter().all(|row| with_new.contains(row)) { Vec::new() } else { gaps }
    }

    /// Returns the first column of steps that never go back, or else the first at all. A `step`
    /// beside `epoch` may count only the batches of one epoch.
    fn step_column(&self) -> Option<&Column> {
        let find = |key: &&str| self.columns.iter().find(|column| column.is_among(&[key]));
        let columns = || STEP_KEYS.iter().filter_map(find);
        let first = columns().next()?;
        let rises = |column: &&Column| {
            column.numbers().count() >= first.numbers().count()
                && column.numbers().map(|(_, step)| step).is_sorted()
        };
        columns().find(rises).or(Some(first))
    }

    /// If rows share steps or have none, returns what tells them apart.
    fn labels(&self, steps: &[Option<f64>]) -> Result<Option<Labels<'_>>, String> {
        let distinct: HashSet<_> = steps.iter().flatten().map(|step| step.to_bits()).collect();
        let has_values = self.columns.iter().any(|column| column.is_among(&VALUE_TITLES));
        let is_text = |column: &&Column| column.cells.iter().all(|(_, cell)| cell.is_text());
        let mut texts = self.columns.iter().filter(is_text);
        if has_values
            && let Some(column) = texts.find(|it| it.is_among(&NAME_TITLES) || it.is_index())
        {
            return Ok(Some(Labels {
                column,
                by_row: column.labels().collect(),
                names_metrics: true,
            }));
        }
        // Where each row has its own step, only folds count. `epoch` is then where each has stopped.
        let has_own_steps =
            !distinct.is_empty() && distinct.len() == steps.iter().flatten().count();
        // An index may mix numbers and text, as that of a `classification_report` does.
        let has_labels = |column: &&Column| {
            is_text(column) || (column.is_index() && column.cells.iter().any(|it| it.1.is_text()))
        };
        let first =
            if distinct.is_empty() { self.columns.first().filter(has_labels) } else { None };
        let titles: &[&str] = if has_own_steps { &["fold"] } else { &LABEL_TITLES };
        for column in self.columns.iter().filter(|it| it.is_among(titles)).chain(first) {
            let by_row: HashMap<usize, String> = column.labels().collect();
            match by_row.values().collect::<HashSet<_>>().len() {
                0 | 1 => {}
                2..=MOST_LABELS => {
                    return Ok(Some(Labels { column, by_row, names_metrics: false }));
                }
                _ if has_own_steps => {}
                many => {
                    return Err(format!("it has rows for {many} cases, and no summary of them"));
                }
            }
        }
        Ok(None)
    }
}

/// The column that tells rows apart, and what it says of each.
struct Labels<'a> {
    column: &'a Column,
    by_row: HashMap<usize, String>,
    names_metrics: bool,
}

impl Labels<'_> {
    /// Returns the name of the metric in a cell, if its row has a label.
    fn name(&self, row: usize, column: &Column) -> Option<String> {
        let label = self.by_row.get(&row)?;
        let is_value = self.names_metrics && column.is_among(&VALUE_TITLES);
        Some(if is_value { label.clone() } else { format!("{label}/{}", column.title) })
    }

    /// Returns the mean of each fold's last value, which is NaN if a fold has none. A row such as
    /// `mean` or `std` is no fold.
    fn mean_over_folds(&self, column: &Column) -> Option<f64> {
        if !self.column.is_among(&FOLD_TITLES) {
            return None;
        }
        let folds = self.by_row.values().filter(|label| label.contains(char::is_numeric));
        let mut last: BTreeMap<&String, f64> = folds.map(|fold| (fold, f64::NAN)).collect();
        for (row, value) in column.numbers() {
            if let Some(known) = self.by_row.get(&row).and_then(|fold| last.get_mut(fold)) {
                *known = value;
            }
        }
        (!last.is_empty()).then(|| last.values().sum::<f64>() / last.len() as f64)
    }
}

impl Column {
    fn is_among(&self, titles: &[&str]) -> bool {
        titles.iter().any(|title| title.eq_ignore_ascii_case(&self.title))
    }

    /// Whether it is the index that pandas writes.
    fn is_index(&self) -> bool {
        self.title.is_empty() || self.title.starts_with("Unnamed: ")
    }

    fn numbers(&self) -> impl Iterator<Item = (usize, f64)> {
        self.cells.iter().filter_map(|(row, cell)| Some((*row, cell.number()?)))
    }

    /// Returns NaN if a cell has no number, as for a fold that has failed.
    fn mean(&self) -> f64 {
        let sum: f64 = self.cells.iter().map(|(_, cell)| cell.number().unwrap_or(f64::NAN)).sum();
        sum / self.cells.len() as f64
    }

    fn labels(&self) -> impl Iterator<Item = (usize, String)> {
        self.cells.iter().filter_map(|(row, cell)| match cell {
            Cell::Text(text) => Some((*row, text.to_string())),
            Cell::Number(number) if self.is_index() => Some((*row, number.to_string())),
            Cell::Number(number) => Some((*row, format!("{}_{number}", self.title))),
            Cell::Empty => None,
        })
    }

    /// Returns the empty rows of a column that is full at first, and then empty for good. That is
    /// how pandas writes a loss that has become NaN.
    fn final_gaps(&self) -> Vec<usize> {
        let full = self.numbers().count();
        let rest = self.cells.get(full..).unwrap_or_default();
        let is_full = self.numbers().last().is_some_and(|(row, _)| row + 1 == full);
        let stays_empty = is_full && rest.iter().all(|(_, cell)| *cell == Cell::Empty);
        if stays_empty { rest.iter().map(|&(row, _)| row).collect() } else { Vec::new() }
    }

    fn is_loss(&self) -> bool {
        self.title.to_lowercase().contains("loss")
    }
}

impl Cell {
    /// Makes the cell of a JSON string, which may hold a number.
    pub fn of_json_text(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Text(text.into()), Self::Number)
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(_) | Self::Empty => None,
        }
    }

    fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }
}
